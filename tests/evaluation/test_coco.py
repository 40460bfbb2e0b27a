import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import hscdet
from hscdet.evaluation.coco import compute_coco_metrics
from tests import synthetic
from tests.evaluation.builders import make_box, make_detections, make_sample, make_truth

STAT_INDICES = {"ap": 0, "ap50": 1, "ap75": 2, "ap_small": 3, "ap_medium": 4, "ap_large": 5, "ar100": 8}


@pytest.mark.parametrize("seed", range(4))
def test_metrics_equal_pycocotools(tmp_path, seed):
    """With crowds, mask areas, duplicates, boxes past the edge, tied scores, unsorted ids and over 100 detections."""
    rng, images, annotations, results = np.random.default_rng(seed), [], [], []
    for image_id in rng.permutation(8).tolist():
        synthetic.write_file(tmp_path / "data" / f"{image_id + 1}.png", np.zeros((200, 200), np.uint8))
        images.append({"id": image_id, "file_name": f"{image_id + 1}.png"})
        for _ in range(12):
            bbox = np.append(rng.integers(-10, 60, 2), rng.integers(15, 150) + rng.integers(10, size=2))
            entry = {"image_id": image_id, "category_id": int(rng.choice([0, 3, 7]))}
            fields = {
                "bbox": bbox.tolist(),
                "area": bbox[2:].prod() * rng.uniform(0.4, 1),
                "iscrowd": int(rng.random() < 0.1),
            }
            for _ in range(rng.choice([1, 2], p=[0.9, 0.1])):
                annotations.append(entry | fields | {"id": len(annotations) + 1})
            for _ in range(rng.choice([0, 1, 3, 110], p=[0.2, 0.4, 0.38, 0.02])):
                results.append(
                    entry | {"bbox": (bbox + rng.integers(-6, 7, 4)).tolist(), "score": round(rng.random(), 1)}
                )
    categories = [{"id": category_id, "name": f"class{category_id}"} for category_id in (0, 3, 7)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    truth = COCO(synthetic.write_file(tmp_path / "data" / "instances.json", json.dumps(content)))
    results_path = synthetic.write_file(tmp_path / "results.json", json.dumps(results))
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    (model,) = hscdet.evaluate(tmp_path / "data", results_path)["models"]
    assert model["coco"] == pytest.approx(
        {name: evaluation.stats[index] for name, index in STAT_INDICES.items()}, abs=1e-9
    )
    lower, upper = model["coco_details"]["ap_interval"]
    assert model["coco"]["ap"] - 0.2 < lower < model["coco"]["ap"] < upper < 0.7


def test_ap_counts_the_iou_thresholds_that_are_met():
    metrics, _ = compute_coco_metrics(
        [make_sample(make_truth([0, 0, 100, 100]))], [make_detections([0, 0, 100, 72])], ["a"]
    )
    assert (metrics["ap"], metrics["ap50"], metrics["ap75"], metrics["ap_small"]) == pytest.approx((0.5, 1, 0, None))


def test_dense_images_also_get_metrics_without_the_detection_limit():
    boxes = list(map(make_box, range(200)))
    metrics, details = compute_coco_metrics([make_sample(make_truth(*boxes))], [make_detections(*boxes)], ["a"])
    assert (metrics["ap"], details["unlimited"]["ap"]) == pytest.approx((51 / 101, 1))
