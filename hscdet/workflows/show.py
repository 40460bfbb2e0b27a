"""`hscdet.show`: figures of what a model or a dictionary has learned."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hscdet.core.paths import PathLike
from hscdet.detector.detector import Detector
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.loading import load
from hscdet.detector.network.scanner import NetworkScanner
from hscdet.features import dictionary
from hscdet.features.hsc import HSC
from hscdet.media.images import load_pixels
from hscdet.report import glyphs, model_figures, plots
from hscdet.storage.archive import read_kind
from hscdet.storage.names import NameAllocator
from hscdet.storage.outputs import plan_output_directory


def show(
    model: PathLike | Detector, image: PathLike | np.ndarray | None = None, *, out: PathLike, overwrite: bool = False
) -> list[Path]:
    """Write PNG figures of each dictionary's atoms, and of a head's first layer or a deformable model's filters.

    Args:
        model: Anything that `hscdet.load` opens, or a dictionary's name or file.
        image: An image file or an RGB array. It adds a figure of the dominant orientation and atom of each cell, the
            model's response, and the image reconstructed from HOG and from HSC.
        out: The output directory.
        overwrite: Whether `out` may hold earlier results, which are replaced.

    Returns:
        The paths of the figures.

    Raises:
        InputError: An input is unreadable, or a figure would replace a file that hscdet did not write.

    Example:
        >>> hscdet.show("person", "street.jpg", out="figures")
    """
    figures = _list_figures(model, None if image is None else load_pixels(image))
    with plan_output_directory(out, inputs=[model, image], overwrite=overwrite) as plan:
        assert plan
        allocator = NameAllocator()
        names = [allocator.allocate_name(stem, ".png") for stem, _ in figures]
        write_paths = [plan.add_file(name) for name in names]
        for path, (_, draw_figure) in zip(write_paths, figures, strict=True):
            plots.save_figure(draw_figure(), path)
    return [plan.directory / name for name in names]


def _list_figures(model: PathLike | Detector, image: np.ndarray | None) -> list[tuple[str, Callable[[], Figure]]]:
    """Return the file stem of each figure, and the function that draws it."""
    if not isinstance(model, Detector) and _is_dictionary(model):
        scanner, hsc_features = None, [HSC(model)]
    else:
        scanner = load(model).scanner
        assert isinstance(scanner, DpmScanner | NetworkScanner)
        leaves = glyphs.list_leaf_filters(scanner.feature, np.zeros(scanner.feature.channels))
        hsc_features = [feature for feature, _ in leaves if isinstance(feature, HSC)]
    figures: list[tuple[str, Callable[[], Figure]]] = [
        ("dictionary", partial(model_figures.draw_dictionary, feature.atoms)) for feature in hsc_features
    ]
    if isinstance(scanner, NetworkScanner):
        figures.append(("first-layer", partial(model_figures.draw_stem, scanner)))
    elif isinstance(scanner, DpmScanner):
        figures += [
            (f"filters-{mixture.label}", partial(model_figures.draw_filters, scanner.feature, mixture))
            for mixture in scanner.mixtures
        ]
    if image is not None:
        hsc = hsc_features[0] if hsc_features else HSC()
        figures.append(("image", partial(model_figures.draw_image_features, image, hsc, scanner)))
    return figures


def _is_dictionary(name: PathLike) -> bool:
    if name in dictionary.list_shipped_dictionaries():
        return True
    return Path(name).is_file() and Path(name).suffix.lower() != ".mat" and read_kind(name) == dictionary.KIND
