"""Deformable models for tests, and reference implementations of their kernels."""

import itertools
from dataclasses import replace

import numpy as np

import hscdet
from hscdet.core.boxes import compute_coverage, compute_iou
from hscdet.detector.calibration import Calibration
from hscdet.detector.dpm.cascade import scan_tasks
from hscdet.detector.dpm.model import BoxRegression, Component, Mixture, Parts, SearchOptions, compute_depth
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.dpm.tasks import plan_tasks
from hscdet.detector.object_class import ObjectClass


def build_random_scanner(rng, feature, shapes=((4, 3),), part_count=2, levels_per_octave=2):
    """Build a scanner of the class "thing", with one mirrored component of each shape."""
    depth = compute_depth(feature.channels)

    def draw_filters(*shape):
        return rng.normal(0, 0.1, (*shape, depth)) * (np.arange(depth) <= feature.channels)

    components = []
    for rows, cols in shapes:
        anchors = rng.integers(0, (2 * rows - 2, 2 * cols - 1), (part_count, 2))
        costs = rng.uniform((0.01, -0.05, 0.01, -0.05), 0.05, (part_count, 4))
        parts = Parts(draw_filters(part_count, 3, 2), anchors, costs, max_displacement=2) if part_count else None
        constant, displacement_weights = rng.normal(0, 0.03, 4), rng.normal(0, 0.01, (part_count, 2, 4))
        regression = BoxRegression(constant, displacement_weights, draw_filters(4, rows, cols) / 10)
        root = draw_filters(rows, cols)
        components.append(Component(root, 0.3, (rows, cols), 8 * rows, True, parts, regression=regression))
    mixtures = (Mixture("thing", tuple(components)),)
    return DpmScanner(feature, np.eye(depth)[feature.channels], mixtures, SearchOptions(levels_per_octave))


def build_detector(scanner, **options):
    """Build a detector for which every window of a one-class `scanner` is a candidate."""
    calibration = Calibration(slope=1, min_margin=-100)
    return hscdet.Detector(scanner, (ObjectClass(scanner.labels[0], calibration=calibration, **options),))


def rename_class(detector, label):
    """Return a copy of a one-class `detector` with another label."""
    scanner = replace(detector.scanner, mixtures=(replace(detector.scanner.mixtures[0], label=label),))
    return replace(detector, scanner=scanner, classes=(replace(detector.classes[0], label=label),))


def score_all_windows(scanner, image):
    """Return the `Placements` of every window in `image`."""
    tasks = plan_tasks(image.shape, scanner.bank, scanner.compute_height_ranges(), scanner.search)
    cascade = scanner.build_cascade([-np.inf] * len(scanner.labels))
    return scan_tasks(scanner.build_pyramid(image), tasks, cascade, lambda placements: placements)


def compute_reference_response(cells, weights, row, col):
    """Return the score of the filter `weights` with its top left cell at `(row, col)`."""
    return float((cells[row : row + weights.shape[0], col : col + weights.shape[1]].astype(float) * weights).sum())


def find_reference_displacement(fine_cells, parts, index, root_position):
    """Return the maximum score of one part, and its displacement `(dy, dx)`."""
    top, left = root_position + parts.anchors[index]

    def compute_score(dy, dx):
        cost = np.dot(parts.costs[index], [dy**2, dy, dx**2, dx])
        return compute_reference_response(fine_cells, parts.filters[index], top + dy, left + dx) - cost

    displacements = itertools.product(range(-parts.max_displacement, parts.max_displacement + 1), repeat=2)
    return max((compute_score(dy, dx), (dy, dx)) for dy, dx in displacements)


def find_reference_retained_boxes(boxes, margins, suppression):
    """Return the indices that greedy non-maximum suppression retains."""
    compute_overlap = compute_iou if suppression.rule == "iou" else compute_coverage
    retained = []
    for index in np.argsort(-margins, kind="stable"):
        if all(compute_overlap(boxes[index], boxes[other]) <= suppression.overlap for other in retained):
            retained.append(index)
    return retained
