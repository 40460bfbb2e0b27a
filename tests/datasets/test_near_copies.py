import cv2
import numpy as np
import pytest

import hscdet
from hscdet.core.boxes import flip_boxes
from hscdet.datasets import near_copies
from hscdet.datasets.near_copies import compute_signature, find_near_copies, group_near_copies, select_signatures
from tests import synthetic


def compute_labelled_signature(image, boxes, label="ring"):
    return hscdet.Dataset.from_arrays([image], [boxes], label).samples[0].signature


def rotate_image(image, boxes):
    matrix = cv2.getRotationMatrix2D((80, 60), 10, 1)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    offsets = centres @ matrix[:, :2].T + matrix[:, 2] - centres
    return cv2.warpAffine(image, matrix, (160, 120)), boxes + np.tile(offsets, 2)


TRANSFORMS = {
    "jpeg": lambda image, boxes: (
        cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], 1),
        boxes,
    ),
    "brightness": lambda image, boxes: (image // 2 + 20, boxes),
    "resize": lambda image, boxes: (cv2.resize(image, (320, 360)), boxes * (2, 3, 2, 3)),
    "flip": lambda image, boxes: (image[:, ::-1], flip_boxes(boxes, 160)),
    "transpose": lambda image, boxes: (image.transpose(1, 0, 2), boxes[:, [1, 0, 3, 2]]),
    "pan": lambda image, boxes: (np.roll(image, 3, axis=1), boxes + np.array([3, 0, 3, 0])),
    "rotate": rotate_image,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transformed_image_is_a_near_copy_of_only_its_original(transform):
    scenes = [synthetic.make_scene(seed)[:2] for seed in range(20)]
    originals = [compute_labelled_signature(*scene) for scene in scenes]
    copies = [compute_labelled_signature(*transform(*scene)) for scene in scenes]
    assert find_near_copies(copies, originals[:10]).tolist() == [True] * 10 + [False] * 10
    groups = group_near_copies(originals + copies).tolist()
    assert groups[:20] == groups[20:]
    assert len(set(groups)) == 20


def test_different_small_objects_before_a_fixed_camera_are_not_copies():
    background = synthetic.make_scene(0, labels=[])[0]
    objects = [([[20, 20, 26, 26]], "ring"), ([[90, 50, 96, 56]], "ring"), ([[20, 20, 26, 26]], "cross"), ([], "ring")]
    assert len(set(group_near_copies([compute_labelled_signature(background, *entry) for entry in objects]))) == 4


def test_flat_and_tiny_images_are_accepted():
    signatures = [compute_signature(np.full((side, side, 3), 9, np.uint8)) for side in (1, 50)]
    assert group_near_copies([*signatures, compute_signature(synthetic.make_scene(0)[0])]).tolist() == [0, 0, 1]


def test_stored_signatures_are_distinct_and_bounded(monkeypatch):
    monkeypatch.setattr(near_copies, "MAX_STORED_SIGNATURES", 3)
    assert select_signatures(list("aabcdef")) == ["a", "c", "e"]


def test_malformed_signature_is_an_input_error():
    with pytest.raises(hscdet.InputError, match="malformed image signature"):
        find_near_copies([], ["AAAA"])
