from hscdet.report.training_report import render_training_report
from tests import synthetic
from tests.evaluation.builders import make_detections


def test_report_has_advice_curves_and_confusions():
    samples = synthetic.make_dataset(4, labels=["ring", "cross"]).samples
    detections = [
        make_detections(*sample.truth.boxes, scores=[0.9, 0.8], labels=["ring", "ring"]) for sample in samples
    ]
    thresholds, curves = {"ring": 0.5, "cross": 0.5, "<b>": 0.5}, {"loss": ([0, 1], [2.0, 1.0])}
    page = render_training_report("run", samples, detections, thresholds, training_samples=samples[:3], curves=curves)
    assert (
        "ring: Only 3 training boxes; aim for at least 50. Only 4 held-out boxes, so its AP could be from 39.8" in page
    )
    assert "cross: 4 of 4 held-out boxes were detected as ring" in page
    assert "&lt;b&gt;: Only 0 training boxes" in page
    assert "Training curve: loss" in page
    assert page.count("0.80, labelled cross<br>") == page.count("not detected<br>") == 4


def test_report_without_held_out_images_says_that_ap_is_unknown():
    assert "ring: No held-out box, so its AP is unknown." in render_training_report("run", [], [], {"ring": 0.5})
