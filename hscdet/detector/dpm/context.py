"""Rescoring detections with the Fisher vectors of their box and of the whole image."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from hscdet.core.detections import Detections
from hscdet.core.errors import InputError
from hscdet.core.validation import set_frozen_fields, validate_array
from hscdet.detector.dpm.scanner import DpmScanner
from hscdet.detector.dpm.schema import RescorerRecord
from hscdet.detector.scanner import Scanner
from hscdet.features.fisher import Vocabulary
from hscdet.runtime.parallel import map_all
from hscdet.storage.schema import Record, check_schema


@dataclass(frozen=True, eq=False)
class ContextWeights:
    """One class's two linear models: on the Fisher vector of a box, and on that of the whole image."""

    weights: np.ndarray  # (2, vector_length)
    biases: np.ndarray  # (2,)

    def __post_init__(self) -> None:
        weights = validate_array(self.weights, "the context weights", (2, None))
        set_frozen_fields(self, weights=weights, biases=validate_array(self.biases, "the context biases", (2,)))


@dataclass(frozen=True, eq=False)
class ContextRescorer:
    """A `Rescorer` whose Fisher vectors describe the cells of `scanner`'s feature."""

    kind: ClassVar[str] = "context"
    compares_classes: ClassVar[bool] = False

    scanner: DpmScanner
    vocabulary: Vocabulary
    class_weights: tuple[ContextWeights, ...]  # in the order of `scanner.labels`

    def __post_init__(self) -> None:
        lengths = [context.weights.shape[1] for context in self.class_weights]
        if lengths != [self.vocabulary.length] * len(self.scanner.labels):
            raise InputError(f"every class needs context weights of length {self.vocabulary.length}")
        if self.vocabulary.projection.shape[2] != len(self.scanner.outside):
            raise InputError(f"the vocabulary does not have the feature's depth, {len(self.scanner.outside)}")

    def rescore(self, image: np.ndarray, class_detections: Sequence[Detections]) -> list[Detections]:
        """See `Rescorer.rescore`."""
        class_margins = self.compute_margins(image, [detections.boxes for detections in class_detections])
        return [
            replace(detections, margins=detections.margins + margins.sum(axis=1))
            for detections, margins in zip(class_detections, class_margins, strict=True)
        ]

    def compute_margins(self, image: np.ndarray, class_boxes: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each class, return the margin of each of its boxes and the margin of the whole image, `(n, 2)`."""
        class_margins = [np.zeros((len(boxes), 2)) for boxes in class_boxes]
        nonempty_classes = [class_index for class_index, boxes in enumerate(class_boxes) if len(boxes)]
        if not nonempty_classes:
            return class_margins
        words = self.vocabulary.quantize_image(self.scanner.build_pyramid(image))
        height, width = image.shape[:2]
        image_vector = next(words.iterate_vectors(np.array([[0, 0, width, height]])))[0]

        def fill_margins(class_index: int) -> None:
            context, margins = self.class_weights[class_index], class_margins[class_index]
            box_weights, image_weights = context.weights
            batches = words.iterate_vectors(class_boxes[class_index])
            margins[:, 0] = np.concatenate([np.einsum("ij,j->i", batch, box_weights) for batch in batches])
            margins[:, 1] = np.einsum("i,i", image_vector, image_weights)
            margins += context.biases

        map_all(fill_margins, nonempty_classes)
        return class_margins

    def select_classes(self, labels: Collection[str]) -> ContextRescorer:
        pairs = zip(self.scanner.labels, self.class_weights, strict=True)
        class_weights = tuple(context for label, context in pairs if label in labels)
        return ContextRescorer(self.scanner.select_classes(labels), self.vocabulary, class_weights)

    def to_dict(self) -> Record:
        return {
            "vocabulary": {
                "projection": self.vocabulary.projection,
                "centres": self.vocabulary.centres,
                "deviations": self.vocabulary.deviations,
            },
            "classes": [{"weights": context.weights, "biases": context.biases} for context in self.class_weights],
        }

    @classmethod
    def from_dict(cls, record: Record, scanner: Scanner) -> ContextRescorer:
        if not isinstance(scanner, DpmScanner):
            raise InputError(f"context rescoring requires a {DpmScanner.kind} scanner, not {scanner.kind}")
        check_schema(record, RescorerRecord, "rescorer")
        arrays = record["vocabulary"]
        vocabulary = Vocabulary(arrays["projection"], arrays["centres"], arrays["deviations"])
        class_weights = tuple(ContextWeights(context["weights"], context["biases"]) for context in record["classes"])
        return cls(scanner, vocabulary, class_weights)
