"""Reading and writing image files."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageFile

from hscdet.core.errors import InputError
from hscdet.core.images import apply_orientation, check_size, convert_to_rgb, get_orientation, orient_shape
from hscdet.core.paths import PathLike
from hscdet.media.image_files import PNG_SIGNATURE, open_image
from hscdet.runtime.progress import log
from hscdet.storage.files import replace_atomically

JPEG_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg"}
IMAGE_SUFFIXES = JPEG_SUFFIXES | set(
    ".apng .avif .bmp .gif .heic .heif .hif .j2k .jp2 .mpo .pbm .pgm .png .pnm .ppm .qoi .tga .tif .tiff .webp".split()  # noqa: SIM905
)
# In other formats, further images are previews, depth maps or layers.
MULTI_FRAME_FORMATS = {"AVIF", "GIF", "HEIF", "PNG", "TIFF", "WEBP"}
TIFF_AUXILIARY_PAGE_FLAGS = 0b101  # NewSubfileType: a reduced-resolution copy, or a transparency mask
PNG_HEADER_BYTES = 1 << 16
JPEG_START_OF_SCAN, JPEG_END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
JPEG_MAX_BLOCK_HEIGHT = 16


class Header(NamedTuple):
    """What an image file's header states."""

    shape: tuple[int, int]  # upright height and width
    orientation: int  # EXIF orientation: 1 is upright, and 5 to 8 exchange width and height


def is_image_file(path: Path) -> bool:
    """Return whether the content of `path` is in a supported image format."""
    try:
        with open_image(path):
            return True
    except InputError:
        return False


def read_header(path: PathLike) -> Header:
    """Read the shape and orientation that `read_image` would use, without decoding the pixels."""
    with open_image(path) as image:
        shape, orientation = (image.height, image.width), get_orientation(image)
        is_upright = image.format == "TIFF"  # Pillow has already applied the orientation to the size
        return Header(shape if is_upright else orient_shape(shape, orientation), orientation)


def read_image(path: PathLike) -> np.ndarray:
    """Decode an image file as a viewer shows it, to a `(height, width, 3)` uint8 RGB array.

    Of a multi-frame file, only the first frame is decoded, with a warning.

    Raises:
        InputError: The file is unreadable or too large.
    """
    return read_image_and_orientation(path)[0]


def read_image_and_orientation(path: PathLike) -> tuple[np.ndarray, int]:
    """Return the result of `read_image`, and the EXIF orientation that was applied."""
    with open_image(path) as image:
        if (frame_count := len(_list_frame_indices(image))) > 1:
            _warn_about_unread_frames(os.fspath(path), frame_count)
        orientation = get_orientation(image)  # decoding a TIFF removes it
        return _decode_frame(image, path), orientation


def load_pixels(image: ArrayLike | Image.Image | PathLike) -> np.ndarray:
    """Convert an array, a PIL image or an image file to a `(height, width, 3)` uint8 RGB array."""
    return read_image(image) if isinstance(image, str | os.PathLike) else convert_to_rgb(image)


def count_image_frames(path: Path) -> int:
    """Count the pages or animation frames of an image file. An unreadable file counts as 1."""
    if path.suffix.lower() in JPEG_SUFFIXES or not path.is_file():
        return 1
    try:
        with path.open("rb") as file:
            header = file.read(PNG_HEADER_BYTES)
        if header.startswith(PNG_SIGNATURE) and b"IDAT" in header and b"acTL" not in header:
            return 1  # opening a PNG scans all its chunks, and an animation declares itself before the pixel data
        with open_image(path) as image:
            return len(_list_frame_indices(image))
    except InputError, OSError:
        return 1


def read_image_frames(path: Path) -> Iterator[tuple[np.ndarray, float | None]]:
    """Yield the pixels of each page or animation frame, and its duration in seconds if it has one."""
    with open_image(path) as image:
        for frame_index in _list_frame_indices(image):
            image.seek(frame_index)
            pixels = _decode_frame(image, path)
            milliseconds = image.info.get("duration")
            yield pixels, milliseconds / 1000 if milliseconds else None


def write_image(path: Path, image: np.ndarray) -> None:
    """Write RGB pixels atomically, in the format of the suffix of `path`."""
    with replace_atomically(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, quality=92, compress_level=1)


@contextmanager
def open_page_writer(path: Path) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends RGB pixels to a multi-page TIFF, which is written atomically."""
    from PIL.TiffImagePlugin import AppendingTiffWriter

    class PageWriter(AppendingTiffWriter):
        def close(self) -> None:
            """Do nothing: `newFrame` completes each page, and the finalizer runs after the file is closed."""

    with replace_atomically(path) as temporary_path, temporary_path.open("w+b") as file, PageWriter(file) as writer:

        def append_page(pixels: np.ndarray) -> None:
            Image.fromarray(pixels).save(writer, "TIFF", compression="tiff_adobe_deflate")
            writer.newFrame()

        yield append_page


@lru_cache(maxsize=4096)  # training reads an image many times
def _warn_about_unread_frames(path: str, frame_count: int) -> None:
    log.warning("%s: only the first of its %d frames is read; `detect` reads all of them", path, frame_count)


def _list_frame_indices(image: Any) -> list[int]:
    """List the frames that a viewer shows, leaving `image` at its current frame."""
    if image.format not in MULTI_FRAME_FORMATS or not image.is_animated:
        return [image.tell()]
    if image.format != "TIFF":
        return list(range(image.n_frames))
    frame_indices = [0]
    for frame_index in range(1, image.n_frames):
        image.seek(frame_index)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & TIFF_AUXILIARY_PAGE_FLAGS:
            frame_indices.append(frame_index)
    image.seek(0)
    return frame_indices


def _decode_frame(image: ImageFile.ImageFile, path: PathLike) -> np.ndarray:
    check_size(image.height, image.width)
    if _has_16_bit_colour(image):
        return _decode_16_bit_colour(image, path)
    try:
        image.load()
    except OSError:
        if image.format in ("JPEG", "MPO") and (pixels := _decode_truncated_jpeg(path)) is not None:
            return apply_orientation(pixels, get_orientation(image))
        raise
    return convert_to_rgb(image)


def _has_16_bit_colour(image: Any) -> bool:
    """Return whether Pillow, which has no 16-bit colour mode, would discard the low byte of each sample."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    match image.format:
        case "PNG":
            return not image.is_animated and ";16" in image.tile[0].args
        case "PPM":
            return image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255
        case "TIFF":
            is_interleaved = image.tag_v2.get(ExifTags.Base.PlanarConfiguration, 1) == 1  # OpenCV reads no other
            return is_interleaved and image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))[0] == 16
    return False


def _decode_16_bit_colour(image: ImageFile.ImageFile, path: PathLike) -> np.ndarray:
    content, page_range = np.memmap(path, mode="r"), (image.tell(), image.tell() + 1)
    is_decoded, pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=page_range)
    if not is_decoded:
        raise InputError("not a readable image: its 16-bit pixel data is damaged")
    has_alpha = image.mode == "RGBA" and pages[0].shape[2] == 4
    pixels = convert_to_rgb(pages[0][..., [2, 1, 0, 3] if has_alpha else [2, 1, 0]])
    is_upright = image.format == "TIFF"  # OpenCV applies a TIFF's orientation under every flag
    return pixels if is_upright else apply_orientation(pixels, get_orientation(image))


def _decode_truncated_jpeg(path: PathLike) -> np.ndarray | None:
    """Decode the stored pixels of a JPEG that lacks only its last bytes. Return None if it lacks more."""
    content = Path(path).read_bytes()
    scan_header = content.rpartition(JPEG_START_OF_SCAN)[2]
    header_length = int.from_bytes(scan_header[:2])
    if not 0 < header_length <= len(scan_header) or scan_header[header_length - 1] & 0x0F:
        return None  # a progressive JPEG whose last scan still omits low bits
    with Image.open(io.BytesIO(content + JPEG_END_OF_IMAGE)) as image:
        pixels = np.asarray(image.convert("RGB"))
        fill_colour = Image.new(image.mode, (1, 1), (128,) * len(image.mode)).convert("RGB").getpixel((0, 0))
    # libjpeg fills missing blocks with level 128. Only the last row of blocks may be affected.
    row_index = max(len(pixels) - JPEG_MAX_BLOCK_HEIGHT - 2, 0)
    is_filled = np.abs(pixels[row_index, -4:] - np.array(fill_colour)).max() <= (image.mode == "CMYK")
    return None if is_filled else pixels
