"""Reads the `evidence.documents` section of a flow."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from riskstream.core.expressions.expression import Kind
from riskstream.core.project.sections import evidence_tools as tools
from riskstream.core.project.sections.evidence_tools import OutputSpec, Referral, ToolSpec
from riskstream.core.project.settings import Setting
from riskstream.core.times import DAY

DateOrder = Literal["auto", "day_first", "month_first"]
Cause = Literal[
    "absent", "refused", "not_found", "too_many_files", "too_many_bytes", "too_many_pages",
    "too_many_pixels", "unsupported", "corrupt", "encrypted", "blank", "rotated",
]  # fmt: skip
CAUSES: Mapping[Cause, str] = {
    "absent": "The application has no document",
    "refused": "A document's reference is refused, as it is not a path inside the store",
    "not_found": "A document is missing from the store",
    "too_many_files": "The application has more documents than the limit",
    "too_many_bytes": "A document is over the limit on bytes",
    "too_many_pages": "A document is over the limit on pages",
    "too_many_pixels": "A document is over the limit on pixels",
    "unsupported": "A document is corrupt, or not a PNG, JPEG or PDF",
    "corrupt": "A document is corrupt",
    "encrypted": "A document is encrypted",
    "blank": "A document is blank",
    "rotated": "A document is rotated",
}
_DAYS_AHEAD = 14
"""A payslip may be handed out before its pay date."""
_OUTPUTS = {
    "problem": OutputSpec(Kind.TEXT, "why a document could not be read", "rules"),
    "gate": OutputSpec(
        Kind.TEXT, "pass if every field of every document passed, else review", "rules"
    ),
    "pages": OutputSpec(Kind.NUMBER, "the number of pages read", "rules"),
    "confidence": OutputSpec(Kind.NUMBER, "the lowest confidence of a document's field", "rules"),
    "unchecked": OutputSpec(
        Kind.TRUTH, "whether something declared could not be compared", "rules"
    ),
    "name_match": OutputSpec(Kind.NUMBER, "the documents' likeness to the declared name", "rules"),
    "net_pay": OutputSpec(Kind.NUMBER, "the net pay on the latest payslip"),
    "balance": OutputSpec(Kind.NUMBER, "the closing balance of the latest statement"),
    "amount_gap": OutputSpec(Kind.NUMBER, "the gap between the declared pay and the payslip's"),
    "balance_gap": OutputSpec(
        Kind.NUMBER, "the gap between the declared balance and the statement's"
    ),
    "age_days": OutputSpec(Kind.NUMBER, "the age in days of the oldest document"),
    "days_ahead": OutputSpec(Kind.NUMBER, "the days by which a document is post-dated", "rules"),
}


@dataclass(frozen=True)
class ReaderSettings:
    """The limits on one file, and how to read a date whose day and month could be swapped."""

    max_bytes: int = 10_000_000
    max_pages: int = 10
    max_pixels: int = 40_000_000
    date_order: DateOrder = "auto"


@dataclass(frozen=True)
class DocumentSettings:
    """The settings of the tool `documents`."""

    store: str
    files: str
    """The input that holds the application's references to files in the store."""
    declared: Mapping[str, str]
    """The inputs that hold the `name`, `amount` and `balance`."""
    is_optional: bool
    max_files: int
    reader: ReaderSettings


def read_documents(setting: Setting, scope: tools.ToolScope) -> list[ToolSpec]:
    setting.only(
        *("store", "files", "optional", "declared", "tolerance", "max_age", "date_order"),
        *("max_files", "max_bytes", "max_pages", "max_pixels", *tools.KEYS),
    )
    store = setting["store"].text()
    has_time = "time" in scope.fields
    if setting["max_age"] and not has_time:
        setting["max_age"].fail("it needs the flow's 'time' field")
    settings = DocumentSettings(
        store if "://" in store else str((scope.folder / store).resolve()),
        scope.source(setting["files"]),
        _read_declared(setting["declared"], scope),
        setting["optional"].flag(),
        setting["max_files"].whole(1, 50, 6),
        ReaderSettings(
            setting["max_bytes"].whole(1, 200_000_000, ReaderSettings.max_bytes),
            setting["max_pages"].whole(1, 100, ReaderSettings.max_pages),
            setting["max_pixels"].whole(1, 150_000_000, ReaderSettings.max_pixels),
            setting["date_order"].choice(get_args(DateOrder), ReaderSettings.date_order),
        ),
    )
    inputs = (settings.files, *settings.declared.values(), *(["time"] if has_time else []))
    outputs = {f"documents_{name}": output for name, output in _OUTPUTS.items()}
    limits = tools.read_limits(setting, "800ms", 50, 1)
    limits = replace(limits, follows_deadline=not setting["budget"])
    return [ToolSpec("documents", inputs, outputs, limits, settings, _referrals(setting))]


def _read_declared(setting: Setting, scope: tools.ToolScope) -> dict[str, str]:
    declared = {}
    for key, entry in setting.only("name", "amount", "balance").entries().items():
        if key == "name":
            declared[key] = scope.source(entry)
        elif scope.fields.get(entry.text(), Kind.NUMBER) is Kind.NUMBER:
            declared[key] = scope.field_or_source(entry)
        else:
            entry.fail(f"the field '{entry.text()}' is not a number")
    return declared


def _referrals(setting: Setting) -> tuple[Referral, ...]:
    """Returns the tool's rules: one for each cause of an unreadable file, and one per check."""
    tolerance = setting["tolerance"].only("name", "amount", "balance")
    similarity = 1 - tolerance["name"].share(0, 1, 0.15)
    pay, balance = (tolerance[key].share(0, 1, 0.05) for key in ("amount", "balance"))
    days = setting["max_age"].duration("90d", least="1d") // DAY
    rules = [
        *((cause, f"problem == '{cause}'", reason) for cause, reason in CAUSES.items()),
        (
            "doubtful",
            "gate == 'review' and documents_problem is missing",
            "A document's name, amount or date could not be read with confidence",
        ),
        ("not_compared", "unchecked", "What was declared could not be compared with a document"),
        ("other_name", f"name_match < {similarity:.4f}", "A document bears another name"),
        ("other_pay", f"amount_gap > {pay:.6f}", "The payslip differs from the declared pay"),
        (
            "other_balance",
            f"balance_gap > {balance:.6f}",
            "The statement differs from the declared balance",
        ),
        ("too_old", f"age_days > {days}", f"A document is more than {days} days old"),
        ("post_dated", f"days_ahead > {_DAYS_AHEAD}", "A document is dated after the application"),
    ]
    return tuple(Referral(f"documents_{n}", f"documents_{when}", why) for n, when, why in rules)
