"""Each format's boxes, labels and error messages."""

import base64
import json
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

import hscdet
from hscdet import InputError
from tests import synthetic
from tests.datasets import writers
from tests.datasets.writers import IMAGE, SCENES, WRITERS, YOLO_BOX, YOLO_ROW, list_boxes, write_files
from tests.synthetic import format_voc_xml, write_file

CSV_HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
COCO_FILE = "annotations/instances_val2017.json"


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_samples(write, tmp_path):
    root = tmp_path / "dätä set"
    data = write(root)
    for directory in [path for path in (root, *root.rglob("*")) if path.is_dir()]:
        for name in ("._im 0.xml", "._im 0.png", "._im 0.txt", ".DS_Store", "Thumbs.db", "README.txt"):
            (directory / name).write_bytes(b"\0\5\x16\7\xff")
    paths_before = sorted(root.rglob("*"))
    dataset = hscdet.read_dataset(data)
    expected = hscdet.Dataset.from_arrays(*zip(*SCENES.values(), strict=True))
    assert [sample.name for sample in dataset] == list(SCENES)
    assert list_boxes(dataset) == list_boxes(expected)
    for sample, expected_sample in zip(dataset, expected, strict=True):
        np.testing.assert_array_equal(sample.pixels(), expected_sample.pixels())
        assert sample.truth.labels.tolist() == expected_sample.truth.labels.tolist()
        assert (sample.digest, sample.thumbnail) == (expected_sample.digest, expected_sample.thumbnail)
    assert not dataset.repairs
    assert sorted(root.rglob("*")) == paths_before  # so a read-only directory works


def test_voc_parts_are_not_objects_and_coordinates_may_be_fractional(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    xml = format_voc_xml([[44.7, 10, 90.5, 80]], ["PASpersonWalking"], (0, 0), extra=f"{part}<difficult>1</difficult>")
    (sample,) = hscdet.read_dataset(write_files(tmp_path, {"a.jpg": None, "a.xml": xml}))
    assert [values.tolist() for values in sample.truth] == [[[44.7, 10, 90.5, 80]], ["person"], [True], [False]]


def test_inria_xml_is_zero_based_and_neg_is_background(tmp_path):
    write_files(
        tmp_path, {"Test/pos/a.jpg": None, "Test/annotations/a.xml": format_voc_xml([[9, 9, 50, 90]], ["person"])}
    )
    shutil.copytree(tmp_path / "Test" / "pos", tmp_path / "Test" / "neg")
    dataset = hscdet.read_dataset(tmp_path)
    assert dataset.pedestrians
    assert list_boxes(dataset) == [[[10, 10, 51, 91]], []]


def test_coco_keeps_crowds_areas_and_unclipped_boxes(tmp_path):
    annotations = [
        {"image_id": 1, "bbox": [150, 0, 20, 10], "area": 120, "iscrowd": 1},
        {"image_id": 1, "bbox": [], "segmentation": [[10, 10, 30, 10, 20, 40]]},
        {"image_id": 1, "keypoints": [5, 5, 2]},
        {"image_id": 2, "bbox": [0, 0, 9, 9]},
        {"image_id": 3, "bbox": [0, 0, 9, 9]},
    ]
    content = {
        "categories": [{"id": 1, "name": "a", "description": "x" * 5000}],
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "deleted.png"}],
        "annotations": [annotation | {"category_id": 1} for annotation in annotations],
    }
    dataset = hscdet.read_dataset(write_files(tmp_path, {"a.png": None, "result.json": json.dumps(content)}))
    (sample,) = dataset
    assert sample.truth.boxes.tolist() == [[150, 0, 160, 10], [10, 10, 30, 40]]
    assert sample.truth.is_counted.tolist() == [False, True]
    assert sample.coco_annotations.tolist() == [[150, 0, 170, 10, 120, 1], [10, 10, 30, 40, 600, 0]]
    assert sorted(dataset.repair_sources.values()) == [["a.png"], ["deleted.png"], ["image_id 1"], ["image_id 3"]]


def test_labelme_regions_become_boxes_and_other_shapes_are_named(tmp_path):
    shapes = [
        {"label": "a", "points": [[50, 50], [53, 54]], "shape_type": "circle"},
        {"label": "b", "points": [[10, 10], [20, 10], [15, 30]], "group_id": 0},
        {"label": "b", "points": [[40, 20], [60, 20], [50, 25]], "group_id": 0, "shape_type": "polygon"},
        {"label": "c", "points": [[1, 2], [10, 11]], "shape_type": "mask"},
        {"label": "__ignore__", "points": [[0, 0], [5, 5]], "shape_type": "rectangle"},
        {"label": "d", "points": [[1, 1]], "shape_type": "point"},
    ]
    content = json.dumps({"shapes": shapes, "imagePath": "..\\frames\\a.png"})
    dataset = hscdet.read_dataset(write_files(tmp_path, {"frames/a.png": None, "json/renamed.json": content}))
    assert list_boxes(dataset) == [[[45, 45, 55, 55], [10, 10, 60, 30], [1, 2, 11, 12], [0, 0, 5, 5]]]
    assert dataset.labels == ["a", "b", "c"]
    assert "'point' skipped, which a box cannot represent: 1 (json/renamed.json)" in dataset.summary()


def test_cvat_regions_become_boxes_and_other_shapes_are_named(tmp_path):
    shapes = (
        '<box label="a" xtl="40" ytl="50" xbr="80" ybr="70" rotation="90"/>'
        '<ellipse label="a" cx="50" cy="50" rx="10" ry="20" rotation="270"/>'
        '<polygon label="a" points="10.0,10.0;30.0,12.0;20.0,40.0"/>'
        '<mask label="a" rle="0, 12" left="5" top="6" width="3" height="4"/>'
        '<polyline label="a" points="1,1;9,9"/>'
    )
    xml = f'<annotations><image name="a.png">{shapes}</image><image name="b.png"/></annotations>'
    dataset = hscdet.read_dataset(write_files(tmp_path, {"a.png": None, "b.png": None, "annotations.xml": xml}))
    assert list_boxes(dataset) == [[[50, 40, 70, 80], [30, 40, 70, 60], [10, 10, 30, 40], [5, 6, 8, 10]], []]
    assert "'polyline' skipped, which a box cannot represent: 1 (a.png)" in dataset.summary()


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_imglab_text_is_decoded_and_ignore_regions_apply_to_every_class(tmp_path, encoding):
    boxes = (
        "<box top='0' left='0' width='9' height='9'><label>tête</label></box>"
        "<box top='9' left='0' width='9' height='9'/>"
        "<box top='9' left='9' width='50' height='50' ignore='1'><label>cat</label></box>"
    )
    xml = f"<?xml version='1.0' encoding='ISO-8859-1'?><dataset><image file='café.png'>{boxes}</image></dataset>"
    write_file(tmp_path / "café.png", IMAGE)
    (tmp_path / "a.xml").write_text(xml, encoding=encoding)
    dataset = hscdet.read_dataset(tmp_path)
    assert dataset.labels == ["object", "tête"]
    assert dataset.samples[0].truth.select_label("tête").crowd.tolist() == [False, True]


@pytest.mark.parametrize(
    ("declared", "encoding"), [("gb2312", "gb2312"), ("UTF-8", "utf-16"), ("utf-16", "utf-8"), ("gbk", "utf-8-sig")]
)
def test_xml_is_decoded_by_its_byte_order_mark_or_declaration(tmp_path, declared, encoding):
    write_file(tmp_path / "a.png", IMAGE)
    xml = f'<?xml version="1.0" encoding="{declared}"?>' + format_voc_xml([[1, 1, 9, 9]], ["猫"])
    (tmp_path / "a.xml").write_text(xml, encoding=encoding)
    assert hscdet.read_dataset(tmp_path).labels == ["猫"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig", "utf-16"])
def test_pascal_text_saved_again_in_unicode_keeps_its_labels(tmp_path, encoding):
    for path in writers.write_pascal_text(tmp_path).rglob("*.txt"):
        path.write_text(path.read_text("latin-1").replace('"ring"', '"tête"'), encoding)
    assert hscdet.read_dataset(tmp_path).labels == ["cross", "tête"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_headerless_csv_is_discovered_with_non_ascii_file_names(tmp_path, encoding):
    write_file(tmp_path / "猫.png", IMAGE)
    (tmp_path / "boxes.csv").write_text('"猫.png",1,2,30,40,ring\n', encoding)
    assert list_boxes(hscdet.read_dataset(tmp_path)) == [[[1, 2, 30, 40]]]


def test_legacy_code_page_is_refused_and_not_inferred(tmp_path):
    path = writers.write_csv(tmp_path)
    path.write_text(path.read_text() + "\nim 0.png,pépin,1,1,9,9", encoding="cp1252")
    with pytest.raises(InputError, match="save it again as UTF-8"):
        hscdet.read_dataset(path)


@pytest.mark.parametrize(
    ("text", "expected_boxes"),
    [
        ("b.png,,,,,\na.png,10,20,50,60,7", [[], [[10, 20, 50, 60]]]),
        ("My boxes\na.png;cat;10,5;20;50;60;", [[[10.5, 20, 50, 60]]]),
        ("a.png\t10.125\t20.5\t50\t60\tcat", [[[10.125, 20.5, 50, 60]]]),
    ],
)
def test_headerless_csv_columns_are_inferred(tmp_path, text, expected_boxes):
    write_files(tmp_path, {"a.png": None, "b.png": None, "boxes.csv": text})
    assert list_boxes(hscdet.read_dataset(tmp_path)) == expected_boxes


def test_yolo_backgrounds_and_values_slightly_over_1(tmp_path):
    images = dict.fromkeys(["images/a.png", "images/b.png", "images/c.png"])
    labels = {"labels/a.txt": "0 0.5 0.5 1.0004 1\n1 0.5 0.5 0.25 0.5 0.9\n", "labels/b.txt": ""}
    dataset = hscdet.read_dataset(write_files(tmp_path, images | labels | {"data.yaml": "names: [no, 7]"}))
    assert list_boxes(dataset) == [[[0, 0, 160, 120], YOLO_BOX], [], []]
    assert dataset.category_ids == {"no": 1, "7": 2}


def test_yolo_yaml_with_only_a_class_count_generates_names(tmp_path):
    contents = {"images/a.png": None, "labels/a.txt": YOLO_ROW, "data.yaml": "train: images\nnc: 2"}
    write_files(tmp_path, contents | {"model.yaml": "nc: 80\nbackbone: []"})
    assert hscdet.read_dataset(tmp_path).category_ids == {"class_0": 1, "class_1": 2}


@pytest.mark.parametrize("is_video", [True, False])
def test_mot_boxes_belong_to_their_frames(tmp_path, is_video):
    frames = [np.full((48, 64, 3), 4 * index, np.uint8) for index in range(60)]
    if is_video:
        synthetic.write_video(tmp_path / "clip.mp4", frames)
    else:
        for number, frame in enumerate(frames, 1):
            write_file(tmp_path / "img1" / f"{number}.png", frame)
    rows = "2,1,11,6,10,20,1,1,1\n2,2,31,6,10,20,0,7,1\n55,1,1,1,9,9,1,1,1\n55,3,1,1,9,9,0,3,1\n"
    write_file(tmp_path / "gt" / "gt.txt", rows)
    dataset = hscdet.read_dataset(tmp_path)
    boxes = {sample.frame: sample.get_boxes("person").tolist() for sample in dataset if len(sample.truth.boxes)}
    assert boxes == {1: [[10, 5, 20, 25]], 54: [[0, 0, 9, 9]]}
    assert [round(sample.pixels().mean() / 4) for sample in dataset] == list(range(60))
    assert list(dataset.repair_sources.values()) == [["class 3"]]


@pytest.mark.parametrize(
    ("numbers", "frame", "expected_name"),
    [
        ((0, 1, 2), 2, "1"),
        ((1, 3, 4, 5), 3, "3"),
        ((302, 303), 303, "303"),
        ((302, 303), 2, "303"),
        ((2, 4, 6), 3, "6"),
    ],
)
def test_mot_frame_numbers_follow_image_names(tmp_path, numbers, frame, expected_name):
    images = dict.fromkeys(f"img1/{number}.png" for number in numbers)
    dataset = hscdet.read_dataset(write_files(tmp_path, images | {"gt/gt.txt": f"{frame},1,1,1,9,9"}))
    assert [sample.name for sample in dataset if len(sample.truth.boxes)] == [expected_name]


def test_mot_boxes_on_non_square_pixels_are_scaled_with_the_frames(tmp_path):
    with av.open(tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(IMAGE[:48, :64].copy())) + stream.encode())
    dataset = hscdet.read_dataset(write_files(tmp_path, {"gt.txt": "1,1,11,6,10,20"}))
    assert (dataset.samples[0].pixels().shape, list_boxes(dataset)) == ((48, 128, 3), [[[20, 5, 40, 25]]])


def test_label_studio_coco_export_of_a_rotated_image_has_upright_boxes(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(IMAGE).save(tmp_path / "a.jpg", exif=exif)  # stored as 160×120, and shown as 120×160
    rectangle = {"bbox": [30, 100, 30, 40], "segmentation": []}
    polygon = {"bbox": [80, 30, 40, 30], "segmentation": [[80, 30, 120, 30, 120, 60]]}  # 50-75% by 25-50%
    content = {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 160, "height": 120}],
        "categories": [{"id": 0, "name": "ring"}],
        "annotations": [shape | {"image_id": 0, "category_id": 0} for shape in (rectangle, polygon)],
        "info": {"contributor": "Label Studio"},
    }
    dataset = hscdet.read_dataset(write_files(tmp_path, {"result.json": json.dumps(content)}))
    assert list_boxes(dataset) == [[[30, 100, 60, 140], [60, 40, 90, 80]]]


def test_labelme_files_without_images_use_their_embedded_images(tmp_path):
    image_data = base64.b64encode(write_file(tmp_path / "a.png", IMAGE).read_bytes()).decode()
    shapes = [{"label": "ring", "points": [[1, 2], [30, 40]], "shape_type": "rectangle"}]
    contents = {
        f"{name}.json": json.dumps({"shapes": shapes, "imageData": data})
        for name, data in (("b", image_data), ("c", None))
    }
    dataset = hscdet.read_dataset(write_files(tmp_path / "project" / "data", contents))
    assert (list_boxes(dataset), list(dataset.repair_sources.values())) == ([[[1, 2, 30, 40]]], [["c.json"]])
    np.testing.assert_array_equal(dataset.samples[0].pixels(), IMAGE)


def write_cvat_mot(root):
    return write_files(root, {"img1/1.png": None, "gt/gt.txt": "1,1,10,20,30,40,1,2,1.0", "gt/labels.txt": "cat\ndog"})


def test_cvat_mot_export_has_class_names_and_zero_based_pixels(tmp_path):
    dataset = hscdet.read_dataset(write_cvat_mot(tmp_path))
    assert (dataset.labels, list_boxes(dataset)) == (["dog"], [[[10, 20, 40, 60]]])


ALIAS_LEVELS = "".join(f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]\n" for level in range(1, 12))
INVALID_FILES = {
    (writers.write_labelimg, "im 1.xml"): [
        ("<annotation><object>", r"im 1\.xml: not a readable VOC"),
        ("", r"im 1\.xml: not a readable VOC"),
        ("<annotation><object><name>a</name></object></annotation>", "xmin of a 'a' is missing"),
    ],
    (writers.write_labelimg, "im 1.jpg"): [("", r"could be .*im 1\.jpg or .*im 1\.png")],
    (writers.write_labelme, "im 1.json"): [
        ("", r"im 1\.json: not a readable labelme"),
        ('{"shapes": [{"label": "a", "points": 3}]}', "points must be a list"),
    ],
    (writers.write_cvat, "annotations.xml"): [("<annotations><track/></annotations>", "CVAT for video")],
    (writers.write_labelimg_yolo, "im 1.txt"): [
        (f"{YOLO_ROW}2 0.5 0.5 0.1 0.1", r"im 1\.txt: line 2: class 2 has no name"),
        ("0 50 50 20 20", "50 is not a fraction"),
    ],
    (writers.write_relocated_yolo, "data.yaml"): [
        ("val: elsewhere\nnames: [a]", "elsewhere does not exist"),
        ("val: images/val\nnames: [a, '']", "empty name"),
        ("names: " + "[" * 5000 + "]" * 5000, r"data\.yaml: .* nest"),
        ("names: " + "[" * 50 + "]" * 50, r"data\.yaml: is nested deeper"),
        (f"a0: &a0 [x]\n{ALIAS_LEVELS}names: [*a11]", r"data\.yaml: names holds a nested list"),
        (f"a0: &a0 [x]\n{ALIAS_LEVELS}names: [a]\nval: *a11", "val holds a nested list"),
        ("val: images/val\nnc: 1000000000000", "nc is .* at most 100000"),
        ("names: [a]\n#" + "x" * 2**20, "over the limit of 1 MB"),
    ],
    (writers.write_csv, "data/labels.csv"): [
        ("filename,xmin,ymin,xmax,ymax\n", "lacks class"),
        ("filename,x,y,w,h,class\nim 0.png,1,1,9,9,a", "lacks xmin"),
        (f"{CSV_HEADER}im 0.png,a,1,1,1.250,9".replace(",", ";"), "line 2: xmax .* ambiguous"),
        (f"{CSV_HEADER}im 0.png,a,1,1,1.250,9".replace(",", "\t"), "line 2: xmax .* ambiguous"),
        (f'{CSV_HEADER}im 0.png,a,1,1,"1,234",9', "line 2: xmax .* ambiguous"),
        (f"{CSV_HEADER}im 0.png,a,0.1,0.1,0.5,0.9", "counts in pixels"),
        (f"{CSV_HEADER}im 0.png,a,1,1,nan,9", "not a number"),
        (f"{CSV_HEADER}deleted.png,a,1,1,9,9", r"has no images.*deleted\.png"),
        ("im 0.png,1,10,20,30,40", "fit more than one of .* add a header"),
        ("im 0.png,100,80,20,30,a", "6 columns are not .* add a header"),
    ],
    (writers.write_coco_file, COCO_FILE): [('{"images": []}', "'categories' is missing"), ("[]", "a JSON object")],
    (write_cvat_mot, "gt/gt.txt"): [
        ("1;2;1.100;20;40;50;1;1;0,5", "line 1: left is '1.100', which is ambiguous"),
        ("0,1,1,1,9,9", "counted from 1"),
        ("x,1,1,1,9,9\n1,1,1,1,9,9", "'x', which is not a frame number"),
    ],
}


@pytest.mark.parametrize(
    ("write", "name", "content", "message"),
    [pytest.param(*key, *case, id=case[1]) for key, cases in INVALID_FILES.items() for case in cases],
)
def test_invalid_annotation_is_named_with_its_cause(tmp_path, write, name, content, message):
    data = write(tmp_path)
    write_file(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        hscdet.read_dataset(data)


@pytest.mark.parametrize(
    ("name", "image_count", "box_count"),
    [
        ("inria-mini", 70, 81),
        ("bccd", 72, 945),
        ("raccoon", 40, 44),
        ("faces", 5, 25),
        ("coco-tiny", 16, 197),
        ("pets09", 795, 4650),
    ],
)
def test_real_data_sets_are_read_completely(shared_data_directory, name, image_count, box_count):
    dataset = hscdet.read_dataset(shared_data_directory / name)
    assert (len(dataset), sum(len(sample.truth.boxes) for sample in dataset)) == (image_count, box_count)
