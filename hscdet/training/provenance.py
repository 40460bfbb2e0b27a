"""Which images a model was trained on."""

from collections.abc import Iterable, Sequence

import numpy as np

from hscdet.datasets.dataset import Sample
from hscdet.datasets.near_copies import find_near_copies, select_signatures
from hscdet.storage.schema import Record


def record_images(samples: Sequence[Sample], source_provenance: Record) -> Record:
    """Return the provenance keys that identify `samples`, and the images of the model that was continued from."""
    digests = {*source_provenance.get("images", []), *(sample.digest for sample in samples)}
    signatures = [*source_provenance.get("signatures", []), *(sample.signature for sample in samples)]
    return {"images": sorted(digests), "signatures": select_signatures(signatures)}


def find_trained_samples(samples: Sequence[Sample], provenances: Iterable[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Return two disjoint masks of `samples`: the training images of any of `provenances`, and near copies of them."""
    digests, signatures = set[str](), list[str]()
    for provenance in provenances:
        digests.update(provenance.get("images", []))
        signatures += provenance.get("signatures", [])
    is_exact = np.array([sample.digest in digests for sample in samples], bool)
    is_near_copy = np.zeros(len(samples), bool)
    if signatures:
        others = np.flatnonzero(~is_exact).tolist()
        is_near_copy[others] = find_near_copies([samples[index].signature for index in others], signatures)
    return is_exact, is_near_copy
