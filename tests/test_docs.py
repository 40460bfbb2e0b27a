"""The examples, the links and the config reference in the documentation."""

import re
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel

import hscdet
from hscdet.classification.config import ClassifierConfig
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.network.config import NetworkConfig
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.segmentation.config import LabelConfig
from hscdet.workflows.dictionary import DictionaryConfig
from tests import synthetic

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_examples_run(name, toy_detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_detector.save("run/model.npz")
    synthetic.write_file(tmp_path / "photo.jpg", synthetic.make_scene(100)[0])
    namespace = {}
    exec(EXAMPLES[name], namespace)
    result_types = np.ndarray | hscdet.Detections | hscdet.Detector | hscdet.Dataset | list
    assert any(isinstance(value, result_types) for value in namespace.values())


@pytest.mark.parametrize("page", ["README", "own-data", "labelling", "unusual-events", "sparse-coding"])
def test_command_line_examples_run(page, run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthetic.write_file(Path("photo.jpg"), synthetic.make_scene(100)[0])
    for index, directory in enumerate(
        ("my-data", "more-data", "photos", "images", "train/a", "train/b", "test/a", "new")
    ):
        synthetic.write_labelled_directory(Path(directory), 5, 10 * index)
    Path("normal").mkdir()
    for name in ("clip.mp4", "talk.mp4", "today.mp4", "normal/1.mp4"):
        synthetic.write_video(Path(name), [synthetic.make_scene(index // 12)[0] for index in range(24)])
    text = next(path for path in PAGES if path.stem == page).read_text(encoding="utf-8")
    shell_code = "".join(re.findall(r"```sh(.*?)```", text, re.DOTALL))
    commands = re.findall(r"(?:^|&& )hscdet ([^#&\n]*)", shell_code, re.MULTILINE)
    assert commands
    for command in commands:
        result = run_command(*command.split())
        assert result.status == 0, (command, result.err)


@pytest.mark.parametrize(
    "settings_class", [NetworkConfig, DpmConfig, ClassifierConfig, DictionaryConfig, LabelConfig, AnomalyConfig]
)
def test_every_config_key_is_described(settings_class):
    def iterate_keys(settings):
        for name, value in settings:
            yield from iterate_keys(value) if isinstance(value, BaseModel) else [name]

    documented_words = set(re.findall(r"\w+", (ROOT / "docs" / "configs.md").read_text(encoding="utf-8")))
    assert set(iterate_keys(settings_class())) - documented_words == set()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_relative_link_has_a_target():
    broken_links = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\(([^):]+)\)", page.read_text(encoding="utf-8")):
            file_name, _, anchor = link.partition("#")
            target = page.parent / file_name if file_name else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append((page.name, link))
    assert broken_links == []
