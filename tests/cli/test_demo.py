import json

import numpy as np

import hscdet
from hscdet.core.boxes import compute_iou
from hscdet.media.images import read_image


def test_the_demo_scores_both_features_and_finds_the_astronauts_face(run_command, tmp_path, astronaut_image):
    outcome = run_command("demo", "--out", tmp_path, "--json")
    assert "synthetic" in outcome.err
    is_accurate = {model["name"]: model["map"] > 0.9 for model in json.loads(outcome.out)["models"]}
    assert is_accurate == {"hsc-model": True, "hog-model": True}
    detections = hscdet.load(tmp_path / "hsc-model.npz").detect(astronaut_image)
    assert len(detections) == 1
    assert compute_iou(detections.boxes[0], np.array([175, 70, 272, 172])) > 0.5
    assert (read_image(tmp_path / "astronaut.png") != astronaut_image).any()
    assert "astronaut-voc.png: detected person" in outcome.err
