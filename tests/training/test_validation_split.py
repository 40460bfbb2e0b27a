from dataclasses import replace

import numpy as np

import hscdet
from hscdet.datasets.near_copies import LOOSE, find_near_copies
from hscdet.training.validation_split import split_validation
from tests import synthetic


def make_noisy_frames(rng, scene_count, frame_count):
    scenes = [synthetic.make_scene(seed) for seed in range(scene_count) for _ in range(frame_count)]
    images = [(image + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8) for image, _, _ in scenes]
    return hscdet.Dataset.from_arrays(images, [boxes for _, boxes, _ in scenes], "ring").samples


def test_frames_of_a_clip_stay_on_one_side(rng):
    training, validation = split_validation(make_noisy_frames(rng, 8, 5), ["ring"], 0.25, 0)
    assert (len(training), len(validation)) == (30, 10)
    assert len({int(sample.name) // 5 for sample in validation}) == 2


def test_still_video_has_no_validation_split(rng, caplog):
    training, validation = split_validation(make_noisy_frames(rng, 1, 20), ["ring"], 0.25, 0)
    assert (len(training), validation) == (20, [])
    assert "20 of 20 images are near copies" in caplog.text


def test_chained_frames_contribute_their_end_after_a_gap():
    panorama = synthetic.make_scene(0, labels=[], shape=(120, 400))[0]
    images = [panorama[:, 2 * index : 2 * index + 160] for index in range(100)]
    samples = hscdet.Dataset.from_arrays(images, [[[50, 30, 110, 90]]] * 100, "ring").samples
    training, validation = split_validation(samples, ["ring"], 0.3, 0)
    assert len(training) >= 70
    assert len(validation) >= 15
    assert int(validation[0].name) - int(training[-1].name) > 1
    validation_signatures, training_signatures = (
        [sample.signature for sample in side] for side in (validation, training)
    )
    assert not find_near_copies(validation_signatures, training_signatures, LOOSE).any()


def test_roboflow_versions_of_an_image_stay_on_one_side():
    samples = [
        replace(sample, source=f"{index // 3}_jpg.rf.{index}.jpg")
        for index, sample in enumerate(synthetic.make_dataset(24))
    ]
    _, validation = split_validation(samples, ["ring"], 0.25, 0)
    assert (len(validation), len({int(sample.name) // 3 for sample in validation})) == (6, 2)
