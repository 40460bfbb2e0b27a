import numpy as np
import pytest
from scipy.io import savemat
from skimage import data

import hscdet
from hscdet import InputError
from hscdet.core.boxes import compute_iou


def test_a_grammar_model_is_refused(tmp_path):
    savemat(tmp_path / "grammar.mat", {"model": {"type": "G"}})
    with pytest.raises(InputError, match=r"grammar\.mat: it is a grammar model"):
        hscdet.load(tmp_path / "grammar.mat")


@pytest.mark.parametrize("content", [{"x": np.eye(2)}, {"model": {"type": "M"}}, b"", b"not matlab" * 30])
def test_another_mat_file_is_refused(tmp_path, content):
    if isinstance(content, bytes):
        (tmp_path / "other.mat").write_bytes(content)
    else:
        savemat(tmp_path / "other.mat", content)
    with pytest.raises(InputError, match=r"other\.mat: not a readable voc-release5 model"):
        hscdet.load(tmp_path / "other.mat")


def test_the_inria_model_finds_people_with_and_without_the_cascade(shared_data_directory):
    detector = hscdet.load(shared_data_directory / "voc-dpm-models/INRIA/inriaperson_final.mat")
    (component,) = detector.scanner.components
    assert (component.shape, component.mirrored, component.part_count) == ((15, 5), True, 8)
    for sample in hscdet.read_dataset(shared_data_directory / "inria-mini").samples[:3]:
        detections, expected = (
            detector.detect(sample.pixels(), min_size=120, exhaustive=flag) for flag in (False, True)
        )
        assert compute_iou(detections.boxes[0], sample.get_boxes("person")).max() > 0.6
        np.testing.assert_allclose(detections.margins[0], expected.margins[0], atol=5e-3)


def test_a_directory_of_models_is_one_detector(shared_data_directory):
    detector = hscdet.load(shared_data_directory / "voc-dpm-models/VOC2007")
    assert (len(detector.labels), len(detector.scanner.bank)) == (20, 120)
    assert detector.detect(data.stereo_motorcycle()[0], min_size=200).labels[0] in ("motorbike", "bicycle")
