"""Real files, from the store through OCR to a decision."""

import io
import json
import random
from datetime import date

import pypdfium2 as pdfium
import pytest
from PIL import Image
from pyarrow.fs import FileSystem

from benchmarks.documents.contents import Truth
from benchmarks.documents.generator import draw, render, scanned, write_payslip
from benchmarks.documents.layouts import layouts
from riskstream.core.project.sections.evidence_documents import ReaderSettings
from riskstream.evidence.documents import extra
from riskstream.evidence.documents.fields import BadDocumentError
from riskstream.evidence.documents.reader import DocumentReader
from riskstream.evidence.documents.store import DocumentStore
from riskstream.evidence.scheduler import ToolScheduler
from tests.support.program import riskstream, write_project

PAID = date(2026, 3, 31)
PDF = draw(layouts("development")[0], Truth("Wei Chen", 2100.5, PAID), random.Random(0))
PAGE = render(PDF, 110)
LOCKED = PDF.replace(
    b"/Root", b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>/Root" % (b"o" * 32, b"u" * 32)
)
PROJECT = """
flows:
  loans:
    kind: credit
    roles: {id: id, time: at, applicant: person, amount: amount}
    evidence:
      documents: {store: uploads, files: files, declared: {name: name, amount: pay}}
"""


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def empty_pdf(pages, side=600):
    document = pdfium.PdfDocument.new()
    for _ in range(pages):
        document.new_page(side, side)
    document.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def reader():
    return DocumentReader(ReaderSettings(max_pages=2, max_pixels=5_000_000, max_bytes=5_000_000))


BAD = [
    ("blank", saved(Image.new("L", (800, 1100), 240))),
    ("blank", empty_pdf(1)),
    *(("rotated", saved(PAGE.rotate(a, expand=True, fillcolor=255))) for a in (30, 90, 180, 270)),
    ("corrupt", saved(PAGE)[:2000]),
    ("corrupt", PDF[:200]),
    ("encrypted", LOCKED),
    ("unsupported", saved(PAGE, "GIF")),
    ("too_many_bytes", PDF + bytes(5_000_000)),
    ("too_many_pages", empty_pdf(3)),
    ("too_many_pixels", saved(Image.new("1", (3000, 3000)))[:100]),
    ("too_many_pixels", empty_pdf(1, 14_000)),
    ("too_many_pixels", saved(Image.new("L", (3000, 3000)), "PDF", resolution=600)),
]


@pytest.mark.parametrize(("cause", "content"), BAD, ids=[cause for cause, _ in BAD])
def test_a_bad_document_goes_to_review_with_its_cause(reader, cause, content):
    document = reader.read(content)
    assert document.cause == cause
    assert [field.gate for field in document.fields.values()] == ["review"] * 3


def test_a_spoiled_statement_is_read(reader):
    content, truth = scanned(layouts("development")[5], 5)
    passed = [field.value for field in reader.read(content).fields.values() if field.gate == "pass"]
    assert passed == [truth.name, truth.amount, truth.date.isoformat()]


def test_text_that_a_pdf_does_not_show_is_not_read(reader):
    document = pdfium.PdfDocument(PDF)
    page = document[0]
    for item in page.get_objects():
        pdfium.raw.FPDFPageObj_SetFillColor(item, 255, 255, 255, 255)
    page.gen_content()
    document.save(file := io.BytesIO())
    assert "Wei Chen" in pdfium.PdfDocument(file.getvalue())[0].get_textpage().get_text_bounded()
    assert reader.read(file.getvalue()).cause == "blank"


@pytest.mark.parametrize(
    ("budget", "deadline", "limits_s"),
    [
        ("", "", [12, 12, 16]),
        ("", "    deadline: 1s\n", [0.8, 1.6, 16]),
        ("", "    deadline: 5m\n", [60, 60, 60]),
        ("budget: 500ms, ", "", [0.5, 1, 10]),
    ],
)
def test_the_time_limit_follows_the_deadline_unless_a_budget_is_set(
    tmp_path, budget, deadline, limits_s
):
    text = PROJECT.replace("store:", f"{budget}store:") + deadline
    flow = write_project(tmp_path, text).flow("loans")
    scheduler = ToolScheduler(flow.evidence, {}, deadline_us=flow.deadline_us)
    found = [scheduler.time_limit_s(flow.evidence.tools[0], pages) for pages in (1, 2, 20)]
    assert found == pytest.approx(limits_s)


def test_the_command_needs_no_project(tmp_path):
    write_payslip(file := tmp_path / "slip.jpg", "Wei Chen", 2100.5, PAID)
    fields = json.loads(riskstream(tmp_path, "documents", "read", file, "--json").out)["fields"]
    passed = {name: own["value"] for name, own in fields.items() if own["gate"] == "pass"}
    assert passed == {"name": "Wei Chen", "amount": 2100.5, "date": "2026-03-31"}


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(extra, "find_spec", lambda _: None)
    assert (
        "riskstream[documents]" in riskstream(tmp_path, "documents", "read", __file__, status=2).err
    )


def test_nothing_outside_a_folder_is_fetched(tmp_path):
    (root := tmp_path / "store").mkdir()
    (outside := tmp_path / "store.pdf").write_bytes(PDF)
    (root / "link.pdf").symlink_to(outside)
    for reference in (str(outside), "../store.pdf", "link.pdf", outside.as_uri(), "a\0", 7):
        with pytest.raises(BadDocumentError, match="refused"):
            DocumentStore(str(root), len(PDF)).fetch(reference)


def test_an_object_store_gives_only_what_is_under_its_prefix(s3_url):
    files, root = FileSystem.from_uri(s3_url)
    for path in (f"{root}/a.pdf", f"{root}2/a.pdf"):
        with files.open_output_stream(path) as stream:
            stream.write(PDF)
    store = DocumentStore(s3_url, len(PDF))
    assert store.fetch("a.pdf") == store.fetch(f"s3://{root}/a.pdf") == PDF
    for reference, words in ((f"s3://{root}2/a.pdf", "refused"), ("b.pdf", "missing")):
        with pytest.raises(BadDocumentError, match=words):
            store.fetch(reference)
    with pytest.raises(BadDocumentError, match="bytes"):
        DocumentStore(s3_url, 10).fetch("a.pdf")


@pytest.mark.slow
def test_only_an_application_that_its_payslip_bears_out_avoids_review(tmp_path):
    write_project(tmp_path, PROJECT)
    (tmp_path / "uploads").mkdir()
    (tmp_path / "uploads/a.pdf").write_bytes(PDF)
    honest = {"at": "2026-04-05T10:00:00Z", "amount": 900, "name": "Wei Chen", "pay": 2100}
    other = {"name": "Mei Khan", "pay": 3000, "at": "2026-09-05T10:00:00Z"}
    changes = [{"files": "a.pdf"}, {"files": ["a.pdf", "../a.pdf"]}, {}, {"files": "a.pdf"} | other]
    rows = [{"id": f"a{n}", "person": f"p{n}"} | honest | own for n, own in enumerate(changes)]
    (file := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    riskstream(tmp_path, "score", "loans", file, "-o", tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["outcome"] for line in lines] == ["approve", *["review"] * 3]
    assert "refused" in lines[1]
    assert "no document" in lines[2]
    assert all(words in lines[3] for words in ("another name", "declared pay", "90 days old"))
