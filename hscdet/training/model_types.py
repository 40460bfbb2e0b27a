"""The model types that `train` supports, and loading the config of one."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import ConfigDict, ValidationError

from hscdet.core.errors import InputError, build_unknown_name_error
from hscdet.core.paths import PathLike
from hscdet.runtime.progress import log
from hscdet.storage.schema import Record
from hscdet.storage.settings import Overrides, Settings, flatten_table, load_settings, merge_tables
from hscdet.training.config import TrainingConfig
from hscdet.training.dpm.config import DpmConfig
from hscdet.training.dpm.train import train_dpm
from hscdet.training.job import TrainingJob, TrainingResult
from hscdet.training.network.config import NetworkConfig
from hscdet.training.network.train import train_network


class ModelType(NamedTuple):
    config_class: type[TrainingConfig]
    train: Callable[[TrainingJob], TrainingResult]


MODEL_TYPES = {"dpm": ModelType(DpmConfig, train_dpm), "network": ModelType(NetworkConfig, train_network)}
AUTO_DPM_CONFIG = "auto-dpm"


class _UnvalidatedConfig(Settings):
    """Any config, of which only the key that selects its class is validated."""

    model_config = ConfigDict(extra="allow")

    model_type: str = "dpm"  # or "auto", for `_select_auto_type`


def load_training_config(
    config: PathLike | Mapping[str, Any], overrides: Overrides, network_options: Record | None = None
) -> tuple[TrainingConfig, list[str]]:
    """Return the config, as an instance of its model type's class, and the keys of `overrides`, as "table.key".

    `network_options` are further overrides of the `[network]` table.
    """
    override_table = load_settings(_UnvalidatedConfig, {}, overrides).model_dump(exclude_unset=True)
    if network_options:
        override_table = merge_tables(override_table, {"network": network_options})
    table = load_settings(_UnvalidatedConfig, config, override_table).model_dump()
    model_type = table.pop("model_type")
    if load_settings(_UnvalidatedConfig, config).model_type == "auto":
        model_type = _select_auto_type(table) if model_type == "auto" else model_type
        config = table | ({"base": AUTO_DPM_CONFIG} if model_type == "dpm" else {})
    if model_type == "dpm" and "network" in table:
        raise InputError("the config selects a deformable model, but [network], schedule and init_from need a head")
    if model_type not in MODEL_TYPES:
        raise build_unknown_name_error("model_type", model_type, MODEL_TYPES)
    settings = load_settings(MODEL_TYPES[model_type].config_class, config, override_table)
    return settings.remove_shadowing_keys(override_table), list(flatten_table(override_table))


def _select_auto_type(table: Record) -> str:
    """Select the head, unless `table` has `[model]` keys or others that only the deformable model has."""
    dpm_keys = _find_unknown_keys(NetworkConfig, table) - _find_unknown_keys(DpmConfig, table)
    dpm_keys |= {key for key in flatten_table(table) if key.startswith("model.") or key == "auto"}
    if not dpm_keys:
        return "network"
    log.info("%s selects a deformable model, as in the config %s.", min(dpm_keys), AUTO_DPM_CONFIG)
    return "dpm"


def _find_unknown_keys(config_class: type[TrainingConfig], table: Record) -> set[str]:
    try:
        config_class.model_validate(table)
    except ValidationError as error:
        return {".".join(map(str, item["loc"])) for item in error.errors() if item["type"] == "extra_forbidden"}
    return set()
