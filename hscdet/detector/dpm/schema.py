"""The format-2 records of a deformable model's parameters.

The keys written here are the file format, whatever the attributes are called. Changing one requires a new format
version and a migration.
"""

from typing import TypedDict

import numpy as np

from hscdet.detector.dpm.model import BoxRegression, Component, Mixture, Parts, Prefilter, SearchOptions
from hscdet.storage.schema import Record


class PartsRecord(TypedDict):
    filters: np.ndarray
    anchors: np.ndarray
    costs: np.ndarray
    max_displacement: int


class PrefilterRecord(TypedDict):
    filter: np.ndarray
    bias: float
    slope: float
    intercept: float
    exempt_margin: float


class RegressionRecord(TypedDict):
    constant: np.ndarray
    displacement_weights: np.ndarray
    filters: np.ndarray | None


class ComponentRecord(TypedDict):
    root: np.ndarray
    bias: float
    extent: list[float]
    min_size: float
    mirrored: bool
    parts: PartsRecord | None
    prefilter: PrefilterRecord | None
    regression: RegressionRecord | None
    small_size: float
    small_bias: float


class MixtureRecord(TypedDict):
    label: str
    components: list[ComponentRecord]
    max_size: float | None


class SearchRecord(TypedDict):
    levels_per_octave: int
    overhang: float
    sharp_parts: bool
    pass_fraction: float


class CellFeatureRecord(TypedDict):
    feature: Record
    outside: np.ndarray


class ScannerRecord(CellFeatureRecord):
    mixtures: list[MixtureRecord]
    search: SearchRecord
    prefilter_feature: CellFeatureRecord | None


class VocabularyRecord(TypedDict):
    projection: np.ndarray
    centres: np.ndarray
    deviations: np.ndarray


class ContextWeightsRecord(TypedDict):
    weights: np.ndarray
    biases: np.ndarray


class RescorerRecord(TypedDict):
    vocabulary: VocabularyRecord
    classes: list[ContextWeightsRecord]


def serialize_mixture(mixture: Mixture) -> Record:
    components = list(map(_serialize_component, mixture.components))
    return {"label": mixture.label, "components": components, "max_size": mixture.max_size}


def deserialize_mixture(record: Record) -> Mixture:
    return Mixture(record["label"], tuple(map(_deserialize_component, record["components"])), record["max_size"])


def serialize_search(search: SearchOptions) -> Record:
    return {
        "levels_per_octave": search.levels_per_octave,
        "overhang": search.overhang,
        "sharp_parts": search.sharp_parts,
        "pass_fraction": search.pass_fraction,
    }


def deserialize_search(record: Record) -> SearchOptions:
    return SearchOptions(
        record["levels_per_octave"], record["overhang"], record["sharp_parts"], record["pass_fraction"]
    )


def _serialize_component(component: Component) -> Record:
    return {
        "root": component.root,
        "bias": component.bias,
        "extent": list(component.extent),
        "min_size": component.min_size,
        "mirrored": component.mirrored,
        "parts": component.parts and _serialize_parts(component.parts),
        "prefilter": component.prefilter and _serialize_prefilter(component.prefilter),
        "regression": component.regression and _serialize_regression(component.regression),
        "small_size": component.small_size,
        "small_bias": component.small_bias,
    }


def _deserialize_component(record: Record) -> Component:
    return Component(
        root=record["root"],
        bias=record["bias"],
        extent=record["extent"],
        min_size=record["min_size"],
        mirrored=record["mirrored"],
        parts=_deserialize_parts(record["parts"]) if record["parts"] else None,
        prefilter=_deserialize_prefilter(record["prefilter"]) if record["prefilter"] else None,
        regression=_deserialize_regression(record["regression"]) if record["regression"] else None,
        small_size=record["small_size"],
        small_bias=record["small_bias"],
    )


def _serialize_parts(parts: Parts) -> Record:
    return {
        "filters": parts.filters,
        "anchors": parts.anchors,
        "costs": parts.costs,
        "max_displacement": parts.max_displacement,
    }


def _deserialize_parts(record: Record) -> Parts:
    return Parts(record["filters"], record["anchors"], record["costs"], record["max_displacement"])


def _serialize_prefilter(prefilter: Prefilter) -> Record:
    return {
        "filter": prefilter.filter,
        "bias": prefilter.bias,
        "slope": prefilter.slope,
        "intercept": prefilter.intercept,
        "exempt_margin": prefilter.exempt_margin,
    }


def _deserialize_prefilter(record: Record) -> Prefilter:
    return Prefilter(record["filter"], record["bias"], record["slope"], record["intercept"], record["exempt_margin"])


def _serialize_regression(regression: BoxRegression) -> Record:
    return {
        "constant": regression.constant,
        "displacement_weights": regression.displacement_weights,
        "filters": regression.filters,
    }


def _deserialize_regression(record: Record) -> BoxRegression:
    return BoxRegression(record["constant"], record["displacement_weights"], record["filters"])
