import numpy as np
import pytest

from riskstream.audit.columns import value_columns
from riskstream.core.errors import InputError
from riskstream.core.expressions.expression import Kind
from riskstream.decisions.pipeline.recorded_values import as_column


def test_text_in_a_number_is_refused_for_a_replay_and_missing_for_drift():
    with pytest.raises(InputError, match="holds other text"):
        as_column([1.5, "high"], Kind.NUMBER)
    columns = value_columns([{"risk": 1.5}, {"risk": "high"}], {"risk": Kind.NUMBER})
    np.testing.assert_equal(columns["risk"], [1.5, np.nan])
