"""The report of a training run, for any model type."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Sample
from hscdet.evaluation.confusion import ConfusionCounts, count_confusions
from hscdet.evaluation.records import ModelRecord, Scores
from hscdet.evaluation.scorecard import score_detections
from hscdet.report.page import encode_figure, render_report
from hscdet.report.plots import plot_training_curve
from hscdet.report.table import format_percent

MIN_TRAINING_BOXES, MIN_HELD_OUT_BOXES = 50, 20  # rules of thumb, below which the report gives advice
MIN_CONFUSED_BOXES, MIN_CONFUSED_FRACTION = 3, 0.2
MAX_MATRIX_CLASSES = 40


def render_training_report(
    name: str,
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    thresholds: Mapping[str, float],
    *,
    training_samples: Sequence[Sample] = (),
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None,
) -> str:
    """Render a run's `report.html`: advice, held-out scores, training curves, a confusion matrix, and mistakes.

    Args:
        name: The model's name; not a path.
        samples: The held-out images. There may be none.
        detections: For each of `samples`, the calibrated detections of a model that was not trained on it.
        thresholds: Each class, with its default threshold.
        training_samples: The other images, whose box counts the advice uses.
        curves: For each name, such as "loss", the steps and the values at them.
    """
    scorecard = score_detections(name, samples, detections, thresholds)
    record = scorecard.to_dict()
    confusions = count_confusions([sample.truth for sample in samples], detections, thresholds)
    training_counts = Counter(
        label for sample in training_samples for label in sample.truth.labels[sample.truth.is_counted].tolist()
    )
    training_clause = f" {len(training_samples)} other images were used for training." if training_samples else ""
    return render_report(
        f"Training report: {name}",
        f"Scores are on {len(samples)} held-out images.{training_clause}\n"
        "Thresholds were tuned on the held-out images, so a test on new images is the better estimate.",
        samples,
        [scorecard],
        Scores(models=[record | {"absent": []}], images=len(samples), left_out=0),
        advice=list(_generate_advice(record, training_counts, confusions)),
        curves={curve_name: encode_figure(plot_training_curve(*curve)) for curve_name, curve in (curves or {}).items()},
        confusion=_build_confusion_matrix(confusions),
    )


def _generate_advice(record: ModelRecord, training_counts: Counter[str], confusions: ConfusionCounts) -> Iterator[str]:
    for label in sorted([*record["classes"], *record["absent"]]):
        metrics, problems = record["classes"].get(label), []
        if training_counts and training_counts[label] < MIN_TRAINING_BOXES:
            problems.append(f"Only {training_counts[label]} training boxes; aim for at least {MIN_TRAINING_BOXES}.")
        if metrics is None:
            problems.append("No held-out box, so its AP is unknown.")
        elif metrics["boxes"] < MIN_HELD_OUT_BOXES:
            lower, upper = map(format_percent, metrics["ap_interval"])
            problems.append(f"Only {metrics['boxes']} held-out boxes, so its AP could be from {lower} to {upper}.")
        if problems:
            yield f"{label}: {' '.join(problems)} Label more images of it, from different scenes."
    for (true_label, predicted_label), count in confusions.most_common():
        if true_label and predicted_label and true_label != predicted_label:
            box_count = record["classes"][true_label]["boxes"]
            if count >= max(MIN_CONFUSED_BOXES, MIN_CONFUSED_FRACTION * box_count):
                yield (
                    f"{true_label}: {count} of {box_count} held-out boxes were detected as {predicted_label}. "
                    "Check the labels of both classes, and add examples of both."
                )


def _build_confusion_matrix(confusions: ConfusionCounts) -> dict[str, Any] | None:
    """Build the template's matrix over the classes with the most errors. `None` is the background."""
    error_counts = Counter[str]()
    for pair, count in confusions.items():
        for label in filter(None, pair):
            error_counts[label] += count * (pair[0] != pair[1])
    labels = [*sorted(label for label, _ in error_counts.most_common(MAX_MATRIX_CLASSES)), None]
    rows = [[confusions[true_label, predicted_label] for predicted_label in labels] for true_label in labels]
    return {"labels": labels, "rows": rows, "class_count": len(error_counts)} if confusions else None
