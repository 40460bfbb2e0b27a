"""The hot kernels' multiply-adds per second on one thread, as a fraction of the CPU's measured peak.

usage: kernels.py
"""

import numpy as np
from common import measure_median_seconds

from hscdet.detector.dpm import fourier
from hscdet.detector.dpm.correlation import PackedFilters, Windows, correlate_filters
from hscdet.detector.dpm.distance_transform import PackedParts, find_part_displacements
from hscdet.detector.dpm.model import Parts
from hscdet.features import HSC
from hscdet.features.projection import _project_cells
from hscdet.runtime.kernel import kernel
from hscdet.runtime.memory import allocate_aligned
from hscdet.runtime.simd import LANES, Tile, fma, full, load, store

DEPTH, STEP_COUNT = 112, 1_000_000
SUM_TILE, FACTOR_TILE = Tile(12, LANES), Tile(LANES)  # enough independent sums to hide the latency
rng = np.random.default_rng(0)


@kernel
def run_multiply_adds(values, step_count):
    sums, factor = load(SUM_TILE, values, (0, 0), (LANES,)), full(FACTOR_TILE, values[0, 0])
    for _ in range(step_count):
        sums = fma(sums, factor, factor)
    store(values, (0, 0), (LANES,), sums)


def generate_array(*shape):
    values = allocate_aligned(shape)
    values[:] = rng.uniform(0.1, 0.5, shape)
    return values


cells, response = generate_array(60, 80, DEPTH), generate_array(1, 54, 72)
roots, bounds = PackedFilters.from_stacks([generate_array(1, 7, 9, DEPTH)], DEPTH), np.array([[0, 54, 0, 72]])
parts = PackedParts.from_parts([Parts(generate_array(8, 6, 6, DEPTH), np.zeros((8, 2)), generate_array(8, 4))], DEPTH)
windows = Windows(np.zeros(20, int), *(5 * np.indices((4, 5)).reshape(2, -1) + 2))  # too far apart to share responses

frequency_count, group_count = len(fourier.FREQUENCIES), 3
spectra = generate_array(frequency_count, group_count, 2, fourier.PAIRS_PER_GROUP, 2, DEPTH)
weights = generate_array(frequency_count, DEPTH, 2, 16)
products = generate_array(group_count, frequency_count, 2, fourier.PAIRS_PER_GROUP, 2, 16)

flat_cells, panels = generate_array(1600 + 16, 304), generate_array(96 // LANES // 2, 300, 2 * LANES)
projected_cells = generate_array(20, 80, 97)[..., :96]
image, hsc = rng.integers(256, size=(480, 640), dtype=np.uint8), HSC(rng.normal(size=(100, 25)))

KERNELS = {  # name: (function, number of multiply-adds)
    "peak": (lambda: run_multiply_adds(generate_array(12, LANES), STEP_COUNT), 12 * LANES * STEP_COUNT),
    "coding pixels": (lambda: hsc.encode(image), image.size * 2500),
    "projection": (lambda: _project_cells(flat_cells, panels, projected_cells), 1600 * 300 * 96),
    "roots, directly": (lambda: correlate_filters(cells, roots, bounds, response), response.size * roots.cells.size),
    "roots, products of spectra": (lambda: fourier.multiply_spectra(spectra, weights, products), spectra.size * 32),
    "parts": (
        lambda: find_part_displacements(cells, (0, 0), parts, windows, np.zeros(20)),
        20 * 81 * parts.filters.cells.size,
    ),
}
times = measure_median_seconds({name: function for name, (function, _) in KERNELS.items()}, 25)
rates = {name: count / times[name] for name, (_, count) in KERNELS.items()}
for name, rate in rates.items():
    print(f"{name:28}{rate / 1e9:6.0f} GMAC/s{rate / rates['peak']:6.0%}")
