"""The registry of the functions that an expression may call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from riskstream.core.columns import Column
from riskstream.core.expressions.expression import Kind


@dataclass(frozen=True)
class RuleFunction:
    """A function of the rule language, which works on whole columns."""

    name: str
    """Models and policies record only the name, so other arithmetic needs another name."""
    takes: tuple[Kind | None, ...]
    """None stands for any kind, hashed ones included."""
    apply: Callable[..., Column] | None
    """Gets one column for each argument, which it must not change, and returns one.

    It gives a missing value (NaN, or None for text) where an argument is missing. An infinite
    result counts as missing too. It is None if `read_targets` is the only way to call it.
    """
    gives: Kind = Kind.NUMBER
    on_wall_clock: bool = False
    """Whether its times are first shifted to a time zone.

    That is the project's, unless a call names another as a further, last argument.
    """
    options: tuple[tuple[range | type[str], ...], ...] = ()
    """The whole numbers or texts that a call may write out after `takes`. `apply` gets them too.

    The first entry has the range for a call with one, the second those for a call with two.
    """
    failure: str | None = None
    """The cause of a missing result, if there is more to say than that it is not defined."""
    yields_to_plugin: bool = False
    """Whether a plugin may have a function of this name, which is then called instead.

    Set it for a name that existing plugins could be using.
    """
    read_targets: Callable[[Sequence[str]], Callable[[Column], Column]] | None = None
    """Reads a second argument that is a written-out text, or a list of them, when it is compiled.

    It returns the test of the first argument, or raises an `ExpressionError`.
    """

    @property
    def counts(self) -> range:
        """How many arguments it can take."""
        return range(len(self.takes), len(self.takes) + len(self.options) + self.on_wall_clock + 1)


FUNCTIONS: dict[str, RuleFunction] = {}


def register_function(function: RuleFunction) -> None:
    """Makes a function available to expressions."""
    if function.name in function_names():
        raise ValueError(f"there is already a function named '{function.name}'")
    FUNCTIONS[function.name] = function


def is_reserved(name: str) -> bool:
    """Whether a plugin's function may not have this name."""
    return name == "coalesce" or (name in FUNCTIONS and not FUNCTIONS[name].yields_to_plugin)


def function_names() -> list[str]:
    """All that can be called. `coalesce` takes any kind, so the compiler itself supplies it."""
    return [*FUNCTIONS, "coalesce"]
