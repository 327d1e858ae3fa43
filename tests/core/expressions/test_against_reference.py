from random import Random

from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.functions.registry import function_names
from tests.core.expressions.reference import SCOPE, Terms, random_events


def test_random_expressions_equal_a_naive_reference_also_when_read_from_their_stored_text():
    random = Random(0)
    events, columns = random_events(random, 80)
    terms = Terms(random)
    made = [make(1 + n % 3) for n in range(250) for make in (terms.truth, terms.number, terms.text)]
    for term in made:
        expression = compile_expression(term.text, SCOPE)
        found = expression.evaluate(columns, len(events)).tolist()
        expected = list(map(term.of, events))
        assert [None if own != own else own for own in found] == expected, term.text
        again = compile_expression(expression.text, SCOPE)
        assert (again.text, again.step) == (expression.text, expression.step)
    everything = " ".join(term.text for term in made)
    assert [name for name in function_names() if f"({name}(" not in everything] == []
