"""Reading of result files into one `Detections` for each image of a data set."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from hscdet.core.detections import Detections
from hscdet.core.errors import InputError, wrap_read_errors
from hscdet.core.paths import PathLike
from hscdet.datasets.dataset import Dataset
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.results.image_index import ImageIndex
from hscdet.datasets.results.json_formats import parse_json_results
from hscdet.datasets.results.rows import ResultRows
from hscdet.datasets.results.text_formats import parse_text_results
from hscdet.datasets.results.writing import COCO_FILE, LINES_FILE, SCOPE_FILE, VOC_DIRECTORY, Scope
from hscdet.runtime.progress import log
from hscdet.storage import files
from hscdet.storage.text import read_text


class Results(NamedTuple):
    """One detector's results on a data set. Masks have one entry for each sample."""

    paths: list[Path]  # the files that were read
    detections: list[Detections]
    labels: list[str]  # the classes that have a detection
    is_listed: np.ndarray  # false where a format that lists every image omits this one
    is_in_scope: np.ndarray  # false where `test` left the image out
    thresholds: dict[str, float] | None  # for the files of `test`: the classes searched, with default thresholds


def read_results(source: PathLike, dataset: Dataset) -> Results:
    """Read a result file, or a directory of them.

    Raises:
        InputError: A file is malformed, an image reference is ambiguous, or no image is in `dataset`.
    """
    paths = _find_result_files(Path(source))
    scope = _read_scope(paths)
    if paths[0].suffix.lower() == ".txt":
        rows = parse_text_results(paths, dataset, scope["voc_files"] if scope else {})
    else:
        with wrap_read_errors(paths[0], "file of detections"):
            rows = parse_json_results(paths[0], dataset)

    references = dict.fromkeys([*rows.references, *(rows.listed_images or [])])
    with wrap_read_errors(source, "file of detections"):
        indices = ImageIndex(dataset.samples).resolve_references(references)
    unknown_images = {reference.text for reference in references if reference not in indices}
    is_listed, is_in_scope = np.ones((2, len(dataset)), bool)
    if rows.listed_images is not None:
        is_listed = np.isin(np.arange(len(dataset)), list(indices.values()))
    if scope:
        scope_names = set(scope["images"])
        is_in_scope = np.array([sample.name in scope_names for sample in dataset])
        is_in_scope[list(indices.values())] = True
    if unknown_images and not indices:
        raise InputError(f"{source}: none of its images, such as {min(unknown_images)!r}, is in {dataset.name}")
    if unknown_images:
        log.warning(
            "%s: %d images, such as %r, are not in %s and were left out",
            source,
            len(unknown_images),
            min(unknown_images),
            dataset.name,
        )

    normalized_labels = {label: normalize_label(label) for label in set(rows.labels)}
    labels = np.array([normalized_labels[label] for label in rows.labels], str)
    image_indices = np.array([indices.get(reference, -1) for reference in rows.references], int)
    detections = _group_by_image(rows, labels, image_indices, dataset)
    detected_labels = sorted(set(labels[image_indices >= 0].tolist()))
    return Results(paths, detections, detected_labels, is_listed, is_in_scope, scope["thresholds"] if scope else None)


def _find_result_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if not path.is_dir():
        return [path]
    paths = (
        files.list_files(path, {".jsonl"})
        or sorted(path.glob(f"[!.]*/{LINES_FILE}"))
        or files.list_files(path, {".txt"})
        or [match for match in files.list_files(path, {".json"}) if match.name != SCOPE_FILE]
        or files.list_files(path / "labels", {".txt"})  # a run directory of Ultralytics
    )
    if not paths:
        raise InputError(f"{path}: holds no .jsonl, .txt or .json file of detections")
    if len(paths) > 1 and paths[0].suffix.lower() != ".txt":
        raise InputError(f"{path}: holds both {paths[0]} and {paths[1]}; name one of them")
    return paths


def _read_scope(paths: list[Path]) -> Scope | None:
    """Read the scope that `test` wrote beside `paths`, restricted to their classes. Other files have none."""
    directory = paths[0].absolute().parent
    is_voc = directory.name == VOC_DIRECTORY and paths[0].suffix == ".txt"
    scope_path = (directory.parent if is_voc else directory) / SCOPE_FILE
    if not scope_path.is_file() or not (is_voc or paths[0].name in (LINES_FILE, COCO_FILE)):
        return None
    with wrap_read_errors(scope_path, "scope file"):
        scope = TypeAdapter(Scope).validate_python(json.loads(read_text(scope_path)))
        if is_voc:
            if not all(path.name in scope["voc_files"] for path in paths):
                return None
            labels = [scope["voc_files"][path.name] for path in paths]
            scope["thresholds"] = {label: scope["thresholds"][label] for label in labels}
    return scope


def _group_by_image(
    rows: ResultRows, labels: np.ndarray, image_indices: np.ndarray, dataset: Dataset
) -> list[Detections]:
    values = np.array(rows.values, float).reshape(-1, 5)
    boxes = np.sort(values[:, 1:].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    if rows.is_relative:
        boxes = (boxes * np.array([sample.shape[::-1] * 2 for sample in dataset])[image_indices]).round(6)
    order = np.argsort(image_indices, kind="stable")
    groups = np.split(order, np.searchsorted(image_indices[order], np.arange(len(dataset))))[1:]
    return [Detections.from_scores(boxes[group], values[group, 0], labels[group]) for group in groups]
