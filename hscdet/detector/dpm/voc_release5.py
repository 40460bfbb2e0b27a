"""Reading the star models of voc-release5 (Girshick, Felzenszwalb and McAllester) from their `.mat` files."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hscdet.core.errors import THIRD_PARTY_PARSER_ERRORS, InputError, wrap_read_errors
from hscdet.datasets.labels import normalize_label
from hscdet.detector.calibration import Calibration
from hscdet.detector.dpm.model import BoxRegression, Component, Mixture, Parts, Prefilter, SearchOptions
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.object_class import ObjectClass
from hscdet.detector.suppression import Suppression
from hscdet.features.base import Mirror
from hscdet.features.hog import HOG

DEPTH = 32  # 31 HOG channels, and one that marks cells outside the image
MIN_RANKED_MARGIN = -1.1  # voc-release5 ranks every window above the lower of this and the model's threshold
CALIBRATION = Calibration(slope=4.0, offset=2.0)  # a margin of -0.5 scores 0.5

# The files contain no cascade, so the prefilter is the root plus the parts, undisplaced and at the root's resolution.
# Its bias includes fractions of the parts' response to a typical cell and of their norms. It ranks one template's
# windows well but predicts margins badly, so its threshold is low and flat, and `PASS_FRACTION` does most of the
# pruning. The constants were fitted on VOC 2007 `val`; `benchmarks/cascade.py` checks them.
TYPICAL_CELL = np.repeat([0.1, 0.15, 0.2, 0.0], [18, 9, 4, 1])
PART_WEIGHT, TYPICAL_RESPONSE_WEIGHT, NORM_WEIGHT = 0.65, 0.25, 0.18
PREFILTER_SLOPE, PREFILTER_INTERCEPT, PREFILTER_EXEMPT_MARGIN = 0.2, -1.5, -0.75
PASS_FRACTION = 0.04
# Parts with a larger total norm than any of VOC's exceed that fit, so the intercept is lowered; from INRIA's `Train`.
MAX_FITTED_NORM, EXCESS_NORM_WEIGHT = 5.0, 0.75


class GrammarModelError(InputError):
    """A voc-release5 model whose grammar is not a mixture of star models."""


def read_voc_model(path: Path) -> tuple[DpmScanner, ObjectClass]:
    """Read the model of one class.

    Raises:
        GrammarModelError: The file holds another kind of voc-release5 model.
        InputError: The file is not a voc-release5 model.
    """
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    # SciPy's structures have no schema, so a missing field or a wrong shape surfaces as one of these exceptions.
    errors = MatReadError, NotImplementedError, zlib.error, *THIRD_PARTY_PARSER_ERRORS
    with wrap_read_errors(path, "voc-release5 model", *errors):
        model = loadmat(path, squeeze_me=True, struct_as_record=False, variable_names=["model"])["model"]
        if model.type == "M" and model.features.dim == DEPTH:
            return _convert_model(model)
    raise GrammarModelError(f"{path}: it is a grammar model, and only mixtures of star models on HOG can be opened")


def _convert_model(model: Any) -> tuple[DpmScanner, ObjectClass]:
    feature = HOG(cell_size=int(model.sbin))
    assert feature.mirror
    rules = np.atleast_1d(model.rules[model.start - 1])
    predictors = np.atleast_1d(model.bboxpred) if hasattr(model, "bboxpred") else [None] * len(rules)
    components: list[Component] = []
    for rule, predictor in zip(rules, predictors, strict=True):
        component = _convert_component(model, rule, predictor, feature.mirror)
        if components and (pair := _merge_mirror_pair(components[-1], component.flip_horizontally(feature.mirror))):
            components[-1] = pair
        else:
            components.append(component)

    label = normalize_label(getattr(model, "class"))
    search = SearchOptions(int(model.interval), overhang=0.5, sharp_parts=True, pass_fraction=PASS_FRACTION)
    scanner = DpmScanner(feature, np.eye(DEPTH)[-1], (Mixture(label, tuple(components)),), search)
    threshold = max(float(CALIBRATION.compute_scores(model.thresh)), 0.5)
    calibration = replace(CALIBRATION, threshold=threshold, min_margin=min(float(model.thresh), MIN_RANKED_MARGIN))
    return scanner, ObjectClass(label, Suppression("covered", 0.5), calibration)


def _merge_mirror_pair(first: Component, second: Component) -> Component | None:
    """Return one mirrored component if `second`, already flipped, equals `first`. Box regressions are averaged."""
    if first.mirrored or (first.bias, first.part_count) != (second.bias, second.part_count):
        return None
    if not np.array_equal(first.root, second.root):
        return None
    if first.parts and not all(
        map(np.array_equal, vars(first.parts).values(), vars(second.parts).values(), strict=True)
    ):
        return None
    regression = None
    if first.regression and second.regression:
        regression = BoxRegression(
            (first.regression.constant + second.regression.constant) / 2,
            (first.regression.displacement_weights + second.regression.displacement_weights) / 2,
        )
    return replace(first, mirrored=True, regression=regression)


def _read_block(model: Any, reference: Any) -> np.ndarray:
    """Return the block of weights that `reference.blocklabel` refers to."""
    block = model.blocks[reference.blocklabel - 1]
    return np.reshape(block.w, block.shape.astype(int), order="F").astype(np.float64)


def _convert_component(model: Any, rule: Any, predictor: Any, mirror: Mirror) -> Component:
    """Convert a structural rule, which lists the root and then the parts, each as a deformation rule of a filter."""
    filters, costs, bias = [], [], _read_block(model, rule.offset).item()
    for symbol in np.atleast_1d(rule.rhs):
        deformation_rule = model.rules[symbol - 1]
        terminal = np.atleast_1d(model.filters)[model.symbols[deformation_rule.rhs - 1].filter - 1]
        weights = _read_block(model, terminal)
        filters.append(mirror(weights) if terminal.flip else weights)
        deformation = getattr(deformation_rule, "def")
        ax, bx, ay, by = _read_block(model, deformation).ravel()
        costs.append([ay, -by, ax, bx if deformation.flip else -bx])  # the file measures from the part to its anchor
        bias += _read_block(model, deformation_rule.offset).item()
    root, parts = filters[0], None
    if len(filters) > 1:
        anchors = np.stack(rule.anchor)[1:, [1, 0]]
        parts = Parts(np.stack(filters[1:]), anchors, np.array(costs[1:]))
    # Roots on the finest octave that has parts get one scale bias, and all larger ones another.
    _, fine_bias, coarse_bias = _read_block(model, rule.loc).ravel()
    bias = bias * float(model.features.bias) + coarse_bias
    min_size = len(root) * float(model.sbin) / (2 if model.features.extra_octave else 1)
    return Component(
        root,
        float(bias),
        root.shape[:2],
        min_size,
        parts=parts,
        prefilter=_build_prefilter(root, parts, bias) if parts else None,
        regression=_convert_regression(predictor, root, parts) if parts and hasattr(predictor, "x1") else None,
        small_size=2 * min_size * 0.99,
        small_bias=float(fine_bias - coarse_bias),
    )


def _build_prefilter(root: np.ndarray, parts: Parts, bias: float) -> Prefilter:
    rows, cols = root.shape[:2]
    fine_filter = np.zeros((2 * rows, 2 * cols, DEPTH))
    for weights, (top, left) in zip(parts.filters, parts.anchors, strict=True):
        fine_filter[top : top + weights.shape[0], left : left + weights.shape[1]] += weights
    part_filter = fine_filter.reshape(rows, 2, cols, 2, DEPTH).sum(axis=(1, 3))
    total_norm = np.sqrt(np.square(parts.filters).sum(axis=(1, 2, 3))).sum()
    bias += TYPICAL_RESPONSE_WEIGHT * (part_filter @ TYPICAL_CELL).sum() + NORM_WEIGHT * total_norm
    intercept = PREFILTER_INTERCEPT - EXCESS_NORM_WEIGHT * max(float(total_norm) - MAX_FITTED_NORM, 0)
    return Prefilter(root + PART_WEIGHT * part_filter, float(bias), PREFILTER_SLOPE, intercept, PREFILTER_EXEMPT_MARGIN)


def _convert_regression(predictor: Any, root: np.ndarray, parts: Parts) -> BoxRegression:
    """The file weights each filter's centre, as `x, y` relative to the root's centre and size, and then a constant."""
    weights = np.stack([predictor.x1, predictor.y1, predictor.x2, predictor.y2], axis=1)
    fine_shape = 2 * np.array(root.shape[:2])
    displacement_weights = weights[2:-1].reshape(-1, 2, 4)[:, ::-1] / fine_shape[:, None]
    anchor_centres = parts.anchors + np.array(parts.filters.shape[1:3]) / 2 - fine_shape / 2
    constant = weights[-1] + np.einsum("pk,pke->e", anchor_centres, displacement_weights)
    return BoxRegression(constant, displacement_weights)
