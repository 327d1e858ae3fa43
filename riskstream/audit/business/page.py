"""A business report as HTML: a part for the console's page, or one self-contained file."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from riskstream.audit.business.charts import charts
from riskstream.audit.business.figures import BusinessReport
from riskstream.audit.business.tables import headlines, tables

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)


def report_body(report: BusinessReport) -> Markup:
    parts = {"headlines": headlines(report), "charts": charts(report), "tables": tables(report)}
    return Markup(_templates.get_template("body.html").render(report=report, **parts))


def report_file(report: BusinessReport) -> str:
    return _templates.get_template("file.html").render(report=report, body=report_body(report))
