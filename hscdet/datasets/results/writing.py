"""Writing of one model's detections as JSON lines, COCO results and VOC results."""

import glob
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

from hscdet.core.detections import Detections
from hscdet.datasets.dataset import Dataset
from hscdet.datasets.results.image_index import escape_name
from hscdet.datasets.results.rows import get_category_ids
from hscdet.storage import files
from hscdet.storage.names import NameAllocator
from hscdet.storage.outputs import OutputPlan

LINES_FILE, COCO_FILE, SCOPE_FILE, VOC_DIRECTORY = "detections.jsonl", "coco.json", "scope.json", "voc"
VOC_PREFIX = "comp3_det_test_"  # VOC's name for detectors trained on the given data alone


class Scope(TypedDict):
    """What the result files cover, which the COCO and VOC formats cannot state."""

    images: list[str]  # the names of the samples that were searched
    thresholds: dict[str, float]  # the classes that were searched, with the model's default thresholds
    voc_files: dict[str, str]  # the class of each VOC file, by file name


class ResultWriter:
    """Declares one model's result files in an output plan, and writes them once the detections exist."""

    def __init__(self, plan: OutputPlan, directory_name: str, thresholds: Mapping[str, float]) -> None:
        self._thresholds = dict(thresholds)
        self._paths = {name: plan.add_file(Path(directory_name, name)) for name in (LINES_FILE, COCO_FILE, SCOPE_FILE)}
        allocator, voc_directory = NameAllocator(), Path(directory_name, VOC_DIRECTORY)
        self._voc_paths = {
            label: plan.add_file(
                allocator.allocate_name(
                    VOC_PREFIX + quote(label, safe="", errors="replace"), ".txt", parent=voc_directory
                )
            )
            for label in thresholds
        }
        plan.remove_stale(f"{glob.escape(voc_directory.as_posix())}/{VOC_PREFIX}*.txt")

    def write_results(self, dataset: Dataset, detections: Sequence[Detections]) -> None:
        """Write `detections`, which has one entry for each sample of `dataset`."""
        json_lines, coco_entries, category_ids = [], [], get_category_ids(dataset)
        voc_lines: dict[str, list[str]] = {label: [] for label in self._voc_paths}
        for sample, result in zip(dataset, detections, strict=True):
            source = os.path.relpath(sample.source) if Path(sample.source).is_absolute() else sample.source
            json_lines.append(json.dumps(result.to_record(source, sample.frame, None)) + "\n")
            image_id, voc_name = sample.name if sample.coco_id is None else sample.coco_id, escape_name(sample.name)
            for (x1, y1, x2, y2), score, label in result.iterate_rows():
                voc_lines[label].append(f"{voc_name} {score!r} {x1 + 1!r} {y1 + 1!r} {x2!r} {y2!r}\n")
                if label in category_ids:
                    bbox = [x1, y1, x2 - x1, y2 - y1]
                    coco_entries.append(
                        {"image_id": image_id, "category_id": category_ids[label], "bbox": bbox, "score": score}
                    )
        voc_files = {path.name: label for label, path in self._voc_paths.items()}
        scope = Scope(images=[sample.name for sample in dataset], thresholds=self._thresholds, voc_files=voc_files)
        files.write_text(self._paths[LINES_FILE], "".join(json_lines))
        files.write_text(self._paths[COCO_FILE], json.dumps(coco_entries))
        files.write_text(self._paths[SCOPE_FILE], json.dumps(scope))
        for label, lines in voc_lines.items():
            files.write_text(self._voc_paths[label], "".join(lines))
