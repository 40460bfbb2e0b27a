import cv2
import numpy as np

from hscdet.features import HOG, Grid
from hscdet.features.pyramid import Level, Pyramid, halve_image

OUTSIDE_CELL = np.eye(32, dtype=np.float32)[31]


def test_level_is_the_feature_of_the_resized_image_with_padding(astronaut_image):
    cells = Level(
        Pyramid(astronaut_image, HOG(), OUTSIDE_CELL), Grid.cover_image(astronaut_image.shape, 16).add_margin(2)
    ).compute_cells()
    expected = HOG()(cv2.resize(astronaut_image, (256, 256), interpolation=cv2.INTER_AREA))
    np.testing.assert_allclose(cells[2:-2, 2:-2, :31], expected, atol=1e-6)
    assert not cells[2:-2, 2:-2, 31].any()
    for border in (cells[:2], cells[-2:], cells[:, :2], cells[:, -2:]):
        assert (border == OUTSIDE_CELL).all()


def test_fine_cells_equal_the_feature_at_half_the_cell_size(astronaut_image):
    level = Level(Pyramid(astronaut_image, HOG(), OUTSIDE_CELL), Grid.cover_image(astronaut_image.shape, 8))
    expected = HOG(cell_size=4)(astronaut_image)[11:20, 20:34]
    np.testing.assert_allclose(level.compute_fine_cells(11, 20, 9, 14)[..., :31], expected, atol=1e-6)


def test_image_reduced_in_advance_gives_the_same_level(astronaut_image):
    grid = Grid.cover_image(astronaut_image.shape, 21.5)
    full_pyramid = Pyramid(astronaut_image, HOG(), OUTSIDE_CELL)
    reduced_pyramid = Pyramid(halve_image(astronaut_image), HOG(), OUTSIDE_CELL, shape=astronaut_image.shape[:2])
    np.testing.assert_array_equal(
        Level(reduced_pyramid, grid).compute_cells(), Level(full_pyramid, grid).compute_cells()
    )
