"""Reads the `evidence.graph` section of a flow, which gives the tools `graph` and `graph_sage`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from riskstream.core.expressions.expression import DETAILS, Kind
from riskstream.core.project.sections import evidence_tools as tools
from riskstream.core.project.sections.evidence_tools import OutputSpec, Referral, ToolSpec
from riskstream.core.project.settings import Setting

LINK_KINDS = ("device", "phone", "email", "address", "account")
IMPORTED = "record"
"""What every type of imported edge counts as in the features."""
SAGE_SCORE = "graph_sage_score"
RECENT_DAYS = 14
_KEYS = ("links", "edges", "calling_code", "window", "hub", "hops", "fraud_within")
_OUTPUTS = {
    "graph_ring_size": "the size of the group of linked applicants",
    "graph_ring_recent": f"linked applicants who applied in the last {RECENT_DAYS} days",
    "graph_neighbours": "applicants who are linked directly",
    "graph_most_shared": "the most kinds of detail shared with one other applicant",
    "graph_days_since_linked": "days since a directly linked applicant last applied",
    "graph_bad_1hop": "directly linked applicants with known fraud",
    "graph_bad_2hop": "applicants two links away with known fraud",
    "graph_bad_share": "the share of linked applicants with known fraud",
    "graph_hubs": "details that too many applicants share for them to link anyone",
}


@dataclass(frozen=True)
class GraphSettings:
    """The settings that the tools `graph` and `graph_sage` share."""

    links: Mapping[str, tuple[str, ...]]
    """By kind, the inputs that hold its values."""
    edges: Path | None
    calling_code: str
    window_us: int
    hub: int
    """A value that more applicants than this share links nobody."""
    hops: int
    fraud_within_us: int | None
    """If set, a bad label counts as fraud only if it came this soon after the application."""
    sage_version: int | None
    """The version of GraphSAGE to use, or None for the one that was promoted last."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of link in the graph, with one for imported edges if there are any."""
        return (*self.links, IMPORTED) if self.edges else tuple(self.links)

    @property
    def meaning(self) -> str:
        """The settings that decide what the outputs mean, as text that stored models keep."""
        shape = self.calling_code, self.window_us, self.hub, self.hops, self.fraud_within_us
        return repr((sorted(self.kinds), *shape))


def is_graph_tool(spec: ToolSpec) -> bool:
    return isinstance(spec.settings, GraphSettings)


def graph_outputs(evidence: tools.EvidenceSettings | None) -> list[str]:
    """Returns the names of the features that a flow's graph tools give, statuses included."""
    specs = filter(is_graph_tool, evidence.tools if evidence else ())
    return [name for spec in specs for name in (*spec.outputs, spec.status)]


def graph_settings(evidence: tools.EvidenceSettings | None) -> GraphSettings | None:
    """Returns the settings of a flow's graph, or None if it has none."""
    found = (tool.settings for tool in (evidence.tools if evidence else ()))
    return next((own for own in found if isinstance(own, GraphSettings)), None)


def read_graph(setting: Setting, scope: tools.ToolScope) -> list[ToolSpec]:
    setting.only(*_KEYS, "refer_at", "sage", *tools.KEYS)
    sage = setting["sage"]
    version = sage.whole(1, 10**6) if sage and sage.text().isdigit() else None
    settings = _read_settings(setting, scope, version)
    limits = tools.read_limits(setting, "1200ms", priority=70, concurrency=16)
    shared = {f"graph_shared_{k}": f"other applicants with the same {k}" for k in settings.kinds}
    outputs = {
        name: OutputSpec(Kind.NUMBER, description, meaning=settings.meaning)
        for name, description in (_OUTPUTS | shared).items()
    }
    roles = [name for name in ("time", "applicant") if name in scope.fields]
    inputs = dict.fromkeys([*roles, *(name for own in settings.links.values() for name in own)])
    specs = [ToolSpec("graph", tuple(inputs), outputs, limits, settings, _referrals(setting))]
    if version or not sage or sage.flag():
        description = "how much the applicant's links resemble those of known fraud"
        score = {SAGE_SCORE: OutputSpec(Kind.NUMBER, description, meaning=settings.meaning)}
        specs.append(ToolSpec("graph_sage", ("graph_ring_size",), score, limits, settings))
    return specs


def _read_settings(setting: Setting, scope: tools.ToolScope, version: int | None) -> GraphSettings:
    if "time" not in scope.fields:
        setting.fail("a graph needs the flow's time role")
    given = setting["links"].only(*LINK_KINDS)
    edges = setting["edges"]
    links = {k: tuple(map(scope.field_or_source, given[k])) for k in LINK_KINDS if given[k]}
    for kind, names in links.items():
        for name in names:
            if (own := scope.fields.get(name)) in DETAILS.values() and own is not DETAILS.get(kind):
                given[kind].fail(f"'{name}' is hashed as another kind of detail, so it cannot link")
    if not links and not edges:
        given.fail("name at least one, like 'phone: contact.mobile'")
    if edges and "applicant" not in scope.fields:
        edges.fail("edges name applicants, so the flow needs the applicant role")
    code = setting["calling_code"]
    within = setting["fraud_within"]
    return GraphSettings(
        links=links,
        edges=scope.folder / edges.text() if edges else None,
        calling_code=str(code.whole(1, 999)) if code else "",
        window_us=setting["window"].duration("365d", least="1h"),
        hub=setting["hub"].whole(2, 100, 20),
        hops=setting["hops"].whole(2, 6, 3),
        fraud_within_us=within.duration(None, least="1h") if within else None,
        sage_version=version,
    )


def _referrals(setting: Setting) -> tuple[Referral, ...]:
    if setting["refer_at"].optional_text() == "never":
        return ()
    when = f"graph_bad_1hop >= {setting['refer_at'].whole(1, 100, 1)}"
    return (Referral("graph_known_fraud", when, "The applicant is linked to known fraud"),)
