"""Conversion of an image to one vector: local descriptors, their sparse codes, and spatial pyramid pooling."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hscdet.classification.config import ClassifierConfig, HSCSettings
from hscdet.classification.schema import CellsRecord, EncoderRecord
from hscdet.core.errors import InputError
from hscdet.core.images import reduce_image
from hscdet.core.pca import compute_principal_axes
from hscdet.core.validation import validate_array
from hscdet.features import dense_sift as sift
from hscdet.features.base import Feature
from hscdet.features.colour import Colour
from hscdet.features.concatenation import Concatenation
from hscdet.features.dense_sift import LocalDescriptors, build_grid_positions
from hscdet.features.dictionary import load_dictionary
from hscdet.features.hsc import HSC
from hscdet.features.projection import Projected
from hscdet.features.regions import pool_stretched_cells
from hscdet.features.stored import build_feature, serialize_feature
from hscdet.runtime.parallel import map_ordered
from hscdet.runtime.progress import log
from hscdet.sparse.batches import SparseCodes
from hscdet.sparse.codebooks import learn_codebook, make_coder
from hscdet.sparse.pooling import Pooling, pool_pyramid

MAX_SAMPLED_IMAGES = 400
MIN_SIGNALS_PER_ATOM = 4
MAX_SAMPLE_BYTES = 4 << 30  # of the descriptors that one codebook is learned from
PCA_CELL_STRIDE = 17  # a prime, so that the sampled cells do not fall in a few columns
COLOUR_BINS = 8  # along each of red, green and blue
COLOUR_LEVELS, COLOUR_POWER = (1, 2), 0.5


class ImageCodes(NamedTuple):
    """The sparse codes of one descriptor type in one image."""

    block: SparseCodes
    n_atoms: int
    positions: np.ndarray  # (n_descriptors, 2): x and y, as fractions of the image's size


class CellExtractor(NamedTuple):
    """Projected and centred HSC and colour cells. Their blocks are the descriptors of a second coding layer."""

    feature: Feature
    mean: np.ndarray

    @classmethod
    def fit(cls, settings: HSCSettings, images: list[np.ndarray]) -> Self:
        """Fit a half-whitened PCA. Without whitening, the first few components would decide every code."""
        feature = Concatenation([HSC(settings.dictionary, cell_size=settings.step), Colour(cell_size=settings.step)])

        def sample_cells(image: np.ndarray) -> np.ndarray:
            return feature(image).reshape(-1, feature.channels)[::PCA_CELL_STRIDE].copy()

        cells = np.concatenate(list(map_ordered(sample_cells, images)))
        mean = cells.mean(axis=0)
        principal_axes = compute_principal_axes((cells - mean).T @ (cells - mean) / len(cells), settings.channels)
        matrix = principal_axes.compute_whitening(exponent=0.25, epsilon=1e-3)
        return cls(Projected(feature, matrix), mean @ matrix)

    def extract_blocks(self, image: np.ndarray, side: int) -> LocalDescriptors:
        """Return every block of `side` × `side` cells, at unit norm, with the position of its centre."""
        rows, columns = (max(round(length / self.feature.cell_size), side) for length in image.shape[:2])
        cells = pool_stretched_cells(self.feature, self.feature.encode(image), image.shape, (rows, columns)) - self.mean
        windows = sliding_window_view(cells, (side, side), (0, 1)).transpose(0, 1, 3, 4, 2)
        blocks = windows.reshape(-1, side * side * len(self.mean))
        norms = np.sqrt(np.einsum("ij,ij->i", blocks, blocks))
        corners = build_grid_positions(np.arange(rows - side + 1), np.arange(columns - side + 1))
        return LocalDescriptors(blocks / (norms[:, None] + 1e-3), (corners + side / 2) / (columns, rows))


class Encoder:
    """Converts an RGB image to a float32 vector with one unit-norm part for each of `config.descriptors`."""

    def __init__(self, config: ClassifierConfig, codebooks: dict[str, np.ndarray], cells: CellExtractor | None) -> None:
        self.config, self.cells = config, cells
        self.codebooks, self.coders = {}, {}
        for name, atoms in codebooks.items():
            settings = config.coding_settings[name]
            shape = None, self._get_descriptor_length(name)
            self.codebooks[name] = validate_array(atoms, f"the {name} codebook", shape)
            self.coders[name] = make_coder(settings.coder, self.codebooks[name], settings)

    @classmethod
    def fit(cls, config: ClassifierConfig, image_readers: Sequence[Callable[[], np.ndarray]]) -> Self:
        """Learn the cell projection and the codebooks from at most `MAX_SAMPLED_IMAGES` random images."""
        rng = np.random.default_rng(config.seed)
        sampled_indices = np.sort(rng.permutation(len(image_readers))[:MAX_SAMPLED_IMAGES]).tolist()
        images = list(
            map_ordered(lambda index: reduce_image(image_readers[index](), config.longest_side), sampled_indices)
        )
        cells = CellExtractor.fit(config.hsc, images) if "hsc" in config.descriptors else None
        extractor = cls(config, {}, cells)
        codebooks = {
            name: load_dictionary(settings.codebook)
            if settings.codebook
            else extractor._fit_codebook(name, images, rng)
            for name, settings in config.coding_settings.items()
        }
        return cls(config, codebooks, cells)

    def _fit_codebook(self, name: str, images: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        settings = self.config.coding_settings[name]
        max_samples = MAX_SAMPLE_BYTES // (4 * self._get_descriptor_length(name))
        if settings.samples > max_samples:
            raise InputError(
                f"{name}.samples={settings.samples} needs over {MAX_SAMPLE_BYTES >> 30} GB; "
                f"set it to at most {max_samples}"
            )
        samples_per_image = -(-settings.samples // len(images))
        image_descriptors = map_ordered(partial(self._extract_descriptors, name), images)
        signals = np.concatenate(
            [descriptors.sample_descriptors(samples_per_image, rng) for descriptors in image_descriptors]
        )
        n_atoms = max(min(settings.atoms, len(signals) // MIN_SIGNALS_PER_ATOM), 1)
        if n_atoms < settings.atoms:
            log.info("%s.atoms is reduced to %d, since there are only %d samples.", name, n_atoms, len(signals))
        return learn_codebook(signals, settings.model_copy(update={"atoms": n_atoms}), self.config.seed)

    @property
    def part_lengths(self) -> list[int]:
        """The length of each descriptor's part of the vector."""
        region_count = sum(side**2 for side in self.config.levels)
        lengths = {name: coder.n_atoms * region_count for name, coder in self.coders.items()}
        lengths["colour"] = COLOUR_BINS**3 * sum(side**2 for side in COLOUR_LEVELS)
        return [lengths[name] for name in dict.fromkeys(self.config.descriptors)]

    def encode_image(self, image: np.ndarray) -> np.ndarray:
        return self.pool_codes(self.compute_codes(image), self.config.pooling)

    def compute_codes(self, image: np.ndarray) -> dict[str, ImageCodes]:
        image = reduce_image(image, self.config.longest_side)
        codes: dict[str, ImageCodes] = {}
        for name in self.config.descriptors:
            if name == "colour":
                codes[name] = _compute_colour_codes(image)
            else:
                descriptors, positions = self._extract_descriptors(name, image)
                codes[name] = ImageCodes(
                    self.coders[name].encode_signals(descriptors), self.coders[name].n_atoms, positions
                )
        return codes

    def pool_codes(self, codes: dict[str, ImageCodes], pooling: Pooling) -> np.ndarray:
        parts = []
        for name, image_codes in codes.items():
            if name == "colour":
                levels, power = pool_pyramid(*image_codes, COLOUR_LEVELS, "mean"), COLOUR_POWER
            else:
                levels, power = pool_pyramid(*image_codes, self.config.levels, pooling), self.config.power
            part = np.concatenate([level.ravel() for level in levels])
            if power != 1:
                part = np.copysign(np.abs(part) ** np.float32(power), part)
            parts.append(part / (np.linalg.norm(part) + np.float32(1e-12)))
        return np.concatenate(parts)

    def _get_descriptor_length(self, name: str) -> int:
        return (
            self.config.hsc.block**2 * self.cells.feature.channels
            if name == "hsc" and self.cells
            else sift.DESCRIPTOR_LENGTH
        )

    def _extract_descriptors(self, name: str, image: np.ndarray) -> LocalDescriptors:
        if name == "hsc" and self.cells:
            return self.cells.extract_blocks(image, self.config.hsc.block)
        settings = self.config.sift
        scales = [sift.dense_sift(image, settings.step, size, root=settings.root) for size in settings.sizes]
        return LocalDescriptors(*map(np.concatenate, zip(*scales, strict=True)))

    def to_dict(self) -> EncoderRecord:
        config = self.config.to_dict()
        # The atoms are stored, and a path may identify the user.
        for table, key in (("sift", "codebook"), ("hsc", "codebook"), ("hsc", "dictionary")):
            if key in config[table]:
                config[table][key] = Path(config[table][key]).name
        cells: CellsRecord | None = None
        if self.cells:
            cells = {"feature": serialize_feature(self.cells.feature), "mean": self.cells.mean}
        return {"config": config, "codebooks": self.codebooks, "cells": cells}

    @classmethod
    def from_dict(cls, record: EncoderRecord) -> Self:
        config, codebooks = ClassifierConfig.model_validate(record["config"]), record["codebooks"]
        if codebooks.keys() != config.coding_settings.keys() or not all(atoms.size for atoms in codebooks.values()):
            raise InputError("a codebook is empty or missing, or belongs to no descriptor")
        cells = None
        if record["cells"]:
            feature = build_feature(record["cells"]["feature"])
            cells = CellExtractor(feature, validate_array(record["cells"]["mean"], "cells.mean", (feature.channels,)))
        elif "hsc" in codebooks:
            raise InputError("the hsc descriptor has no cell projection")
        return cls(config, codebooks, cells)


def _compute_colour_codes(image: np.ndarray) -> ImageCodes:
    """Code every second pixel along each axis as a one-hot vector of its bin in the RGB cube."""
    red, green, blue = np.moveaxis(image[::2, ::2] // (256 // COLOUR_BINS), 2, 0)
    bins = (red.astype(np.int32) * COLOUR_BINS + green) * COLOUR_BINS + blue
    positions = build_grid_positions(*((np.arange(length) + 0.5) / length for length in bins.shape))
    one_hot = SparseCodes(np.ones(bins.size, np.int32), bins.ravel(), np.ones(bins.size, np.float32))
    return ImageCodes(one_hot, COLOUR_BINS**3, positions)
