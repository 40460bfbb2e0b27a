"""Converting arrays and PIL images to the package's one image format: contiguous, upright, opaque 8-bit RGB."""

import struct

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image

from hscdet.core.errors import DATA_ERRORS, InputError

MAX_PIXELS = 250_000_000
RANGE_TOLERANCE = 0.1  # filters such as bicubic resizing overshoot 0–1 slightly
SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
MIN_RANGE_FRACTION = 0.25  # samples that span less of their bit depth's range are stretched
OUTLIER_FRACTION = 0.001  # at each end of the histogram: dead and hot pixels
MAX_HISTOGRAM_SIDE = 1024
MIN_LIGHT_FOREGROUND = 224  # the mean level above which a foreground would be invisible on white

# For each EXIF orientation: whether to transpose the stored pixels, then to flip the columns, and to flip the rows.
ORIENTATION_TRANSFORMS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def check_size(height: int, width: int) -> None:
    """Raise `InputError` if an image of this size exceeds `MAX_PIXELS`."""
    if height * width > MAX_PIXELS:
        raise InputError(f"{width}×{height} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels")


def compute_reduced_shape(shape: tuple[int, ...], max_side: int | None) -> tuple[int, int]:
    """Return the height and width of `shape`, scaled down so that neither exceeds `max_side`."""
    longer_side = max(shape[:2])
    scale = min((max_side or longer_side) / longer_side, 1)
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize `image` to the height and width of `shape` by area averaging."""
    return image if image.shape[:2] == shape[:2] else cv2.resize(image, shape[1::-1], interpolation=cv2.INTER_AREA)


def reduce_image(image: np.ndarray, max_side: int | None) -> np.ndarray:
    """Scale `image` down so that neither side exceeds `max_side`."""
    return resize_image(image, compute_reduced_shape(image.shape, max_side))


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation in `image.info`, or 1 if it is missing or invalid, as viewers assume."""
    try:
        # The PNG plugin's override would decode the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (*DATA_ERRORS, struct.error, TypeError):
        return 1
    return int(orientation) if orientation in range(1, 9) else 1  # type: ignore[arg-type]


def orient_shape(shape: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Return the upright height and width of stored pixels of `shape`."""
    is_transposed, _, _ = ORIENTATION_TRANSFORMS[orientation]
    return (shape[1], shape[0]) if is_transposed else shape


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Transform stored `pixels` by an EXIF `orientation` from 1 to 8. The result is contiguous."""
    is_transposed, flip_columns, flip_rows = ORIENTATION_TRANSFORMS[orientation]
    if is_transposed:
        pixels = cv2.transpose(pixels)
    if flip_columns or flip_rows:
        pixels = cv2.flip(pixels, -1 if flip_columns and flip_rows else int(flip_columns))
    return np.ascontiguousarray(pixels)


def convert_to_rgb(image: ArrayLike | Image.Image) -> np.ndarray:
    """Convert an image to a `(height, width, 3)` uint8 array, without modifying it.

    Args:
        image: A PIL image, or a grey, RGB or RGBA array of 8 or 16 bits or of floats in 0–1.

    Raises:
        InputError: The shape, data type or value range is unsupported.
    """
    if isinstance(image, Image.Image):
        return _convert_pil_image(image)
    array = np.asarray(image)
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or array.size == 0 or array.dtype.kind not in "buif":
        raise InputError(
            f"an image is an array of numbers with shape (height, width) or (height, width, 3), "
            f"not {array.dtype} with shape {np.shape(image)}"
        )
    check_size(*array.shape[:2])
    colours = array[..., :3]
    is_16_bit = array.dtype.kind == "u" and array.itemsize == 2
    pixels = _scale_sensor_range(colours) if is_16_bit else _scale_nominal_range(colours)
    if array.shape[2] == 4:
        # Data of 8 bits in a 16-bit array has an 8-bit alpha channel too.
        alpha = array[..., 3] >> 8 if is_16_bit and array.max() > 255 else array[..., 3]
        pixels = _composite_on_background(pixels, _scale_nominal_range(alpha))
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)


def _convert_pil_image(image: Image.Image) -> np.ndarray:
    check_size(image.height, image.width)
    image.load()  # applies a TIFF's orientation, and reads the metadata that follows a PNG's pixels
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which `convert` would clip
        samples = np.asarray(image)
        is_unit_range = image.mode == "F" and samples.min() >= -RANGE_TOLERANCE and samples.max() <= 1 + RANGE_TOLERANCE
        if not is_unit_range:
            samples = _scale_sensor_range(samples)
    else:
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
        samples = np.asarray(image if image.mode == mode else image.convert(mode))
    return apply_orientation(convert_to_rgb(samples), get_orientation(image))


def _scale_nominal_range(samples: np.ndarray) -> np.ndarray:
    """Convert floats and booleans in 0–1, or integers in 0–255, to uint8."""
    if samples.dtype == np.uint8:
        return samples
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite(high - low):
        raise InputError("the image contains NaN or infinity")
    max_value, tolerance = (1, RANGE_TOLERANCE) if samples.dtype.kind in "bf" else (255, 0)
    if low < -tolerance or high > max_value + tolerance:
        raise InputError(f"a {samples.dtype} image must lie in 0–{max_value}, but this one spans {low:g} to {high:g}")
    return _stretch_range(samples, 0, max_value)


def _scale_sensor_range(samples: np.ndarray) -> np.ndarray:
    """Convert samples of unknown range to uint8.

    Samples that fill a usual bit depth keep their top 8 bits. A narrow band, as from a thermal camera, is stretched.
    """
    row_step, column_step = (side // MAX_HISTOGRAM_SIDE + 1 for side in samples.shape[:2])
    subset = samples[::row_step, ::column_step]
    is_integer = samples.dtype.kind != "f"
    if is_integer and subset.min() >= 0 and 255 < subset.max() <= 65535 and _is_widened_8_bit(subset):
        return _keep_top_bits(samples, 16)
    low, high = _estimate_value_range(subset)
    bit_depth = next((depth for depth in SENSOR_BIT_DEPTHS if low >= 0 and high < 2**depth), None)
    if is_integer and bit_depth and (high == low or high - low >= MIN_RANGE_FRACTION * 2**bit_depth):
        return _keep_top_bits(samples, bit_depth)
    return _stretch_range(samples, low, high if high > low else low + 1)


def _is_widened_8_bit(samples: np.ndarray) -> bool:
    """Return whether 16-bit `samples` were made from 8-bit ones, by repeating or shifting the byte."""
    first_row = samples[:1]  # rejects most images without a pass over all samples
    return any(not (first_row % factor).any() and not (samples % factor).any() for factor in (257, 256))


def _estimate_value_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the range of `samples` without outliers and without the usual markers for missing data."""
    finite_values = samples[np.isfinite(samples)]
    if finite_values.size == 0:
        raise InputError("the image contains only NaN or infinity")
    values = finite_values[(finite_values != 0) & (finite_values != 65535)]
    if values.size:
        low, high = np.quantile(values, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest").tolist()
        margin = (high - low) / 4  # restores the tails of the distribution, but not distant outliers
        if high > low:
            return max(low - margin, float(values.min())), min(high + margin, float(values.max()))
    return float(finite_values.min()), float(finite_values.max())


def _keep_top_bits(samples: np.ndarray, bit_depth: int) -> np.ndarray:
    return (samples >> (bit_depth - 8)).clip(0, 255).astype(np.uint8)


def _stretch_range(samples: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low`–`high` linearly to 0–255, and NaN to 0."""
    scaled = np.subtract(samples, low, dtype=np.float32)
    scaled *= 255 / (high - low)
    np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def _composite_on_background(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Composite RGB `pixels` on white, or on black if the foreground is itself nearly white."""
    if alpha.min() == 255:
        return pixels
    pixels, alpha = np.ascontiguousarray(pixels), np.ascontiguousarray(alpha)
    is_light = np.mean(cv2.mean(pixels, alpha)[:3]) >= MIN_LIGHT_FOREGROUND
    canvas = Image.new("RGB", alpha.shape[::-1], "black" if is_light else "white")
    canvas.paste(Image.fromarray(pixels), mask=Image.fromarray(alpha))
    return np.asarray(canvas)
