"""The reason that the `neighbours` tier gives for a score. It is never for the customer."""

from collections.abc import Iterable
from itertools import islice

from riskstream.core.records import Reason
from riskstream.inference.neighbours.index import Neighbour

CODE = "neighbours"
LOAN_REASON = Reason(
    CODE, "A fallback scored it by its likeness to earlier loans", False, None, "credit"
)
"""It says nothing of those loans, as an application's reasons may be handed to the applicant."""
_MOST_NAMED = 3


def payment_reason(bad_share: float, neighbours: Iterable[Neighbour]) -> Reason:
    """States the neighbours' bad share, and names the nearest bad ones."""
    text = f"Of the labelled events most like it, {bad_share:.1%} were bad"
    if named := list(islice((own.event_id for own in neighbours if own.is_bad), _MOST_NAMED)):
        text += f", such as {', '.join(named)}"
    return Reason(CODE, text, False)
