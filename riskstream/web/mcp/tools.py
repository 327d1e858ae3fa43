"""The tools, with the descriptions from which an assistant chooses one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from riskstream.web.mcp import changes, decisions, overview, search
from riskstream.web.mcp.answer import Answer
from riskstream.web.mcp.arguments import Arguments
from riskstream.web.mcp.rendering import MOST_CHARACTERS, NOTICE, Json
from riskstream.web.mcp.sources import Sources

INSTRUCTIONS = (
    "riskstream decides payments and loan applications. These tools read its records, and change "
    "nothing. Answer only from the records, and cite each one's id. A figure's computed_from says "
    "what it is based on. If an answer is not complete, tell the user its gaps, and do not "
    "conclude that nothing happened. Days and local_time are in the project's time zone. Times in "
    f"a record are in UTC. An answer has at most {MOST_CHARACTERS:,} characters. Never ask for a "
    f"card number: use an event's id, or a card's hash from a record. {NOTICE}"
)


@dataclass(frozen=True)
class Tool:
    """One tool: what it is for, what it takes, and the function that answers it."""

    description: str
    arguments: type[Arguments]
    run: Callable[[Sources, Any], Answer]

    def input_schema(self) -> Json:
        _, by_name = msgspec.json.schema_components([self.arguments])
        schema: Json = by_name[self.arguments.__name__]
        return {key: part for key, part in schema.items() if key not in ("title", "description")}


TOOLS = {
    "list_flows": Tool(
        "List the project's flows, such as payments or loan applications, with the entities that "
        "can be searched and the rules' names.",
        Arguments,
        overview.list_flows,
    ),
    "search_decisions": Tool(
        "Find the latest decisions by id, entity, flow, outcome or the events' time. "
        "For counts and rates, use get_report.",
        search.SearchArguments,
        search.search,
    ),
    "get_decision": Tool(
        "Tell why an event was declined, approved or sent to review: its decision with reasons, "
        "fields and features, the rules' conditions and the thresholds of that time, and later "
        "verdicts, labels and comments. For an event with no decision, it looks for dead letters.",
        decisions.DecisionArguments,
        decisions.get_decision,
    ),
    "explain_score": Tool(
        "Tell how much each input added to one decision's score, by the model version that gave "
        "it. Start with get_decision, which has the reasons of record.",
        decisions.DecisionArguments,
        decisions.explain_score,
    ),
    "get_report": Tool(
        "Give a flow's volume, outcomes, reviews, losses and rule hits: in total, and by day, week "
        "or month, the latest first. Name a period, as a whole archive takes long.",
        overview.ReportArguments,
        overview.get_report,
    ),
    "list_drift_alerts": Tool(
        "Tell whether the traffic or a model's quality has changed: the drift alerts that are open "
        "now, and those that were raised or resolved in a period.",
        overview.AlertArguments,
        overview.list_drift_alerts,
    ),
    "list_changes": Tool(
        "Tell what changed on a day or in a period, and who did it: rules, lists, tables, "
        "thresholds, keys, and models' retraining, promotion and rollback. For changes in the "
        "traffic, use list_drift_alerts and get_report.",
        changes.ChangeArguments,
        changes.list_changes,
    ),
}
