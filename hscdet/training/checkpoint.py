"""Saving the state of an unfinished training, and restoring it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from hscdet.core.errors import InputError, wrap_read_errors, wrap_resource_errors
from hscdet.runtime.progress import log
from hscdet.storage.archive import ArchiveFormat
from hscdet.storage.schema import Record

FAST_SAVE_SECONDS = 1.0  # a checkpoint that takes longer is written less often
MAX_TIME_FRACTION = 0.05  # of the training time, spent on writing such checkpoints


class CheckpointRecord(TypedDict):
    """The content of a format-2 checkpoint."""

    identity: Record  # see `run_directory.compute_identity`; its config names the model type
    state_format: int  # 1 for a state that was migrated from a format-1 file, which the model type converts
    state: Record  # the model type defines its schema


class CheckpointRecordV1(TypedDict):
    identity: Record


def _migrate_checkpoint(record: Record) -> CheckpointRecord:
    state = {key: value for key, value in record.items() if key != "identity"}
    return {"identity": record["identity"], "state_format": 1, "state": state}


CHECKPOINT_FORMAT = ArchiveFormat(
    "checkpoint", CheckpointRecord, _migrate_checkpoint, CheckpointRecordV1, compress=False
)


def build_damage_error(error: InputError) -> InputError:
    return InputError(f"{error}; delete this checkpoint to restart the training")


class Checkpoint:
    """A run's checkpoint file. Without a `path`, it restores and saves nothing.

    Args:
        identity: Is stored with each state.
        record: The content of the file, if the run resumes.
        overwrite: Whether a damaged state restarts the training, rather than raises an error.
    """

    def __init__(
        self,
        path: Path | None = None,
        identity: Record | None = None,
        record: CheckpointRecord | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        self.path = path
        self._identity = identity or {}
        self._record = record
        self._overwrite = overwrite
        self._next_save_time = 0.0

    def restore_state[State](self, build: Callable[[Record, int], State]) -> State | None:
        """Return `build(state, state_format)` for the saved state, or `None` if there is none. Call it once.

        Raises:
            InputError: `build`, which must validate every shape, rejected the state. The message names the file.
        """
        record, self._record = self._record, None
        if record is None:
            return None
        try:
            with wrap_read_errors(self.path, "hscdet checkpoint"):
                return build(record["state"], record["state_format"])
        except InputError as error:
            if not self._overwrite:
                raise build_damage_error(error) from None
            log.warning("Restarting the training: %s", error)
            return None

    def save_state(self, serialize: Callable[[], Record]) -> None:
        """Write the result of `serialize`, unless checkpoints are slow to write and the last one is recent."""
        start_time = time.perf_counter()
        if self.path is None or start_time < self._next_save_time:
            return
        with wrap_resource_errors(self.path):
            CHECKPOINT_FORMAT.save(self.path, {"identity": self._identity, "state_format": 2, "state": serialize()})
        duration = time.perf_counter() - start_time
        self._next_save_time = start_time + duration / MAX_TIME_FRACTION if duration > FAST_SAVE_SECONDS else 0.0
