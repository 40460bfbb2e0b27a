import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hscdet import InputError
from hscdet.features import HOG, HSC, Colour, Concatenation, Grid, Projected
from hscdet.features.base import allocate_cells
from hscdet.features.colour import build_colour_table
from hscdet.sparse import omp
from hscdet.sparse.flips import build_flip_permutations, expand_families
from tests import naive

FRACTIONAL_GRID = Grid(-3.3, 2.6, 7.5, 4.25, 5, 9)


def compute_cells(feature, image, grid):
    cells = allocate_cells(grid, feature.channels)
    feature.pool(feature.encode(image), grid, cells)
    return cells


def make_random_atoms(rng, n_atoms, patch_size, family_size):
    base_atoms = rng.normal(size=(n_atoms // family_size, patch_size**2))
    return expand_families(base_atoms, build_flip_permutations(patch_size**2, family_size))


@pytest.mark.parametrize(
    ("n_atoms", "patch_size", "family_size", "n_nonzero", "power"),
    [(37, 5, 1, 1, 0.25), (22, 3, 2, 1, 0.5), (100, 5, 4, 1, 0.25), (20, 7, 4, 1, 0.3), (24, 5, 1, 3, 0.25)],
)
def test_hsc_matches_the_reference(rng, n_atoms, patch_size, family_size, n_nonzero, power):
    image = rng.integers(0, 256, (37, 45), dtype=np.uint8)
    atoms = make_random_atoms(rng, n_atoms, patch_size, family_size)
    feature = HSC(atoms, n_nonzero=n_nonzero, power=power, softening=0.5)
    assert feature.coder.family_size == family_size
    codes = omp(naive.extract_patches(image, patch_size), feature.atoms, n_nonzero).toarray().reshape(*image.shape, -1)
    expected = naive.compute_hsc(codes, FRACTIONAL_GRID, power, 0.5)
    np.testing.assert_allclose(compute_cells(feature, image, FRACTIONAL_GRID), expected, atol=2e-3)


def test_hog_matches_the_reference(rng):
    """The image has no zero horizontal difference, since the reference does not divide tied votes."""
    image = (4 * rng.integers(0, 64, (37, 45, 3)) + np.arange(45)[:, None] % 4).astype(np.uint8)
    expected = naive.compute_hog(image, FRACTIONAL_GRID)
    np.testing.assert_allclose(compute_cells(HOG(), image, FRACTIONAL_GRID), expected, atol=1e-5)


def test_colour_matches_the_reference(rng):
    image = rng.integers(0, 256, (37, 45, 3), dtype=np.uint8)
    votes = build_colour_table().reshape(32, 32, 32, 16)[*np.moveaxis(image // 8, 2, 0)]
    votes[1::2] = 0
    histograms = naive.pool_votes(votes, FRACTIONAL_GRID)
    expected = histograms / histograms.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(compute_cells(Colour(), image, FRACTIONAL_GRID) ** 2, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("rgb", "expected_bin"),
    [((0, 0, 0), 0), ((255, 255, 255), 3), ((255, 0, 0), 11), ((0, 200, 0), 12), ((0, 0, 255), 9)],
)
def test_uniform_colour_votes_for_its_lab_bin(rgb, expected_bin):
    """Bins 0 to 3 are greys. Bins 4 to 9 are dark hues, and 10 to 15 light hues, at multiples of 60°."""
    assert Colour()(np.full((8, 8, 3), rgb, np.uint8)).argmax() == expected_bin


@pytest.fixture(scope="module")
def concatenation():
    return Concatenation([HSC(), HOG(), Colour()])


@pytest.fixture(scope="module")
def projection(concatenation):
    """A random projection whose columns are alternately even and odd under the mirror."""
    matrix = np.random.default_rng(0).normal(0, 0.04, (concatenation.channels, 46))
    return Projected(concatenation, matrix + matrix[concatenation.mirror.order] * np.tile([1, -1], 23))


def test_concatenation_has_the_channels_of_each_feature(concatenation, astronaut_image):
    expected = np.concatenate([feature(astronaut_image) for feature in concatenation.features], axis=2)
    np.testing.assert_array_equal(concatenation(astronaut_image), expected)


def test_projection_is_a_matrix_product(concatenation, projection, astronaut_image):
    np.testing.assert_allclose(
        projection(astronaut_image), concatenation(astronaut_image) @ projection.matrix, atol=2e-3
    )
    assert projection.mirror.signs.tolist() == [1, -1] * 23


@given(st.integers(1, 150), st.integers(1, 100), st.integers(0, 300))
def test_flipped_image_gives_the_mirrored_cells(concatenation, projection, astronaut_image, height, half_width, offset):
    image = astronaut_image[offset : offset + height, offset : offset + 2 * half_width]
    for feature in (concatenation, projection):
        np.testing.assert_allclose(feature(image[:, ::-1]), feature.mirror(feature(image)), atol=2e-3)


def test_mirroring_is_exact_for_symmetric_patches(concatenation):
    stripes = np.repeat(np.arange(64, dtype=np.uint8)[:, None] // 5 % 2 * 200, 64, axis=1)
    cells = concatenation(stripes)
    assert cells[..., :300].any()
    np.testing.assert_allclose(cells, concatenation.mirror(cells), atol=1e-5)


def test_asymmetric_dictionary_or_projection_has_no_mirror(rng):
    assert Concatenation([HSC(make_random_atoms(rng, 8, 5, 1)), HOG()]).mirror is None
    assert Projected(HOG(), rng.normal(size=(31, 4))).mirror is None


@pytest.mark.parametrize(("feature_class", "channels"), [(HSC, 300), (HOG, 31)])
def test_flat_image_gives_zero_cells(feature_class, channels):
    cells = feature_class()(np.full((40, 64), 200, np.uint8))
    np.testing.assert_array_equal(cells, np.zeros((5, 8, channels), np.float32), strict=True)


def test_even_patch_size_is_rejected():
    with pytest.raises(InputError, match="odd side"):
        HSC(np.ones((4, 16)))


@pytest.mark.parametrize("cell_size", [2, 5, 8])
def test_cells_computed_in_bands_equal_those_of_one_pass(rng, monkeypatch, cell_size):
    monkeypatch.setattr("hscdet.features.base.PIXELS_PER_BAND", 1000)
    image, atoms = rng.integers(0, 256, (431, 30, 3), dtype=np.uint8), make_random_atoms(rng, 8, 15, 4)
    feature = Concatenation([HSC(atoms, cell_size=cell_size), HOG(cell_size=cell_size), Colour(cell_size=cell_size)])
    expected = compute_cells(feature, image, Grid.cover_image(image.shape, cell_size))
    np.testing.assert_allclose(feature(image), expected, atol=1e-5)
