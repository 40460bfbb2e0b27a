import errno

import cv2
import numpy as np
import pytest

from hscdet.core.errors import InputError, ResourceError, wrap_read_errors, wrap_resource_errors


@pytest.mark.parametrize("error_class", [TypeError, AttributeError, IndexError])
def test_programming_error_is_not_reported_as_bad_input(error_class):
    with pytest.raises(error_class), wrap_read_errors("a.json", "COCO file"):
        raise error_class


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ValueError("bad\ntoken"), "a.json: not a readable COCO file: bad token"),
        (KeyError("images"), "a.json: not a readable COCO file: 'images' is missing"),
        (MemoryError(), "a.json: out of memory"),
    ],
)
def test_read_error_names_the_file(error, expected):
    with pytest.raises(InputError) as raised, wrap_read_errors("a.json", "COCO file"):
        raise error
    assert str(raised.value) == expected


def test_failed_opencv_allocation_names_the_file():
    with pytest.raises(ResourceError, match=r"^a\.jpg: out of memory$"), wrap_resource_errors("a.jpg"):
        cv2.resize(np.zeros((2, 2), np.uint8), (1 << 30, 1 << 30))


def test_full_disk_names_the_output_file():
    with pytest.raises(ResourceError, match=r"^out/a\.jpg: No space$"), wrap_resource_errors("a.jpg"):
        raise OSError(errno.ENOSPC, "No space", "out/a.jpg")
