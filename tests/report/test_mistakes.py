from dataclasses import replace

import numpy as np

from hscdet import Dataset
from hscdet.report.mistakes import MISS_COLOUR, Mistake, render_mistakes


def test_crops_keep_their_order_and_each_image_is_decoded_once():
    decoded_levels = []

    def build_sample(level):
        def decode_image():
            decoded_levels.append(level)
            return np.full((64, 64, 3), level, np.uint8)

        return replace(Dataset.from_arrays([np.zeros((64, 64), np.uint8)], [[]]).samples[0], pixels=decode_image)

    dark, light = build_sample(10), build_sample(200)
    box = np.array([20.0, 20, 44, 44])
    crops = render_mistakes([Mistake(sample, "ring", box, MISS_COLOUR, "") for sample in (dark, light, dark)])
    assert [crop[88, 88, 0] for crop in crops] == [10, 200, 10]
    assert sorted(decoded_levels) == [10, 200]
