"""Finding the config keys that other settings make ineffective."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from hscdet.training.config import DICTIONARY_LEARNING_KEYS, HSCSettings
from hscdet.training.dpm.config import DpmConfig, ModelSettings

PART_KEYS = "part_size", "reach", "parts_C"
TEACHER_KEYS = "components", "window_area", "context", "enlargement", "part_size", "reach"


def explain_unused_keys(
    config: DpmConfig, labels: Sequence[str], overridden_keys: Sequence[str], *, has_custom_feature: bool = False
) -> dict[str, str]:
    """Return the reason why each of `overridden_keys` has no effect, for those that have none.

    A dictionary key that differs from its default is checked too, since a config file can inherit `hsc.dictionary`.

    Args:
        config: With the choices of `auto` filled in.
        labels: The classes that are trained.
    """
    keys = list(overridden_keys)
    if "hsc" in config.features and not has_custom_feature:
        keys += [
            f"hsc.{key}" for key in DICTIONARY_LEARNING_KEYS if getattr(config.hsc, key) != getattr(HSCSettings(), key)
        ]
    patterns = list(_list_unused_patterns(config, labels, has_custom_feature))
    reasons = {}
    for key in keys:
        if key.startswith(("model.", "classes.")):
            reason = _explain_class_key(config, labels, key)
        else:
            reason = next((reason for pattern, reason in patterns if fnmatchcase(key, pattern)), None)
        if reason:
            reasons[key] = reason
    return reasons


def _list_unused_patterns(
    config: DpmConfig, labels: Sequence[str], has_custom_feature: bool
) -> Iterator[tuple[str, str]]:
    """Yield the glob patterns of the unused keys outside `[model]` and `[classes]`, each with its reason."""
    has_parts = [config.get_class_settings(label).parts > 0 for label in labels]
    if has_custom_feature:
        yield from ((key, "the argument `feature` replaces it") for key in ("features", "cell_size", "hsc.*"))
    if "hsc" not in config.features:
        yield "hsc.*", "features does not include hsc"
    if config.hsc.dictionary:
        reason = "hsc.dictionary names a trained dictionary; set hsc.dictionary=[] to learn one"
        yield from ((f"hsc.{key}", reason) for key in DICTIONARY_LEARNING_KEYS)
    if not config.projection.channels:
        yield "projection.source", "projection.channels is 0"
    if not config.context.words:
        yield from ((f"context.{key}", "context.words is 0") for key in ("axes", "images", "searched"))
    if not any(has_parts):
        yield from ((key, "no class has parts") for key in ("training.part_rounds", "search.sharp_parts"))
    if not all(has_parts):
        yield "training.scout", "a class has no parts"
    if config.training.rounds == 1 and not all(has_parts) and (config.training.part_rounds == 1 or not any(has_parts)):
        yield "training.early_images", "every round is the last of its kind"


def _explain_class_key(config: DpmConfig, labels: Sequence[str], key: str) -> str | None:
    table, _, name = key.rpartition(".")
    if table != "model":
        labels = [label for label in labels if table == f"classes.{label}"]
        if not labels:
            return "that class is not trained"
    reasons = [_explain_class_setting(config, config.get_class_settings(label), name) for label in labels]
    return reasons[0] if all(reasons) else None


def _explain_class_setting(config: DpmConfig, settings: ModelSettings, name: str) -> str | None:
    if name in PART_KEYS and not settings.parts:
        return "parts is 0"
    if name in TEACHER_KEYS and config.training.teacher:
        return "training.teacher determines the shapes"
    if name == "enlargement" and settings.min_size:
        return "min_size is set"
    return None
