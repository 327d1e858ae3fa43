"""The principal reasons for an adverse action, in words that the applicant can be given."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from riskstream.core.columns import Columns, Numbers
from riskstream.core.project.model import Flow, Rule
from riskstream.core.project.sections.lending import Lending, Wording, default_wording
from riskstream.core.project.vocabulary import TERM_NAME, known_name, plain_words
from riskstream.core.project.windows import Window
from riskstream.core.records import OUTCOMES, Reason, Value
from riskstream.decisions.ledger.entries import Sentence
from riskstream.decisions.lending.offers import credit_reason
from riskstream.decisions.reasons.payments import is_material
from riskstream.decisions.reasons.sentences import say
from riskstream.inference.registry.model import Manifest, ModelInput

MAX_REASONS = 4
SPECIAL_CODE = "special_code"
_MIN_CONTRIBUTION = 0.0001
_SPANS = (TERM_NAME, "length of", "time at")
_OF_SPANS = {
    "too high": "too long",
    "too low": "too short",
    "higher than for most applicants": "longer than for most applicants",
    "lower than for most applicants": "shorter than for most applicants",
}
_NOT_PROVIDED = "not provided or not on record"


def principal_reasons(
    lending: Lending, fired: Sequence[Rule], others: Sequence[Reason], of_score: Sequence[Reason]
) -> list[Reason]:
    """Up to four reasons about credit, the lender's own rules first, and then those about fraud."""
    credit, fraud = [], []
    for rule in sorted(fired, key=lambda rule: -OUTCOMES.index(rule.then)):
        if rule.name in lending.fraud_rules:
            fraud.append(Reason(rule.name, rule.reason, rule.customer_safe, None, "fraud"))
        else:
            credit.append(Reason(rule.name, rule.reason, rule.customer_safe, None, "credit"))
    # However many rules fired, one place is kept for the score, if that counted too.
    stated = [*credit, *others][: MAX_REASONS - bool(of_score)]
    return [*stated, *of_score][:MAX_REASONS] + fraud


class ScoreReasons:
    """Turns one applicant's SHAP contributions into reasons, the largest first."""

    def __init__(self, flow: Flow, manifest: Manifest, sentences: Mapping[str, Sentence]) -> None:
        assert flow.lending
        self._lending, self._manifest = flow.lending, manifest
        self._is_first_revision = flow.revision == 1
        self._specials = flow.lending.specials
        self._fields = {meaning: field for field, meaning in self._specials.items()}
        self._wordings = {name: w for w in flow.lending.wordings for name in w.inputs}
        self._sentences = {
            name: sentence
            for name, sentence in sentences.items()
            if isinstance(flow.features.get(name), Window)
            and self._wordings[name] == default_wording(name, flow.variables[name].description)
        }
        """Those of the windows that the lender has not worded."""

    def of(
        self, columns: Columns, row: int, contributions: Numbers, most: int = MAX_REASONS
    ) -> list[Reason]:
        """One row's reasons. `contributions` has the inputs, the pricing rules and the base."""
        inputs = self._manifest.inputs
        shares = contributions.tolist()
        groups: dict[Wording, list[int]] = defaultdict(list)
        for place, item in enumerate(inputs):
            groups[self._wording(item.name, columns, row)].append(place)
        totals = {w: round(sum(shares[place] for place in own), 4) for w, own in groups.items()}

        def reason(wording: Wording, contribution: float | None) -> Reason:
            # The text is about the field's own value, not about the feature with its codes.
            lead = max(
                groups[wording], key=lambda n: (inputs[n].name not in self._fields, shares[n])
            )
            return self._worded(wording, inputs[lead], columns, row, contribution)

        found = [reason(w, total) for w, total in totals.items() if total >= _MIN_CONTRIBUTION]
        for rule, share in zip(self._manifest.adjustments, shares[len(inputs) :], strict=False):
            if share >= _MIN_CONTRIBUTION:
                found.append(credit_reason(rule.name, rule.reason, round(share, 4)))
        if not self._is_first_revision:
            found = list(compress(found, is_material(np.array([r.contribution for r in found]))))
        if found:
            return sorted(found, key=lambda reason: -(reason.contribution or 0))[:most]
        # A threshold under the average risk stops applicants who are above average throughout.
        # What counted against them most is then what falls furthest short of the best.
        shortfalls = {w: totals[w] - sum(inputs[n].least for n in own) for w, own in groups.items()}
        return [reason(max(shortfalls, key=shortfalls.__getitem__), None)]

    def of_left_out(self, fields: Sequence[str]) -> list[Reason]:
        """The reasons for fields that were left out, and that the model cannot do without."""
        reasons = []
        for wording in dict.fromkeys(self._wordings[name] for name in fields):
            text, is_safe = self._text(wording, wording.missing, _NOT_PROVIDED)
            reasons.append(Reason(wording.code, text, is_safe, None, "credit"))
        return reasons

    def _wording(self, name: str, columns: Columns, row: int) -> Wording:
        """The reason that an input counts towards. Inputs whose codes mean the same share one."""
        field = self._fields.get(name, name)
        if field in self._specials and (meaning := columns[self._specials[field]][row]):
            return Wording(SPECIAL_CODE, (), meaning, meaning, missing=meaning)
        return self._wordings[field]

    def _worded(
        self, wording: Wording, item: ModelInput, columns: Columns, row: int, share: float | None
    ) -> Reason:
        value = columns[item.name][row]
        text, is_safe = self._text(wording, *_phrase(wording, item, value))
        if sentence := self._sentences.get(item.name):
            text = say(sentence, value, {name: columns[name][row] for name in sentence.needs})
        return Reason(wording.code, text, is_safe or self._is_first_revision, share, "credit")

    def _text(self, wording: Wording, own: str | None, phrase: str) -> tuple[str, bool]:
        """The lender's sentence, or else one with the phrase; and whether it is customer safe."""
        if own:
            return own, True
        name = safe_name(self._lending, wording)
        shown = name or wording.name
        if shown.startswith(_SPANS):
            phrase = _OF_SPANS.get(phrase, phrase)
        return f"{shown[0].upper()}{shown[1:]}: {phrase}", name is not None


def safe_name(lending: Lending, wording: Wording) -> str | None:
    """What an applicant may be told that a reason is about: the lender's words, or known ones.

    None if all there is was made from a column's name.
    """
    stem = wording.code.removesuffix("_group")
    made = {default_wording(wording.code, wording.code).name, plain_words(stem)}
    is_own_group = stem == wording.code and wording.inputs != (wording.code,)
    if is_own_group or wording.name not in made:
        return wording.name
    return TERM_NAME if lending.pricing and stem == lending.pricing.term else known_name(stem)


def _phrase(wording: Wording, item: ModelInput, value: Value) -> tuple[str | None, str]:
    """The lender's sentence for this value, if there is one, and a phrase with its direction."""
    if value is None or value != value:
        return wording.missing, _NOT_PROVIDED
    if isinstance(value, str):
        return wording.text, f"{value}, which carries more risk than most"
    if item.is_truth:
        return (wording.high if value else wording.low) or wording.text, "yes" if value else "no"
    if item.direction > 0:
        return wording.high or wording.text, "too high"
    if item.direction < 0:
        return wording.low or wording.text, "too low"
    # With no constraint, more of it need not be worse. So this only states a fact.
    if item.median is None or value == item.median:
        return wording.text, f"{value:,.10g}, which carries more risk than other values"
    if value > item.median:
        return wording.high or wording.text, "higher than for most applicants"
    return wording.low or wording.text, "lower than for most applicants"
