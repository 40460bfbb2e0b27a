"""Figures of a dictionary, of a model's filters, and of an image's features."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.special import expit

from hscdet.detector.dpm.distance_transform import compute_deformation_features
from hscdet.detector.dpm.inspection import RootResponse, find_best_root_response
from hscdet.detector.dpm.model import Mixture, Parts
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.network.inspection import compute_logit_map
from hscdet.detector.network.scanner import NetworkScanner
from hscdet.detector.scanner import Scanner
from hscdet.features.base import Feature
from hscdet.features.hog import HOG
from hscdet.features.hsc import HSC
from hscdet.report import glyphs
from hscdet.report.inversion import reconstruct_image, resize_to_cells

GREY_STYLE: dict[str, Any] = {"cmap": "gray", "vmin": 0, "vmax": 1}
STEM_COLUMNS = 8  # divides every width of a head


def _create_panels(titles: list[list[str]], aspect_ratio: float) -> tuple[Figure, np.ndarray]:
    """Create a figure with a grid of axes, one for each of `titles`."""
    width = min(max(4.5 * aspect_ratio, 2), 5)  # of one panel, in inches
    height = min(width / aspect_ratio, 7) + 0.4
    figure = Figure((width * len(titles[0]), height * len(titles)), layout="constrained")
    panels = figure.subplots(len(titles), len(titles[0]), squeeze=False)
    for axes, title in zip(panels.flat, (title for row in titles for title in row), strict=True):
        axes.set_axis_off()
        axes.set_title(title.encode(errors="backslashreplace").decode(), fontsize=10, parse_math=False)
    return figure, panels


def draw_dictionary(atoms: np.ndarray) -> Figure:
    image, side = glyphs.render_dictionary(atoms), math.isqrt(atoms.shape[1])
    figure, panels = _create_panels([[f"{len(atoms)} atoms of {side}×{side}"]], image.shape[1] / image.shape[0])
    figure.set_size_inches(figure.get_size_inches() * 1.6)
    panels[0, 0].imshow(image, **GREY_STYLE)
    return figure


def draw_filters(feature: Feature, mixture: Mixture) -> Figure:
    """Draw a row for each component: its root, its parts at their anchors, and their deformation costs."""
    components = mixture.components
    part_titles = ["parts", "deformation cost"] if components[0].parts else []
    titles = [[f"{mixture.label} {index + 1}: root", *part_titles] for index in range(len(components))]
    aspect_ratio = float(np.mean([component.shape[1] / component.shape[0] for component in components]))
    figure, panels = _create_panels(titles, aspect_ratio)
    for component, row in zip(components, panels, strict=True):
        row[0].imshow(glyphs.render_filter(feature, component.root), **GREY_STYLE)
        if (parts := component.parts) and part_titles:
            part_images = [glyphs.render_filter(feature, weights) for weights in parts.filters]
            _draw_parts(row[1], component.shape, parts, part_images, GREY_STYLE)
            displacements = np.moveaxis(np.mgrid[-1:1:41j, -1:1:41j], 0, 2) * max(parts.max_displacement, 1)
            costs = np.moveaxis(compute_deformation_features(displacements) @ parts.costs.T, 2, 0)
            cost_style = {"cmap": "magma", "vmin": 0, "vmax": max(costs.max(), 1e-9)}
            _draw_parts(row[2], component.shape, parts, list(costs), cost_style)
    return figure


def draw_stem(scanner: NetworkScanner) -> Figure:
    """Draw the pattern within one cell that each channel of a head's first layer responds to."""
    weights = scanner.head.layers[0].weights.T
    image = glyphs.render_filter(scanner.feature, weights.reshape(-1, STEM_COLUMNS, weights.shape[1]))
    figure, panels = _create_panels([[f"{len(weights)} channels of the first layer"]], image.shape[1] / image.shape[0])
    panels[0, 0].imshow(image, **GREY_STYLE)
    return figure


def _draw_parts(
    axes: Axes, root_shape: tuple[int, int], parts: Parts, images: list[np.ndarray], style: dict[str, Any]
) -> None:
    rows, cols = parts.filters.shape[1:3]
    for index, ((top, left), image) in enumerate(zip(parts.anchors, images, strict=True)):
        axes.imshow(image, extent=(left, left + cols, top + rows, top), zorder=-2 * index, **style)
        axes.add_patch(Rectangle((left, top), cols, rows, fill=False, edgecolor="#56b4e9", zorder=1 - 2 * index))
    axes.set(xlim=(0, 2 * root_shape[1]), ylim=(2 * root_shape[0], 0))


def draw_image_features(image: np.ndarray, hsc: HSC, scanner: Scanner | None) -> Figure:
    """Draw `image`, the dominant orientation and atom of each cell, the scanner's response, and two reconstructions."""
    hog, resized = HOG(cell_size=hsc.cell_size), resize_to_cells(image, hsc.cell_size)
    titles = [
        ["image", "dominant HOG orientation", "dominant atom"],
        ["", "reconstructed from HOG", "reconstructed from HSC"],
    ]
    figure, panels = _create_panels(titles, image.shape[1] / image.shape[0])
    panels[0, 0].imshow(resized)
    panels[0, 1].imshow(glyphs.render_hog(hog(resized), dominant_only=True), **GREY_STYLE)
    panels[0, 2].imshow(glyphs.render_hsc(hsc, hsc(resized) ** (1 / hsc.power)), **GREY_STYLE)
    panels[1, 1].imshow(reconstruct_image(hog, resized), **GREY_STYLE)
    panels[1, 2].imshow(reconstruct_image(hsc, resized), **GREY_STYLE)
    if isinstance(scanner, DpmScanner) and (response := find_best_root_response(scanner, image)):
        panels[1, 0].title.set_text("response of each cell, best window")
        _draw_response(panels[1, 0], resized, image.shape[:2], response)
    elif isinstance(scanner, NetworkScanner):
        panels[1, 0].title.set_text("highest score of any class")
        scores = expit(compute_logit_map(scanner, image, resized.shape))
        panels[1, 0].imshow(resized.mean(axis=2) / 255, **GREY_STYLE)
        panels[1, 0].imshow(scores, cmap="inferno", alpha=0.7, vmin=0, vmax=1)
    return figure


def _draw_response(axes: Axes, background: np.ndarray, image_shape: tuple[int, ...], response: RootResponse) -> None:
    (height, width), grid, limit = image_shape, response.grid, np.abs(response.cell_scores).max()
    extent = grid.left, grid.left + grid.cols * grid.cell_width, grid.top + grid.rows * grid.cell_height, grid.top
    axes.imshow(background.mean(axis=2) / 255, extent=(0, width, height, 0), **GREY_STYLE)
    axes.imshow(response.cell_scores, extent=extent, cmap="RdBu_r", alpha=0.75, vmin=-limit, vmax=limit)
    axes.set(xlim=(0, width), ylim=(height, 0))
