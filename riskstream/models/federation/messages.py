"""Everything that passes between the coordinator and a party."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from riskstream.core.errors import RiskstreamError
from riskstream.models.federation.forest import MOST_DEPTH, Forest, Tree
from riskstream.models.federation.privacy import Budget

PROTOCOL = 1
MOST_INPUTS, MOST_BINS, MOST_CELLS = 500, 64, 4000
MOST_VALUES, LONGEST_VALUE = 200, 200
"""How many values of one category a party names, and how many characters each may have."""
MOST_COLUMNS = 40
"""For one tree, which bounds the size of a sum."""
UNIT = 2**16
"""Sums are whole numbers, in which this stands for 1."""
MOST_WEIGHT = 20
"""The most that one row weighs, where a party's average row weighs 1."""

Stage = Literal["search", "trial", "final"]
"""Which rows are learned from: those of the trial less a fifth, all but the held-out, or all."""
Share = Annotated[float, Meta(ge=0, le=1)]
Cuts = Annotated[list[float], Meta(max_length=MOST_CELLS)]


class FederationError(RiskstreamError):
    """The joint training cannot go on. Its text may be sent to others, so it holds no data."""


class InputTerms(Struct, frozen=True):
    """One input, as every party must define it."""

    name: str
    definition: str
    is_text: bool
    direction: int


class Terms(Struct, frozen=True):
    """What everybody must agree on before any sum is made."""

    members: dict[str, str]
    inputs: list[InputTerms]
    budget: Budget | None


class Message(Struct, tag=True):
    """The base of all messages."""


class Invitation(Message):
    """The coordinator's first words. A party signs the session, so its hello is of no later use."""

    protocol: int
    session: bytes


class Hello(Message):
    """A party's terms, and the public key of this session's masks."""

    name: str
    terms: Terms
    left_out: list[str]
    """The inputs that are clocks or running numbers in its data."""
    mask_key: bytes
    signature: bytes = b""


class Roll(Message):
    """Every party's hello, for the others to check."""

    hellos: list[Hello]


class ListValues(Message):
    """Asks for the common values of each category. The answer is not masked."""

    share: Share


class Values(Message):
    """For each category, the values that many of a party's rows have."""

    values: dict[
        str,
        Annotated[
            list[Annotated[str, Meta(max_length=LONGEST_VALUE)]], Meta(max_length=MOST_VALUES)
        ],
    ]


class Begin(Message):
    """Chooses the rows that the next sums are of, and starts each at these log-odds."""

    stage: Stage
    base: Annotated[float, Meta(ge=-30, le=30)] = 0


class Question(Message):
    """The base of the messages that ask for a masked sum."""

    share: Share
    """Of the privacy budget, if there is one."""


class CountLabels(Question):
    """Asks for the numbers of good and bad rows."""


class CountCells(Question):
    """Asks, for each number, how many rows lie before, between and after its cuts."""

    cuts: dict[str, Cuts]


class CountValues(Question):
    """Asks, for each category, for the good and bad rows of each of these values."""

    values: dict[str, list[str]]


class SumGradients(Question):
    """Asks for gradients, hessians and rows, by leaf of an unfinished tree, column and bin."""

    tree: Tree
    leaves: Annotated[list[int], Meta(max_length=2 ** (MOST_DEPTH - 1))]
    columns: Annotated[list[int], Meta(max_length=MOST_COLUMNS)]


class SumLoss(Question):
    """Asks for the log loss and the weight of the rows that the search does not learn from."""


class Masked(Message):
    """A party's part of a sum, as 64-bit numbers that are random to anybody else."""

    numbers: bytes


class Binning(Struct):
    """How one input becomes a bin. A category first becomes its value's share of bad rows."""

    name: str
    cuts: Annotated[list[float], Meta(max_length=MOST_BINS - 1)]
    categories: dict[str, Share] | None = None
    other: Share | None = None


class UseBins(Message):
    """The model's columns."""

    columns: list[Binning]


class AddTree(Message):
    """A finished tree, which changes each row's log-odds."""

    tree: Tree


class Judge(Message):
    """The trees of each stage, which a party measures on its own rows, and accepts or refuses."""

    search: Forest
    trial: Forest
    final: Forest
    events: Annotated[int, Meta(ge=0)]
    bad: Annotated[int, Meta(ge=0)]


class Register(Message):
    """Every party has accepted the model."""


class Done(Message):
    """A party accepts the model, or has registered it."""


class Stop(Message):
    """Either side gives up, and says why."""

    why: str


AnyMessage = (
    Invitation
    | Hello
    | Roll
    | ListValues
    | Values
    | Begin
    | CountLabels
    | CountCells
    | CountValues
    | SumGradients
    | SumLoss
    | Masked
    | UseBins
    | AddTree
    | Judge
    | Register
    | Done
    | Stop
)
