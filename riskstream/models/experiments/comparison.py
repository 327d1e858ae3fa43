"""The comparison of an experiment's two arms, with what a reader must know to trust it."""

from collections.abc import Iterator

from msgspec import Struct
from scipy import special

from riskstream.core.project.model import Flow
from riskstream.core.times import format_duration, format_time
from riskstream.inference.registry.experiments import ExperimentRecord
from riskstream.models.experiments.intervals import Estimate, arm_estimates, difference
from riskstream.models.experiments.sums import ARMS, MEASURES, ArmSums
from riskstream.models.experiments.tally import Totals

_FEW_UNITS, _FEW_BAD = 100, 10
_MISMATCH_CHANCE = 0.001


class ArmFigures(Struct, frozen=True):
    """How much one arm has seen."""

    events: int
    units: int
    let_through: int
    matured: int
    policies: list[str]


class MeasureRow(Struct, frozen=True):
    """One measure in both arms. An estimate is None where no event bears on it."""

    title: str
    is_money: bool
    control: Estimate | None
    treatment: Estimate | None
    difference: Estimate | None
    """The treatment's less the control's."""
    control_total: float
    treatment_total: float


class Caution(Struct, frozen=True):
    """A reason to doubt a comparison."""

    code: str
    text: str


class Comparison(Struct, kw_only=True):
    """Both arms side by side. Intervals are at 95%, for one look."""

    first_decided_at: str | None
    last_decided_at: str | None
    control: ArmFigures
    treatment: ArmFigures
    measures: dict[str, MeasureRow]
    maturity: str
    """Which events the matured figures cover, in words."""
    warnings: list[Caution]


def compare(flow: Flow, record: ExperimentRecord, totals: Totals) -> Comparison:
    arms = totals.control, totals.treatment
    rows = {}
    for name, measure in MEASURES.items():
        if measure.is_money and "amount" not in flow.fields:
            continue
        usual, tried = arm_estimates(measure, *arms)
        change = difference(usual, tried) if usual and tried else None
        sums = (round(float(arm[measure.of].sum()), 2) for arm in arms)
        rows[name] = MeasureRow(measure.title, measure.is_money, usual, tried, change, *sums)
    control, treatment = map(_figures, arms, totals.progress.policies)
    return Comparison(
        first_decided_at=totals.progress.first_decided_at,
        last_decided_at=totals.progress.last_decided_at,
        control=control,
        treatment=treatment,
        measures=rows,
        maturity=_maturity(flow, totals),
        warnings=[*_design_cautions(record, totals), *_data_cautions(totals)],
    )


def _figures(arm: ArmSums, policies: list[str]) -> ArmFigures:
    through, matured = arm.count("through"), arm.count("matured")
    return ArmFigures(arm.count("events"), arm.units, through, matured, policies)


def _both(totals: Totals, name: str) -> int:
    return totals.control.count(name) + totals.treatment.count(name)


def _maturity(flow: Flow, totals: Totals) -> str:
    matured, until_us = _both(totals, "matured"), totals.progress.matured_until_us
    if flow.labelling.maturity_us is None or until_us is None:
        return (
            f"The matured figures cover the {matured:,} loans that have a label, and leave out "
            f"{_both(totals, 'through') - matured:,} that have none. Defaults are known before "
            "repayments, so they are too high while loans run. A loss is the whole amount offered."
        )
    age = format_duration(flow.labelling.maturity_us)
    so_far = "The figures 'so far' count the bad labels that are in, so they will still rise."
    if not matured:
        return f"No event is {age} old yet, so the matured figures are unknown. {so_far}"
    if not (young := _both(totals, "events") - matured):
        return f"All events are at least {age} old, and so have matured."
    return (
        f"The matured figures cover the events up to {format_time(until_us)[:19]}Z, and leave out "
        f"{young:,} that are not yet {age} old. {so_far}"
    )


def _design_cautions(record: ExperimentRecord, totals: Totals) -> Iterator[Caution]:
    shares = list(dict.fromkeys(setup.share for setup in record.setups))
    treated, units = totals.treatment.units, totals.control.units + totals.treatment.units
    if not shares:
        text = "its setup was never recorded, so the share cannot be checked"
        yield Caution("setup_unknown", text)
    elif len(shares) > 1:
        listed = ", then ".join(f"{100 * share:g}%" for share in shares)
        text = (
            f"its share changed ({listed}), so some units changed arms and the arms cover "
            "different times; a new name starts a clean comparison"
        )
        yield Caution("share_changed", text)
    elif units and _chance_of_split(treated, units, shares[0]) < _MISMATCH_CHANCE:
        text = (
            f"the treatment has {treated / units:.1%} of the units and should have "
            f"{shares[0]:.1%}, which is not chance; decisions may be missing from the archive, or "
            "processes may run different project files"
        )
        yield Caution("sample_ratio_mismatch", text)
    if len({setup.by for setup in record.setups}) > 1:
        yield Caution("unit_changed", "its 'by' changed, so the intervals may be too narrow")
    for arm, policies in zip(ARMS, totals.progress.policies, strict=True):
        if len(policies) > 1:
            text = (
                f"the {arm} had {len(policies)} versions of its policy, which the figures mix; a "
                "change to a rule, a feature or a model's own thresholds makes a new version"
            )
            yield Caution("policy_changed", text)
    if shadow := totals.progress.shadow_events:
        text = f"{shadow:,} decisions were in shadow mode, and are counted as if they were acted on"
        yield Caution("shadow_mode", text)


def _data_cautions(totals: Totals) -> Iterator[Caution]:
    if totals.problems:
        text = f"archive files are left out ({len(totals.problems):,}): {totals.problems[0]}"
        yield Caution("unreadable_files", text)
    if totals.unread_files:
        yield Caution("unread_files", f"{totals.unread_files:,} archive files are not read yet")
    if not _both(totals, "events"):
        yield Caution("no_data", "the archive has none of its decisions")
    elif (fewest := min(totals.control.units, totals.treatment.units)) < _FEW_UNITS:
        text = f"an arm has only {fewest} units; below {_FEW_UNITS}, the intervals are rough"
        yield Caution("too_little_data", text)
    elif (bad := min(totals.control.count("bad"), totals.treatment.count("bad"))) < _FEW_BAD:
        text = f"an arm has only {bad} bad labels, too few to compare bad rates or losses"
        yield Caution("too_few_labels", text)


def _chance_of_split(treated: int, units: int, share: float) -> float:
    """The two-sided binomial chance of a split at least this uneven."""
    at_most = special.bdtr(treated, units, share)
    at_least = special.bdtr(units - treated, units, 1 - share)
    return 2 * float(min(at_most, at_least))
