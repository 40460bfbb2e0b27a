import numpy as np
import pytest

from hscdet.evaluation import bootstrap
from hscdet.evaluation.average_precision import compute_ap, compute_ap07
from hscdet.evaluation.matching import rank_detections
from hscdet.evaluation.scorecard import compare_scorecards, score_detections
from hscdet.report.table import format_held_out_summary, format_score_table
from tests.evaluation.builders import make_box, make_detections, make_sample, make_truth


@pytest.mark.parametrize(("metric", "is_voc07"), [(compute_ap, False), (compute_ap07, True)])
def test_reweighting_equals_rematching_the_resampled_images(rng, monkeypatch, metric, is_voc07):
    monkeypatch.setattr(bootstrap, "MAX_BLOCK_VALUES", 100)
    truths = [make_truth(*map(make_box, range(rng.integers(4)))) for _ in range(12)]
    detections = [make_detections(*map(make_box, rng.integers(4, size=3)), scores=rng.random(3)) for _ in truths]
    weights = bootstrap.draw_image_weights(12)
    estimate = bootstrap.estimate_ap(rank_detections(truths, detections, "a"), 0, weights, is_voc07=is_voc07)
    for replicate in range(20):
        indices = np.repeat(np.arange(12), weights[:, replicate].astype(int))
        ranking = rank_detections([truths[index] for index in indices], [detections[index] for index in indices], "a")
        assert estimate.replicates[replicate] == pytest.approx(metric(ranking), abs=1e-6)


def test_perfect_result_on_six_images_has_a_wide_interval():
    ranking = rank_detections([make_truth(make_box(0))] * 6, [make_detections(make_box(0))] * 6, "a")
    figures = {"ap": 1.0, "boxes": 6, "ap_interval": bootstrap.compute_ap_interval(ranking)}
    assert format_held_out_summary("a", figures) == "a: AP 100.0 on 6 held-out boxes (95% interval 54.1 to 100.0)"


def score_recall(name, hit_count, thresholds):
    samples = [make_sample(make_truth(make_box(0), make_box(1), labels=["a", "b"]))] * 100
    detections = [make_detections(make_box(0))] * hit_count + [make_detections()] * (100 - hit_count)
    return score_detections(name, samples, detections, thresholds, labels=["a", "b"])


def test_paired_interval_is_narrower_than_either_binomial_interval():
    scorecards = [score_recall("first", 50, {"a": None}), score_recall("second", 55, {"a": None})]
    assert scorecards[0].to_dict()["map_interval"] == pytest.approx([0.4, 0.6], abs=0.02)
    (difference,) = compare_scorecards(scorecards)["differences"]
    assert difference["mean"]["ap_interval"] == pytest.approx([0.01, 0.095], abs=0.01)


def test_means_are_compared_on_the_shared_classes():
    scorecards = [score_recall("one", 50, {"a": None}), score_recall("two", 50, {"a": None, "b": None})]
    scores = {"models": [card.to_dict() for card in scorecards], "comparison": compare_scorecards(scorecards)}
    assert [model["map"] for model in scores["models"]] == [0.5, 0.25]
    (mean_row,) = [line for line in format_score_table(scores).splitlines() if line.startswith("mean")]
    assert mean_row.split() == ["mean", "54.5", "50.0", "-", "54.5", "50.0", "-", "+0.0", "+0.0"]
