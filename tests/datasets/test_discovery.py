"""Which annotations, splits and images are selected, and how they are paired."""

from pathlib import Path

import pytest

import hscdet
from hscdet import InputError
from hscdet.datasets import pairing
from hscdet.datasets.splits import UNASSIGNED, find_split
from tests.datasets import writers
from tests.datasets.writers import YOLO_BOX, YOLO_ROW, list_boxes, list_sources, write_files
from tests.synthetic import format_voc_xml

XML = format_voc_xml([YOLO_BOX], ["a"])


def build_files(image_template, annotation_template, names, content=XML):
    """Return an image and an annotation file for each name, as `write_files` takes them."""
    images = dict.fromkeys(image_template.format(name) for name in names)
    return images | {annotation_template.format(name): content for name in names}


def build_csv(*names, box="61,31,100,90", label="a"):
    return "filename,class,xmin,ymin,xmax,ymax\n" + "".join(f"{name},{label},{box}\n" for name in names)


def build_voc(**lists):
    split_lists = {f"ImageSets/Main/{name}.txt": "\n".join(stems) for name, stems in lists.items()}
    return build_files("JPEGImages/{}.png", "Annotations/{}.xml", "123") | split_lists


def build_yolo(config):
    files = build_files("images/{}.png", "labels/{}.txt", ["train/1", "val/2"], YOLO_ROW)
    return files | {"data.yaml": f"names: [a]\n{config}"}


FLAT_IMAGES = dict.fromkeys(["1.png", "2.png", "3.png"])
CVAT_PROJECT = '<annotations><image name="1.png" subset="Train"/><image name="2.png" subset="Test"/></annotations>'
# For each layout: its files, and the stems of the default training and test images.
SPLIT_CASES = {
    "capitalised lists": (build_voc(Train="1", Validation="2", Test="3"), "1", "3"),
    "lists with suffixes": (build_voc(train_2020="12", test_2020="3"), "12", "3"),
    "trainval with test": (build_voc(trainval="12", train="1", val="2", test="3"), "12", "3"),
    "trainval without test": (build_voc(trainval="123", train="13", val="2"), "13", "2"),
    "overlapping lists": (build_voc(train="123", test="3"), "12", "3"),
    "only a test list": (build_voc(test="3"), "12", "3"),
    "only a custom list": (build_voc(default="12"), "12", "12"),
    "image directories": (
        dict.fromkeys(["images/train/1.png", "images/test/2.png"]) | {"xml/1.xml": XML, "xml/2.xml": XML},
        "1",
        "2",
    ),
    "class directories": (
        build_files("{}.png", "{}.xml", ["bus/1"])
        | build_files("{}.png", "{}.xml", ["train/2"], format_voc_xml([YOLO_BOX], ["train"])),
        "12",
        "12",
    ),
    "class directory in test": (build_files("{}.png", "{}.xml", ["train/train/1", "test/train/2"]), "1", "2"),
    "split word in the parent": (build_files("{}.png", "{}.xml", ["my_test/train/1", "my_test/eval/2"]), "1", "2"),
    "darknet lists": (
        build_files("obj/{}.png", "obj/{}.txt", "123", YOLO_ROW)
        | {"obj.names": "a", "train.txt": "data/obj/1.png\ndata/obj/2.png", "test.txt": "data/obj/3.png"},
        "12",
        "3",
    ),
    "missing test directory": (build_yolo("train: images/train\nval: images/val\ntest: ../test/images"), "1", "2"),
    "missing other directory": (build_yolo("train: images/train\nval: images/val\ntest: ../site/images"), "1", "2"),
    "unlabelled test directory": (
        build_yolo("train: images/train\nval: images/val\ntest: images/test") | {"images/test/3.png": None},
        "1",
        "2",
    ),
    "val inside train": (build_yolo("train: images\nval: images/val"), "1", "2"),
    "val equal to train": (build_yolo("train: images/train\nval: images/train"), "1", "1"),
    "full table and test table": (
        FLAT_IMAGES | {"labels.csv": build_csv(*FLAT_IMAGES), "test.csv": build_csv("3.png")},
        "12",
        "3",
    ),
    "split column": (
        FLAT_IMAGES | {"train.csv": "file,label,x1,y1,x2,y2,split\n1.png,a,1,1,9,9,train\n2.png,a,1,1,9,9,valid"},
        "1",
        "2",
    ),
    "one table, split directories": (
        dict.fromkeys(["train/1.png", "test/2.png"]) | {"boxes.csv": build_csv("train/1.png", "2.png")},
        "1",
        "2",
    ),
    "cvat subsets": (
        dict.fromkeys(["images/Train/1.png", "images/Test/2.png"]) | {"annotations.xml": CVAT_PROJECT},
        "1",
        "2",
    ),
}


@pytest.mark.parametrize("case", SPLIT_CASES)
def test_default_splits_keep_held_out_images_out_of_training(tmp_path, case):
    files, expected_training_stems, expected_test_stems = SPLIT_CASES[case]
    write_files(tmp_path, files)
    for training, expected_stems in (True, expected_training_stems), (False, expected_test_stems):
        dataset = hscdet.read_dataset(tmp_path, training=training)
        assert [sample.name for sample in dataset] == list(expected_stems)


@pytest.mark.parametrize(
    ("path", "expected_split"),
    [
        ("annotations/instances_val2017.json", "val"),
        ("TrainImages", "train"),
        ("testset", "test"),
        ("train_val", "trainval"),
        ("test_tubes/train", "train"),
        ("train_test_split", UNASSIGNED),
        ("contest/restraint", UNASSIGNED),
    ],
)
def test_split_is_found_in_a_path(path, expected_split):
    assert find_split(path.split("/")) == expected_split


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (build_voc(val="12", test="3"), {}, "has no training split, .* pass --split"),
        (build_voc(train_a="1", train_b="2", test="3"), {}, "train_a, train_b; select one with --split"),
        (build_voc(train="1"), {"split": "trian"}, "unknown split 'trian'; did you mean 'train'"),
        (build_voc(train="1"), {"format": "yolo"}, "no YOLO annotations found"),
        (build_voc(train="1"), {"format": "cocoa"}, "unknown format 'cocoa'; did you mean 'coco'"),
        (build_yolo("train: elsewhere\nval: images/val"), {}, "elsewhere does not exist"),
        (build_yolo("train: images/train") | {"b.yaml": "names: [b]\ntrain: images/train"}, {}, r"b\.yaml as DATA"),
        (
            FLAT_IMAGES | {"old.csv": build_csv("1.png"), "new.csv": build_csv("1.png", box="1,1,9,9")},
            {},
            r"new\.csv and .*old\.csv give different boxes for 1\.png",
        ),
        (FLAT_IMAGES | {"a.csv": build_csv("cam1/1.png", "cam2/1.png")}, {}, "cam1/1.png or of cam2/1.png"),
        ({"images/1.png": None, "labels/x.txt": YOLO_ROW, "classes.txt": "a"}, {}, r"no image has .*x\.txt"),
    ],
)
def test_ambiguous_training_data_is_refused(tmp_path, files, options, message):
    with pytest.raises(InputError, match=message):
        hscdet.read_dataset(write_files(tmp_path, files), training=True, **options)


def test_explicit_splits_are_read_as_requested(tmp_path):
    write_files(tmp_path, build_voc(Train="1", Validation="2", test_2020="3"))
    for split, expected_stems in {"trainval": "12", "valid": "2", "test_2020": "3", "all": "123"}.items():
        dataset = hscdet.read_dataset(tmp_path, split, training=True)
        assert [sample.name for sample in dataset] == list(expected_stems)


def test_summary_states_the_selection_and_the_unlisted_images(tmp_path):
    summary = hscdet.read_dataset(write_files(tmp_path, build_voc(train="1", val="2")), training=True).summary()
    assert "selected: ImageSets/Main/train.txt\n  other splits: val (ImageSets/Main/val.txt)" in summary
    assert "in no split skipped (--split all reads them): 1 (JPEGImages/3.png)" in summary


def test_formats_that_differ_are_listed_and_selected_by_option(tmp_path):
    write_files(tmp_path, build_files("{}.png", "{}.xml", "1") | {"boxes.csv": build_csv("1.png", box="1,1,9,9")})
    with pytest.raises(InputError, match=r"--format pascal-voc \(.*; --format csv \(boxes\.csv: 1 images, 1 boxes"):
        hscdet.read_dataset(tmp_path)
    assert list_boxes(hscdet.read_dataset(tmp_path, format="csv")) == [[[0, 0, 9, 9]]]
    assert list_boxes(hscdet.read_dataset(tmp_path, format="pascal-voc")) == [[YOLO_BOX]]


def test_of_equivalent_formats_the_one_with_splits_is_selected(tmp_path):
    tables = {"train.csv": build_csv("1.png"), "val.csv": build_csv("2.png")}
    results = {"detections.csv": "filename,class,score,xmin,ymin,xmax,ymax\n1.png,a,0.5,1,1,9,9"}
    dataset = hscdet.read_dataset(write_files(tmp_path, build_files("{}.png", "xml/{}.xml", "12") | tables | results))
    assert list_sources(dataset, tmp_path) == ["2.png"]
    assert "equivalent, not used: xml" in dataset.selection


def test_one_table_for_each_class_is_merged(tmp_path):
    write_files(tmp_path, FLAT_IMAGES | {f"{label}.csv": build_csv("1.png", label=label) for label in ("bus", "train")})
    (sample,) = hscdet.read_dataset(tmp_path, training=True)
    assert sample.truth.labels.tolist() == ["bus", "train"]


def test_equal_stems_are_paired_by_relative_path(tmp_path):
    files = dict.fromkeys(["JPEGImages/cam1/1.png", "JPEGImages/cam2/1.png"])
    files |= {f"Annotations/cam{index}/1.xml": format_voc_xml([YOLO_BOX], [f"class {index}"]) for index in (1, 2)}
    dataset = hscdet.read_dataset(write_files(tmp_path, files | {"ImageSets/Main/train.txt": "cam2/1\ncam1/1"}))
    labels = [(sample.name, *sample.truth.labels) for sample in dataset]
    assert labels == [("cam2/1.png", "class 2"), ("cam1/1.png", "class 1")]


def test_equal_file_names_are_paired_by_the_split_of_their_table(tmp_path):
    files = dict.fromkeys(["images/train/1.png", "images/valid/1.png"])
    write_files(tmp_path, files | {"train.csv": build_csv("1.png"), "val.csv": build_csv("1.png")})
    assert list_sources(hscdet.read_dataset(tmp_path, "trainval"), tmp_path) == list(files)


@pytest.mark.parametrize(
    ("files", "expected_name"),
    [
        ({"cam1/1.xml": XML, "cam2/1.xml": format_voc_xml([[1, 1, 9, 9]], ["b"])}, "cam2/1.xml"),
        ({"boxes.csv": build_csv("cam1/1.png") + "cam2/1.png,b,1,1,9,9"}, "cam2/1.png"),
        ({"cam1/1.txt": YOLO_ROW, "cam2/1.txt": "0 0.1 0.1 0.1 0.1", "classes.txt": "a"}, "cam2/1.txt"),
    ],
)
def test_annotation_without_an_image_is_named_and_not_paired_with_another(tmp_path, files, expected_name):
    dataset = hscdet.read_dataset(write_files(tmp_path, {"cam1/1.png": None} | files))
    assert list_boxes(dataset) == [[YOLO_BOX]]
    assert list(dataset.repair_sources.values()) == [[expected_name]]


@pytest.mark.parametrize(
    ("image", "label_file"),
    [
        ("images/train/site/images/1.png", "labels/train/site/images/1.txt"),
        ("Images/train/1.png", "Labels/train/1.txt"),
        ("frames/1.png", "boxes/1.txt"),
        ("images/1.png", "labels/1.png.txt"),
    ],
)
def test_yolo_label_file_is_found(tmp_path, image, label_file):
    write_files(tmp_path, {image: None, label_file: YOLO_ROW, "classes.txt": "a"})
    assert list_boxes(hscdet.read_dataset(tmp_path)) == [[YOLO_BOX]]


def test_yolo_predictions_do_not_label_a_background_image(tmp_path):
    files = build_files("images/{}.png", "labels/{}.txt", "1", YOLO_ROW) | {"classes.txt": "a"}
    write_files(tmp_path, files | {"images/2.png": None, "output/2.txt": YOLO_ROW})
    assert list_boxes(hscdet.read_dataset(tmp_path)) == [[YOLO_BOX], []]


def test_yolo_yaml_in_a_subdirectory_is_resolved_and_a_stale_one_is_ignored(tmp_path):
    configs = {
        "configs/data.yaml": "names: [a]\ntrain: data/raw/train/images",
        "configs/tiles.yaml": "names: [a]\npath: data/tiles\ntrain: train/images",
    }
    write_files(tmp_path, build_files("raw/train/images/{}.png", "raw/train/labels/{}.txt", "1", YOLO_ROW) | configs)
    for data in tmp_path, tmp_path / "configs" / "data.yaml":
        assert list_boxes(hscdet.read_dataset(data, training=True)) == [[YOLO_BOX]]


def test_yolo_image_list_outside_the_yaml_directory_is_resolved(tmp_path):
    files = build_files("set/images/{}.png", "set/labels/{}.txt", "12", YOLO_ROW)
    files |= {"set/train.txt": "data/images/2.png", "code/data.yaml": "path: ../set\rtrain: train.txt\rnames: [a]"}
    dataset = hscdet.read_dataset(write_files(tmp_path, files) / "code", training=True)
    assert [(sample.name, sample.get_boxes("a").tolist()) for sample in dataset] == [("2", [YOLO_BOX])]


def test_missing_image_is_counted_once_when_a_file_has_several_splits(tmp_path):
    files = dict.fromkeys(["train/1.png", "test/2.png"]) | {"boxes.csv": build_csv("1.png", "2.png", "3.png")}
    assert hscdet.read_dataset(write_files(tmp_path, files), "all").repairs == {"annotated images that do not exist": 1}


def test_image_without_xml_is_background_only_in_a_background_directory(tmp_path):
    write_files(writers.write_labelimg(tmp_path), {"unlabelled.png": None, "neg/empty.png": None})
    dataset = hscdet.read_dataset(tmp_path)
    assert [sample.name for sample in dataset] == [*writers.SCENES, "empty"]
    assert list(dataset.repair_sources.values()) == [["unlabelled.png"]]


def test_pairing_equal_stems_inspects_each_directory_a_constant_number_of_times(monkeypatch):
    inspected_directories, fold_directory = [], pairing._fold_directory
    monkeypatch.setattr(
        pairing, "_fold_directory", lambda path: inspected_directories.append(path) or fold_directory(path)
    )
    images = [Path(f"/data/{index}/image.jpg") for index in range(300)]
    index = pairing.ImageIndex(images)
    assert [index.find_images(pairing.ImageReference(image.with_suffix(".xml"))) for image in images] == [
        [image] for image in images
    ]
    assert len(inspected_directories) == 2 * len(images)
