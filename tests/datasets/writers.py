"""Writers of one small data set in every format. Each returns the path to pass to `read_dataset`."""

import json

import yaml

from tests import synthetic
from tests.synthetic import format_voc_xml, write_file

SCENES = {f"im {index}": synthetic.make_scene(index, ["ring", "cross", "ring"]) for index in range(4)}
CLASS_NAMES = ["ring", "cross"]
IMAGE = SCENES["im 0"][0]
WIDTH, HEIGHT = 160, 120
YOLO_ROW = "0 0.5 0.5 0.25 0.5\n"
YOLO_BOX = [60, 30, 100, 90]


def list_objects(name):
    _, boxes, labels = SCENES[name]
    return list(zip(boxes.astype(int).tolist(), labels, strict=True))


def list_boxes(dataset):
    return [sample.truth.boxes.round(3).tolist() for sample in dataset]


def list_sources(dataset, root):
    return [sample.source.removeprefix(f"{root}/") for sample in dataset]


def write_files(root, contents):
    """Write a mapping from relative paths to text. `None` stands for an image."""
    for name, content in contents.items():
        write_file(root / name, IMAGE if content is None else content)
    return root


def write_images(directory):
    for name, (image, _, _) in SCENES.items():
        write_file(directory / f"{name}.png", image)


def write_voc(root):
    write_images(root / "JPEGImages")
    for name, (image, boxes, labels) in SCENES.items():
        write_file(root / "Annotations" / f"{name}.xml", format_voc_xml(boxes, labels, image.shape))
        write_file(root / "SegmentationClass" / f"{name}.png", image[..., 0] * 0)
    for split, names in {"test": SCENES, "train": ["im 0"], "ring_test": ["im 0 -1"]}.items():
        write_file(root / "ImageSets" / "Main" / f"{split}.txt", "\r\n".join(names))
    return root


def write_labelimg(root):
    write_images(root)
    for name, (_, boxes, labels) in SCENES.items():
        write_file(root / f"{name}.xml", format_voc_xml(boxes, labels))
    return root


def write_pascal_text(root, origin=1):
    write_images(root / "PNGImages")
    (root / "Annotations").mkdir()
    header = [
        "# PASCAL Annotation Version 1.00",
        'Database : "Rhône"',
        f"# Top left pixel co-ordinates : ({origin}, {origin})",
    ]
    for name in SCENES:
        lines = list(header)
        for number, ((x1, y1, x2, y2), label) in enumerate(list_objects(name), 1):
            corners = f"({x1 + origin}, {y1 + origin}) - ({x2 + origin - 1}, {y2 + origin - 1})"
            lines.append(f'Bounding box for object {number} "{label}" (Xmin, Ymin) - (Xmax, Ymax) : {corners}')
        (root / "Annotations" / f"{name}.txt").write_text("\n".join(lines), encoding="latin-1")
    return root


def write_zero_based_pascal_text(root):
    return write_pascal_text(root, 0)


def write_coco(root):
    write_images(root / "val2017")
    content = {
        "images": [
            {"id": 5 * index, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT}
            for index, name in enumerate(SCENES)
        ],
        "categories": [{"id": 7 * index, "name": name} for index, name in enumerate(CLASS_NAMES)],
        "annotations": [
            {"image_id": 5 * index, "category_id": 7 * CLASS_NAMES.index(label), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for index, name in enumerate(SCENES)
            for (x1, y1, x2, y2), label in list_objects(name)
        ],
    }
    write_file(root / "annotations" / "captions_val2017.json", '{"images": [{"id": 0}]}')
    write_file(root / "annotations" / "instances_val2017.json", json.dumps(content))
    return root


def write_coco_file(root):
    return write_coco(root) / "annotations" / "instances_val2017.json"


def format_yolo_box(x1, y1, x2, y2):
    return f"{(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}"


def format_yolo_outline(x1, y1, x2, y2):
    return " ".join(f"{x / WIDTH} {y / HEIGHT}" for x, y in ((x1, y2), ((x1 + x2) / 2, y1), (x2, y2)))


def write_yolo_labels(directory, format_shape=format_yolo_box, prefix=""):
    for name in SCENES:
        rows = [f"{CLASS_NAMES.index(label)} {format_shape(*box)}" for box, label in list_objects(name)]
        write_file(directory / f"{prefix}{name}.txt", "\n".join(rows))


def write_relocated_yolo(root):
    write_images(root / "images" / "val")
    write_yolo_labels(root / "labels" / "val")
    names = dict(enumerate(CLASS_NAMES))
    config = {"path": r"C:\Users\me\set", "train": "images/none", "val": "images/val", "names": names}
    write_file(root / "data.yaml", yaml.dump(config))
    return root


def write_roboflow_yolo(root):
    write_images(root / "valid" / "images")
    write_yolo_labels(root / "valid" / "labels", format_yolo_outline)
    config = {"train": "../train/images", "val": "../valid/images", "test": "../test/images", "names": CLASS_NAMES}
    return write_file(root / "data.yaml", yaml.dump(config))


def write_labelimg_yolo(root):
    write_images(root)
    write_yolo_labels(root)
    write_file(root / "classes.txt", "\n".join(CLASS_NAMES))
    return root


def write_label_studio_yolo(root):
    write_images(root / "images")
    write_yolo_labels(root / "labels", prefix="3fa1c2d9-")
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASS_NAMES)]
    notes = json.dumps({"categories": categories, "info": {"version": "1.0"}})
    return write_files(root, {"classes.txt": "\n".join(CLASS_NAMES), "notes.json": notes})


def write_labelme(root):
    write_images(root)
    for name in SCENES:
        shapes = [
            {"label": label, "points": [[x2, y1], [x1, y2]], "group_id": None, "shape_type": "rectangle"}
            for (x1, y1, x2, y2), label in list_objects(name)
        ]
        content = {"shapes": shapes, "imagePath": f"{name}.png", "imageHeight": HEIGHT, "imageWidth": WIDTH}
        write_file(root / f"{name}.json", json.dumps(content))
    return root


def write_cvat(root):
    write_images(root / "images")
    template, images = '<box label="{}" xtl="{}.00" ytl="{}.00" xbr="{}.00" ybr="{}.00"/>', ""
    for name in SCENES:
        boxes = "".join(template.format(label, *box) for box, label in list_objects(name))
        images += f'<image name="{name}.png" subset="default" width="{WIDTH}" height="{HEIGHT}">{boxes}</image>'
    write_file(root / "annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")
    return root


def write_imglab(root):
    write_images(root / "frames")
    template, images = "<box left='{}' top='{}' width='{}' height='{}'><label>{}</label></box>", ""
    for name in SCENES:
        objects = list_objects(name)
        boxes = "".join(template.format(x1, y1, x2 - x1, y2 - y1, label) for (x1, y1, x2, y2), label in objects)
        images += f"<image file='frames\\{name}.png'>{boxes}</image>"
    write_file(root / "testing.xml", f"<dataset><images>{images}</images></dataset>")
    return root


def write_csv(root, header="filename,class,xmin,ymin,xmax,ymax", template="{}.png,{},{},{},{},{}", origin=1):
    write_images(root / "images")
    rows = [
        template.format(name, label, x1 + origin, y1 + origin, x2, y2)
        for name in SCENES
        for (x1, y1, x2, y2), label in list_objects(name)
    ]
    return write_file(root / "data" / "labels.csv", "\n".join([header, *rows]))


def write_spreadsheet_csv(root):
    header = "\ufeffMy boxes;;;;;\r\n;;;;;\r\nFile name; Label ;X min;Y min;X max;Y max\r"
    write_csv(root, header, '"D:\\old\\{}.PNG";{} ;{},0;{};{},00;{}\r\n;;;;;\r')
    return root


def write_retinanet_csv(root):
    write_csv(root, "", "{0}.png,{2},{3},{4},{5},{1}", origin=0)
    return root


def write_headerless_tensorflow_csv(root):
    write_csv(root, "", "{}.png,160,120,{},{},{},{},{}")
    return root


WRITERS = [
    write_voc,
    write_labelimg,
    write_pascal_text,
    write_zero_based_pascal_text,
    write_coco,
    write_coco_file,
    write_relocated_yolo,
    write_roboflow_yolo,
    write_labelimg_yolo,
    write_label_studio_yolo,
    write_labelme,
    write_cvat,
    write_imglab,
    write_csv,
    write_spreadsheet_csv,
    write_retinanet_csv,
    write_headerless_tensorflow_csv,
]
