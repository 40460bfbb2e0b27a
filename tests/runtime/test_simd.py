import numba
import numpy as np

from hscdet.runtime import simd
from hscdet.runtime.simd import LANES, Tile, fma, lane_max, lane_sum, load, store, store_first, unstack, where_greater

ROW, COLUMN = Tile(LANES), Tile(3, 1)


def test_tiles_broadcast_like_numpy(rng):
    @numba.njit
    def compute(row, column, out):
        a, b = load(ROW, row, (1,), ()), load(COLUMN, column, (0,), (2,))
        store(out, (0, 0), (LANES,), where_greater(a, b, fma(a, b, 2), simd.sqrt(simd.absolute(a - b)) * 3))

    row, column = rng.integers(0, 255, LANES + 1, dtype=np.uint8), rng.integers(-99, 255, 6, dtype=np.int16)
    out = np.empty((3, LANES), np.float32)
    compute(row, column, out)
    a, b = row[1:].astype(float), column[::2, None]
    np.testing.assert_allclose(out, np.where(a > b, a * b + 2, 3 * np.sqrt(abs(a - b))), rtol=1e-6)


def test_reductions_and_partial_stores(rng):
    @numba.njit
    def compute(values, out):
        _, second, _ = unstack(load(ROW, values, (0,), ()) * load(COLUMN, values, (0,), (1,)))
        store_first(out, (0,), 3, second)
        return lane_sum(second), lane_max(second)

    values, out = rng.normal(size=LANES).astype(np.float32), np.zeros(LANES, np.float32)
    expected = values * values[1]
    np.testing.assert_allclose(compute(values, out), (expected.sum(), expected.max()), atol=1e-5)
    np.testing.assert_array_equal(out, expected * (np.arange(LANES) < 3))
