"""What the parser of a result format returns."""

from dataclasses import dataclass, field

from hscdet.datasets.dataset import Dataset
from hscdet.datasets.results.image_index import ImageReference


@dataclass
class ResultRows:
    """Detections as parallel lists, before their images are resolved."""

    references: list[ImageReference] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    values: list[tuple[float, ...]] = field(default_factory=list)  # score, x1, y1, x2, y2
    is_relative: bool = False  # coordinates are fractions of the image's size
    listed_images: list[ImageReference] | None = None  # in a format that also lists images with no detections

    def append_row(self, reference: ImageReference, label: str, *values: float) -> None:
        self.references.append(reference)
        self.labels.append(label)
        self.values.append(values)


def get_category_ids(dataset: Dataset) -> dict[str, int]:
    """Return the ids that the data set declares, or else number its classes alphabetically from 1."""
    return dataset.category_ids or {label: index for index, label in enumerate(dataset.labels, 1)}


def is_yolo_data(dataset: Dataset) -> bool:
    """Return whether the data set's category ids are YOLO class indices plus 1."""
    return bool(dataset.category_ids) and dataset.samples[0].coco_id is None
