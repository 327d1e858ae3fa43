"""PDFs of several pages: fields on later ones, the limits, and files that cannot be read whole."""

import io
import random
from dataclasses import replace
from datetime import date

import pypdfium2 as pdfium
import pytest

from benchmarks.documents.contents import Truth
from benchmarks.documents.generator import draw, render
from benchmarks.documents.layouts import layouts
from riskstream.core.project.sections.evidence_documents import ReaderSettings
from riskstream.evidence.documents.pages import count_pages
from riskstream.evidence.documents.reader import DocumentReader

LIMITS = ReaderSettings(max_pages=3)
TRUTH = Truth("Wei Chen", 2100.5, date(2026, 3, 31))
FIELDS = {"name": "Wei Chen", "amount": 2100.5, "date": "2026-03-31"}


def page(*rows):
    return draw(replace(layouts("development")[0], rows=rows), TRUTH, random.Random(0))


def bound(*pages):
    document = pdfium.PdfDocument.new()
    for own in pages:
        document.import_pages(pdfium.PdfDocument(own))
    document.save(file := io.BytesIO())
    return file.getvalue()


def scan(*pages):
    first, *others = (render(own, 100) for own in pages)
    first.save(file := io.BytesIO(), "PDF", save_all=True, append_images=others, resolution=100)
    return file.getvalue()


def with_last_stream_zeroed(content):
    start = content.rindex(b">>stream\r\n") + len(b">>stream\r\n")
    end = content.index(b"endstream", start)
    return content[:start] + bytes(end - start) + content[end:]


def with_last_picture_zeroed(content):
    start = content.rindex(b"\xff\xd8\xff")
    end = content.index(b"endstream", start)
    return content[:start] + bytes(end - start) + content[end:]


HEAD = page("50 Employee name: | 150 {name}", "50 Pay date: | 150 {date}")
PAY = page("50 Gross pay | 300> {gross}", "50* Net pay | 300>* {amount}")
BLANK, FOOTER = page(), page("270 Page 3 of 3")
OPENING = page(
    "50 Account holder: | 150 {name}",
    "50 Statement date: | 150 {date}",
    "50 Closing balance | 300> 9,870.00",
)
CLOSING = page("50 Opening balance | 300> 9,870.00", "50 Closing balance | 300> {amount}")
LOCK = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>/Root" % (b"o" * 32, b"u" * 32)


@pytest.fixture(scope="module")
def reader():
    return DocumentReader(LIMITS)


def passed(document):
    return {name: own.value for name, own in document.fields.items() if own.gate == "pass"}


@pytest.mark.parametrize(
    ("content", "pages"),
    [(bound(HEAD, BLANK, PAY), 3), (scan(PAY, HEAD, FOOTER), 3), (bound(OPENING, CLOSING), 2)],
    ids=["after a blank page", "scanned", "the last balance"],
)
def test_fields_are_found_on_later_pages(reader, content, pages):
    document = reader.read(content)
    assert passed(document) == FIELDS
    assert document.pages == count_pages(content, LIMITS) == pages


def test_a_page_of_one_line_is_read_and_may_dispute_the_pay(reader):
    document = reader.read(bound(HEAD, PAY, page("50* Net pay | 300>* 1,900.00")))
    assert passed(document).keys() == {"name", "date"}


STATEMENT = bound(OPENING, CLOSING)
UNREADABLE = {
    "one page too many": ("too_many_pages", bound(HEAD, PAY, BLANK, BLANK)),
    "a password": ("encrypted", STATEMENT.replace(b"/Root", LOCK)),
    "cut short": ("corrupt", STATEMENT[: len(STATEMENT) * 2 // 3]),
    "a page is lost": ("corrupt", STATEMENT.replace(b"/Count 2", b"/Count 3")),
    "a page's text is damaged": ("corrupt", with_last_stream_zeroed(STATEMENT)),
    "a page's scan is damaged": ("corrupt", with_last_picture_zeroed(scan(OPENING, CLOSING))),
}


@pytest.mark.parametrize(("cause", "content"), UNREADABLE.values(), ids=UNREADABLE)
def test_no_field_is_taken_from_a_pdf_that_cannot_be_read_whole(reader, cause, content):
    document = reader.read(content)
    assert (document.cause, passed(document)) == (cause, {})
