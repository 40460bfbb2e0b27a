"""All the metrics of one model on one data set, and the comparison of several models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hscdet.core import boxes as geometry
from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample
from hscdet.evaluation.average_precision import compute_ap, compute_ap07
from hscdet.evaluation.bootstrap import Estimate, average_estimates, draw_image_weights, estimate_ap
from hscdet.evaluation.coco import CocoDetails, CocoMetrics, compute_coco_metrics
from hscdet.evaluation.matching import Ranking, rank_classes
from hscdet.evaluation.miss_rate import compute_log_average_miss_rate, rank_pedestrians
from hscdet.evaluation.records import ApRecord, ClassRecord, ComparisonRecord, DifferenceRecord, ModelRecord


class ApEstimates(NamedTuple):
    """Both definitions of AP, for a class or a mean of classes."""

    ap07: Estimate
    ap: Estimate
    box_count: int

    def to_dict(self) -> ApRecord:
        return ApRecord(
            ap07=self.ap07.value,
            ap=self.ap.value,
            ap07_interval=self.ap07.compute_interval(),
            ap_interval=self.ap.compute_interval(),
            boxes=self.box_count,
        )

    def subtract_baseline(self, baseline: ApEstimates) -> ApRecord:
        return ApRecord(
            ap07=self.ap07.value - baseline.ap07.value,
            ap=self.ap.value - baseline.ap.value,
            ap07_interval=self.ap07.compute_difference_interval(baseline.ap07),
            ap_interval=self.ap.compute_difference_interval(baseline.ap),
            boxes=self.box_count,
        )


class ClassScore(NamedTuple):
    """One model's matched detections of one class."""

    ranking: Ranking
    miss_ranking: Ranking  # differs from `ranking` only under the pedestrian protocol
    threshold: float | None  # the model's default; a result file has none
    estimates: ApEstimates

    def to_dict(self) -> ClassRecord:
        record = ClassRecord(**self.estimates.to_dict(), miss_rate=compute_log_average_miss_rate(self.miss_ranking))
        if self.threshold is not None:
            hits = self.ranking.hits[self.ranking.scores >= self.threshold]
            record["precision"] = float(hits.sum() / max(len(hits), 1))
            record["recall"] = float(hits.sum() / self.ranking.n_truth)
        return record


@dataclass(frozen=True)
class Scorecard:
    """One model's scores. `ModelRecord` describes the fields."""

    name: str
    classes: dict[str, ClassScore]
    absent: list[str]
    untrained: list[str]
    coco: tuple[CocoMetrics, CocoDetails] | None = None
    notes: list[str] = field(default_factory=list)

    def average_classes(self, labels: Sequence[str]) -> ApEstimates | None:
        """Average the classes in `labels`, or return `None` if there are none."""
        if not labels:
            return None
        ap07s, aps, box_counts = zip(*(self.classes[label].estimates for label in labels), strict=True)
        return ApEstimates(average_estimates(ap07s), average_estimates(aps), sum(box_counts))

    def to_dict(self) -> ModelRecord:
        estimates = self.average_classes(list(self.classes))
        mean = estimates.to_dict() if estimates else None
        record = ModelRecord(
            name=self.name,
            map07=mean["ap07"] if mean else None,
            map=mean["ap"] if mean else None,
            map07_interval=mean["ap07_interval"] if mean else None,
            map_interval=mean["ap_interval"] if mean else None,
            boxes=mean["boxes"] if mean else 0,
            classes={label: score.to_dict() for label, score in self.classes.items()},
            absent=self.absent,
            untrained=self.untrained,
            notes=self.notes,
        )
        if self.coco:
            record["coco"], record["coco_details"] = self.coco
        return record


def score_detections(
    name: str,
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    thresholds: Mapping[str, float | None],
    *,
    labels: Sequence[str] | None = None,
    pedestrians: bool = False,
    include_coco: bool = False,
) -> Scorecard:
    """Score one model's detections.

    Detections are clipped to their image, as the ground truth was when it was read. COCO's metrics on a COCO file
    clip neither.

    Args:
        name: The model's name in tables and reports.
        samples: The images.
        detections: One entry for each sample.
        thresholds: Each class of the model, with its default threshold or `None`.
        labels: The classes to report. The default is those of `thresholds`.
        pedestrians: Whether the miss rate of `person` follows the INRIA protocol.
        include_coco: Whether to compute COCO's metrics too.
    """
    labels = sorted(thresholds) if labels is None else labels
    truths = [sample.truth for sample in samples]
    clipped_detections = [
        replace(result, boxes=geometry.clip_boxes(result.boxes, sample.shape))
        for sample, result in zip(samples, detections, strict=True)
    ]
    weights = draw_image_weights(len(samples))
    classes, absent, untrained = {}, [], []
    for label, ranking in rank_classes(truths, clipped_detections, labels).items():
        if label in thresholds and ranking.n_truth:
            is_pedestrian = pedestrians and label == "person"
            miss_ranking = rank_pedestrians(truths, clipped_detections, label) if is_pedestrian else ranking
            ap07 = estimate_ap(ranking, compute_ap07(ranking), weights, is_voc07=True)
            ap = estimate_ap(ranking, compute_ap(ranking), weights)
            classes[label] = ClassScore(
                ranking, miss_ranking, thresholds[label], ApEstimates(ap07, ap, ranking.n_truth)
            )
        elif label in thresholds:
            absent.append(label)
        elif ranking.n_truth:
            untrained.append(label)
    coco = None
    if include_coco and classes:
        is_coco_file = samples[0].coco_annotations is not None
        coco = compute_coco_metrics(samples, detections if is_coco_file else clipped_detections, list(classes))
    return Scorecard(name, classes, absent, untrained, coco)


def compare_scorecards(scorecards: Sequence[Scorecard]) -> ComparisonRecord:
    """Compare each later model with the first. All must be scored on the same samples."""
    baseline = scorecards[0]
    shared_labels = [label for label in baseline.classes if all(label in card.classes for card in scorecards)]
    means = [card.average_classes(shared_labels) for card in scorecards]
    differences = [
        DifferenceRecord(
            name=card.name,
            baseline=baseline.name,
            classes={
                label: score.estimates.subtract_baseline(baseline.classes[label].estimates)
                for label, score in card.classes.items()
                if label in baseline.classes
            },
            mean=mean.subtract_baseline(means[0]) if mean and means[0] else None,
        )
        for card, mean in zip(scorecards[1:], means[1:], strict=True)
    ]
    return ComparisonRecord(
        classes=shared_labels, means=[mean.to_dict() if mean else None for mean in means], differences=differences
    )
