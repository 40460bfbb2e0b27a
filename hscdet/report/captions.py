"""Drawing text in any script.

OpenCV's built-in font covers Latin, Cyrillic, Hebrew and Arabic. Other text is drawn in an installed font that has its
glyphs, or else as Unicode escapes, so that different captions never look the same.
"""

import threading
from functools import cache, lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hscdet.runtime.progress import log

type Colour = tuple[int, int, int]

BUILT_IN_FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_PIXELS_PER_SCALE = 30  # the size of an installed font that matches the built-in one at scale 1
NONCHARACTER = "\uffff"  # every font draws it as its replacement glyph
# Fonts with wide coverage on Linux, macOS and Windows. Pillow searches the system's font directories for them.
FONT_FILES = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "NotoSansDevanagari-Regular.ttf",
    "NotoSansThai-Regular.ttf",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "FreeSerif.ttf",
    "Arial Unicode.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Nirmala.ttc",
    "LeelawUI.ttf",
)

_font_lock = threading.Lock()  # a FreeType face is not thread-safe


def draw_caption(canvas: np.ndarray, text: str, corner: tuple[int, int], colour: Colour, weight: int) -> None:
    """Draw black `text` on a rectangle of `colour`, inside `canvas`.

    Args:
        corner: The preferred x and y of the rectangle's bottom left corner.
        weight: The line width of the drawing, with which the text grows.
    """
    scale = 0.25 + 0.15 * weight
    missing_characters = "".join(character for character in text if not _has_built_in_glyph(character))
    if missing_characters:
        with _font_lock:
            font = _find_font(missing_characters)
            mask = _render_text(text, font.font_variant(size=round(FONT_PIXELS_PER_SCALE * scale))) if font else None
        if mask is not None:
            left, bottom = _draw_background(canvas, corner, mask.shape, colour)
            region = canvas[bottom - len(mask) : bottom, left + 2 : left + 2 + mask.shape[1]]
            region[:] = region * (1 - mask[: region.shape[0], : region.shape[1], None] / 255)
            return
        text = "".join(character if _has_built_in_glyph(character) else ascii(character)[1:-1] for character in text)
    (width, ascent), descent = cv2.getTextSize(text, BUILT_IN_FONT, scale, 1)
    left, bottom = _draw_background(canvas, corner, (ascent + descent, width), colour)
    origin = left + 2, bottom - descent
    cv2.putText(canvas, text, origin, BUILT_IN_FONT, scale, (0, 0, 0), max(weight // 3, 1), cv2.LINE_AA)


def _draw_background(
    canvas: np.ndarray, corner: tuple[int, int], text_shape: tuple[int, ...], colour: Colour
) -> tuple[int, int]:
    """Fill the caption's rectangle, and return its bottom left corner."""
    height, width = text_shape
    left, bottom = max(min(corner[0], canvas.shape[1] - width - 4), 0), max(corner[1], height + 2)
    cv2.rectangle(canvas, (left, bottom - height - 2), (left + width + 3, bottom), colour, cv2.FILLED)
    return left, bottom


@cache
def _has_built_in_glyph(character: str) -> bool:
    if not character.isprintable():
        return False
    if character.isascii():
        return True
    glyph, replacement = (
        cv2.putText(np.zeros((48, 48), np.uint8), text, (8, 32), BUILT_IN_FONT, 1, 255)
        for text in (character, NONCHARACTER)
    )
    return not np.array_equal(glyph, replacement)


@lru_cache(maxsize=4096)
def _find_font(characters: str) -> ImageFont.FreeTypeFont | None:
    """Return an installed font that has `characters` and the digits of a score."""
    if characters.isprintable():
        for font in filter(None, map(_load_font, FONT_FILES)):
            replacement = _render_text(NONCHARACTER, font)
            if not any(np.array_equal(_render_text(character, font), replacement) for character in f"{characters}0a"):
                return font
    log.warning("No installed font has glyphs for %r, so captions show Unicode escapes", characters)
    return None


@cache
def _load_font(file_name: str) -> ImageFont.FreeTypeFont | None:
    try:
        return ImageFont.truetype(file_name, FONT_PIXELS_PER_SCALE)
    except OSError:
        return None


def _render_text(text: str, font: ImageFont.FreeTypeFont) -> np.ndarray:
    """Return the coverage of `text` from 0 to 255, with a margin of one pixel."""
    left, top, right, bottom = map(round, font.getbbox(text))
    mask = Image.new("L", (right - left + 2, bottom - top + 2))
    ImageDraw.Draw(mask).text((1 - left, 1 - top), text, 255, font)
    return np.asarray(mask)
