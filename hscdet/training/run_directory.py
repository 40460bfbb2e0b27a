"""A run directory: the finished model, its config and its report, or a checkpoint to resume from."""

import hashlib
import json
import os
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from hscdet.core.errors import InputError, wrap_resource_errors
from hscdet.core.paths import PathLike
from hscdet.datasets.dataset import Dataset
from hscdet.detector.detector import Detector
from hscdet.detector.loading import MODEL_FILE, load
from hscdet.features.base import Feature
from hscdet.features.stored import serialize_feature
from hscdet.storage.files import write_text
from hscdet.storage.manifest import is_archive
from hscdet.storage.outputs import OutputPlan, plan_output_directory
from hscdet.storage.schema import Record
from hscdet.storage.settings import flatten_table, merge_tables
from hscdet.storage.text import read_text
from hscdet.training.checkpoint import CHECKPOINT_FORMAT, Checkpoint, CheckpointRecord, build_damage_error
from hscdet.training.config import TrainingConfig

CONFIG_FILE, REPORT_FILE, CHECKPOINT_FILE = "config.toml", "report.html", "checkpoint.npz"
# In the order of replacement. The model is last: `_is_training_result` compares the earlier config with it.
RESULT_FILES = CONFIG_FILE, REPORT_FILE, MODEL_FILE
MAX_LISTED_DIFFERENCES = 5
OVERWRITE_HINT = "choose another directory, or pass --overwrite"


def compute_identity(
    config: TrainingConfig, dataset: Dataset, labels: Sequence[str], feature: Feature | None, source: Detector | None
) -> Record:
    """Return everything that determines the model. The paths of the data set are omitted, so that it may move."""
    data_digest = hashlib.sha256()
    for sample in dataset:
        data_digest.update(repr((sample.digest, *(values.tolist() for values in sample.truth))).encode())
    identity = {
        "config": redact_config(config),
        "classes": list(labels),
        "data": f"{len(dataset)} images ({data_digest.hexdigest()[:12]})",
    }
    if feature:
        feature_record = serialize_feature(feature)
        identity["feature"] = f"{feature_record['kind']} ({_hash_record(feature_record)})"
    if source:
        identity["init_from"] = _hash_record(source.scanner.to_dict())
    return identity


def redact_config(config: TrainingConfig) -> Record:
    """Return the table of `config` for a model file, with each absolute path replaced by its name and a hash."""
    return config.convert_paths(
        lambda path: f"{Path(path).name} ({_hash_text(path)})" if Path(path).is_absolute() else path
    ).to_dict()


def _hash_record(record: Record) -> str:
    return _hash_text(json.dumps(record, default=np.ndarray.tolist))


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _get_tuned_settings(detector: Detector) -> Record:
    """Return the config table of the settings that were chosen on the validation split."""
    classes = {
        object_class.label: {
            "suppression": object_class.suppression.rule,
            "overlap": object_class.suppression.overlap,
            "voting": object_class.suppression.voting,
            "penalty": object_class.suppression.penalty,
            "threshold": object_class.calibration.threshold,
        }
        for object_class in detector.classes
    }
    return {"classes": classes}


def _is_training_result(path: Path) -> bool:
    """Identify an earlier result without the manifest: an archive, or the unedited config of the adjacent model."""
    if path.name != CONFIG_FILE:
        return is_archive(path)
    with suppress(InputError, tomllib.TOMLDecodeError):
        detector = load(path.with_name(MODEL_FILE))
        expected_table = merge_tables(detector.provenance.get("config", {}), _get_tuned_settings(detector))
        return tomllib.loads(read_text(path, "config")) == expected_table
    return False


class RunDirectory:
    """A locked run directory, and the run that is requested in it."""

    def __init__(
        self, plan: OutputPlan, config_class: type[TrainingConfig], identity: Record, *, overwrite: bool
    ) -> None:
        self.path = plan.directory
        self.is_finished = False
        self._plan = plan
        self._config_class = config_class
        self._identity = identity
        self._overwrite = overwrite

    def load_finished_model(self) -> Detector | None:
        """Return the model of this run, if it has finished and `overwrite` is false.

        Raises:
            InputError: The directory holds another run's results.
        """
        if self._overwrite or (self.path / CHECKPOINT_FILE).exists():
            return None
        try:
            if (self.path / MODEL_FILE).exists():
                detector = load(self.path / MODEL_FILE)
                self._check_identity(detector.provenance.get("identity", {}))
                return detector
            for name in RESULT_FILES:
                if (self.path / name).exists():
                    raise InputError(f"{self.path / name}: already exists")
        except InputError as error:
            raise InputError(f"{error}; {OVERWRITE_HINT}") from None
        return None

    def begin_training(self) -> Checkpoint:
        """Reserve the output paths, and return the checkpoint, with this run's saved state if there is one.

        Raises:
            InputError: The checkpoint is damaged or belongs to another run, or an output would replace a user's file.
        """
        record = self._read_checkpoint() if (self.path / CHECKPOINT_FILE).exists() else None
        for name in RESULT_FILES:
            self._plan.add_file(name)
        path = self._plan.add_file(CHECKPOINT_FILE, staged=False)
        return Checkpoint(path, self._identity, record, overwrite=self._overwrite)

    def write_results(self, detector: Detector, config: TrainingConfig, report: str | None) -> None:
        """Write the model, the report and a config that includes the tuned settings."""
        config = config.convert_paths(lambda path: os.path.relpath(path) if Path(path).is_absolute() else path)
        with wrap_resource_errors(self.path):
            write_text(self._plan.add_file(CONFIG_FILE), config.merge_table(_get_tuned_settings(detector)).to_toml())
            if report is not None:
                write_text(self._plan.add_file(REPORT_FILE), report)
            detector.save(self._plan.add_file(MODEL_FILE))
        self.is_finished = True

    def _read_checkpoint(self) -> CheckpointRecord | None:
        try:
            record = CHECKPOINT_FORMAT.load(self.path / CHECKPOINT_FILE, lambda content: content)
        except InputError as error:
            if self._overwrite:
                return None
            raise build_damage_error(error) from None
        try:
            self._check_identity(record["identity"])
        except InputError as error:
            if self._overwrite:
                return None
            raise InputError(f"{error}; {OVERWRITE_HINT}") from None
        return record

    def _check_identity(self, stored_identity: Record) -> None:
        """Raise an `InputError` that lists the differences, unless `stored_identity` is that of this run."""
        stored_config: Any = stored_identity.get("config", {})
        with suppress(ValidationError):  # validation fills in the defaults of keys that were added since
            stored_config = redact_config(self._config_class.model_validate(stored_config))
        stored, current = flatten_table(stored_identity | {"config": stored_config}), flatten_table(self._identity)
        differences = [
            f"{key.removeprefix('config.')} was {stored.get(key, 'unset')}, now {current.get(key, 'unset')}"
            for key in current | stored
            if stored.get(key) != current.get(key)
        ]
        if len(differences) > MAX_LISTED_DIFFERENCES:
            differences[MAX_LISTED_DIFFERENCES:] = ["..."]
        if differences:
            raise InputError(f"{self.path}: holds another run ({'; '.join(differences)})")


@contextmanager
def open_run_directory(
    path: PathLike | None, config: TrainingConfig, identity: Record, *, inputs: Iterable[object], overwrite: bool
) -> Iterator[RunDirectory | None]:
    """Lock the directory `path` for the block, and yield it; or yield `None` if `path` is `None`."""
    # A non-empty directory is allowed here, since `RunDirectory` decides between resuming and refusing.
    with plan_output_directory(path, inputs=inputs, overwrite=True, is_result=_is_training_result) as plan:
        run = RunDirectory(plan, type(config), identity, overwrite=overwrite) if plan else None
        yield run
    if run and run.is_finished:  # only now has the plan moved the results into the directory
        (run.path / CHECKPOINT_FILE).unlink(missing_ok=True)
