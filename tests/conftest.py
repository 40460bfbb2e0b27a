import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import settings

import hscdet
from hscdet.cli import main
from hscdet.runtime.progress import log
from tests import synthetic

settings.register_profile("deterministic", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("deterministic")


class CommandResult(NamedTuple):
    """The exit status, standard output and standard error of a command."""

    status: int
    out: str
    err: str

    def has_error_line(self, *words):
        """Return whether the command exited with status 2 and one error line that contains all `words`."""
        lines = [line for line in self.err.splitlines() if line.startswith("hscdet:")]
        return self.status == 2 and len(lines) == 1 and all(str(word) in lines[0] for word in words)


@pytest.fixture(autouse=True)
def _restore_library_defaults():
    yield
    hscdet.set_threads(None)
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _shorten_default_training(monkeypatch):
    monkeypatch.setattr("hscdet.training.network.auto.DEFAULT_STEPS", 120)


@pytest.fixture
def run_command(capsys):
    """Run a command in this process, and return its `CommandResult`."""

    def run_main(*arguments):
        with pytest.raises(SystemExit) as raised:
            main([str(argument) for argument in arguments])
        return CommandResult(raised.value.code or 0, *capsys.readouterr())

    return run_main


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared_data_directory():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the shared data sets are not available")
    return directory


@pytest.fixture(scope="session")
def astronaut_image():
    from skimage import data

    return data.astronaut()


@pytest.fixture(scope="session")
def toy_detector():
    """A small part model of the synthetic `ring` class."""
    return hscdet.train(synthetic.make_dataset(16), config=synthetic.QUICK_CONFIG, overrides={"model.parts": 3})


@pytest.fixture(scope="session")
def toy_model_path(toy_detector, tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.npz"
    toy_detector.save(path)
    return path
