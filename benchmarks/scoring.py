"""CPU time of `evaluate` against pycocotools, and of near-copy grouping: `python benchmarks/scoring.py`."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import hscdet
from hscdet.datasets.near_copies import build_signature, compute_thumbnail, group_near_copies

IMAGE_COUNT, CLASS_COUNT, BOXES_PER_IMAGE, DETECTIONS_PER_IMAGE = 2000, 80, 7, 50
rng = np.random.default_rng(0)


def write_coco_files(directory: Path) -> None:
    annotations, results = [], []
    for image_id in range(IMAGE_COUNT):
        cv2.imwrite(str(directory / f"{image_id}.png"), np.zeros((300, 300), np.uint8))
        bboxes = rng.uniform((0, 0, 10, 10), 150, (BOXES_PER_IMAGE, 4))
        class_ids = rng.integers(CLASS_COUNT, size=BOXES_PER_IMAGE).tolist()
        for bbox, class_id in zip(bboxes.tolist(), class_ids, strict=True):
            fields = {"id": len(annotations) + 1, "area": bbox[2] * bbox[3], "iscrowd": 0}
            annotations.append({"image_id": image_id, "category_id": class_id, "bbox": bbox} | fields)
        for index in rng.integers(BOXES_PER_IMAGE, size=DETECTIONS_PER_IMAGE):
            class_id = class_ids[index] if rng.random() < 0.4 else int(rng.integers(CLASS_COUNT))
            bbox = (bboxes[index] * rng.uniform(0.85, 1.15, 4)).round(2).tolist()
            results.append({"image_id": image_id, "category_id": class_id, "bbox": bbox, "score": rng.random()})
    images = [{"id": index, "file_name": f"{index}.png"} for index in range(IMAGE_COUNT)]
    categories = [{"id": index, "name": f"class{index}"} for index in range(CLASS_COUNT)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (directory / "instances.json").write_text(json.dumps(content))
    (directory / "results.json").write_text(json.dumps(results))


def run_pycocotools(truth_path: Path, results_path: Path) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(truth_path)
        evaluation = COCOeval(truth, truth.loadRes(str(results_path)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


def run_hscdet(truth_path: Path, results_path: Path) -> float:
    return hscdet.evaluate(truth_path, results_path)["models"][0]["coco"]["ap"]


def generate_signature() -> str:
    """Return the signature of a smooth random image with one box. Such images are more alike than natural ones."""
    image = cv2.resize(rng.integers(256, size=(6, 6, 3), dtype=np.uint8), (64, 64), interpolation=cv2.INTER_CUBIC)
    return build_signature(compute_thumbnail(image), rng.uniform(0, 0.5, (1, 4)) + np.array([0, 0, 0.5, 0.5]), ["a"])


with tempfile.TemporaryDirectory() as temporary_name:
    data_directory = Path(temporary_name)
    write_coco_files(data_directory)
    for run_evaluation in (run_hscdet, run_pycocotools):
        start = time.process_time()
        ap = run_evaluation(data_directory / "instances.json", data_directory / "results.json")
        print(f"{run_evaluation.__name__}: AP {ap:.9f} in {time.process_time() - start:.1f} s")

for signature_count in (2_000, 20_000):
    signatures = [generate_signature() for _ in range(signature_count)]
    start = time.process_time()
    group_count = len(set(group_near_copies(signatures).tolist()))
    print(f"{signature_count} images: {group_count} groups in {time.process_time() - start:.1f} s")
