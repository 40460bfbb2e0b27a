import pytest

from hscdet.evaluation import tables
from hscdet.evaluation.average_precision import compute_ap, compute_ap07
from hscdet.evaluation.confusion import count_confusions
from hscdet.evaluation.matching import rank_classes, rank_detections
from hscdet.evaluation.miss_rate import compute_log_average_miss_rate, rank_pedestrians
from tests.evaluation.builders import make_box, make_detections, make_truth


def rank_image(truth, detections):
    return rank_detections([truth], [detections], "a")


@pytest.mark.parametrize("block_size", [3, 1000])
def test_ap_equals_a_worked_example(monkeypatch, block_size):
    """TP, FP, TP, FP, FP, TP of 4: precision 1, 2/3 and 1/2 at recall 1/4, 2/4 and 3/4."""
    monkeypatch.setattr(tables, "MAX_PAIRS_PER_BLOCK", block_size)
    ranking = rank_image(make_truth(*map(make_box, range(4))), make_detections(*map(make_box, (0, 7, 1, 8, 9, 2))))
    assert compute_ap(ranking) == pytest.approx((1 + 2 / 3 + 1 / 2) / 4)
    assert compute_ap07(ranking) == pytest.approx((3 * 1 + 3 * 2 / 3 + 2 * 1 / 2) / 11)


@pytest.mark.parametrize(("box_count", "hit_count", "expected"), [(10, 3, 4 / 11), (100, 99, 10 / 11)])
def test_ap07_recall_points_are_exact_tenths(box_count, hit_count, expected):
    truth, detections = make_truth(*map(make_box, range(box_count))), make_detections(*map(make_box, range(hit_count)))
    assert compute_ap07(rank_image(truth, detections)) == pytest.approx(expected)


@pytest.mark.parametrize(("indices", "expected"), [((0, 5), 1), ((5, 0), 0.5)])
def test_equal_scores_keep_their_order(indices, expected):
    assert (
        compute_ap(rank_image(make_truth(make_box(0)), make_detections(*map(make_box, indices), scores=[1, 1])))
        == expected
    )


def test_difficult_match_is_neither_hit_nor_miss():
    ranking = rank_image(
        make_truth(*map(make_box, range(3)), difficult=[0, 2]), make_detections(*map(make_box, (0, 0, 1)))
    )
    assert (ranking.hits.tolist(), ranking.n_truth, compute_ap(ranking)) == ([True], 1, 1)


def test_duplicate_is_a_false_positive_with_no_second_choice():
    ranking = rank_image(
        make_truth([0, 0, 10, 10], [2, 0, 12, 10]), make_detections([0, 0, 10, 10], [0.5, 0, 10.5, 10])
    )
    assert ranking.hits.tolist() == [True, False]


@pytest.mark.parametrize(("height", "expected"), [(5, True), (4.99, False)])
def test_iou_threshold_is_inclusive(height, expected):
    assert rank_image(make_truth([0, 0, 10, 10]), make_detections([0, 0, 10, height])).hits.tolist() == [expected]


@pytest.mark.parametrize(
    ("crowd_label", "expected"), [("a", [True, False]), ("", [True, False]), ("b", [False, True, False, False])]
)
def test_crowd_ignores_only_false_positives_of_its_class(crowd_label, expected):
    truth = make_truth([0, 0, 100, 10], make_box(1), labels=[crowd_label, "a"], crowd=[0])
    ranking = rank_image(truth, make_detections(*map(make_box, (0, 1, 2, 9))))
    assert (ranking.hits.tolist(), ranking.n_truth) == (expected, 1)


def test_detection_matches_only_its_image_and_class():
    truths = [make_truth(make_box(0), labels=["b"]), make_truth(make_box(1))]
    detections = [make_detections(make_box(0), make_box(1), make_box(0), labels=["a", "a", "b"]), make_detections()]
    rankings = rank_classes(truths, detections, ["b", "a"])
    assert {label: ranking.hits.tolist() for label, ranking in rankings.items()} == {"a": [False, False], "b": [True]}


def test_no_detections_score_zero():
    ranking = rank_image(make_truth(make_box(0)), make_detections())
    assert (compute_ap(ranking), compute_ap07(ranking), compute_log_average_miss_rate(ranking)) == (0, 0, 1)


def test_miss_rate_equals_a_worked_example():
    """On 10 images, one false positive is 0.1 per image: 4 reference rates lie below it, and 5 at or above."""
    truths = [make_truth(*map(make_box, range(4)))] + [make_truth()] * 9
    ranking = rank_detections(truths, [make_detections(*map(make_box, (0, 1, 9, 2)))] + [make_detections()] * 9, "a")
    assert compute_log_average_miss_rate(ranking) == pytest.approx((0.5**4 * 0.25**5) ** (1 / 9))


def test_pedestrian_protocol_ignores_widths_and_empty_images():
    truths, detections = (
        [make_truth([40, 0, 60, 100]), make_truth()],
        [make_detections([10, 0, 90, 100]), make_detections(make_box(0))],
    )
    ranking = rank_pedestrians(truths, detections, "a")
    assert (ranking.hits.tolist(), ranking.n_images) == ([True], 1)


def test_confusion_matrix_counts_each_outcome_at_the_thresholds():
    truth = make_truth(*map(make_box, range(4)), difficult=[3])
    detections = make_detections(
        *map(make_box, (0, 0, 1, 2, 3)), labels=list("babaa"), scores=[0.9, 0.8, 0.9, 0.1, 0.9]
    )
    counts = count_confusions([truth], [detections], {"a": 0.5, "b": 0.5})
    assert counts == {("a", "a"): 1, ("a", "b"): 1, ("a", None): 1, (None, "b"): 1}
