import numpy as np
import pytest

import hscdet
from hscdet.training.dpm import context
from tests import synthetic

LABELS = ["ring", "cross"]


@pytest.fixture(scope="module")
def detector():
    """The scanner alone is perfect on these images, so the mixing weights are forced to be non-zero."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(context, "MIXING_WEIGHTS", [(0.5, 0.1)])
        overrides = {"context.words": 4, "context.axes": 8, "model.floor": -1.3}
        return hscdet.train(
            synthetic.make_dataset(16, labels=LABELS), config=synthetic.QUICK_CONFIG, overrides=overrides
        )


def test_a_box_gains_more_margin_for_its_class_than_for_another(detector):
    image, boxes, labels = synthetic.make_scene(100, LABELS)
    assert sorted(detector.detect(image).labels) == sorted(labels) == detector.labels
    cross_margins, ring_margins = (
        margins[:, 0] for margins in detector.rescorer.compute_margins(image, [boxes, boxes])
    )
    assert ring_margins[0] > ring_margins[1] + 0.2
    assert cross_margins[1] > cross_margins[0] + 0.2


def test_thresholds_class_selection_and_saving_preserve_the_rescored_margins(detector, tmp_path):
    image = synthetic.make_scene(101, LABELS)[0]
    detector.save(tmp_path / "model.npz")
    unfiltered = hscdet.load(tmp_path / "model.npz").detect(image, 0)
    assert len(unfiltered) > 2
    np.testing.assert_array_equal(detector.detect(image, 0.5).margins, unfiltered.margins[unfiltered.scores >= 0.5])
    (ring_margins,) = detector.select_classes(["ring"]).rescorer.compute_margins(image, [unfiltered.boxes])
    np.testing.assert_array_equal(ring_margins, detector.rescorer.compute_margins(image, [unfiltered.boxes] * 2)[1])
    assert len(detector.detect(image[:4, :4])) == 0
