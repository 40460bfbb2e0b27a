from dataclasses import dataclass

import cv2
import numpy as np
import pytest

import hscdet
from hscdet import Detections, InputError
from hscdet.core.boxes import compute_iou
from hscdet.detector.calibration import Calibration
from hscdet.detector.kinds import SCANNER_KINDS
from hscdet.detector.object_class import ObjectClass
from hscdet.detector.suppression import Suppression
from hscdet.features import HOG
from tests import synthetic
from tests.detector.models import build_detector, build_random_scanner

IMAGE, BOXES, _ = synthetic.make_scene(100)


def matches_boxes(detections, boxes):
    return len(detections) == len(boxes) and (compute_iou(detections.boxes[:, None], boxes).max(axis=0) > 0.6).all()


@dataclass(frozen=True)
class FixedScanner:
    """Returns the same three boxes for every class, of which the first two overlap."""

    kind = "fixed"
    part_count = 0
    labels: list[str]

    def scan(self, image, min_margins, **options):
        boxes, margins = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10]], float), np.array([2, 1, -1.0])
        return [
            Detections.from_scores(boxes, margins, np.full(3, label))[margins >= min_margin]
            for label, min_margin in zip(self.labels, min_margins, strict=True)
        ]

    def select_classes(self, labels):
        return FixedScanner([label for label in self.labels if label in labels])

    def to_dict(self):
        return {"labels": self.labels}

    @classmethod
    def from_dict(cls, record):
        return cls(record["labels"])


def test_any_registered_scanner_is_suppressed_calibrated_and_stored(tmp_path, monkeypatch):
    classes = (
        ObjectClass("a", calibration=Calibration(slope=1, threshold=0.5)),
        ObjectClass("b", calibration=Calibration(slope=2, threshold=0.1)),
    )
    hscdet.Detector(FixedScanner(["a", "b"]), classes).save(tmp_path / "model.npz")
    with pytest.raises(InputError, match=r"model\.npz: unknown model type 'fixed'"):
        hscdet.load(tmp_path / "model.npz")
    monkeypatch.setitem(SCANNER_KINDS, "fixed", FixedScanner)
    detector = hscdet.load(tmp_path / "model.npz")
    detections = detector.detect(IMAGE)
    assert detections.labels.tolist() == ["b", "a", "b"]
    assert detections.boxes[:, 0].tolist() == [0, 0, 20]
    np.testing.assert_allclose(detections.scores, 1 / (1 + np.exp([-4, -2, 2])))
    assert detector.select_classes(["b", "c"]).detect(IMAGE).labels.tolist() == ["b", "b"]
    with pytest.raises(InputError, match=r"none of the classes \['c'\]"):
        detector.select_classes(["c"])


def test_detections_are_parallel_arrays_in_descending_order(toy_detector):
    assert matches_boxes(toy_detector.detect(IMAGE), BOXES)
    detections = toy_detector.detect(IMAGE, threshold=0)
    assert detections.scores.dtype == np.float64
    assert ((detections.scores > 0) & (detections.scores < 1)).all()
    assert (np.diff(detections.scores) <= 0).all()
    assert (np.diff(detections.margins) <= 0).all()
    assert set(detections.labels) == {"ring"}
    assert detections.parts.shape == (len(detections), 3, 4)
    assert (compute_iou(detections.parts[0], detections.boxes[0]) > 0).all()


def test_a_threshold_only_filters_the_detections(rng, astronaut_image):
    detector = build_detector(build_random_scanner(rng, HOG(), part_count=0), suppression=Suppression(voting=0.3))
    unfiltered = detector.detect(astronaut_image, 0)
    np.testing.assert_allclose(detector.detect(astronaut_image, unfiltered.scores[20]).boxes, unfiltered.boxes[:21])


def test_the_cascade_retains_the_detections_of_an_exhaustive_scan(toy_detector):
    for seed in range(100, 110):
        image = synthetic.make_scene(seed)[0]
        expected = toy_detector.detect(image, exhaustive=True).margins
        assert len(expected) >= 1
        np.testing.assert_allclose(toy_detector.detect(image).margins, expected, atol=1e-3)


def test_min_size_enlarges_the_image_and_max_size_limits_the_scan(toy_detector):
    small_image = cv2.resize(IMAGE, None, fx=0.4, fy=0.4, interpolation=cv2.INTER_AREA)
    assert not matches_boxes(toy_detector.detect(small_image), BOXES * 0.4)
    assert matches_boxes(toy_detector.detect(small_image, min_size=11), BOXES * 0.4)
    large_image = cv2.resize(IMAGE, None, fx=3, fy=3)
    assert matches_boxes(toy_detector.detect(large_image, min_size=80), BOXES * 3)
    assert len(toy_detector.detect(large_image, min_size=40, max_size=50)) == 0


def test_an_enlargement_beyond_the_limit_is_refused(toy_detector):
    with pytest.raises(InputError, match="min_size of at least"):
        toy_detector.detect(np.zeros((3000, 3000), np.uint8), min_size=1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (7, 9, 3), (200, 200, 3)])
def test_tiny_and_uniform_images_give_empty_detections(toy_detector, shape):
    detections = toy_detector.detect(np.full(shape, 90, np.uint8))
    assert (detections.boxes.shape, detections.parts.shape, detections.labels.shape) == ((0, 4), (0, 3, 4), (0,))
    assert np.isfinite(toy_detector.detect(np.full(shape, 90, np.uint8), 0).margins).all()


def test_the_dtype_and_layout_of_an_array_do_not_change_the_result_and_it_is_not_modified(toy_detector):
    expected, read_only_image = toy_detector.detect(IMAGE).boxes, IMAGE.copy()
    read_only_image.flags.writeable = False
    images = (
        IMAGE / 255,
        (IMAGE / 255).astype(np.float32),
        np.asfortranarray(IMAGE),
        IMAGE.astype(np.uint16) * 257,
        IMAGE.astype(int),
        read_only_image,
        IMAGE.repeat(2, axis=1)[:, ::2],
        np.dstack([IMAGE, np.full_like(IMAGE[..., 0], 255)]),
    )
    for image in images:
        original = image.copy()
        np.testing.assert_array_equal(toy_detector.detect(image).boxes, expected)
        np.testing.assert_array_equal(image, original)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((9, 9), np.nan), "NaN"),
        (np.zeros((3, 90, 90)), r"\(3, 90, 90\)"),
        (np.zeros((0, 9)), "shape"),
        (None, "shape"),
        (np.full((9, 9), 200.0), "0–1"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "250 megapixels"),
    ],
)
def test_an_invalid_array_is_explained(toy_detector, image, message):
    with pytest.raises(InputError, match=message):
        toy_detector.detect(image)
