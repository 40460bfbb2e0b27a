"""The coders and dictionary learners compared with SPAMS and the `ksvd` package, in float32 at equal thread counts.

usage: sparse_coding.py IMAGES SIFT_CODEBOOK

Signals come from IMAGES: dense SIFT on the codebook's 1,024 atoms, and 8×8 patches on 256 atoms that are learned here.
"""

import sys
import time
import warnings

import numpy as np
import spams
from common import measure_median_seconds, read_sample_images
from ksvd import ApproximateKSVD
from sklearn.preprocessing import normalize

from hscdet.features.dense_sift import dense_sift
from hscdet.features.dictionary import load_dictionary, sample_patches
from hscdet.runtime.parallel import get_thread_count
from hscdet.sparse import KSVD, OnlineDictionary, lasso, omp

ALPHA = 0.15
THREAD_COUNT = get_thread_count()
N_HELD_OUT_SIGNALS, N_KSVD_SIGNALS = 4000, 8000
MAX_STEPS = 2000


def compute_objective(signals, codes, atoms, alpha):
    squared_error = np.square(signals - codes @ atoms, dtype=float).sum()
    return (squared_error / 2 + alpha * abs(codes).sum(dtype=float)) / len(signals)


def time_call(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compare_coders(title, signals, atoms, alpha, spams_coder, hscdet_coder):
    X, D = np.asfortranarray(signals.T), np.asfortranarray(atoms.T)
    durations = measure_median_seconds(
        {"spams": lambda: spams_coder(X, D), "hscdet": lambda: hscdet_coder(signals, atoms)}, 3
    )
    spams_microseconds, hscdet_microseconds = (1e6 * seconds / len(signals) for seconds in durations.values())
    spams_objective = compute_objective(signals, spams_coder(X, D).T, atoms, alpha)
    hscdet_objective = compute_objective(signals, hscdet_coder(signals, atoms), atoms, alpha)
    print(
        f"{title:20}SPAMS {spams_microseconds:5.1f} µs, hscdet {hscdet_microseconds:5.2f} µs"
        f"{spams_microseconds / hscdet_microseconds:6.1f}×, objective {hscdet_objective / spams_objective - 1:+.0e}",
        flush=True,
    )


def compare_learners(title, learn_with_peer, learn_with_hscdet, evaluate_atoms):
    """hscdet's time is that of its shortest run, from scratch, that reaches the peer's objective."""
    atoms, peer_seconds = time_call(learn_with_peer)
    target, n_steps = evaluate_atoms(atoms), 1
    while n_steps < MAX_STEPS:
        atoms, hscdet_seconds = time_call(learn_with_hscdet, n_steps)
        if evaluate_atoms(atoms) <= target:
            print(
                f"{title:20}peer {peer_seconds:5.1f} s, hscdet {hscdet_seconds:5.2f} s"
                f"{peer_seconds / hscdet_seconds:6.1f}×, at {target:.5f}",
                flush=True,
            )
            return
        n_steps = int(n_steps * 1.3) + 1
    print(f"{title:20}did not reach {target:.5f}")


def benchmark_coders(name, signals, atoms):
    for sparsity in (5, 10):
        compare_coders(
            f"{name}, omp {sparsity}",
            signals,
            atoms,
            0,
            lambda X, D, L=sparsity: spams.omp(X, D, L=L, eps=1e-9, numThreads=THREAD_COUNT),
            lambda X, D, L=sparsity: omp(X, D, L, rule="residual"),
        )
    compare_coders(
        f"{name}, lasso",
        signals,
        atoms,
        ALPHA,
        lambda X, D: spams.lasso(X, D, lambda1=ALPHA, mode=2, numThreads=THREAD_COUNT),
        lambda X, D: lasso(X, D, ALPHA),
    )


def benchmark_learners(name, signals, n_atoms):
    training, held_out = signals[:-N_HELD_OUT_SIGNALS], signals[-N_HELD_OUT_SIGNALS:]
    subset = signals[:N_KSVD_SIGNALS]
    spams_options = {"K": n_atoms, "lambda1": ALPHA, "iter": 150, "numThreads": THREAD_COUNT, "verbose": False}

    def learn_online(n_steps):
        return OnlineDictionary(n_atoms, alpha=ALPHA, max_iter=10 * n_steps, random_state=0).fit(training).components_

    compare_learners(
        f"{name}, online",
        lambda: spams.trainDL(np.asfortranarray(training.T), **spams_options).T,
        learn_online,
        lambda atoms: compute_objective(held_out, lasso(held_out, atoms, ALPHA), atoms, ALPHA),
    )
    compare_learners(
        f"{name}, K-SVD",
        lambda: ApproximateKSVD(n_atoms, max_iter=10, transform_n_nonzero_coefs=5).fit(subset).components_,
        lambda n_steps: KSVD(n_atoms, n_nonzero=5, max_iter=n_steps, random_state=0).fit(subset).components_,
        lambda atoms: compute_objective(subset, omp(subset, atoms, 5), atoms, 0),
    )


def main(image_directory, codebook):
    warnings.filterwarnings("ignore", "Orthogonal matching pursuit ended")  # the `ksvd` package warns at every step
    rng, images = np.random.default_rng(0), read_sample_images(image_directory, 60, (400, 300))
    sift = rng.permutation(np.concatenate([dense_sift(image).sample_descriptors(1000, rng) for image in images]))
    patches = rng.permutation(normalize(np.concatenate([sample_patches(image, 8, 1500, rng) for image in images])))
    patch_dictionary = OnlineDictionary(256, max_iter=50, random_state=0).fit(patches).components_
    for name, signals, atoms, n_coded_signals in (
        ("SIFT", sift, load_dictionary(codebook), 16_000),
        ("patches", patches, patch_dictionary, 50_000),
    ):
        benchmark_coders(name, signals[:n_coded_signals], normalize(atoms))
        benchmark_learners(name, signals, len(atoms))


if __name__ == "__main__":
    main(*sys.argv[1:3])
