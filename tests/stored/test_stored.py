import json
import shutil
import tomllib

import pytest

import hscdet
from hscdet.storage.archive import read_archive
from tests import stored

EXPECTED_RESULTS = json.loads((stored.DIRECTORY / "results.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("model_name", EXPECTED_RESULTS)
def test_stored_file_gives_the_results_of_the_version_that_wrote_it(model_name, version, tmp_path):
    name = f"{model_name}-{version}"
    assert read_archive(stored.get_path(name)).version == version
    results = stored.RESULT_FUNCTIONS[name](stored.get_path(name), tmp_path)
    assert results == pytest.approx(EXPECTED_RESULTS[model_name], rel=0.02, abs=0.01)  # CPUs round differently


def measure_map(detector):
    return hscdet.test(stored.build_dataset(range(10, 14)), detector, include_trained=True)["models"][0]["map"]


def test_config_of_a_format_1_run_trains_a_deformable_model_with_its_settings():
    config_path = stored.DIRECTORY / "run-1" / "config.toml"
    detector = hscdet.train(stored.build_dataset(), config=config_path)
    assert detector.scanner.kind == "dpm"
    expected_settings = tomllib.loads(config_path.read_text(encoding="utf-8"))["classes"]
    assert detector.provenance["config"]["classes"] == expected_settings
    assert measure_map(detector) == 1


def test_format_1_checkpoint_resumes_after_its_last_stage(tmp_path, caplog):
    assert read_archive(shutil.copy(stored.DIRECTORY / "run-1" / "checkpoint.npz", tmp_path)).version == 1
    with caplog.at_level("INFO", "hscdet"):
        detector = hscdet.train(stored.build_dataset(), tmp_path, config=stored.CHECKPOINT_CONFIG)
    assert [message.split()[0] for message in caplog.messages if message.startswith("[")] == [
        f"[{number}/10]" for number in range(7, 11)
    ]
    assert detector.scanner.part_count == 2
    assert measure_map(detector) == 1
