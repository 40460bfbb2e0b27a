"""`hscdet.classify`: fit, test and apply a whole-image classifier."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from hscdet.classification.class_directories import LabelledImage, find_labelled_images
from hscdet.classification.classifier import Classifier, Prediction
from hscdet.classification.config import ClassifierConfig
from hscdet.classification.encoder import Encoder
from hscdet.classification.linear import fit_linear_model
from hscdet.core.errors import ErrorHandler, InputError, raise_error, wrap_resource_errors
from hscdet.core.paths import PathLike, Paths
from hscdet.datasets.dataset import compute_digest
from hscdet.datasets.labels import normalize_label
from hscdet.datasets.near_copies import compute_signature, find_near_copies, select_signatures
from hscdet.media.images import read_image
from hscdet.media.inputs import find_images
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.progress import log, track_progress
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.storage.outputs import plan_output_file
from hscdet.storage.settings import Overrides, load_settings

type LabelledData = PathLike | Mapping[str, Sequence[PathLike]]

load = Classifier.load


class ClassificationScores(TypedDict):
    """The result of `test`. Accuracies are fractions."""

    accuracy: float
    mean_class_accuracy: float
    classes: dict[str, float]  # the accuracy on each label
    images: int  # the number that were tested
    untrained: list[str]  # labels of the data that the model lacks; their images are not tested


class _Fingerprint(NamedTuple):
    digest: str
    signature: str


def fit(
    data: LabelledData,
    out: PathLike | None = None,
    *,
    config: PathLike | Mapping[str, Any] = "classify",
    overrides: Overrides = None,
    overwrite: bool = False,
) -> Classifier:
    """Learn codebooks and a linear SVM. Memory holds one vector for each image, and not the images.

    Args:
        data: A directory with a subdirectory for each class, or a mapping from labels to image files. Of a
            directory with splits (`train/CLASS` or `CLASS/train`), only the training split is read.
        out: The `.npz` file to write the classifier to.
        config: A shipped config's name, a TOML file or a mapping.
        overrides: Changes to the config, as `{"sift.atoms": 256}` or `["sift.atoms=256"]`.
        overwrite: Replace an earlier model at `out`.

    Returns:
        The classifier, for `test` and `predict`.

    Raises:
        InputError: An image is unreadable, there are fewer than two classes, the directory layout is ambiguous, the
            config is invalid, or `out` cannot be written.

    Example:
        >>> hscdet.classify.fit("train/", "kinds.npz").labels
        ['cat', 'dog']
    """
    settings = load_settings(ClassifierConfig, config, overrides)
    images = _list_images(data, training=True)
    labels, class_ids = np.unique([image.label for image in images], return_inverse=True)
    if len(labels) < 2:
        raise InputError(f"{_get_data_name(data)}: needs images of at least two classes")
    inputs = [config, settings.sift.codebook, settings.hsc.codebook, settings.hsc.dictionary]
    with plan_output_file(out, inputs=[*inputs, *(image.path for image in images)], overwrite=overwrite):
        log.info("%d images of %d classes", len(images), len(labels))
        fingerprints = _compute_fingerprints(images)  # also finds a damaged image before the long work
        with limit_native_threads():
            encoder = Encoder.fit(settings, [partial(read_image, image.path) for image in images])
            vector_stream = map_ordered(lambda image: encoder.encode_image(read_image(image.path)), images)
            vector_type = np.float32, sum(encoder.part_lengths)
            vectors = np.fromiter(track_progress(vector_stream, "Coding", len(images)), vector_type, len(images))
            linear = fit_linear_model(vectors, class_ids, encoder.part_lengths, settings.C, settings.seed)
        digests = sorted({fingerprint.digest for fingerprint in fingerprints})
        signatures = {
            label: select_signatures([fingerprints[index].signature for index in indices])
            for label, indices in _group_by_label(images).items()
        }
        classifier = Classifier(encoder, labels.tolist(), linear, digests, signatures)
        if out is not None:
            classifier.save(out)
    return classifier


def test(data: LabelledData, model: PathLike | Classifier, *, include_trained: bool = False) -> ClassificationScores:
    """Measure a classifier's accuracy on images that it was not trained on.

    Args:
        data: As for `fit`. Of a directory with splits, the test split is read or, without one, the validation split.
        model: The result of `fit`, or its file.
        include_trained: Also test training images and their near copies, such as resized or re-encoded versions.

    Returns:
        `accuracy` over all `images`, the accuracy on each of the `classes`, its mean `mean_class_accuracy`, and the
        `untrained` labels, which are not tested.

    Raises:
        InputError: The model or an image is unreadable, or no image is left to test.

    Example:
        >>> hscdet.classify.test("test/", "kinds.npz")["accuracy"]
        0.95
    """
    classifier = load(model)
    known_labels = set(classifier.labels)
    all_images = _list_images(data, training=False, known_labels=known_labels)
    images = [image for image in all_images if image.label in known_labels]
    if not images:
        raise InputError(f"{_get_data_name(data)}: has none of the model's classes, such as {classifier.labels[0]!r}")
    if not include_trained:
        images = _exclude_trained_images(images, classifier, _get_data_name(data))

    predictions = _predict_paths([image.path for image in images], classifier, raise_error)
    correct_counts = Counter(
        image.label
        for image, (_, prediction) in zip(images, predictions, strict=True)
        if prediction.label == image.label
    )
    image_counts = Counter(image.label for image in images)
    class_accuracies = {label: correct_counts[label] / count for label, count in sorted(image_counts.items())}
    return {
        "accuracy": correct_counts.total() / len(images),
        "mean_class_accuracy": float(np.mean(list(class_accuracies.values()))),
        "classes": class_accuracies,
        "images": len(images),
        "untrained": sorted({image.label for image in all_images} - known_labels),
    }


test.__test__ = False  # type: ignore[attr-defined]


def predict(
    inputs: Paths, model: PathLike | Classifier, *, on_problem: ErrorHandler = raise_error
) -> Iterator[tuple[str, Prediction]]:
    """Classify images, lazily and in order.

    Args:
        inputs: Image files, or directories that are searched recursively.
        model: The result of `fit`, or its file.
        on_problem: Receives the error of a missing or unreadable image. If it returns, the batch continues.

    Returns:
        An iterator over each image's path and its `Prediction(label, score)`.

    Raises:
        InputError: The model is unreadable.

    Example:
        >>> for path, (label, score) in hscdet.classify.predict("new/", "kinds.npz"):
        ...     print(path, label, score)
    """
    classifier = load(model)
    return _predict_paths(find_images(inputs, on_problem), classifier, on_problem)


def _predict_paths(
    paths: list[Path], classifier: Classifier, on_problem: ErrorHandler
) -> Iterator[tuple[str, Prediction]]:
    def predict_path(path: Path) -> Prediction | InputError:
        try:
            with wrap_resource_errors(path):
                return classifier.predict(path)
        except InputError as error:
            return error

    outcomes = track_progress(map_ordered(predict_path, paths), "Classifying", len(paths))
    for outcome, path in zip(outcomes, paths, strict=True):
        if isinstance(outcome, InputError):
            on_problem(outcome)
        else:
            yield str(path), outcome


def _list_images(data: LabelledData, *, training: bool, known_labels: Collection[str] = ()) -> list[LabelledImage]:
    if isinstance(data, Mapping):
        return [LabelledImage(path, normalize_label(label)) for label in data for path in find_images(data[label])]
    return find_labelled_images(data, training=training, known_labels=known_labels)


def _get_data_name(data: LabelledData) -> str:
    return "the data" if isinstance(data, Mapping) else str(data)


def _group_by_label(images: list[LabelledImage]) -> dict[str, list[int]]:
    indices_by_label = defaultdict[str, list[int]](list)
    for index, image in enumerate(images):
        indices_by_label[image.label].append(index)
    return indices_by_label


def _compute_fingerprints(images: list[LabelledImage]) -> list[_Fingerprint]:
    def compute_fingerprint(image: LabelledImage) -> _Fingerprint:
        pixels = read_image(image.path)
        return _Fingerprint(compute_digest(pixels), compute_signature(pixels))

    return list(track_progress(map_ordered(compute_fingerprint, images), "Checking images", len(images)))


def _exclude_trained_images(images: list[LabelledImage], classifier: Classifier, data_name: str) -> list[LabelledImage]:
    """Remove exact copies of training images, and near copies of training images of the same class.

    Across classes, a near copy is usually a fixed camera's view with a small difference that decides the class.
    """
    fingerprints = _compute_fingerprints(images)
    training_digests = set(classifier.image_digests)
    is_trained = np.array([fingerprint.digest in training_digests for fingerprint in fingerprints])
    for label, indices in _group_by_label(images).items():
        signatures = [fingerprints[index].signature for index in indices]
        is_trained[indices] |= find_near_copies(signatures, classifier.image_signatures.get(label, []))
    if is_trained.all():
        raise InputError(
            f"{data_name}: every image is a training image or a near copy of one; "
            "test on others, or pass --include-trained"
        )
    if is_trained.any():
        log.warning(
            "Left out %d training images and near copies of them; --include-trained keeps them.", is_trained.sum()
        )
    return [image for image, trained in zip(images, is_trained, strict=True) if not trained]
