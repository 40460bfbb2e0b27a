import json

import numpy as np
import pytest

import hscdet
from hscdet.datasets.results.reading import read_results
from tests.synthetic import write_file, write_video

BOX = [60, 30, 100, 90]


@pytest.fixture
def dataset(tmp_path):
    for stem in ("001", "a.b"):
        write_file(tmp_path / "val" / "images" / f"{stem}.png", np.zeros((120, 160), np.uint8))
        write_file(tmp_path / "val" / "labels" / f"{stem}.txt", "1 0.5 0.5 0.25 0.5\n")
    write_file(tmp_path / "val" / "classes.txt", "zebra\nant\n")
    return hscdet.read_dataset(tmp_path / "val")


def read_rows(path, dataset):
    return [list(detections.iterate_rows()) for detections in read_results(path, dataset).detections]


@pytest.mark.parametrize(
    "line",
    ["1 0.5 0.5 0.25 0.5 0.9", "1 0.5 0.5 0.25 0.5 0.9 17", "1 0.375 0.25 0.625 0.25 0.5 0.75 0.9"],
    ids=["box", "tracked", "outline"],
)
def test_ultralytics_text_predictions_are_read(dataset, tmp_path, line):
    for stem in ("001", "a.b"):
        write_file(tmp_path / "predict" / "labels" / f"{stem}.txt", line)
    assert read_rows(tmp_path / "predict", dataset) == [[(BOX, 0.9, "ant")]] * 2


def test_class_list_beside_predictions_names_their_indices(dataset, tmp_path):
    write_file(tmp_path / "predict" / "001.txt", "0 0.5 0.5 0.25 0.5 0.9")
    write_file(tmp_path / "predict" / "classes.txt", "ant")
    assert read_rows(tmp_path / "predict", dataset) == [[(BOX, 0.9, "ant")], []]


@pytest.mark.parametrize("first_id", [0, 1])
def test_ultralytics_json_counts_classes_from_0_or_1(dataset, tmp_path, first_id):
    entries = [
        {"image_id": image_id, "category_id": first_id + index, "bbox": [60, 30, 40, 60], "score": 0.9}
        for index, image_id in enumerate([1, "a.b"])
    ]
    path = write_file(tmp_path / "predictions.json", json.dumps(entries))
    assert read_rows(path, dataset) == [[(BOX, 0.9, "zebra")], [(BOX, 0.9, "ant")]]


def test_ultralytics_json_whose_first_category_id_is_ambiguous_is_refused(dataset, tmp_path):
    entry = {"image_id": 1, "category_id": 1, "bbox": [60, 30, 40, 60], "score": 0.9}
    with pytest.raises(hscdet.InputError, match="could count from 0"):
        read_rows(write_file(tmp_path / "predictions.json", json.dumps([entry])), dataset)
    path = write_file(tmp_path / "predictions.json", json.dumps([entry | {"file_name": "001.png"}]))
    assert read_rows(path, dataset) == [[(BOX, 0.9, "zebra")], []]


def test_ultralytics_numbers_video_frames_from_1(tmp_path):
    (tmp_path / "data").mkdir()
    write_video(tmp_path / "data" / "clip.mp4", [np.zeros((120, 160, 3), np.uint8)] * 3)
    dataset = hscdet.read_dataset(write_file(tmp_path / "data" / "gt.txt", "1,1,1,1,9,9"))
    write_file(tmp_path / "labels" / "clip_2.txt", "0 0.5 0.5 0.25 0.5 0.9")
    assert read_rows(tmp_path / "labels", dataset) == [[], [(BOX, 0.9, "person")], []]


def test_line_of_another_split_with_the_same_file_name_is_left_out(dataset, tmp_path):
    lines = [
        json.dumps({"source": source, "detections": [{"label": "ant", "score": score, "box": BOX}]})
        for source, score in (("/mnt/train/images/001.png", 0.1), ("C:\\val\\images\\001.png", 0.9))
    ]
    assert read_rows(write_file(tmp_path / "all.jsonl", "\n".join(lines)), dataset) == [[(BOX, 0.9, "ant")], []]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("001.txt", "1 0.5 0.5 0.25 0.5", "save_conf=True"),
        ("001.txt", "5 0.5 0.5 0.25 0.5 0.9", "class 5 has no name"),
        ("001.txt", ("1" + " 0.5" * 13 + "\n") * 4, "keypoints"),
        ("ant.txt", "001 0.9 10 10 90", "line 1 is not"),
        ("ant.txt", "elsewhere 0.9 1 1 9 9", "none of its images"),
        ("r.json", "[7]", "entry 1"),
        ("r.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3], "score": 1}]', "bbox"),
        ("r.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": NaN}]', "score"),
        ("r.json", '[{"image_id": 1, "category_id": 9, "bbox": [1, 2, 3, 4], "score": 1}]', "category_id 9"),
    ],
)
def test_unusable_file_is_refused_with_its_cause(dataset, tmp_path, name, content, message):
    with pytest.raises(hscdet.InputError, match=message):
        read_results(write_file(tmp_path / "results" / name, content), dataset)
