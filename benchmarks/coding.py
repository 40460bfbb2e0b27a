"""Coding every pixel (5×5 patches, 100 atoms, sparsity 1), compared with `spams.omp`.

usage: coding.py IMAGES

SPAMS receives extracted patches, while hscdet's time includes extracting them.
"""

import sys

import numpy as np
import spams
from common import measure_median_seconds, read_sample_images

from hscdet.features import HSC
from hscdet.features.base import convert_to_grey
from hscdet.runtime.parallel import get_thread_count, map_ordered


def extract_patch_columns(image):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, mode="edge"), (5, 5))
    patches = windows.reshape(-1, 25).astype(np.float32)
    return np.asfortranarray((patches - patches.mean(axis=1, keepdims=True)).T)


images = [convert_to_grey(image) for image in read_sample_images(sys.argv[1], 8)]
symmetric_feature = HSC()
shuffled_feature = HSC(np.random.default_rng(0).permutation(symmetric_feature.atoms))  # no longer in flip families
assert (symmetric_feature.coder.family_size, shuffled_feature.coder.family_size) == (4, 1)
patch_matrices = [extract_patch_columns(image) for image in images]
atom_columns = np.asfortranarray(symmetric_feature.atoms.T)


def encode_with_spams():
    return [spams.omp(matrix, atom_columns, L=1, eps=1e-9, numThreads=get_thread_count()) for matrix in patch_matrices]


def encode_with_hscdet(feature):
    for _ in map_ordered(feature.encode, images):
        pass


assert np.allclose(abs(encode_with_spams()[0]).sum(), symmetric_feature.encode(images[0]).weights.sum(), rtol=1e-3)
functions = {
    "spams.omp": encode_with_spams,
    "any dictionary": lambda: encode_with_hscdet(shuffled_feature),
    "closed under flips": lambda: encode_with_hscdet(symmetric_feature),
}
durations = measure_median_seconds(functions, 9)
for name, seconds in durations.items():
    megapixels_per_second = sum(image.size for image in images) / seconds / 1e6
    print(f"{name:20}{megapixels_per_second:7.1f} Mpixel/s{durations['spams.omp'] / seconds:7.1f}×")
