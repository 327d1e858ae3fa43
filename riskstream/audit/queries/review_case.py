"""Review cases: the decisions that wait for an analyst, and what is at stake in each."""

from datetime import UTC

from msgspec import Struct

from riskstream.audit.reviews.verdicts import case_id
from riskstream.core.project.model import Flow
from riskstream.core.records import Audit, Decision, Value
from riskstream.core.times import now_us, parse_moment


def needs_review(decision: Decision) -> bool:
    return (decision.outcome, decision.mode) == ("review", "live")


def amount_of(audit: Audit) -> float | None:
    """The event's amount in the project's currency. A converted amount is among the features."""
    amount = audit.features.get("amount", audit.event.get("amount"))
    return float(amount) if isinstance(amount, int | float) else None


class ReviewCase(Struct, frozen=True, gc=False):
    """What the review queue keeps of a decision."""

    id: str
    decision: Decision
    amount: float | None
    values: dict[str, Value]
    """The fields and the features."""

    @classmethod
    def of(cls, audit: Audit) -> "ReviewCase":
        d = audit.decision
        return cls(case_id(d.flow, d.event_id), d, amount_of(audit), audit.event | audit.features)

    def expected_loss(self, flow: Flow) -> float | None:
        """The amount at stake times the score, or None if there is no amount.

        With no score, nothing says that the event is safe, so the whole amount counts.
        """
        if self.amount is None:
            return None
        pricing = flow.lending and flow.lending.pricing
        score = self.decision.score
        at_stake = abs(self.amount) * (pricing.loss_given_default if pricing else 1)
        return at_stake if score is None else at_stake * score

    def share_of_target(self, flow: Flow) -> float:
        """Its age, as a share of the time in which a case should be decided."""
        return (now_us() - parse_moment(self.decision.decided_at, UTC)) / flow.review_target_us

    def urgency(self, flow: Flow) -> tuple[float, float, str]:
        """A sort key: the highest expected loss first, then the cases with no amount, by score."""
        loss, score = self.expected_loss(flow), self.decision.score
        return (
            1 if loss is None else -loss,
            -1 if score is None else -score,
            self.decision.decided_at,
        )
