"""Opening image files with Pillow, including valid files that its defaults reject."""

import io
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from hscdet.core.errors import THIRD_PARTY_PARSER_ERRORS, InputError, wrap_read_errors
from hscdet.core.images import MAX_PIXELS, check_size
from hscdet.core.paths import PathLike
from hscdet.media.urls import get_display_name, parse_url

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_METADATA_CHUNKS = {b"eXIf", b"iCCP", b"iTXt", b"tEXt", b"zTXt"}
HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"}
UNDECODABLE_FORMATS = {"BUFR", "GRIB", "HDF5", "MPEG"}  # Pillow only identifies these
# Pillow's plugins and libheif report malformed data with all of these.
DECODER_ERRORS = (*THIRD_PARTY_PARSER_ERRORS, struct.error, RuntimeError, Image.DecompressionBombError)

_pixel_limit_lock = threading.Lock()


@contextmanager
def open_image(path: PathLike, embedded_content: bytes | None = None) -> Iterator[ImageFile.ImageFile]:
    """Open an image without decoding it. An error in the block becomes an `InputError` that names `path`.

    `embedded_content` is an image that the file at `path` contains, to open in place of that file.
    """
    if parse_url(path):
        raise InputError(f"{get_display_name(path)}: is a URL, not an image file")
    with (
        wrap_read_errors(path, "image", *DECODER_ERRORS),
        Path(path).open("rb") if embedded_content is None else io.BufferedReader(io.BytesIO(embedded_content)) as file,
    ):
        content, metadata = _filter_png_metadata(file) if file.peek(8).startswith(PNG_SIGNATURE) else (file, {})
        try:
            image = _open_with_pixel_limit(content)
        except Image.UnidentifiedImageError:
            image = _open_heif(file)
        if image.format in UNDECODABLE_FORMATS:
            raise InputError(f"not a readable image: it is in the {image.format} format")
        if _is_raw_preview(image):
            raise InputError("not a readable image: it is a camera raw file; convert it to JPEG or TIFF")
        check_size(image.height, image.width)
        image.info.update(metadata)
        yield image


def _is_raw_preview(image: Any) -> bool:
    """Return whether Pillow opened only the thumbnail of a TIFF-based raw file, such as DNG or NEF."""
    tags = image.tag_v2 if image.format == "TIFF" else {}
    return tags.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in tags


def _open_with_pixel_limit(file: BinaryIO) -> ImageFile.ImageFile:
    """Open `file` under `MAX_PIXELS` instead of Pillow's limit, which is lower by default.

    Pillow's limit is a global of the host process. It is lifted only to parse a header that Pillow has just rejected.
    """
    try:
        return Image.open(file)
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        pass
    with _pixel_limit_lock:
        host_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            return Image.open(file)
        except Image.DecompressionBombError, Image.DecompressionBombWarning:
            raise InputError(f"is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
        finally:
            Image.MAX_IMAGE_PIXELS = host_limit


def _open_heif(file: BinaryIO) -> ImageFile.ImageFile:
    """Open a HEIF file without registering the plugin with the host's Pillow."""
    file.seek(0)
    header = file.read(12)
    if header[4:8] != b"ftyp" or header[8:] not in HEIF_BRANDS:
        raise InputError("not a readable image: it is empty, damaged or in an unknown format") from None
    from pillow_heif import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)


def _filter_png_metadata(file: BinaryIO) -> tuple[BinaryIO, dict[Any, Any]]:
    """Remove the metadata chunks for which Pillow would reject the PNG, such as text that inflates to over 1 MiB.

    Returns:
        The filtered file, and the remaining metadata. That includes the chunks after the pixel data, which Pillow reads
        only when it decodes the image.
    """
    parser = PngImagePlugin.PngStream(file)
    rejected_ranges = []
    start = file.seek(len(PNG_SIGNATURE))
    while len(header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", header)
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            break
        end = start + length + 12  # with the header and the checksum
        if chunk_type in PNG_METADATA_CHUNKS:
            try:
                parser.call(chunk_type, file.tell(), length)
            except ValueError, SyntaxError, OSError:
                rejected_ranges.append((start, end))
        start = file.seek(end)
    if not rejected_ranges:
        return file, parser.im_info

    filtered = io.BytesIO()
    file.seek(0)
    for start, end in rejected_ranges:
        filtered.write(file.read(start - file.tell()))
        file.seek(end)
    filtered.write(file.read())
    return filtered, parser.im_info
