"""The thesis's image classification experiments, and the shipped classifier configs, by mean class accuracy.

usage: classification.py size COIL | source COIL CALTECH | pooling CALTECH | recipe CONFIG SET [KEY=VALUE...]

Each figure is the mean over three random splits with 5, 15 or 30 training images a class; the rest are tested.
An image is coded once for each codebook. As in the thesis, the experiments learn a codebook from all images of the
set, test images included, without labels. `recipe` learns its codebooks from the first split's 5 images a class.
"""

import sys
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from hscdet.classification.config import ClassifierConfig
from hscdet.classification.encoder import Encoder
from hscdet.classification.linear import combine_grams, compute_gram, fit_dual, select_part_weights
from hscdet.media.images import read_image
from hscdet.media.inputs import find_images
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.thread_limits import limit_native_threads
from hscdet.sparse.pooling import Pooling
from hscdet.storage.settings import load_settings

IMAGES_PER_CLASS = 5, 15, 30
SPLIT_COUNT = 3


class ImageSet:
    """COIL-100, whose file names give the class, or Caltech-101, whose directories do."""

    def __init__(self, directory):
        paths = find_images(Path(directory))
        labels = [path.name.partition("__")[0] if "__" in path.name else path.parent.name for path in paths]
        self.readers = [partial(read_image, path) for path in paths]
        _, self.class_ids = np.unique(labels, return_inverse=True)

    def sample_training_indices(self, images_per_class, seed):
        order = np.random.default_rng(seed).permutation(len(self.class_ids))
        class_indices = (order[self.class_ids[order] == class_id] for class_id in range(self.class_ids.max() + 1))
        return np.concatenate([indices[:images_per_class] for indices in class_indices])

    def compute_codes(self, encoder):
        return map_ordered(lambda read: encoder.compute_codes(read()), self.readers)

    def print_accuracies(self, title, encoder, codes, pooling):
        """All splits share one Gram matrix for each descriptor, so the long vectors are multiplied only once."""
        part_lengths = encoder.part_lengths
        vector_stream = map_ordered(lambda image_codes: encoder.pool_codes(image_codes, pooling), codes)
        vectors = np.fromiter(vector_stream, (np.float32, sum(part_lengths)), len(self.class_ids))
        grams = [compute_gram(part) for part in np.split(vectors, np.cumsum(part_lengths)[:-1], axis=1)]
        columns = []
        for count in IMAGES_PER_CLASS:
            splits = (self.sample_training_indices(count, seed) for seed in range(SPLIT_COUNT))
            accuracy = np.mean([self._compute_accuracy(grams, indices, encoder.config.C) for indices in splits])
            columns.append(f"{count} a class: {100 * accuracy:.1f}")
        print(f"{title:20}", *columns, sep="  ", flush=True)

    def _compute_accuracy(self, grams, training_indices, C):
        training_rows, training_ids = [gram[training_indices] for gram in grams], self.class_ids[training_indices]
        part_weights, _ = select_part_weights([rows[:, training_indices] for rows in training_rows], training_ids)
        kernel = combine_grams(training_rows, part_weights)
        coefficients, biases = fit_dual(kernel[:, training_indices], training_ids, C)
        predicted_ids = (coefficients @ kernel + biases[:, None]).argmax(axis=0)
        return balanced_accuracy_score(*(np.delete(ids, training_indices) for ids in (self.class_ids, predicted_ids)))


def evaluate_config(title, images, codebook_readers, overrides, config="thesis-classify"):
    encoder = Encoder.fit(load_settings(ClassifierConfig, config, overrides), codebook_readers)
    images.print_accuracies(title, encoder, images.compute_codes(encoder), encoder.config.pooling)


def compare_codebook_sizes(coil_directory):
    images = ImageSet(coil_directory)
    for n_atoms in (16, 64, 256, 768, 1024, 2048):
        evaluate_config(f"{n_atoms} atoms", images, images.readers, {"sift.atoms": n_atoms})


def compare_codebook_sources(coil_directory, caltech_directory):
    images = ImageSet(coil_directory)
    sources = {f"1/{divisor} of COIL-100": images.readers[: len(images.readers) // divisor] for divisor in (1, 2, 4)}
    sources["Caltech-101"] = ImageSet(caltech_directory).readers
    for title, readers in sources.items():
        evaluate_config(title, images, readers, {"sift.atoms": 1024})


def compare_pooling_functions(caltech_directory):
    images = ImageSet(caltech_directory)
    sift_settings = {"step": 6, "method": "kmeans", "atoms": 1024, "iterations": 10, "coder": "llc"}
    encoder = Encoder.fit(ClassifierConfig(sift=sift_settings), images.readers)
    codes = list(images.compute_codes(encoder))
    for pooling in get_args(Pooling):
        images.print_accuracies(pooling, encoder, codes, pooling)


def evaluate_recipe(config, directory, *overrides):
    images = ImageSet(directory)
    readers = [images.readers[index] for index in images.sample_training_indices(IMAGES_PER_CLASS[0], 0)]
    evaluate_config(config, images, readers, overrides, config)


EXPERIMENTS = {
    "size": compare_codebook_sizes,
    "source": compare_codebook_sources,
    "pooling": compare_pooling_functions,
    "recipe": evaluate_recipe,
}

if __name__ == "__main__":
    with limit_native_threads():
        EXPERIMENTS[sys.argv[1]](*sys.argv[2:])
