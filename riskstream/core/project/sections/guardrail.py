"""Reads an experiment's `guardrail`: the harm at which it is ended."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from riskstream.core.project.settings import Setting

if TYPE_CHECKING:
    from riskstream.core.project.model import Flow


@dataclass(frozen=True)
class Guardrail:
    """By how much the treatment's rates may exceed the control's."""

    decline_rate: float


def read_guardrail(setting: Setting, flow: "Flow") -> Guardrail:
    return Guardrail(setting.only("decline_rate")["decline_rate"].share(0, 1, 0.05))
