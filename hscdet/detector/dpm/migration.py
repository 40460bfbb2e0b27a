"""Converting format-1 detectors, all of which are deformable models, to format 2."""

from typing import Any, TypedDict

from hscdet.storage.schema import Record


class ComponentRecordV1(TypedDict):
    parts: Record | None
    gate: Record | None
    regression: Record | None


class ClassRecordV1(TypedDict):
    label: Any
    components: list[ComponentRecordV1]
    suppression: Any
    calibration: Record
    max_size: Any
    context: Any


class DetectorRecordV1(TypedDict):
    """The keys that the migration reads. The result is validated as format 2."""

    feature: Any
    outside: Any
    classes: list[ClassRecordV1]
    search: Record
    provenance: Any
    scout: Any
    vocabulary: Record | None


def migrate_detector(record: Record) -> Record:
    """Split a format-1 detector into its scanner, its classes and its rescorer."""
    classes = record["classes"]
    scanner_parameters = {
        "feature": record["feature"],
        "outside": record["outside"],
        "mixtures": list(map(_extract_mixture, classes)),
        "search": _rename_key(record["search"], "survivors", "pass_fraction"),
        "prefilter_feature": record["scout"],
    }
    rescorer = None
    if record["vocabulary"]:
        class_weights = [class_record["context"] for class_record in classes]
        rescorer = {"kind": "context", "parameters": {"vocabulary": record["vocabulary"], "classes": class_weights}}
    return {
        "scanner": {"kind": "dpm", "parameters": scanner_parameters},
        "classes": list(map(_extract_object_class, classes)),
        "rescorer": rescorer,
        "provenance": record["provenance"],
    }


def _extract_object_class(record: Record) -> Record:
    calibration = _rename_key(record["calibration"], "floor", "min_margin")
    return {"label": record["label"], "suppression": record["suppression"], "calibration": calibration}


def _extract_mixture(record: Record) -> Record:
    components = list(map(_migrate_component, record["components"]))
    return {"label": record["label"], "components": components, "max_size": record["max_size"]}


def _migrate_component(record: Record) -> Record:
    parts, prefilter, regression = record["parts"], record["gate"], record["regression"]
    return _rename_key(record, "gate", "prefilter") | {
        "parts": parts and _rename_key(parts, "reach", "max_displacement"),
        "prefilter": prefilter and _rename_key(prefilter, "sure", "exempt_margin"),
        "regression": regression and _rename_key(regression, "shifts", "displacement_weights"),
    }


def _rename_key(record: Record, old_key: str, new_key: str) -> Record:
    return {new_key if key == old_key else key: value for key, value in record.items()}
