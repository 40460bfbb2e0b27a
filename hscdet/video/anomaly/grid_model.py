"""Normal activity as a codebook for each grid region: the thesis's k-means, or sparse reconstruction cost."""

from collections.abc import Iterable, Iterator
from typing import Self, cast

import numpy as np

from hscdet.core.errors import InputError
from hscdet.core.validation import check_range, validate_array
from hscdet.features import regions
from hscdet.features.dictionary import load_dictionary
from hscdet.runtime.parallel import map_batches, map_ordered
from hscdet.sparse.feature_sign import FeatureSign
from hscdet.sparse.locality import compute_nearest_distances
from hscdet.storage.schema import Record, check_schema
from hscdet.video.anomaly.config import AnomalyConfig
from hscdet.video.anomaly.schema import GridRecord
from hscdet.video.streams import FramePair, StridedSample

ALPHA = 0.1  # the L1 penalty, for descriptors scaled to an RMS norm of 1
MAX_SAMPLE_BYTES = 4 << 30


class RegionExtractor:
    """Computes the `(n_regions, descriptor_length)` descriptors of frames."""

    def __init__(self, config: AnomalyConfig, shape: tuple[int, int], atoms: np.ndarray | None) -> None:
        self.config, self.atoms = config, atoms
        self._extract = regions.descriptor(config.descriptor, atoms)
        blank = np.zeros((*shape, 3), np.uint8)
        self.n_regions, self.descriptor_length = self._extract(blank, blank, config.grid).shape

    def compute_descriptors(self, pairs: Iterable[FramePair]) -> Iterator[np.ndarray]:
        return map_batches(lambda batch: map(self._compute_frame_descriptors, batch), pairs)

    def _compute_frame_descriptors(self, pair: FramePair) -> np.ndarray:
        descriptors = self._extract(pair.pixels, pair.reference, self.config.grid)
        # A flow histogram is linear in speed. For the other descriptors, `motion_scale` is 1.
        return descriptors * np.float32(pair.motion_scale)


class GridModel:
    """Scores a region by the distance to its nearest centre, or by the lasso objective on its dictionary."""

    MIN_THRESHOLD = 1e-3

    def __init__(self, extractor: RegionExtractor, codebooks: np.ndarray, scale: float) -> None:
        """`codebooks` is `(n_regions, n_atoms, descriptor_length)`, for descriptors multiplied by `scale`."""
        if not codebooks.size:
            raise InputError("the codebooks are empty")
        check_range(scale, "the scale", 0, 1e6)
        self.extractor, self.codebooks, self.scale = extractor, codebooks, scale
        uses_lasso = extractor.config.method == "reconstruction"
        self._coders = [FeatureSign(codebook, ALPHA) for codebook in codebooks] if uses_lasso else []

    @classmethod
    def fit(
        cls, config: AnomalyConfig, shape: tuple[int, int], sequences: Iterable[Iterable[FramePair]], frame_count: int
    ) -> Self:
        """Learn each region's codebook from at most `config.samples` of the `frame_count` frames in `sequences`."""
        from hscdet.sparse.estimators import Codebook, KMeansCodebook, OnlineDictionary

        atoms = load_dictionary(config.codebook) if config.codebook else regions.load_default_atoms(config.descriptor)
        extractor = RegionExtractor(config, shape, atoms)
        frame_bytes = 4 * extractor.n_regions * extractor.descriptor_length
        if min(config.samples, frame_count) * frame_bytes > MAX_SAMPLE_BYTES:
            raise InputError(
                f"samples={config.samples} with grid={list(config.grid)} needs over {MAX_SAMPLE_BYTES >> 30} GB; "
                f"set samples to at most {MAX_SAMPLE_BYTES // frame_bytes}, or use a coarser grid"
            )
        sample = StridedSample[np.ndarray](config.samples)
        for pairs in sequences:
            for descriptors in extractor.compute_descriptors(pairs):
                sample.add(descriptors)
        region_descriptors = np.stack(sample.items, axis=1)
        rms_norm = float(np.sqrt(np.square(region_descriptors).sum(axis=2).mean()))
        scale = 1 / max(rms_norm, 1e-6)
        n_atoms = max(min(config.centres, len(sample.items) // 2), 1)

        def fit_codebook(descriptors: np.ndarray) -> np.ndarray:
            estimator: Codebook = KMeansCodebook(n_atoms, max_iter=10)
            if config.method == "reconstruction":
                estimator = OnlineDictionary(n_atoms, alpha=ALPHA, max_iter=15, batch_size=256)
            return estimator.set_params(random_state=config.seed).fit(descriptors * np.float32(scale)).components_

        return cls(extractor, np.stack(list(map_ordered(fit_codebook, region_descriptors))), scale)

    def compute_heat_maps(self, pairs: Iterable[FramePair], rate_ratio: float) -> Iterator[np.ndarray]:
        """Yield each frame's costs as `config.grid`. No window spans frames, so `rate_ratio` has no effect."""

        def score_batch(batch: list[np.ndarray]) -> np.ndarray:
            region_descriptors = np.stack(batch, axis=1) * np.float32(self.scale)
            costs = [self._compute_costs(region, descriptors) for region, descriptors in enumerate(region_descriptors)]
            return np.stack(costs, axis=1, dtype=np.float32).reshape(-1, *self.extractor.config.grid)

        return map_batches(score_batch, self.extractor.compute_descriptors(pairs))

    def _compute_costs(self, region: int, descriptors: np.ndarray) -> np.ndarray:
        if not self._coders:
            return compute_nearest_distances(descriptors, self.codebooks[region])
        codes = self._coders[region](descriptors)
        squared_errors = np.square(descriptors - codes @ self.codebooks[region]).sum(axis=1)
        return squared_errors / 2 + ALPHA * np.ravel(abs(codes).sum(axis=1))

    def to_dict(self) -> GridRecord:
        return {"atoms": self.extractor.atoms, "codebooks": self.codebooks, "scale": self.scale}

    @classmethod
    def from_dict(cls, content: Record, config: AnomalyConfig, shape: tuple[int, int]) -> Self:
        check_schema(content, GridRecord, "content.activity")
        record = cast(GridRecord, content)
        atoms = None if record["atoms"] is None else validate_array(record["atoms"], "atoms", (None, None))
        extractor = RegionExtractor(config, shape, atoms)
        codebook_shape = extractor.n_regions, None, extractor.descriptor_length
        return cls(extractor, validate_array(record["codebooks"], "codebooks", codebook_shape), record["scale"])
