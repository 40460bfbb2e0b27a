"""Training the rescorer: linear models on the Fisher vectors of a detection's box and of the whole image."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hscdet.core.boxes import compute_iou
from hscdet.core.detections import Detections
from hscdet.core.pca import compute_principal_axes
from hscdet.datasets.dataset import Sample
from hscdet.detector.dpm.context import ContextRescorer, ContextWeights
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.evaluation.average_precision import compute_ap
from hscdet.evaluation.matching import Ranking, rank_detections
from hscdet.features.fisher import BLOCK_SIZE, Vocabulary, extract_blocks, iterate_level_cells
from hscdet.runtime.memory import round_up
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.progress import log, track_progress
from hscdet.sparse.locality import find_nearest_centres
from hscdet.training.calibration import compute_held_out_metrics, fit_calibration
from hscdet.training.dpm import svm
from hscdet.training.dpm.config import ContextSettings, DpmConfig
from hscdet.training.dpm.state import StageData, TrainingState
from hscdet.training.dpm.vectors import BIAS_INPUT_COUNT, BIAS_INPUT_VALUE
from hscdet.training.feature_learning import draw_samples

DESCRIPTORS_PER_IMAGE = 800
FALSE_POSITIVES_PER_IMAGE = 3  # of each class, from each image that is scanned
OTHER_CLASS_FRACTION = 0.2  # of the other classes' objects, which become negatives
INPUT_SCALE = 0.5  # of the solver's inputs, so that few saturate
C = 4.0  # for vectors of unit length
BOX_ROWS, IMAGE_ROW = slice(1, None), slice(1)
# The candidate weights of the box's margin and of the image's margin.
MIXING_WEIGHTS = list(itertools.product((0, 0.2, 0.35, 0.5, 0.7), (0, 0.1, 0.2, 0.3)))


class ImageExamples(NamedTuple):
    """The examples of one image. The first row describes the whole image, and the others describe boxes."""

    vectors: np.ndarray
    labels: np.ndarray  # (n, class_count): 1, −1, or 0 where a class does not use the example


def train_context(state: TrainingState, data: StageData, config: DpmConfig, rng: np.random.Generator) -> TrainingState:
    """Train two SVMs for each class, and weight their margins as is best on the validation split."""
    vocabulary = _learn_vocabulary(state.scanner, data.training_samples, config.context, rng)
    examples = _collect_examples(state, data, config, vocabulary, rng)

    def train_class(item: tuple[int, np.random.Generator]) -> ContextWeights:
        weights = np.stack([_solve_svm(examples, rows, *item) for rows in (BOX_ROWS, IMAGE_ROW)])
        biases = weights[:, vocabulary.length :].sum(axis=1) * BIAS_INPUT_VALUE
        return ContextWeights(weights[:, : vocabulary.length] * INPUT_SCALE, biases)

    class_weights = tuple(map_ordered(train_class, list(enumerate(rng.spawn(len(data.labels))))))
    return _tune_mixing_weights(state, data, config, ContextRescorer(state.scanner, vocabulary, class_weights))


def _learn_vocabulary(
    scanner: DpmScanner, samples: Sequence[Sample], settings: ContextSettings, rng: np.random.Generator
) -> Vocabulary:
    """Apply PCA with half whitening to blocks of cells, and then k-means."""
    from hscdet.sparse.estimators import KMeansCodebook

    def draw_blocks(item: tuple[Sample, np.random.Generator]) -> np.ndarray:
        sample, sample_rng = item
        levels = [extract_blocks(cells) for _, cells in iterate_level_cells(scanner.build_pyramid(sample.pixels()))]
        image_blocks = np.concatenate([level.reshape(-1, level[0, 0].size) for level in levels])
        return image_blocks[sample_rng.integers(len(image_blocks), size=DESCRIPTORS_PER_IMAGE)]

    blocks = np.concatenate(list(map_ordered(draw_blocks, draw_samples(samples, rng))))
    principal_axes = compute_principal_axes(np.cov(blocks.T), settings.axes)
    matrix = principal_axes.compute_whitening(exponent=0.25, epsilon=1e-6).astype(np.float32)
    descriptors = blocks @ matrix
    centres = KMeansCodebook(settings.words, random_state=int(rng.integers(2**31))).fit(descriptors).components_
    words = find_nearest_centres(descriptors, centres)
    square_sums = np.tile(descriptors.var(axis=0) + 1e-6, (len(centres), 1))  # a prior of one descriptor for each word
    np.add.at(square_sums, words, np.square(descriptors - centres[words]))
    deviations = np.sqrt(square_sums / (1 + np.bincount(words, minlength=len(centres)))[:, None])
    return Vocabulary(matrix.reshape(BLOCK_SIZE, BLOCK_SIZE, len(scanner.outside), -1), centres, deviations + 1e-5)


def _collect_examples(
    state: TrainingState, data: StageData, config: DpmConfig, vocabulary: Vocabulary, rng: np.random.Generator
) -> list[ImageExamples]:
    """Describe the objects of `context.images` images, and the false positives in `context.searched` of them."""
    scanner, detector, labels = state.scanner, state.build_detector(), np.array(data.labels)
    vector_length = round_up(vocabulary.length + BIAS_INPUT_COUNT, svm.LENGTH_MULTIPLE)
    has_complete_labels = {label: config.get_class_settings(label).negatives == "all" for label in data.labels}

    def find_negatives(sample: Sample, label: str, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the `boxes` that are certainly not objects of the class `label`."""
        true_boxes = sample.truth.select_label(label).boxes
        if len(true_boxes) and not has_complete_labels[label]:
            return np.zeros(len(boxes), bool)
        return compute_iou(boxes[:, None], true_boxes).max(axis=1, initial=0) < config.training.negative_overlap

    def describe_sample(item: tuple[Sample, bool, np.random.Generator]) -> ImageExamples:
        sample, is_scanned, sample_rng = item
        image, objects = sample.pixels(), sample.truth.take(sample.truth.is_counted)
        is_sampled = sample_rng.random((len(objects.boxes), 1)) < OTHER_CLASS_FRACTION
        object_labels = np.where(objects.labels[:, None] == labels, 1, -1 * is_sampled)
        boxes = [np.array([[0, 0, *sample.shape[::-1]]]), objects.boxes]
        label_rows = [np.where(np.isin(labels, sample.truth.labels), 1, -1)[None], object_labels]
        detections = detector.detect(image, threshold=0) if is_scanned else Detections.concatenate([])
        for class_index, label in enumerate(detector.labels):
            class_boxes = detections.select_label(label).boxes
            false_positives = class_boxes[find_negatives(sample, label, class_boxes)][:FALSE_POSITIVES_PER_IMAGE]
            boxes.append(false_positives)
            label_rows.append(np.tile(-1 * (labels == label), (len(false_positives), 1)))
            is_uncertain = (object_labels[:, class_index] < 0) & ~find_negatives(sample, label, objects.boxes)
            object_labels[is_uncertain, class_index] = 0
        vectors = np.full((sum(map(len, boxes)), vector_length), BIAS_INPUT_VALUE * svm.STEPS_PER_UNIT, np.int8)
        batches = vocabulary.quantize_image(scanner.build_pyramid(image)).iterate_vectors(np.concatenate(boxes))
        vectors[:, : vocabulary.length] = np.concatenate(
            [svm.quantize_values(INPUT_SCALE * batch) for batch in batches]
        )
        return ImageExamples(vectors, np.concatenate(label_rows))

    indices = rng.permutation(len(data.training_samples))[: config.context.images]
    items = [
        (data.training_samples[index], position < config.context.searched, sample_rng)
        for position, (index, sample_rng) in enumerate(zip(indices, rng.spawn(len(indices)), strict=True))
    ]
    return list(track_progress(data.images.workers.map(describe_sample, items), "Describing boxes", len(items)))


def _solve_svm(
    examples: Sequence[ImageExamples], rows: slice, class_index: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the weights of one class on these `rows` of each image, or zeros if they lack positives or negatives."""
    image_labels, length = [image.labels[rows, class_index] for image in examples], examples[0].vectors.shape[1]
    if not {1, -1} <= set(np.concatenate(image_labels).tolist()):
        return np.zeros(length, np.float32)
    cache = svm.ExampleCache(length, sum(map(np.count_nonzero, image_labels)))
    for image, labels in zip(examples, image_labels, strict=True):
        cache.add_examples(image.vectors[rows][labels != 0], labels[labels != 0])
    return cache.solve_svm(C / (length * INPUT_SCALE**2), np.empty(0), rng).weights


def _tune_mixing_weights(
    state: TrainingState, data: StageData, config: DpmConfig, rescorer: ContextRescorer
) -> TrainingState:
    """Choose one pair of `MIXING_WEIGHTS` for all classes, since each has too few validation boxes, and recalibrate."""
    detector, labels, samples = state.build_detector(), data.labels, data.validation_samples

    def scan_sample(sample: Sample) -> tuple[Detections, np.ndarray]:
        image = sample.pixels()
        detections = detector.detect(image, threshold=0)
        masks, context_margins = [detections.labels == label for label in labels], np.zeros((len(detections), 2))
        class_margins = rescorer.compute_margins(image, [detections.boxes[mask] for mask in masks])
        for mask, margins in zip(masks, class_margins, strict=True):
            context_margins[mask] = margins
        return Detections.from_scores(detections.boxes, detections.margins, detections.labels), context_margins

    results = list(track_progress(data.images.workers.map(scan_sample, samples), "Held-out images", len(samples)))
    truths = [sample.truth for sample in samples]

    def mix_margins(weights: tuple[float, float]) -> list[Detections]:
        return [
            Detections.from_scores(detections.boxes, detections.margins + context_margins @ weights, detections.labels)
            for detections, context_margins in results
        ]

    def compute_rankings(image_detections: list[Detections]) -> list[Ranking]:
        return [rank_detections(truths, image_detections, label) for label in labels]

    def compute_mean_ap(weights: tuple[float, float]) -> float:
        return sum(compute_ap(ranking) for ranking in compute_rankings(mix_margins(weights)) if ranking.n_truth) / len(
            labels
        )

    best_weights = max(MIXING_WEIGHTS, key=compute_mean_ap)
    best_ap, baseline_ap = compute_mean_ap(best_weights), compute_mean_ap((0, 0))
    log.info("Context: weights %g and %g; held-out AP %.1f, from %.1f", *best_weights, 100 * best_ap, 100 * baseline_ap)

    image_detections, classes, metrics = mix_margins(best_weights), [], {}
    for object_class, ranking in zip(state.classes, compute_rankings(image_detections), strict=True):
        calibration = fit_calibration(ranking, ranking, config.get_class_settings(object_class.label))
        calibration = replace(calibration, min_margin=object_class.calibration.min_margin)
        classes.append(replace(object_class, calibration=calibration))
        metrics[object_class.label] = compute_held_out_metrics(ranking)
    class_weights = tuple(
        ContextWeights(context.weights * np.array(best_weights)[:, None], context.biases * best_weights)
        for context in rescorer.class_weights
    )
    validation_detections = [
        Detections.concatenate([cls.calibrate_scores(detections.select_label(cls.label), 0) for cls in classes])
        for detections in image_detections
    ]
    return replace(
        state,
        classes=tuple(classes),
        rescorer=replace(rescorer, class_weights=class_weights),
        held_out_metrics=metrics,
        validation_detections=validation_detections,
    )
