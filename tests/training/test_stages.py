import numpy as np
import pytest

import hscdet
from hscdet.core.boxes import compute_coverage, compute_iou
from hscdet.features import HOG
from hscdet.storage.settings import load_settings
from hscdet.training.dpm.config import DpmConfig, ModelSettings
from hscdet.training.dpm.mining import MiningQuota, find_hard_negatives
from hscdet.training.dpm.mixture import build_blank_components, split_by_orientation
from hscdet.training.dpm.negative_filter import NegativeFilter
from hscdet.training.dpm.pipeline import list_stages
from hscdet.training.dpm.projection import compute_symmetric_axes
from hscdet.training.dpm.state import StageData, TrainingState
from hscdet.training.dpm.svm import STEPS_PER_UNIT
from hscdet.training.dpm.vectors import CellStatistics, Vectorizer
from tests.detector.models import build_random_scanner, score_all_windows


def test_stage_ids_are_stable_because_they_seed_the_training():
    config = load_settings(DpmConfig, "person", {"training.rounds": 1, "training.part_rounds": 1, "context.words": 2})
    stages = list_stages(StageData(["person"], [None] * 600, [None], images=None), config)
    assert " ".join(stage.id for stage in stages) == (
        "initialization roots/0/positives roots/0/mining/0 roots/0/mining/512 projection "
        "parts/initialization parts/0/positives parts/0/mining/0 parts/0/mining/512 parts/relaxation "
        "prefilter box_regression tuning context refit"
    )


@pytest.mark.parametrize("part_count", [0, 2])
def test_a_placements_vector_times_the_weights_is_its_margin(rng, astronaut_image, part_count):
    scanner = build_random_scanner(rng, HOG(), part_count=part_count)
    statistics = CellStatistics(rng.uniform(0, 0.2, (2, 32)), 0.6)
    vectorizer = Vectorizer(scanner.components[0], scanner.feature, statistics)
    weights = rng.normal(0, 0.1, vectorizer.length).astype(np.float32)
    component = vectorizer.build_component(weights, scanner.components[0])
    scanner = TrainingState(scanner, (), statistics, [1]).replace_components({(0, 0): component}).scanner
    orientations = set()
    for placements in score_all_windows(scanner, astronaut_image[:80, :96].copy()):
        rows = [placements.select_row(index) for index in range(len(placements.margins))]
        vectors = np.array([vectorizer.vectorize_placement(row) for row in rows]) / STEPS_PER_UNIT
        np.testing.assert_allclose(vectors @ weights, placements.margins, atol=0.05)
        orientations |= {row.template.flipped for row in rows}
    assert orientations == {False, True}


def test_mining_avoids_usable_and_unusable_boxes(rng, astronaut_image):
    scanner = build_random_scanner(rng, HOG(), part_count=0)
    usable_box, wide_box = [10, 10, 46, 58], [0, 80, 160, 115]
    (sample,) = hscdet.Dataset.from_arrays([astronaut_image[:120, :160]], [[usable_box, wide_box]], "thing")
    filters = {0: NegativeFilter(sample, scanner.mixtures[0], 0.3, only_near=False)}
    pyramid = scanner.build_pyramid(sample.pixels())
    negatives = find_hard_negatives(
        pyramid, scanner, filters, MiningQuota(9999, 2), rng, lambda placement: placement.compute_root_boxes()[0]
    )
    windows = np.array(negatives[0, 0])
    assert len(windows) > 50
    assert compute_iou(windows, np.array(usable_box)).max() < 0.3
    assert compute_coverage(windows, np.array(wide_box)).max() < 0.3


def test_components_have_the_aspect_ratios_of_their_groups():
    boxes = np.array([[0, 0, 100, 300]] * 5 + [[0, 0, 200, 100]] * 5, float)
    components = build_blank_components(boxes, ModelSettings(components=2), 8)
    assert [component.shape for component in components] == [(15, 5), (6, 12)]


def test_examples_are_split_by_orientation(rng):
    signs = rng.choice([-1, 1], 50)
    differences = signs[:, None] * rng.normal(size=30) + rng.normal(0, 0.3, (50, 30))
    mask = split_by_orientation(differences.astype(np.float32), rng)
    assert mask.tolist() in ((signs > 0).tolist(), (signs < 0).tolist())


def test_symmetric_axes_are_the_singular_vectors_of_the_cells_and_their_flips(rng):
    mirror, cells = HOG().mirror, rng.normal(size=(40, 31)) * rng.uniform(0.1, 2, 31)
    expected_axes = np.linalg.svd(np.vstack([cells, mirror(cells[:, None])[:, 0]]))[2][:9]
    axes = compute_symmetric_axes([(cells, 1)], 9, mirror)
    np.testing.assert_allclose(np.abs(expected_axes @ axes), np.eye(9), atol=1e-4)
