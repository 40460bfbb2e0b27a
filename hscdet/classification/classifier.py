"""A trained image classifier."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hscdet.classification.encoder import Encoder
from hscdet.classification.linear import LinearModel
from hscdet.classification.schema import CLASSIFIER_FORMAT, ClassifierRecord
from hscdet.core.errors import InputError
from hscdet.core.paths import PathLike
from hscdet.core.validation import check_range, validate_array
from hscdet.media.images import load_pixels
from hscdet.runtime.thread_limits import limit_native_threads


class Prediction(NamedTuple):
    """An image's most probable class, and its softmax score from 0 to 1."""

    label: str
    score: float


@dataclass(frozen=True, eq=False)
class Classifier:
    """A whole-image classifier, from `hscdet.classify.fit` or `hscdet.classify.load`.

    Attributes:
        encoder: Converts an image to a feature vector.
        labels: The class names, in the order of the rows of `linear.weights`.
        linear: The one-vs-rest SVM.
        image_digests: Hashes of the training images' pixels, which identify exact copies.
        image_signatures: Signatures of each label's training images, which identify near copies.
    """

    encoder: Encoder
    labels: list[str]
    linear: LinearModel
    image_digests: list[str]
    image_signatures: dict[str, list[str]]

    def predict(self, image: ArrayLike | PathLike) -> Prediction:
        """Classify one image.

        Args:
            image: An image file, or a grey or RGB array of shape `(height, width[, 3])`.

        Raises:
            InputError: `image` is unreadable, or has an invalid shape or range.

        Example:
            >>> label, score = hscdet.classify.load("kinds.npz").predict("image.jpg")
        """
        pixels = load_pixels(image)
        with limit_native_threads():
            margins = self.linear.compute_margins(self.encoder.encode_image(pixels)).astype(np.float64)
        softmax_denominator = np.exp(self.linear.softmax_scale * (margins - margins.max())).sum()
        return Prediction(self.labels[margins.argmax()], float(1 / softmax_denominator))

    def save(self, path: PathLike) -> None:
        """Write the classifier to an `.npz` file at `path`, replacing any file there."""
        CLASSIFIER_FORMAT.save(path, self.to_dict())

    @classmethod
    def load(cls, model: PathLike | Classifier) -> Classifier:
        """Read a file written by `hscdet.classify.fit` or `save`. A `Classifier` is returned unchanged.

        Raises:
            InputError: The file is missing, damaged, of another kind, or from a newer version.
        """
        return model if isinstance(model, Classifier) else CLASSIFIER_FORMAT.load(model, cls.from_dict)

    def to_dict(self) -> ClassifierRecord:
        return {
            "encoder": self.encoder.to_dict(),
            "labels": self.labels,
            "weights": self.linear.weights,
            "biases": self.linear.biases,
            "softmax_scale": self.linear.softmax_scale,
            "image_digests": self.image_digests,
            "image_signatures": self.image_signatures,
        }

    @classmethod
    def from_dict(cls, record: ClassifierRecord) -> Self:
        encoder, labels = Encoder.from_dict(record["encoder"]), record["labels"]
        if not labels:
            raise InputError("has no classes")
        check_range(record["softmax_scale"], "softmax_scale", 0, 1000)
        weights = validate_array(record["weights"], "weights", (len(labels), sum(encoder.part_lengths)))
        biases = validate_array(record["biases"], "biases", (len(labels),))
        linear = LinearModel(weights, biases, record["softmax_scale"])
        return cls(encoder, labels, linear, record["image_digests"], record["image_signatures"])
