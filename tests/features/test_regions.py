from typing import get_args

import numpy as np
import pytest

from hscdet.features.regions import RegionDescriptorName, descriptor


@pytest.mark.parametrize("name", get_args(RegionDescriptorName))
def test_local_change_affects_its_region_most(name, astronaut_image):
    previous = astronaut_image[:192, 100:356].copy()
    frame = previous.copy()
    lower_left = np.s_[112:176, 16:112]
    frame[lower_left] = np.roll(previous, 3, axis=1)[lower_left] if name == "hof" else astronaut_image[350:414, 100:196]
    describe_regions = descriptor(name)
    before, after = describe_regions(previous, previous, (2, 2)), describe_regions(frame, previous, (2, 2))
    assert (after.dtype, len(after)) == (np.float32, 4)
    assert np.linalg.norm(after - before, axis=1).argmax() == 2


@pytest.mark.parametrize("name", get_args(RegionDescriptorName))
@pytest.mark.parametrize("shape", [(1, 1, 3), (5, 40, 3), (40, 40, 3)])
def test_flat_frame_of_any_size_has_no_gradient_or_motion(name, shape):
    frame = np.full(shape, 77, np.uint8)
    descriptors = descriptor(name)(frame, frame, (3, 4))
    if name == "mv":
        np.testing.assert_allclose(descriptors, [[77 / 255, 0]] * 12, atol=1e-6)
    elif name == "colour":
        assert descriptors.max(axis=0).reshape(-1, 16).max(axis=0).argmax() == 1  # the dark grey bin
    else:
        np.testing.assert_allclose(descriptors, 0, atol=1e-6)
