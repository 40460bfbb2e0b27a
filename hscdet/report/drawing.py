"""Drawing boxes and heat maps on images."""

import zlib

import cv2
import numpy as np

from hscdet.core.detections import Detections
from hscdet.report.captions import Colour, draw_caption

# Okabe and Ito's palette, which remains distinguishable with the common colour vision deficiencies.
PALETTE: list[Colour] = [(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (204, 121, 167), (213, 94, 0)]
PIXELS_PER_LINE_WEIGHT = 400  # of the image's longer side


def draw_box(
    canvas: np.ndarray, box: np.ndarray | list[float], colour: Colour, caption: str = "", thickness: int = 0
) -> None:
    """Draw a box and its caption in place. The text, and the line if `thickness` is 0, scale with `canvas`."""
    weight = max(round(max(canvas.shape[:2]) / PIXELS_PER_LINE_WEIGHT), 1)
    x1, y1, x2, y2 = (round(value) for value in box)
    cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colour, thickness or max(weight, 2))
    if caption:
        draw_caption(canvas, caption, (x1, y1), colour, weight)


def draw_detections(image: np.ndarray, detections: Detections) -> np.ndarray:
    """Return a copy of `image` with each detection's box, label and score. Higher scores are drawn on top."""
    canvas = image.copy()
    for box, score, label in reversed(list(detections.iterate_rows())):
        colour = PALETTE[zlib.crc32(label.encode(errors="backslashreplace")) % len(PALETTE)]
        draw_box(canvas, box, colour, f"{label} {score:.2f}")
    return canvas


def draw_heat_map(image: np.ndarray, heat_map: np.ndarray) -> np.ndarray:
    """Return a copy of `image` tinted by `heat_map`, in units of the threshold: yellow just below 1, and red above."""
    heat_map = cv2.resize(heat_map.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    opacity = ((heat_map - 0.8) * 2.5).clip(0, 0.55)
    tint = np.zeros_like(image)
    tint[..., 0] = 255
    tint[..., 1] = ((1.05 - heat_map) * 1200).clip(0, 220)
    return cv2.blendLinear(tint, image, opacity, 1 - opacity)
