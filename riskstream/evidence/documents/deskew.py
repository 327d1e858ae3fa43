"""Deskews a page and measures its print, so that the detector can be shown few pixels."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from riskstream.evidence.documents.fields import BadDocumentError
from riskstream.evidence.documents.pages import Pixels

MAX_SKEW = 15
_WORKING_SIDE = 1200
_FEWEST_MARKS = 5
_SMALLEST_SIDE = 16
_FULL_PAGE, _ONE_LINE = 99.95, 99.998
"""The percentile of darkness that is surely ink, on a page with that much print."""


class DeskewedPage(NamedTuple):
    """A page that has been turned level, with the size and places of its print."""

    pixels: Pixels
    letter: float
    """The usual height of a letter."""
    marks: NDArray[Any]
    """The left, top, right and bottom of each patch of ink, without the ruled lines."""


def deskew(pixels: Pixels) -> DeskewedPage | None:
    """Turns a page level. Returns None for a blank one, and refuses a skew over `MAX_SKEW`."""
    scale = min(1.0, _WORKING_SIDE / max(pixels.shape))
    if min(pixels.shape) * scale < _SMALLEST_SIDE:
        return None
    small = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    ink = _ink(small, _FULL_PAGE)
    if len(_marks(ink)) < _FEWEST_MARKS:  # The letters of a lone line may have run together.
        ink = _ink(small, _ONE_LINE)
    if len(_marks(ink)) < _FEWEST_MARKS:
        return None
    angle = _skew(ink)
    if abs(angle) > 0.15:
        pixels = _turned(pixels, angle, int(np.median(pixels[::16, ::16])))
        ink = (_turned(ink * 255, angle, 0) > 127).astype(np.uint8)
    marks = _marks(ink) / scale
    if len(marks) < _FEWEST_MARKS:
        return None
    return DeskewedPage(pixels, float(np.percentile(marks[:, 3] - marks[:, 1], 65)), marks)


def _ink(pixels: NDArray[Any], percentile: float) -> NDArray[Any]:
    """Marks the pixels that are darker than the paper around them, whatever the lighting."""
    smooth = cv2.GaussianBlur(pixels, (3, 3), 0.7)
    depth = cv2.morphologyEx(smooth, cv2.MORPH_BLACKHAT, np.ones((13, 13), np.uint8))
    noise, darkest = np.percentile(depth[::2, ::2], (50, percentile))
    return np.asarray(depth > max(12, 2.5 * noise, noise + 0.3 * (darkest - noise)), np.uint8)


def _marks(ink: NDArray[Any]) -> NDArray[Any]:
    """Returns the bounds of each patch of ink that is neither a speck nor a ruled line."""
    left, top, width, height, area = cv2.connectedComponentsWithStats(ink)[2][1:].T
    is_print = (area >= 8) & (height >= 4) & (width < 40 * height)
    return np.asarray(np.stack([left, top, left + width, top + height], 1)[is_print])


def _skew(ink: NDArray[Any]) -> float:
    """Returns the angle, in degrees, at which the ink falls into the sharpest rows."""
    ys, xs = np.nonzero(ink)
    step = 1 + len(ys) // 6000
    ys, xs = ys[::step], xs[::step]
    # Without this jitter, the grid of pixels would itself look sharpest at no angle.
    heights = ys + np.random.default_rng(0).random(len(ys))

    def sharpness(angle: float) -> float:
        rows = heights * np.cos(np.radians(angle)) - xs * np.sin(np.radians(angle))
        counts = np.bincount(((rows - rows.min()) / 2).astype(int))
        return float(np.square(np.diff(counts, prepend=0, append=0)).sum())

    rough = max(np.arange(-60, 60.1, 0.5), key=sharpness)
    if abs(rough) > MAX_SKEW:
        raise BadDocumentError("rotated")
    return float(max(rough + np.arange(-0.4, 0.41, 0.1), key=sharpness))


def _turned(pixels: NDArray[Any], angle: float, paper: int) -> NDArray[Any]:
    height, width = pixels.shape
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    size = np.abs(turn[:, :2]) @ (width, height)
    turn[:, 2] += (size - (width, height)) / 2
    return cv2.warpAffine(pixels, turn, (int(size[0]), int(size[1])), borderValue=(paper,))
