"""Near-copy detection: adjacent video frames, and augmented, resized or re-encoded versions of one image.

A signature is a 16×16 grey thumbnail and the image's boxes. A k-d tree over rotation-invariant descriptors proposes
a few neighbours for each signature. A pair is a near copy if an affine warp aligns the thumbnails and, where there
are boxes, maps the boxes onto each other. The boxes tell apart different objects in front of a fixed camera, which
can be smaller than a thumbnail pixel.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from hscdet.core import boxes as geometry
from hscdet.core.errors import InputError

SIDE = 16  # of a thumbnail, in pixels
MIN_HALVED_SIDE = 256
MAX_GREY_LEVEL = 63  # six bits, so that stored signatures compress
MAX_BOXES = 48
BOX_BYTES = 5  # four coordinates and a hash of the label
MAX_STORED_SIGNATURES = 2000  # 0.5 to 1 MB of a model file

NEIGHBOUR_COUNT = 10
ANGLE_COUNT = 48
RING_RADII = 1.5, 3.0, 4.5, 6.0  # in thumbnail pixels; rotation fills the corners, so they are not sampled
HARMONIC_COUNT = 4
MIN_RING_CORRELATION, ALIGNED_RING_CORRELATION = 0.6, 0.93  # to try a refined warp, and an unrefined one
REFINED_COUNT = 2  # of an image's neighbours; refinement is the costliest step
ALIGNMENT_ITERATIONS = 4
MAX_SCALE_CHANGE = 1.25

MIN_CORRELATION_WITHOUT_BOXES = 0.99  # matching boxes are evidence too; without them, the thumbnails must suffice
EDGE_MARGIN = 0.1  # in thumbnail pixels


class Tolerance(NamedTuple):
    """The similarity that two aligned images with boxes need to be near copies."""

    min_correlation: float
    min_iou: float
    min_matched_fraction: float


# A false match removes an image from a test set, but only constrains a validation split, so splits use LOOSE.
STRICT, LOOSE = Tolerance(0.92, 0.5, 1.0), Tolerance(0.88, 0.3, 0.75)


class _Signature(NamedTuple):
    thumbnail: np.ndarray  # (SIDE, SIDE) float32
    boxes: np.ndarray  # (n, 4) in thumbnail pixels
    label_hashes: np.ndarray  # (n,)
    spectrum: np.ndarray  # the Fourier transform of each ring of polar samples, which have zero mean and unit norm


class _Candidate(NamedTuple):
    query: int
    reference: int
    orientation: int  # the index of the best angle, plus ANGLE_COUNT if the image is flipped
    is_aligned: bool
    should_refine: bool


def compute_thumbnail(pixels: np.ndarray) -> bytes:
    """Reduce an 8-bit RGB image to `SIDE`×`SIDE` grey levels that span 0 to `MAX_GREY_LEVEL`."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    while min(grey.shape) >= MIN_HALVED_SIDE:  # area averaging is much faster by a factor of 2 than by any other
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    reduced = cv2.resize(grey, (4 * SIDE, 4 * SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    antialiased = cv2.GaussianBlur(reduced, (0, 0), 1.5)
    thumbnail = cv2.resize(antialiased, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    scale = MAX_GREY_LEVEL / max(float(np.ptp(thumbnail)), 1)
    return np.rint((thumbnail - thumbnail.min()) * scale).astype(np.uint8).tobytes()


def build_signature(thumbnail: bytes, relative_boxes: np.ndarray, labels: Sequence[str] | np.ndarray) -> str:
    """Encode a thumbnail and its image's `(n, 4)` boxes, given as fractions of the image's size, as ASCII text."""
    largest = np.argsort(-geometry.compute_areas(relative_boxes), kind="stable")[:MAX_BOXES]
    corners = relative_boxes[largest].clip(0, 1) * 255
    label_hashes = [zlib.crc32(labels[index].encode(errors="replace")) % 256 for index in largest]
    rows = np.column_stack([np.floor(corners[:, :2]), np.ceil(corners[:, 2:]), label_hashes])
    return base64.b64encode(thumbnail + rows.astype(np.uint8).tobytes()).decode()


def compute_signature(pixels: np.ndarray) -> str:
    """Compute the signature of an 8-bit RGB image that has no boxes."""
    return build_signature(compute_thumbnail(pixels), np.empty((0, 4)), [])


def select_signatures(signatures: Sequence[str]) -> list[str]:
    """Select the signatures that a model stores: the distinct ones, evenly thinned to `MAX_STORED_SIGNATURES`."""
    distinct = list(dict.fromkeys(signatures))
    count = min(len(distinct), MAX_STORED_SIGNATURES)
    return sorted(distinct[index * len(distinct) // count] for index in range(count))


def find_near_copies(
    signatures: Sequence[str], reference_signatures: Sequence[str], tolerance: Tolerance = STRICT
) -> np.ndarray:
    """Return a boolean array that is true for each of `signatures` with a near copy in `reference_signatures`.

    Raises:
        InputError: A signature is malformed.
    """
    queries = [_decode_signature(signature) for signature in signatures]
    references = [_decode_signature(signature) for signature in dict.fromkeys(reference_signatures)]
    has_copy = np.zeros(len(queries), bool)
    for candidate in _propose_candidates(queries, references):
        query, reference = candidate.query, candidate.reference
        has_copy[query] = has_copy[query] or _is_near_copy(queries[query], references[reference], candidate, tolerance)
    return has_copy


def group_near_copies(signatures: Sequence[str]) -> np.ndarray:
    """Return a group id for each signature. Signatures that a chain of near copies connects share an id."""
    from scipy.cluster.hierarchy import DisjointSet

    distinct_indices = {signature: index for index, signature in enumerate(dict.fromkeys(signatures))}
    decoded = [_decode_signature(signature) for signature in distinct_indices]
    groups = DisjointSet(range(len(decoded)))
    for candidate in _propose_candidates(decoded, decoded):
        first, second = candidate.query, candidate.reference
        if not groups.connected(first, second) and _is_near_copy(decoded[first], decoded[second], candidate, LOOSE):
            groups.merge(first, second)
    return np.array([groups[distinct_indices[signature]] for signature in signatures], int)


def _decode_signature(signature: str) -> _Signature:
    try:
        values = np.frombuffer(base64.b64decode(signature), np.uint8)
        thumbnail = values[: SIDE * SIDE].reshape(SIDE, SIDE).astype(np.float32)
        rows = values[SIDE * SIDE :].reshape(-1, BOX_BYTES)[:MAX_BOXES]
    except ValueError as error:
        raise InputError(f"malformed image signature {signature[:20]!r}: {error}") from error
    rings = cv2.remap(thumbnail, *_build_polar_grid(), cv2.INTER_LINEAR)
    return _Signature(thumbnail, rows[:, :4] * (SIDE / 255), rows[:, 4], np.fft.rfft(_normalize_values(rings)))


@cache
def _build_polar_grid() -> tuple[np.ndarray, np.ndarray]:
    points = np.outer(RING_RADII, np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT))
    centre = (SIDE - 1) / 2
    return (centre + points.real).astype(np.float32), (centre + points.imag).astype(np.float32)


def _normalize_values(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean()
    return centred / max(float(np.linalg.norm(centred)), 1e-3)


def _compute_descriptor(signature: _Signature) -> np.ndarray:
    """Compute a vector that rotations and flips preserve: each ring's harmonic magnitudes, and box statistics."""
    spectrum = signature.spectrum[:, :HARMONIC_COUNT] / ANGLE_COUNT**0.5
    box_statistics = np.zeros(3)
    if len(signature.boxes):
        offsets = geometry.compute_centres(signature.boxes) / SIDE - 0.5
        sizes = np.sqrt(np.abs(geometry.compute_areas(signature.boxes))) / SIDE
        box_statistics[:] = np.hypot(*offsets.T).mean(), np.hypot(*offsets.mean(axis=0)), sizes.mean()
    return np.concatenate([spectrum[:, 0].real, np.abs(spectrum[:, 1:]).ravel(), box_statistics])


def _propose_candidates(queries: list[_Signature], references: list[_Signature]) -> Iterator[_Candidate]:
    """Yield each query's approximate nearest references whose rings correlate under a rotation or flip."""
    from scipy.spatial import KDTree

    if not queries or not references:
        return
    tree = KDTree([_compute_descriptor(reference) for reference in references])
    descriptors = tree.data if queries is references else [_compute_descriptor(query) for query in queries]
    ranks = list(range(1, min(NEIGHBOUR_COUNT, len(references)) + 1))
    reference_spectra = np.array([reference.spectrum for reference in references])
    for query, neighbours in enumerate(tree.query(descriptors, ranks, eps=2)[1]):
        if queries is references:
            neighbours = neighbours[neighbours != query]
        spectra = np.stack([queries[query].spectrum.conj(), queries[query].spectrum])  # unflipped and flipped
        cross_spectra = (reference_spectra[neighbours, None] * spectra).sum(axis=2)
        correlations = np.fft.irfft(cross_spectra).reshape(len(neighbours), 2 * ANGLE_COUNT)
        peaks, orientations = correlations.max(axis=1), correlations.argmax(axis=1)
        for rank, index in enumerate(np.argsort(-peaks, kind="stable").tolist()):
            should_refine = rank < REFINED_COUNT and peaks[index] >= MIN_RING_CORRELATION
            is_aligned = peaks[index] >= ALIGNED_RING_CORRELATION
            if should_refine or is_aligned:
                yield _Candidate(query, int(neighbours[index]), int(orientations[index]), is_aligned, should_refine)


def _is_near_copy(first: _Signature, second: _Signature, candidate: _Candidate, tolerance: Tolerance) -> bool:
    box_counts = len(first.boxes), len(second.boxes)
    if min(box_counts) < max(box_counts) / 2:
        return False
    if max(box_counts) == MAX_BOXES:  # the two signatures may hold different subsets of the boxes
        tolerance = tolerance._replace(min_matched_fraction=LOOSE.min_matched_fraction)
    min_correlation = tolerance.min_correlation if any(box_counts) else MIN_CORRELATION_WITHOUT_BOXES
    return any(
        _compute_detail_correlation(first.thumbnail, second.thumbnail, warp) >= min_correlation
        and _compute_matched_box_fraction(first, second, warp, tolerance.min_iou) >= tolerance.min_matched_fraction
        for warp in _estimate_warps(first, second, candidate)
    )


def _estimate_warps(first: _Signature, second: _Signature, candidate: _Candidate) -> Iterator[np.ndarray]:
    """Yield `(3, 3)` maps from `first`'s pixels to `second`'s: the best rotation or flip, then its refinement."""
    warp = _build_rigid_warp(candidate.orientation)
    if candidate.is_aligned:
        yield warp
    if candidate.should_refine and (refined := _refine_warp(first.thumbnail, second.thumbnail, warp)) is not None:
        yield refined


@cache
def _build_rigid_warp(orientation: int) -> np.ndarray:
    is_flipped, angle_index = divmod(orientation, ANGLE_COUNT)
    angle = 2 * np.pi * angle_index / ANGLE_COUNT
    warp = np.diag([1.0, -1.0 if is_flipped else 1.0, 1.0])
    warp[:2, :2] = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ warp[:2, :2]
    warp[:2, 2] = (SIDE - 1) / 2 * (1 - warp[:2, :2].sum(axis=1))
    return warp


def _refine_warp(first: np.ndarray, second: np.ndarray, warp: np.ndarray) -> np.ndarray | None:
    """Align by inverse compositional Lucas-Kanade, with a free gain and offset. Return `None` if it diverges.

    `cv2.findTransformECC` diverges on images this small once the corners are masked.
    """
    disc = _build_disc_mask()
    rows, columns = np.nonzero(disc)
    points = np.stack([columns, rows, np.ones(len(rows))])
    gradient_y, gradient_x = (gradient[disc] for gradient in np.gradient(first))
    jacobian = np.vstack([gradient_x * points, gradient_y * points, first[disc], points[2]])
    solver = np.linalg.solve(jacobian @ jacobian.T + 1e-3 * np.eye(8), jacobian)
    for _ in range(ALIGNMENT_ITERATIONS):
        solution = solver @ _warp_thumbnail(second, warp)[disc]
        if (gain := solution[6]) < 0.2:
            return None
        step = np.eye(3)
        step[:2] += solution[:6].reshape(2, 3) / gain
        if np.abs(step[:2, :2] - np.eye(2)).max() > 0.4:
            return None
        warp = warp @ np.linalg.inv(step)
    scales = np.linalg.svd(warp[:2, :2], compute_uv=False)
    return warp if scales[0] <= MAX_SCALE_CHANGE and scales[1] >= 1 / MAX_SCALE_CHANGE else None


def _warp_thumbnail(thumbnail: np.ndarray, warp: np.ndarray) -> np.ndarray:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(thumbnail, warp[:2], (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)


@cache
def _build_disc_mask() -> np.ndarray:
    offsets = np.arange(SIDE) - (SIDE - 1) / 2
    return np.hypot(offsets[:, None], offsets) <= RING_RADII[-1]


def _compute_detail_correlation(first: np.ndarray, second: np.ndarray, warp: np.ndarray) -> float:
    """Correlate high-passed thumbnails. Low frequencies alone, such as sky above ground, are common to many images."""
    disc = _build_disc_mask()
    weights = disc.astype(np.float32)
    local_weights = cv2.GaussianBlur(weights, (5, 5), 1.2)[disc]
    first_detail, second_detail = (
        _normalize_values(image[disc] - cv2.GaussianBlur(image * weights, (5, 5), 1.2)[disc] / local_weights)
        for image in (first, _warp_thumbnail(second, warp))
    )
    return float(first_detail @ second_detail)


def _compute_matched_box_fraction(first: _Signature, second: _Signature, warp: np.ndarray, min_iou: float) -> float:
    """Compute the fraction of both images' boxes that overlap a box of the same class in the other image.

    An unmatched box does not count if the other image's edge cuts it: a crop or a moving object explains it.
    """
    if not len(first.boxes):
        return 1.0
    # A rotated export has enlarged boxes, and either image may be that export, so both directions are compared.
    first_warped, second_warped = _warp_boxes(first.boxes, warp), _warp_boxes(second.boxes, np.linalg.inv(warp))
    matches = geometry.compute_iou(first_warped[:, None], second.boxes) >= min_iou
    matches |= geometry.compute_iou(first.boxes[:, None], second_warped) >= min_iou
    matches &= first.label_hashes[:, None] == second.label_hashes
    if not matches.any():
        return 0.0
    is_matched = np.concatenate([matches.any(axis=1), matches.any(axis=0)])
    boxes_in_other_image = np.concatenate([first_warped, second_warped])
    is_inside = (np.abs(boxes_in_other_image - SIDE / 2) < SIDE / 2 - EDGE_MARGIN).all(axis=1)
    return float(is_matched[is_matched | is_inside].mean())


def _warp_boxes(boxes: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Return the bounding boxes of the warped boxes. `warp` maps pixel indices, which are coordinates minus 0.5."""
    linear, translation = warp[:2, :2], warp[:2, 2]
    centres = (geometry.compute_centres(boxes) - 0.5) @ linear.T + translation + 0.5
    return geometry.build_boxes(centres, geometry.compute_sizes(boxes) @ np.abs(linear).T)
