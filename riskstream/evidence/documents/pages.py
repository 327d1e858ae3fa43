"""Decodes a PNG, JPEG or PDF into grey pages. Limits are checked first, on the headers."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice

import numpy as np
import pypdfium2 as pdfium
from numpy.typing import NDArray
from PIL import Image, ImageOps

from riskstream.core.project.sections.evidence_documents import ReaderSettings
from riskstream.evidence.documents.fields import BadDocumentError

Pixels = NDArray[np.uint8]
_SIDE = 2000
"""The longer side of a rendered page: about 170 dots an inch for A4."""
_PAGE_DPI = 150
_SIGNATURES = b"\x89PNG", b"\xff\xd8"
_DEFLATED = re.compile(rb"/Filter\s*\[?\s*/FlateDecode[^<>]{0,200}>>\s*stream\r?\n(?!\s*endstream)")
"""What comes before the bytes of a compressed stream that is not empty."""
_CHECKED_STREAMS, _CHECKED_BYTES = 1000, 65_536


def count_pages(content: bytes, limits: ReaderSettings) -> int:
    if _is_image(content, limits):
        return 1
    with _pdf(content, limits) as document:
        return len(document)


def decode(content: bytes, limits: ReaderSettings) -> Iterator[Pixels]:
    """Yields a file's pages.

    A PDF is rendered. Its text layer need not be what a person sees, so it is never read.
    """
    if _is_image(content, limits):
        yield _image(content, limits)
        return
    with _pdf(content, limits) as document:
        for page in document:
            width, height = page.get_size()
            images = list(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
            sizes = [image.get_px_size() for image in images]
            sizes.append((width * _PAGE_DPI / 72, height * _PAGE_DPI / 72))
            if max(across * down for across, down in sizes) > limits.max_pixels:
                raise BadDocumentError("too_many_pixels")
            bitmap = page.render(_SIDE / max(width, height), grayscale=True)
            pixels = np.array(bitmap.to_pil().convert("L"))
            if pixels.min() == pixels.max():
                _refuse_damage(content, images)
            yield pixels


def _refuse_damage(content: bytes, images: list[pdfium.PdfImage]) -> None:
    """Raises if a page may be empty only because the file is damaged.

    PDFium draws nothing of what it cannot decode, and does not say so. Were such a page skipped as
    blank, an earlier page's balance would pass for the closing one.
    """
    for image in images:
        image.get_bitmap()
    for found in islice(_DEFLATED.finditer(content), _CHECKED_STREAMS):
        start = content[found.end() : found.end() + _CHECKED_BYTES]
        try:
            zlib.decompressobj().decompress(start, _CHECKED_BYTES)
        except zlib.error:
            raise BadDocumentError("corrupt") from None


def _is_image(content: bytes, limits: ReaderSettings) -> bool:
    """Tells an image from a PDF, and refuses a file that is neither or is too large."""
    if len(content) > limits.max_bytes:
        raise BadDocumentError("too_many_bytes")
    if content.startswith(_SIGNATURES):
        return True
    if b"%PDF-" not in content[:1024]:
        raise BadDocumentError("unsupported" if content else "blank")
    return False


@contextmanager
def _pdf(content: bytes, limits: ReaderSettings) -> Iterator[pdfium.PdfDocument]:
    try:
        with closing(pdfium.PdfDocument(content)) as document:
            if pdfium.raw.FPDF_GetSecurityHandlerRevision(document) != -1:
                raise BadDocumentError("encrypted")
            if len(document) > limits.max_pages:
                raise BadDocumentError("too_many_pages")
            yield document
    except (pdfium.PdfiumError, ValueError, ZeroDivisionError) as error:
        locked = pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY
        is_locked = getattr(error, "err_code", None) in locked
        raise BadDocumentError("encrypted" if is_locked else "corrupt") from None


def _image(content: bytes, limits: ReaderSettings) -> Pixels:
    Image.MAX_IMAGE_PIXELS = None  # The project's own limit takes its place.
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG"))
        if image.width * image.height > limits.max_pixels:
            raise BadDocumentError("too_many_pixels")
        image.draft("L", (_SIDE * 3 // 4, _SIDE * 3 // 4))
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return np.asarray(image.convert("L").reduce(max(1, max(image.size) // _SIDE)))
    except (OSError, SyntaxError, ValueError, EOFError):
        raise BadDocumentError("corrupt") from None
