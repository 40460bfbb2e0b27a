"""Selection of the training images to hold out for validation."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.datasets.near_copies import LOOSE, find_near_copies, group_near_copies
from hscdet.runtime.progress import log

MAX_VALIDATION_IMAGES = 600
ROBOFLOW_SEPARATOR = ".rf."  # Roboflow names each augmented version of an image `STEM.rf.HASH`


class _Group(NamedTuple):
    """Images that must stay on one side of the split. Exact copies count once."""

    indices: list[int]
    image_count: int
    class_counts: Counter[str]  # the number of images with each class
    sort_key: tuple[int, str]  # later video frames first, then a seeded shuffle


def split_validation(
    samples: Sequence[Sample], labels: Sequence[str], fraction: float, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Split `samples` into training and validation images, with no near copy of one side's image on the other.

    Each class keeps at least half of its images for training, and has a validation image where that is possible.
    Video contributes its last frames. Where near copies chain most images into one group, the group's last images
    are held out, and the images that link them to the rest are in neither list.

    Args:
        samples: The images, in file order.
        labels: The classes to balance.
        fraction: The target fraction of validation images; the target count is at most `MAX_VALIDATION_IMAGES`.
        seed: Selects the shuffle.

    Returns:
        The training samples and the validation samples. The latter are empty if no image is independent of the rest.
    """
    signatures = np.array([sample.signature for sample in samples], object)
    groups = [_build_group(samples, indices, labels, seed) for indices in _group_indices(samples, signatures.tolist())]
    image_count = sum(group.image_count for group in groups)
    target_count = min(max(round(fraction * image_count), 1), MAX_VALIDATION_IMAGES, image_count // 2)
    is_validation = np.zeros(len(samples), bool)
    for group in _select_groups(groups, target_count):
        is_validation[group.indices] = True
    is_training = ~is_validation

    largest = max(groups, key=lambda group: group.image_count)
    missing_count = target_count - int(is_validation.sum())
    if 2 * missing_count > target_count and 2 * largest.image_count > image_count:
        head, tail = np.split(np.array(largest.indices), [-missing_count])
        independent = tail[~find_near_copies(signatures[tail].tolist(), signatures[head].tolist(), LOOSE)]
        head_sources = {_get_source_key(samples[index]) for index in head}
        independent = independent[[_get_source_key(samples[index]) not in head_sources for index in independent]]
        links = tail[find_near_copies(signatures[tail].tolist(), signatures[independent].tolist(), LOOSE)]
        is_validation[independent] = True
        is_training[independent] = is_training[links] = False
    if len(samples) > 1 and not is_validation.any() and largest.image_count > 1:
        log.warning("No validation split: %d of %d images are near copies", len(largest.indices), len(samples))
    return list(compress(samples, is_training)), list(compress(samples, is_validation))


def _get_source_key(sample: Sample) -> str:
    """Return a key that exact copies share, as do the augmented versions of an image in a Roboflow export."""
    stem, separator, _ = Path(sample.source).name.partition(ROBOFLOW_SEPARATOR)
    return stem if separator else sample.digest


def _group_indices(samples: Sequence[Sample], signatures: list[str]) -> list[list[int]]:
    from scipy.cluster.hierarchy import DisjointSet

    groups, first_indices = DisjointSet(range(len(samples))), dict[object, int]()
    for index, (sample, group_id) in enumerate(zip(samples, group_near_copies(signatures).tolist(), strict=True)):
        for key in (group_id, sample.digest, _get_source_key(sample)):
            groups.merge(index, first_indices.setdefault(key, index))
    members = defaultdict(list)
    for index in range(len(samples)):
        members[groups[index]].append(index)
    return list(members.values())


def _build_group(samples: Sequence[Sample], indices: list[int], labels: Sequence[str], seed: int) -> _Group:
    distinct = {samples[index].digest: samples[index] for index in indices}
    class_counts = Counter[str]()
    for sample in distinct.values():
        class_counts.update(set(sample.truth.labels[sample.truth.is_counted].tolist()).intersection(labels))
    shuffle_key = hashlib.sha256(f"{seed}{min(distinct)}".encode()).hexdigest()
    return _Group(indices, len(distinct), class_counts, (-(samples[indices[0]].frame or 0), shuffle_key))


def _select_groups(groups: list[_Group], target_count: int) -> list[_Group]:
    """Select groups until they hold `target_count` images and every class. Groups above the target come last."""
    total_counts, selected_counts = Counter[str](), Counter[str]()
    for group in groups:
        total_counts.update(group.class_counts)
    max_group_size = min(sum(group.image_count for group in groups) // 2, MAX_VALIDATION_IMAGES)
    selected, image_count = [], 0
    for group in sorted(groups, key=lambda group: (group.image_count > target_count, group.sort_key)):
        is_needed = image_count < target_count or any(not selected_counts[label] for label in group.class_counts)
        leaves_half = all(
            2 * (selected_counts[label] + count) <= total_counts[label] for label, count in group.class_counts.items()
        )
        if is_needed and leaves_half and group.image_count <= max_group_size:
            selected.append(group)
            selected_counts.update(group.class_counts)
            image_count += group.image_count
    return selected
