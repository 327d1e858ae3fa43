"""XGBoost's trees as an ONNX model: one float matrix in, one probability per row out."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost
from onnx import NodeProto, TensorProto, helper, numpy_helper
from scipy.special import expit

from riskstream.columns import Numbers
from riskstream.inference.adjustments import added_log_odds
from riskstream.inference.explainer import load_booster
from riskstream.inference.scorer import INPUT, OUTPUT
from riskstream.readers.events import Events
from riskstream.registry.model import Adjustment, Matrix, Model, encode_inputs
from riskstream.training.calibration import log_odds

PARITY = 1e-5
"""How far a served score may be from the trained model's."""
_NODE_KEYS = (
    *("treeids", "nodeids", "modes", "featureids", "values"),
    *("truenodeids", "falsenodeids", "missing_value_tracks_true"),
)
_LEAF_KEYS = ("treeids", "nodeids", "ids", "weights")


def to_onnx(
    booster: xgboost.Booster, base_score: float, adjustments: Sequence[Adjustment] = ()
) -> bytes:
    """Uses old operator sets only, so that any Triton release can load it."""
    nodes, leaves = [], []
    learner = json.loads(booster.save_raw("json"))["learner"]
    for number, tree in enumerate(learner["gradient_booster"]["model"]["trees"]):
        for node, (left, right, feature, value, missing_left) in enumerate(
            zip(
                *(tree[key] for key in ("left_children", "right_children", "split_indices")),
                *(tree[key] for key in ("split_conditions", "default_left")),
                strict=True,
            )
        ):
            if left < 0:  # A leaf keeps its weight where a branch keeps its threshold.
                nodes.append((number, node, "LEAF", 0, 0.0, 0, 0, 0))
                leaves.append((number, node, 0, float(value)))
            else:
                split = (feature, float(value), left, right, int(missing_left))
                nodes.append((number, node, "BRANCH_LT", *split))
    attributes = {
        f"{prefix}_{key}": list(column)
        for prefix, keys, rows in (("nodes", _NODE_KEYS, nodes), ("target", _LEAF_KEYS, leaves))
        for key, column in zip(keys, zip(*rows, strict=True), strict=True)
    }
    attributes["base_values"] = [log_odds(base_score)]
    trees = helper.make_node("TreeEnsembleRegressor", [INPUT], ["log_odds"], domain="ai.onnx.ml")
    for name, value in {**attributes, "n_targets": 1}.items():
        trees.attribute.append(helper.make_attribute(name, value))
    steps = [trees, *_rule_nodes(adjustments)]
    graph = helper.make_graph(
        [*steps, helper.make_node("Sigmoid", steps[-1].output, [OUTPUT])],
        "riskstream",
        [
            helper.make_tensor_value_info(
                INPUT, TensorProto.FLOAT, ["batch", booster.num_features()]
            )
        ],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", 1])],
    )
    operator_sets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model(graph, opset_imports=operator_sets, ir_version=8)
    return bytes(model.SerializeToString())


def _rule_nodes(adjustments: Sequence[Adjustment]) -> list[NodeProto]:
    """Every rule reads the trees' own log-odds. A comparison with a missing value is false."""
    nodes: list[NodeProto] = []

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"rule_{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def constant(value: float, dtype: type = np.float32) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array([value], dtype)))

    total = "log_odds"
    for rule in adjustments:
        added = constant(rule.log_odds)
        for cut in rule.cuts:
            values = "log_odds"
            if cut.column is not None:
                values = node("Gather", INPUT, constant(cut.column, np.int64), axis=1)
            met = node("Greater" if cut.is_above else "Less", values, constant(cut.at))
            added = node("Mul", added, node("Cast", met, to=TensorProto.FLOAT))
        total = node("Add", total, added)
    return nodes


def parity_probe(model: Model, events: Events) -> tuple[Matrix, Numbers]:
    """Real rows, then the same with gaps in them, and what the trained model makes of those."""
    events = events.take(np.arange(min(len(events), 2000)))
    matrix = encode_inputs(model.manifest.inputs, events.columns, len(events))
    gaps = np.where(np.random.default_rng(0).random(matrix.shape) < 0.3, np.nan, matrix)
    matrix = np.concatenate([matrix, gaps], dtype=np.float32)
    of_trees = load_booster(model).inplace_predict(matrix, predict_type="margin")
    added = added_log_odds(model.manifest.adjustments, matrix, of_trees)
    return matrix, expit(of_trees + added.sum(axis=1))
