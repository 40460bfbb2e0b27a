"""Which image an annotation or a split list refers to."""

import json

import pytest

import hscdet
from tests.datasets.writers import YOLO_ROW, list_sources, write_files
from tests.synthetic import format_voc_xml

VOC_XML = format_voc_xml([[1, 1, 30, 30]], ["ring"])
DARKNET_FILES = {
    "obj/a.png": None,
    "obj/a.txt": YOLO_ROW,
    "obj/b.png": None,
    "obj/b.txt": YOLO_ROW,
    "obj.names": "ring",
}


def format_coco(*names):
    images = [{"id": index, "file_name": name} for index, name in enumerate(names)]
    annotations = [{"image_id": image["id"], "category_id": 1, "bbox": [1, 1, 30, 30]} for image in images]
    return json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "ring"}]})


def list_training_images(root, contents):
    return list_sources(hscdet.read_dataset(write_files(root, contents), training=True), root)


@pytest.mark.parametrize(
    "lists",
    [
        {"ring_train.txt": "obj/a.png", "ring_test.txt": "obj/b.png"},
        {"train_list.txt": "obj/a.png obj/a.txt", "val_list.txt": "obj/b.png obj/b.txt", "test_log.txt": "loss 0.5"},
        {
            "obj.data": "train = data/fit.txt\r\nvalid = data/check.txt",
            "fit.txt": "obj/a.png",
            "check.txt": "obj/b.png",
        },
    ],
)
def test_held_out_list_with_a_custom_name_is_not_trained_on(tmp_path, lists):
    assert list_training_images(tmp_path, DARKNET_FILES | lists) == ["obj/a.png"]


def test_training_annotation_is_not_paired_with_a_test_image_by_stem(tmp_path):
    contents = {"test/a.png": None, "train/a.xml": VOC_XML, "train/b.png": None, "train/b.xml": VOC_XML}
    assert list_training_images(tmp_path, contents) == ["train/b.png"]


@pytest.mark.parametrize(("test_name", "expected"), [("2", ["train/2.png"]), ("3", ["test/1.png", "train/2.png"])])
def test_listed_name_crosses_split_directories_only_if_they_share_no_stem(tmp_path, test_name, expected):
    images = dict.fromkeys(["test/1.png", f"test/{test_name}.png", "train/2.png"])
    assert list_training_images(tmp_path, images | {"train.json": format_coco("1.png", "2.png")}) == expected


@pytest.mark.parametrize("name", ["/data/upload/1/3fa1c2d9-a b.png", "https://example.com/a%20b.png"])
def test_uploaded_name_is_paired_with_the_original_image(tmp_path, name):
    assert list_training_images(tmp_path, {"a b.png": None, "result.json": format_coco(name)}) == ["a b.png"]
