import json
from pathlib import Path

import cv2
import numpy as np

import hscdet
from hscdet.detector.network.inspection import compute_logit_map
from hscdet.features import HOG, HSC
from hscdet.features.base import convert_to_grey
from hscdet.media.images import read_image
from hscdet.report import glyphs
from hscdet.report.inversion import reconstruct_image
from tests import synthetic
from tests.detector.models import rename_class


def test_show_draws_a_model_an_image_and_a_dictionary(run_command, toy_model_path, tmp_path):
    image_path = synthetic.write_file(tmp_path / "a.png", synthetic.make_scene(100)[0])
    paths = json.loads(run_command("show", toy_model_path, image_path, "--out", tmp_path / "model", "--json").out)[
        "pictures"
    ]
    assert [Path(path).name for path in paths] == ["dictionary.png", "filters-ring.png", "image.png"]
    assert all(read_image(path).std() > 20 for path in paths)
    assert (
        run_command("show", "patches-5x5", "--out", tmp_path / "atoms").out
        == f"{tmp_path / 'atoms' / 'dictionary.png'}\n"
    )
    np.testing.assert_array_equal(read_image(tmp_path / "atoms" / "dictionary.png"), read_image(paths[0]))


def test_show_replaces_neither_its_input_nor_a_users_file(run_command, tmp_path):
    image_path = synthetic.write_file(tmp_path / "image.png", synthetic.make_scene(100)[0])
    other_path, original_bytes = (
        synthetic.write_file(tmp_path / "a.png", synthetic.make_scene(101)[0]),
        image_path.read_bytes(),
    )
    for path, cause in ((image_path, "is an input"), (other_path, "is not a recorded result")):
        assert run_command("show", "person-hog", path, "--out", tmp_path, "--overwrite").has_error_line(
            "image.png", cause
        )
    assert image_path.read_bytes() == original_bytes


def test_a_label_cannot_choose_the_directory_of_its_figure(tmp_path):
    (path,) = hscdet.show(rename_class(hscdet.load("person-hog"), "../a"), out=tmp_path)
    assert list(tmp_path.glob("*.png")) == [path] == [tmp_path / "filters-..%2Fa.png"]


def test_a_horizontal_gradient_is_rendered_as_a_vertical_line():
    image = glyphs.render_hog(np.eye(31)[None, :1])
    assert (image[:, glyphs.GLYPH_SIZE // 2] == 1).all()
    assert np.flatnonzero(image.any(axis=0)).tolist() == [9, 10, 11]


def test_both_features_reconstruct_the_local_contrast_of_an_unseen_image(astronaut_image):
    image = astronaut_image[:256, 128:384]
    grey = convert_to_grey(image).astype(float)
    local_contrast = grey - cv2.GaussianBlur(grey, None, 4)
    for feature in (HSC(), HOG()):
        assert np.corrcoef(reconstruct_image(feature, image).ravel(), local_contrast.ravel())[0, 1] > 0.2


def test_show_draws_a_head_and_its_scores(astronaut_image, tmp_path):
    paths = hscdet.show("voc-net", astronaut_image[::2, ::2], out=tmp_path)
    assert [path.name for path in paths] == ["dictionary.png", "first-layer.png", "image.png"]
    logits = compute_logit_map(hscdet.load("voc-net").scanner, astronaut_image, (64, 64))
    assert logits[16:48, 12:36].mean() > logits[:8, 48:].mean() + 0.5  # the astronaut, and the background
