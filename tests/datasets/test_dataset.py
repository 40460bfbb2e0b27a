"""Repairs of boxes, EXIF orientation, and the accessors of `Dataset` and `Sample`."""

import os

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import hscdet
from tests.datasets import writers
from tests.datasets.writers import IMAGE, list_boxes, write_files
from tests.synthetic import format_voc_xml, write_file

STORED_SHAPE, STORED_BOX = (48, 80), [16, 8, 56, 24]


def write_oriented_image(path, orientation):
    """Write a white rectangle at `STORED_BOX`, and return its box in the upright image."""
    pixels, exif = np.zeros(STORED_SHAPE, np.uint8), Image.Exif()
    pixels[8:24, 16:56], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(path, exif=exif)
    with Image.open(path) as image:
        return list(ImageOps.exif_transpose(image).getbbox())


def test_invalid_boxes_are_repaired_and_counted():
    boxes = [
        [10, 10, 50, 50],
        [10, 10, 50, 50],
        [5, 5, 5, 40],
        [90, 80, 60, 20],
        [150, 100, 166, 123],
        [500, 5, 600, 9],
    ]
    dataset = hscdet.Dataset.from_arrays([IMAGE], [boxes])
    assert list_boxes(dataset) == [[[10, 10, 50, 50], [60, 20, 90, 80], [150, 100, 160, 120]]]
    assert dataset.summary().splitlines() == [
        "arrays: 1 images, typically 160×120; 0 with no boxes",
        "  object: 3 boxes, 20 to 60 px tall, typically 30×40",
        "  boxes clipped to the image: 1 (image 0)",
        "  boxes with no area in the image dropped: 2 (image 0)",
        "  boxes with swapped corners reordered: 1 (image 0)",
        "  duplicate boxes dropped: 1 (image 0)",
    ]


def test_classes_that_differ_only_in_case_are_reported():
    dataset = hscdet.Dataset.from_arrays([IMAGE], [[[0, 0, 9, 9], [9, 9, 30, 30]]], [["dog", "Dog"]])
    assert "'Dog' and 'dog' are separate classes" in dataset.summary()


def test_flipping_mirrors_pixels_and_boxes():
    sample = hscdet.Dataset.from_arrays([IMAGE], [[[10, 20, 50, 60]]]).samples[0].flip_horizontally()
    assert sample.get_boxes("object").tolist() == [[110, 20, 150, 60]]
    np.testing.assert_array_equal(sample.pixels(), IMAGE[:, ::-1])


def test_boxes_of_a_resized_image_are_scaled(tmp_path):
    write_files(tmp_path, {"a.png": None, "a.xml": format_voc_xml([[20, 20, 300, 200]], ["a"], (240, 320))})
    assert list_boxes(hscdet.read_dataset(tmp_path)) == [[[10, 10, 150, 100]]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_imglab_boxes_are_in_stored_coordinates(tmp_path, orientation):
    expected_box = write_oriented_image(tmp_path / "a.png", orientation)
    write_file(
        tmp_path / "a.xml",
        "<dataset><image file='a.png'><box top='8' left='16' width='40' height='16'/></image></dataset>",
    )
    assert list_boxes(hscdet.read_dataset(tmp_path)) == [[expected_box]]


@pytest.mark.parametrize("conventions", [[], ["stored"], ["upright"], ["stored", "upright"]])
def test_180_degree_image_follows_the_convention_of_90_degree_images(tmp_path, conventions):
    expected_boxes = []
    for name in conventions:
        upright_box = write_oriented_image(tmp_path / f"{name}.png", 6)
        box, shape = (STORED_BOX, STORED_SHAPE) if name == "stored" else (upright_box, STORED_SHAPE[::-1])
        write_file(tmp_path / f"{name}.xml", format_voc_xml([box], ["a"], shape))
        expected_boxes.append([upright_box])
    upright_box = write_oriented_image(tmp_path / "z.png", 3)
    write_file(tmp_path / "z.xml", format_voc_xml([STORED_BOX], ["a"], STORED_SHAPE))
    dataset = hscdet.read_dataset(tmp_path)
    assert list_boxes(dataset) == [*expected_boxes, [upright_box if conventions == ["stored"] else STORED_BOX]]
    assert ("ambiguous, with boxes read as upright: 1 (z.png)" in dataset.summary()) == (len(conventions) == 2)


def test_input_files_include_annotations_and_class_lists(tmp_path):
    dataset = hscdet.read_dataset(writers.write_labelimg_yolo(tmp_path))
    assert sorted(dataset.input_files) == sorted(tmp_path.iterdir())


def test_non_utf8_file_name_gives_an_encodable_sample_name(tmp_path):
    stem = os.fsdecode(b"caf\xe9")
    write_files(tmp_path, {f"{stem}.png": None, f"{stem}.xml": format_voc_xml([[1, 1, 9, 9]], ["a"])})
    assert [sample.name for sample in hscdet.read_dataset(tmp_path)] == ["caf%E9"]
