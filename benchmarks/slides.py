"""The experiments of the HSC slides, as tables of AP, with a shortened recipe for root filters.

usage: slides.py INRIA VOC RUNS

RUNS stores each result, so the command resumes. It needs 4 GB, to hold the decoded images.
"""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

import hscdet
from hscdet.features import HSC
from hscdet.features.dictionary import normalize_patch_atoms
from hscdet.training import feature_learning

inria, voc, runs_directory = sys.argv[1], sys.argv[2], Path(sys.argv[3])
SHORT_RECIPE = {
    "model.mirror": "positives",  # k-means gives no dictionary that is closed under flips
    "search.levels_per_octave": 4,
    "training.held_out": 0.05,
    "training.refit": False,
    "training.rounds": 2,
    "training.early_images": 100,
    "training.mining_images": 400,
    "training.mining_levels": 2,
}
VOC_OVERRIDES = {
    "model.components": 2,
    "model.negatives": "all",
    "model.window_area": [5000, 5000],
    "search.survivors": 0.01,
    "training.early_images": 400,
    "training.mining_images": 800,
}
DATASETS = {
    "INRIA": (inria, "train", "test", "person", {}),
    "VOC": (voc, "train", "val", "bus,cat,diningtable,motorbike", VOC_OVERRIDES),
}


class UnweightedHSC(HSC):
    """Vector quantisation's histogram: each pixel that is not flat votes with the same weight."""

    def encode(self, image):
        codes = super().encode(image)
        codes.weights[codes.weights > 0] = 30  # a typical weight, so that `softening` has the same effect
        return codes


def cluster_patches(signals, n_atoms, *, medoids, **_):
    """Replace K-SVD with k-means. A medoid is approximated by the patch nearest to a centre of k-means."""
    centres = KMeans(n_atoms, n_init=1, max_iter=30, random_state=0).fit(signals).cluster_centers_
    return [normalize_patch_atoms(signals[pairwise_distances_argmin(centres, signals)] if medoids else centres)]


LEARNERS = {
    "K-SVD": {},
    "k-means": {"ksvd": partial(cluster_patches, medoids=False)},
    "k-means, counted": {"ksvd": partial(cluster_patches, medoids=False), "HSC": UnweightedHSC},
    "k-medoids, counted": {"ksvd": partial(cluster_patches, medoids=True), "HSC": UnweightedHSC},
}


@cache
def load_cached_dataset(data, split):
    dataset = hscdet.read_dataset(data, split)
    return replace(dataset, samples=[replace(sample, pixels=cache(sample.pixels)) for sample in dataset])


def measure_ap(
    name="INRIA", learner="K-SVD", patch_size=5, atoms=100, sparsity=1, power=0.25, channels=0, source="model"
):
    hsc = {"patch_size": patch_size, "atoms": atoms, "sparsity": sparsity, "power": power}
    path = runs_directory / f"{'-'.join(map(str, (name, learner, *hsc.values(), channels, source)))}.json"
    if not path.exists():
        data, training_split, test_split, classes, overrides = DATASETS[name]
        config = {"base": "hsc-root", "hsc": hsc, "projection": {"channels": channels, "source": source}}
        with mock.patch.multiple(feature_learning, **LEARNERS[learner]) if LEARNERS[learner] else nullcontext():
            detector = hscdet.train(
                load_cached_dataset(data, training_split),
                classes=classes,
                config=config,
                overrides=SHORT_RECIPE | overrides,
            )
        path.write_text(
            json.dumps(hscdet.test(load_cached_dataset(data, test_split), detector, classes=classes)["models"][0])
        )
    return 100 * json.loads(path.read_text())["map"]


def print_table(title, rows, columns, compute_value):
    print(f"\n| {title} | {' | '.join(map(str, columns))} |\n{'|---' * (len(columns) + 1)}|")
    for row in rows:
        print(f"| {row} | {' | '.join(f'{compute_value(row, column):.1f}' for column in columns)} |", flush=True)


runs_directory.mkdir(parents=True, exist_ok=True)

print_table("Sparsity \\ atoms", (1, 2), (24, 100), lambda sparsity, atoms: measure_ap(sparsity=sparsity, atoms=atoms))
print_table(
    "Patch side \\ atoms", (3, 5, 7), (24, 48, 100), lambda side, atoms: measure_ap(patch_size=side, atoms=atoms)
)
print_table(
    "Dictionary \\ patch side", LEARNERS, (3, 5), lambda learner, side: measure_ap(learner=learner, patch_size=side)
)
print_table("Power", ["AP"], (0.125, 0.25, 0.5, 1.0), lambda _, power: measure_ap(power=power))
for name in DATASETS:
    print_table(
        f"{name}: PCA on \\ channels",
        ("model", "data"),
        (15, 31, 100),
        lambda source, channels, name=name: measure_ap(name, channels=channels, source=source),
    )
