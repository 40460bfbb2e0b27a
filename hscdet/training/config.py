"""The config keys that every model type has. `docs/configs.md` describes each key."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hscdet.features.dictionary import MAX_PATCH_ATOMS, MAX_PATCH_SIZE
from hscdet.sparse.flips import FAMILY_SIZES, Flips
from hscdet.storage.schema import Record
from hscdet.storage.settings import OneOrMore, Settings, flatten_table, merge_tables

MAX_SEED = 2**63 - 1  # the largest integer of TOML
MAX_LIST_LENGTH = 8  # of features, and of dictionaries
MAX_CACHE_MB = 1_000_000
DICTIONARY_LEARNING_KEYS = "patch_size", "atoms", "flips"  # of `[hsc]`; unused if `dictionary` names a file

PatchSize = Annotated[int, Field(ge=3, le=MAX_PATCH_SIZE)]
CellSize = Annotated[int, Field(ge=2, le=64)]
FeatureKinds = Annotated[OneOrMore[Literal["hsc", "hog", "colour"]], Field(min_length=1, max_length=MAX_LIST_LENGTH)]


class HSCSettings(Settings):
    patch_size: OneOrMore[PatchSize] = Field(default=(5,), min_length=1, max_length=MAX_LIST_LENGTH)
    atoms: int = Field(default=100, ge=1, le=MAX_PATCH_ATOMS)
    sparsity: int = Field(default=1, ge=1, le=32)
    flips: Flips = "both"
    dictionary: OneOrMore[str] = Field(default=(), max_length=MAX_LIST_LENGTH)
    power: float = Field(default=0.25, ge=0.01, le=2)
    softening: float = Field(default=0.2, ge=1e-6, le=1000)

    @model_validator(mode="after")
    def _check_dictionary_shape(self) -> Self:
        if any(side % 2 == 0 for side in self.patch_size):
            raise ValueError("patch_size must be odd")
        if self.atoms % FAMILY_SIZES[self.flips]:
            raise ValueError(f"with flips = {self.flips!r}, atoms must be a multiple of {FAMILY_SIZES[self.flips]}")
        return self


class ClassSettings(Settings):
    """The keys of `[model]` and `[classes.NAME]` that apply after scanning. `None` is tuned on the validation split."""

    suppression: Literal["iou", "covered"] | None = None
    overlap: float | None = Field(default=None, ge=0, le=1)
    voting: float | None = Field(default=None, ge=0, le=10)
    penalty: float | None = Field(default=None, ge=0, le=10)
    threshold: float | None = Field(default=None, ge=0, le=1)
    floor: float = Field(default=-1.1, ge=-10, le=10)


class SplitSettings(Settings):
    """The keys of `[training]` that the `train` workflow reads."""

    held_out: float = Field(default=0.15, gt=0, le=0.5)


class TrainingConfig[PerClass: ClassSettings](Settings):
    """The base of each model type's config, which narrows `model_type`, `training` and `model`."""

    PATH_KEYS: ClassVar[tuple[str, ...]] = ()  # the keys, as "table.key", whose values may be paths

    model_type: str
    auto: bool = False  # whether training chooses the class settings that are not explicit
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    features: FeatureKinds = ("hsc",)
    hsc: HSCSettings = HSCSettings()
    training: SplitSettings = SplitSettings()
    model: PerClass
    classes: dict[str, PerClass] = Field(default_factory=dict)  # by label; only the keys that differ from `model`

    def get_class_settings(self, label: str) -> PerClass:
        """Return `model`, updated with `classes[label]`."""
        return self.model.model_copy(update=self.get_explicit_settings(label))

    def get_explicit_settings(self, label: str) -> dict[str, Any]:
        """Return the settings of a class that the config states, rather than leaves to a default or to `auto`."""
        class_table = self.classes[label].model_dump(exclude_unset=True) if label in self.classes else {}
        return self.model.model_dump(exclude_unset=True) | class_table

    def merge_table(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy with the nested table `changes` applied."""
        return self.model_validate(merge_tables(self.to_dict(), changes))

    def remove_shadowing_keys(self, overrides: Record) -> Self:
        """Return a copy without the inherited keys that would hide a key of the nested table `overrides`.

        A run's `config.toml` states most keys for each class, so `--set model.C=1` would otherwise have no effect.
        Likewise, an inherited `hsc.dictionary` would hide the keys that describe a dictionary to learn.
        """
        table = self.to_dict()
        for label, class_table in table["classes"].items():
            for key in overrides.get("model", {}).keys() - overrides.get("classes", {}).get(label, {}).keys():
                class_table.pop(key, None)
        hsc_keys = overrides.get("hsc", {}).keys()
        if hsc_keys & DICTIONARY_LEARNING_KEYS and "dictionary" not in hsc_keys:
            table["hsc"]["dictionary"] = []
        return self.model_validate(table)

    def get_source_model(self) -> str | None:
        """Return the user's model that training continues from, if there is one."""
        return None

    def list_paths(self) -> list[str]:
        """Return the values of `PATH_KEYS`: paths, and names of shipped files."""
        flat_table = flatten_table(self.to_dict())
        values = [flat_table[key] for key in self.PATH_KEYS if key in flat_table]
        return [path for value in values for path in ([value] if isinstance(value, str) else value)]

    def convert_paths(self, convert: Callable[[str], str]) -> Self:
        """Return a copy with `convert` applied to each value of `PATH_KEYS`."""
        table = self.to_dict()
        for table_name, key in (path_key.split(".") for path_key in self.PATH_KEYS):
            if value := table[table_name].get(key):
                table[table_name][key] = convert(value) if isinstance(value, str) else list(map(convert, value))
        return self.model_validate(table)

    def to_dict(self) -> dict[str, Any]:
        """Return every key, except the class settings whose absence has a meaning."""
        explicit_table = self.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        model_table = {"model": explicit_table.get("model", {})} if self.auto else {}
        return super().to_dict() | model_table | {"classes": explicit_table.get("classes", {})}
