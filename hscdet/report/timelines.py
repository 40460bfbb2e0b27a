"""Plots over the duration of a video."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure, SubFigure

from hscdet.media.frames import Frame
from hscdet.report.plots import COLOURS

MAX_THUMBNAILS, MIN_THUMBNAIL_COLUMNS = 16, 4
MIN_LABELLED_FRACTION = 1 / 80  # of the duration; a shorter segment has no room for its number


def plot_segments(
    subject_ids: Sequence[int],
    labels: Sequence[str],
    boundary_times: np.ndarray,
    *,
    frame_times: np.ndarray,
    slow_signals: np.ndarray,
    strengths: np.ndarray,
    threshold: float | None,
    thumbnails: Sequence[Frame],
) -> Figure:
    """Plot thumbnails of the longest segments, a band of subjects, the slow signals and the change strengths.

    `subject_ids` and `labels` have an item for each segment, and `boundary_times` one more. `frame_times`,
    `slow_signals` and `strengths` have a row for each frame.
    """
    figure = Figure((14, 6), layout="constrained")
    thumbnail_figure, plot_figure = figure.subfigures(2, 1, squeeze=False, height_ratios=(1, 3)).flat
    band_axes, signal_axes, strength_axes = plot_figure.subplots(3, 1, sharex=True, height_ratios=(1, 4, 3))
    # tab20 alternates dark and light shades. The first ten subjects get the dark ones.
    colours = [colormaps["tab20"](2 * subject_id % 20 + subject_id // 10 % 2) for subject_id in subject_ids]
    _draw_thumbnails(thumbnail_figure, labels, colours, boundary_times, thumbnails)

    start_times, durations, end_time = boundary_times[:-1], np.diff(boundary_times), boundary_times[-1]
    band_axes.broken_barh(list(zip(start_times, durations, strict=True)), (0, 1), facecolors=colours)
    band_axes.set_axis_off()
    for subject_id, start_time, duration in zip(subject_ids, start_times, durations, strict=True):
        if duration > MIN_LABELLED_FRACTION * end_time:
            band_axes.text(start_time + duration / 2, 0.5, str(subject_id + 1), ha="center", va="center", fontsize=9)

    for signal, colour in zip(slow_signals.T, COLOURS, strict=False):
        signal_axes.plot(frame_times, signal.astype(np.float32), color=colour, linewidth=0.8)
    strength_axes.plot(frame_times, strengths, color="#444444", linewidth=0.8)
    if threshold is not None:
        strength_axes.axhline(threshold, color=COLOURS[1], linestyle="--", linewidth=0.8)
    for axes, title in ((signal_axes, "slowest signals\nof each window"), (strength_axes, "change strength")):
        transform = axes.get_xaxis_transform()
        axes.vlines(start_times[1:], 0, 1, transform=transform, color="black", alpha=0.3, linestyles=":")
        axes.set(ylabel=title, xlim=(0, end_time))
    strength_axes.set_xlabel("seconds")
    return figure


def _draw_thumbnails(
    figure: SubFigure,
    labels: Sequence[str],
    colours: Sequence[Any],
    boundary_times: np.ndarray,
    frames: Sequence[Frame],
) -> None:
    longest_indices = np.sort(np.argsort(-np.diff(boundary_times), kind="stable")[:MAX_THUMBNAILS])
    panels = figure.subplots(1, max(len(longest_indices), MIN_THUMBNAIL_COLUMNS))
    for axes in panels:
        axes.set_axis_off()
    frame_times = np.array([frame.time for frame in frames])
    for axes, index in zip(panels, longest_indices, strict=False):
        start_time, end_time = boundary_times[index : index + 2]
        frame = frames[np.abs(frame_times - (start_time + end_time) / 2).argmin()]
        if start_time <= frame.time < end_time:  # a short segment may have no sampled frame
            axes.imshow(frame.pixels)
        background = {"facecolor": colours[index], "alpha": 0.5, "linewidth": 0, "pad": 1}
        axes.set_title(f"{labels[index]}\n{start_time:.1f} s", fontsize=9, bbox=background)


def plot_anomaly_scores(
    title: str, times: np.ndarray, scores: np.ndarray, threshold: float, truth_mask: np.ndarray | None
) -> Figure:
    """Plot each frame's score against the threshold, and shade the frames of `truth_mask`."""
    figure = Figure((10, 3), layout="constrained")
    axes = figure.subplots()
    axes.plot(times, scores, color=COLOURS[0], label="score")
    axes.axhline(threshold, color=COLOURS[1], linestyle="--", label="threshold")
    if truth_mask is not None:
        style: dict[str, Any] = {"color": COLOURS[4], "alpha": 0.2, "linewidth": 0, "label": "ground truth"}
        axes.fill_between(times, 0, 1, where=truth_mask.tolist(), transform=axes.get_xaxis_transform(), **style)
    axes.set(xlabel="seconds", ylabel="anomaly score", ylim=(0, 1.15 * max(scores.max(), threshold)))
    # Matplotlib cannot draw the surrogates of a non-UTF-8 file name.
    axes.set_title(title.encode(errors="backslashreplace").decode(), parse_math=False)
    axes.legend(loc="lower right", ncols=3)
    return figure
