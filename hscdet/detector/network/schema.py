"""What a model file holds of a `NetworkScanner`."""

from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np

from hscdet.core.validation import validate_array
from hscdet.detector.network.head import Head
from hscdet.detector.network.layers import Layer
from hscdet.detector.network.levels import ScaleRange
from hscdet.features.base import Feature
from hscdet.features.stored import build_feature, serialize_feature
from hscdet.runtime.memory import pad_last_axis
from hscdet.storage.schema import Record, check_schema


class LayerRecord(TypedDict):
    kind: Literal["stem", "residual", "convolution", "down", "up", "output"]
    weights: np.ndarray  # (taps * inputs, outputs); float16 where that is exact
    bias: np.ndarray


class NetworkRecord(TypedDict):
    labels: list[str]
    feature: Record
    layers: list[LayerRecord]
    scales: list[float]  # of the coarsest and the finest level
    image_sides: list[float]  # of small and large training images
    size_per_height: float


def serialize_parameters(labels: Sequence[str], feature: Feature, head: Head, scales: ScaleRange) -> Record:
    """Return a `NetworkRecord` of a scanner's fields."""
    return {
        "labels": list(labels),
        "feature": serialize_feature(feature),
        "layers": serialize_layers(head),
        "scales": [scales.min_scale, scales.max_scale],
        "image_sides": [scales.min_image_side, scales.max_image_side],
        "size_per_height": scales.size_per_height,
    }


def parse_record(record: Record) -> tuple[list[str], Feature, Head, ScaleRange]:
    """Validate a `NetworkRecord`, and return a scanner's fields."""
    check_schema(record, NetworkRecord, "scanner")
    min_scale, max_scale = validate_array(record["scales"], "scales", (2,), float).tolist()
    min_side, max_side = validate_array(record["image_sides"], "image_sides", (2,), float).tolist()
    scales = ScaleRange(min_scale, max_scale, min_side, max_side, record["size_per_height"])
    return record["labels"], build_feature(record["feature"]), parse_layers(record["layers"]), scales


def serialize_layers(head: Head) -> list[LayerRecord]:
    """Return the record of each layer of `head`."""
    return [
        LayerRecord(kind=layer.kind, weights=_narrow_losslessly(layer.weights), bias=layer.bias)
        for layer in head.layers
    ]


def parse_layers(records: Sequence[LayerRecord]) -> Head:
    """Validate the shapes of `records`, and return their head."""
    layers = []
    for layer in records:
        weights = validate_array(layer["weights"], "a layer's weights", (None, None))
        bias = validate_array(layer["bias"], "a layer's bias", (None,))
        layers.append(Layer(layer["kind"], pad_last_axis(weights, weights.shape[1]), bias))
    return Head(layers)


def _narrow_losslessly(weights: np.ndarray) -> np.ndarray:
    narrow = weights.astype(np.float16)
    return narrow if np.array_equal(narrow, weights) else weights
