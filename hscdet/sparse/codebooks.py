"""Selection of a dictionary learner and a coder from a config."""

from typing import Literal

import numpy as np
from pydantic import Field

from hscdet.core.errors import InputError
from hscdet.sparse import estimators
from hscdet.sparse.batches import MAX_ATOMS, Coder
from hscdet.sparse.feature_sign import FeatureSign
from hscdet.sparse.flips import Flips
from hscdet.sparse.locality import LocalityCoder
from hscdet.sparse.pursuit import PursuitCoder
from hscdet.storage.settings import Settings

CoderName = Literal["omp", "lasso", "llc", "vq"]


class CodebookSettings(Settings):
    method: Literal["ksvd", "online", "kmeans", "nmf", "random"] = "ksvd"
    atoms: int = Field(default=1024, ge=1, le=MAX_ATOMS)
    sparsity: int = Field(default=5, ge=1, le=64)  # atoms in a K-SVD or OMP code; neighbours in an LLC code
    alpha: float = Field(default=0.15, gt=0)  # the L1 penalty of online learning and the lasso
    positive: bool = False
    iterations: int = Field(default=30, ge=1, le=1_000_000)
    samples: int = Field(default=100_000, ge=1, le=20_000_000)


def learn_codebook(signals: np.ndarray, settings: CodebookSettings, seed: int, flips: Flips = "none") -> np.ndarray:
    """Learn `settings.atoms` atoms from the rows of `signals`. Only K-SVD uses `flips`."""
    n_atoms, max_iter = settings.atoms, settings.iterations
    if len(signals) < n_atoms:
        raise InputError(f"the images give only {len(signals)} signals, too few to learn atoms = {n_atoms}")
    learner: estimators.Codebook
    match settings.method:
        case "ksvd":
            learner = estimators.KSVD(n_atoms, n_nonzero=settings.sparsity, max_iter=max_iter, flips=flips)
        case "online":
            learner = estimators.OnlineDictionary(
                n_atoms, alpha=settings.alpha, positive=settings.positive, max_iter=max_iter
            )
        case "kmeans":
            learner = estimators.KMeansCodebook(n_atoms, max_iter=max_iter)
        case "nmf":
            learner = estimators.NMFCodebook(n_atoms, max_iter=max_iter)
            signals = signals - signals.min(axis=1, keepdims=True).clip(max=0)  # NMF needs non-negative input
        case "random":
            learner = estimators.RandomCodebook(n_atoms)
    return learner.set_params(random_state=seed).fit(signals).components_


def make_coder(name: CoderName, atoms: np.ndarray, settings: CodebookSettings) -> Coder:
    if name == "omp":
        return PursuitCoder(atoms, settings.sparsity)
    if name == "lasso":
        return FeatureSign(atoms, settings.alpha, positive=settings.positive)
    return LocalityCoder(atoms, settings.sparsity if name == "llc" else 1)
