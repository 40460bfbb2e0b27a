"""Speed maps from dense optical flow, and the reference speed of each cell."""

import math
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.features.base import convert_to_grey
from hscdet.runtime.parallel import map_batches
from hscdet.video.streams import FramePair, iterate_windows

FLOW_RADIUS = 2  # training frames on each side that flow is averaged over, which cancels the swing of limbs
POOLING_SIGMA = 3.5  # cells over which the reference speed is pooled
MIN_SPEED = 0.05  # pixels a training frame
MIN_RELATIVE_SPEED = 0.05  # relative to the upper quartile of the scene's reference speeds


class SpeedFrame(NamedTuple):
    speeds: np.ndarray  # for each cell, in pixels a training frame
    grey: np.ndarray


def _create_flow_solver() -> cv2.DISOpticalFlow:
    """Create a dense inverse search solver that works at full resolution, which distant people need."""
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(0)
    solver.setGradientDescentIterations(8)
    return solver


def compute_speed_frames(
    pairs: Iterable[FramePair], grid: tuple[int, int], rate_ratio: float = 1.0
) -> Iterator[SpeedFrame]:
    """Yield each frame's speeds on `grid`. `rate_ratio` is the clip's frame rate over the training frame rate."""
    solvers = threading.local()

    def compute_flow(pair: FramePair) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(solvers, "solver"):  # a solver has internal buffers, so threads cannot share one
            solvers.solver = _create_flow_solver()
        grey = convert_to_grey(pair.pixels)
        flow = solvers.solver.calc(grey, convert_to_grey(pair.reference), None)
        return cv2.resize(flow, grid[::-1], interpolation=cv2.INTER_AREA) * np.float32(pair.motion_scale), grey

    flows = map_batches(lambda batch: map(compute_flow, batch), pairs)
    radius = math.ceil(FLOW_RADIUS * rate_ratio)
    for (_, grey), window in iterate_windows(flows, radius, radius):
        mean_flow = np.mean([flow for flow, _ in window], axis=0)
        yield SpeedFrame(cv2.magnitude(*cv2.split(mean_flow)), grey)


class SpeedStatistics:
    """The running third and fourth moments of each cell's speed."""

    def __init__(self, grid: tuple[int, int]) -> None:
        self._moments = np.zeros((2, *grid))

    def add(self, speeds: np.ndarray) -> None:
        cubes = speeds * speeds * speeds
        self._moments += cubes, cubes * speeds

    def compute_reference_speeds(self) -> np.ndarray:
        """Return each cell's mean speed with frames weighted by speed cubed, so idle frames have no influence."""
        third_moment, fourth_moment = (cv2.GaussianBlur(moment, (0, 0), POOLING_SIGMA) for moment in self._moments)
        speeds = fourth_moment / (third_moment + 1e-9)
        offset = max(MIN_SPEED, MIN_RELATIVE_SPEED * float(np.quantile(speeds, 0.75)))
        return (speeds + offset).astype(np.float32)
