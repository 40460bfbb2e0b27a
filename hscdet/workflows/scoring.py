"""`hscdet.test` and `hscdet.evaluate`: scoring of models, or of their result files, on a data set."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path, PureWindowsPath

import numpy as np

from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.core.paths import PathLike, Paths
from hscdet.datasets.dataset import Dataset, Sample
from hscdet.datasets.layouts import read_dataset
from hscdet.datasets.results.reading import Results, read_results
from hscdet.datasets.results.rows import get_category_ids
from hscdet.datasets.results.writing import ResultWriter
from hscdet.detector.detector import Detector, check_options
from hscdet.detector.loading import MODEL_FILE, load
from hscdet.evaluation.records import Scores
from hscdet.evaluation.scorecard import Scorecard, compare_scorecards, score_detections
from hscdet.report.table import format_percent
from hscdet.runtime.progress import log, track_progress
from hscdet.runtime.scheduler import connect_workers
from hscdet.runtime.workers import Scheduler
from hscdet.storage import files
from hscdet.storage.names import NameAllocator
from hscdet.storage.outputs import OutputPlan, plan_output_directory
from hscdet.training.provenance import find_trained_samples

Model = PathLike | Detector
SCORES_FILE, REPORT_FILE = "scores.json", "report.html"


def test(
    data: PathLike | Dataset,
    model: Model | Sequence[Model] = "person",
    *,
    classes: str | Sequence[str] | None = None,
    split: str | None = None,
    format: str | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    exhaustive: bool = False,
    include_trained: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    scheduler: Scheduler = None,
) -> Scores:
    """Run one or several models over a data set, and score each on the classes that it shares with the data.

    Args:
        data: A data set's directory, its annotation file, or a `Dataset`.
        model: Anything that `hscdet.load` opens, or a list of them to compare with the first.
        classes: The classes to score, as a list or joined by commas. The default is all.
        split: The split to read. The default is `test`, or else `val`.
        format: The annotation format, where `data` holds several.
        min_size: The smallest object height in pixels.
        max_size: The largest object height in pixels.
        exhaustive: Disables early rejection of windows.
        include_trained: Also scores the images that any model was trained on, and their near copies.
        out: A directory for each model's detections, `scores.json` with COCO's metrics added, and `report.html`.
        overwrite: Replaces earlier results in `out`.
        scheduler: A Dask scheduler's address or a `Client`, to search the images on a cluster.

    Returns:
        Each model's metrics as fractions, with box counts and 95% intervals; for several models, their comparison.

    Raises:
        InputError: An input is unreadable, a model shares no class with the data, or `out` cannot be written.

    Example:
        >>> hscdet.test("INRIAPerson", "person")["models"][0]["classes"]["person"]["ap"]
    """
    check_options(None, min_size, max_size)
    models = [model] if isinstance(model, str | os.PathLike | Detector) else list(model)
    detectors = dict(zip(_allocate_model_names(models), map(load, models), strict=True))
    with connect_workers(scheduler) as workers:
        full_dataset = read_dataset(data, split, format=format)
        workers.resolve_shared_paths(full_dataset.files)
        labels = _resolve_shared_labels(full_dataset, detectors, classes)
        detectors = {
            name: detector.select_classes([label for label in detector.labels if label in labels])
            for name, detector in detectors.items()
        }
        with plan_output_directory(out, inputs=[*models, *full_dataset.input_files], overwrite=overwrite) as plan:
            writers = {
                name: ResultWriter(plan, name, detector.thresholds) for name, detector in detectors.items() if plan
            }
            _declare_report(plan)
            log.info("%s", full_dataset.summary())
            dataset = full_dataset if include_trained else _exclude_trained_images(full_dataset, detectors.values())
            scorecards = []
            for name, detector in detectors.items():
                detect = partial(_detect_sample, detector, min_size, max_size, exhaustive)
                detections = list(track_progress(workers.map(detect, list(dataset)), name, len(dataset)))
                scorecards.append(
                    score_detections(
                        name,
                        dataset.samples,
                        detections,
                        detector.thresholds,
                        labels=labels,
                        pedestrians=dataset.pedestrians,
                        include_coco=bool(plan),
                    )
                )
                if plan:
                    writers[name].write_results(dataset, detections)
            return _report_scores(dataset, scorecards, len(full_dataset) - len(dataset), plan)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it from any module that imports it


def evaluate(
    data: PathLike | Dataset,
    detections: Paths,
    *,
    classes: str | Sequence[str] | None = None,
    split: str | None = None,
    format: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Scores:
    """Score any detector's result files.

    A class of the data with no detections scores 0. Files that `test` wrote are scored on the images and classes
    that it searched, and so give its scores.

    Args:
        data: A data set's directory, its annotation file, or a `Dataset`.
        detections: For each detector, a file or directory: VOC results, COCO results, Ultralytics predictions, or the
            JSON lines of `hscdet detect`.
        classes: The classes to score, as a list or joined by commas. The default is all.
        split: The split to read. The default is `test`, or else `val`.
        format: The annotation format, where `data` holds several.
        out: A directory for `scores.json` and `report.html`.
        overwrite: Replaces earlier results in `out`.

    Returns:
        The same as `test`, with COCO's metrics.

    Raises:
        InputError: A file is malformed or ambiguous, or names no image of the data.

    Example:
        >>> hscdet.evaluate("data.yaml", "runs/detect/predict/labels")["models"][0]["map"]
    """
    sources = files.to_path_list(detections)
    full_dataset = read_dataset(data, split, format=format, decode=False)
    results = {
        name: read_results(source, full_dataset)
        for name, source in zip(_allocate_model_names(sources), sources, strict=True)
    }
    detected_labels = [label for result in results.values() for label in result.thresholds or result.labels]
    labels = full_dataset.resolve_labels(classes, extra_labels=detected_labels)
    is_scored = np.all([result.is_in_scope for result in results.values()], axis=0)
    if not is_scored.any():
        raise InputError(f"{full_dataset.name}: has no image that all of {', '.join(map(str, sources))} cover")
    dataset = replace(full_dataset, samples=list(compress(full_dataset, is_scored)))
    result_paths = [path for result in results.values() for path in result.paths]
    with plan_output_directory(out, inputs=[*result_paths, *full_dataset.input_files], overwrite=overwrite) as plan:
        _declare_report(plan)
        log.info("%s", full_dataset.summary())
        if left_out := len(full_dataset) - len(dataset):
            log.warning("Left out %d images that `hscdet test` did not search.", left_out)
        scorecards = [_score_results(name, dataset, result, is_scored, labels) for name, result in results.items()]
        return _report_scores(dataset, scorecards, left_out, plan)


def _detect_sample(
    detector: Detector, min_size: float | None, max_size: float | None, exhaustive: bool, sample: Sample
) -> Detections:
    return detector.detect(sample.pixels(), 0, min_size, max_size, exhaustive=exhaustive)


def _score_results(
    name: str, dataset: Dataset, results: Results, is_scored: np.ndarray, labels: list[str]
) -> Scorecard:
    """Score result files on `dataset`, which holds the samples where `is_scored` is true."""
    detections, is_listed = list(compress(results.detections, is_scored)), results.is_listed[is_scored]
    thresholds = results.thresholds or dict.fromkeys([*dataset.labels, *results.labels])
    score = partial(score_detections, name, thresholds=thresholds, labels=labels, pedestrians=dataset.pedestrians)
    scorecard = score(dataset.samples, detections, include_coco=True)
    if is_listed.all():
        return scorecard
    note = f"has no line for {np.sum(~is_listed)} of {len(dataset)} images, whose boxes count as misses"
    record = score(list(compress(dataset, is_listed)), list(compress(detections, is_listed))).to_dict()
    if record["classes"]:
        note += f"; on the other images, mean AP is {format_percent(record['map'])} on {record['boxes']} boxes"
    return replace(scorecard, notes=[note])


def _resolve_shared_labels(
    dataset: Dataset, detectors: dict[str, Detector], classes: str | Sequence[str] | None
) -> list[str]:
    """Return the classes to score. Every model must have one of them that the data has too."""
    labels = dataset.resolve_labels(
        classes, extra_labels=[label for detector in detectors.values() for label in detector.labels]
    )
    data_labels = dataset.labels
    for name, detector in detectors.items():
        if not set(detector.labels) & set(labels) & set(data_labels or labels):
            requested = ", ".join(labels if classes else data_labels)
            raise InputError(
                f"{name} finds {', '.join(detector.labels)}, and shares no class with {dataset.name}: {requested}"
            )
    return labels


def _allocate_model_names(models: Sequence[Model]) -> Iterator[str]:
    """Yield short, distinct names that are valid directory names. A run's model is named after its directory."""
    allocator = NameAllocator()
    for reserved_name in (SCORES_FILE, REPORT_FILE):
        allocator.allocate_name(reserved_name)
    for model in models:
        path = Path("model") if isinstance(model, Detector) else Path(model).resolve()
        stem = path.parent.name if path.name in (MODEL_FILE, "labels") else path.stem
        yield str(allocator.allocate_name(stem or "model"))


def _exclude_trained_images(dataset: Dataset, detectors: Collection[Detector]) -> Dataset:
    """Remove the images that any of `detectors` was trained on, and their near copies."""
    is_exact, is_near_copy = find_trained_samples(dataset.samples, [detector.provenance for detector in detectors])
    samples, near_copies = list(compress(dataset, ~(is_exact | is_near_copy))), list(compress(dataset, is_near_copy))
    if not samples:
        raise InputError(
            f"{dataset.name}: every image was used in training, or is a near copy of one that was; "
            "test on other images, or pass --include-trained"
        )
    if exact_count := int(is_exact.sum()):
        log.warning("Left out %d images that were used in training; --include-trained keeps them.", exact_count)
    if near_copies:
        log.warning(
            "Left out %d near copies of training images, such as %s; --include-trained keeps them.",
            len(near_copies),
            near_copies[0].name,
        )
    return replace(dataset, samples=samples, category_ids=get_category_ids(dataset))


def _declare_report(plan: OutputPlan | None) -> None:
    """Declare the report's files."""
    if plan:
        plan.add_file(SCORES_FILE)
        plan.add_file(REPORT_FILE)


def _summarize_without_absolute_paths(dataset: Dataset) -> str:
    """The name starts with the data's path, and an annotation may state the absolute path of a missing image."""
    repair_sources = {
        description: [path.name if (path := PureWindowsPath(source)).anchor else source for source in sources]
        for description, sources in dataset.repair_sources.items()
    }
    return replace(dataset, name=dataset.name.rpartition(os.sep)[2], repair_sources=repair_sources).summary()


def _report_scores(dataset: Dataset, scorecards: list[Scorecard], left_out: int, plan: OutputPlan | None) -> Scores:
    scores = Scores(models=[scorecard.to_dict() for scorecard in scorecards], images=len(dataset), left_out=left_out)
    if len(scorecards) > 1:
        scores["comparison"] = compare_scorecards(scorecards)
    if plan:
        from hscdet.report.page import render_report  # imports matplotlib

        description = _summarize_without_absolute_paths(dataset)
        if left_out:
            description += f"\n{left_out} more images are left out: they, or near copies, were used in training."
        files.write_text(plan.add_file(SCORES_FILE), json.dumps(scores, indent=2) + "\n")
        files.write_text(
            plan.add_file(REPORT_FILE),
            render_report("Detection report", description, dataset.samples, scorecards, scores),
        )
        log.info("Wrote %s", plan.directory / REPORT_FILE)
    return scores
