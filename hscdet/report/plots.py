"""Charts, drawn without pyplot so that they use no global figure state and need no display."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hscdet.evaluation.average_precision import compute_precision_recall
from hscdet.evaluation.miss_rate import compute_miss_curve
from hscdet.evaluation.scorecard import ClassScore
from hscdet.storage.files import replace_atomically

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
MARGINS = {"left": 0.06, "right": 0.98, "bottom": 0.14, "top": 0.96}
FPPI_TICKS, MISS_RATE_TICKS = (0.001, 0.01, 0.1, 1, 10), (1, 2, 5, 10, 20, 50, 100)


def get_model_colour(model_index: int) -> str:
    return COLOURS[model_index % len(COLOURS)]


def render_figure(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a user's label in a script that the font lacks
        figure.savefig(buffer, format=file_format, dpi=110)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` as a PNG file."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(render_figure(figure, "png"))


def plot_detection_curves(scores: Sequence[tuple[int, ClassScore]]) -> Figure:
    """Plot precision against recall, and miss rate against false positives, for each model index and its score."""
    figure = Figure((10, 3.6))
    precision_axes, miss_axes = figure.subplots(1, 2, gridspec_kw=MARGINS)
    for model_index, score in scores:
        colour, record = get_model_colour(model_index), score.to_dict()
        precision, recall = compute_precision_recall(score.ranking)
        first_precision = precision[0] if len(precision) else 0
        precision_axes.plot(100 * np.append(0, recall), 100 * np.append(first_precision, precision), color=colour)
        if record.get("recall"):
            precision_axes.plot(100 * record["recall"], 100 * record["precision"], "o", color=colour, clip_on=False)
        fppi, miss_rates = compute_miss_curve(score.miss_ranking)
        extended_fppi, extended_rates = np.append(fppi, 1e3), np.append(miss_rates, miss_rates[-1])
        miss_axes.step(extended_fppi.clip(1e-4), 100 * extended_rates.clip(1e-4), where="post", color=colour)
    precision_axes.set(xlabel="recall (%)", ylabel="precision (%)", xlim=(0, 101), ylim=(0, 102))
    miss_axes.set(xlabel="false positives per image", xscale="log", xlim=(1e-3, 10))
    miss_axes.set(ylabel="miss rate (%)", yscale="log", ylim=(1, 105))
    miss_axes.minorticks_off()
    miss_axes.set_xticks(FPPI_TICKS, map(str, FPPI_TICKS))
    miss_axes.set_yticks(MISS_RATE_TICKS, map(str, MISS_RATE_TICKS))
    _style_axes(precision_axes)
    _style_axes(miss_axes)
    return figure


def plot_training_curve(steps: ArrayLike, values: ArrayLike) -> Figure:
    """Plot a quantity, such as the loss, against the training step."""
    figure = Figure((10, 3.2))
    axes = figure.subplots(gridspec_kw=MARGINS)
    axes.plot(steps, values, color=COLOURS[0])
    axes.set(xlabel="step")
    _style_axes(axes)
    return figure


def _style_axes(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
