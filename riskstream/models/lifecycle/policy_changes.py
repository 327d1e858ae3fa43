"""Telling the journal when a flow's rules, lists or thresholds have changed."""

from riskstream.decisions.policy import Policy
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry, StoredPolicy


def record_policy(registry: ModelRegistry, rollout: RolloutState, policy: Policy) -> None:
    """Stores the policy and says in the journal what changed, if it is not the last one."""
    if policy.version == rollout.policy:
        return
    registry.save_policy(new := policy.stored())
    with registry.journal.change() as change:
        if (version := change.state.policy) != new.version:
            old = registry.policy(version) if version else None
            changes = f": {', '.join(_differences(old, new))}" if old else ""
            change.state.policy = new.version
            # Only the deciding processes' heartbeats can say that it is in force.
            change.record("policy", None, f"Policy {new.version} was saved{changes}.")


def _differences(old: StoredPolicy, new: StoredPolicy) -> list[str]:
    before, after = _parts(old), _parts(new)
    found = [
        f"{name} {'is new' if name not in before else 'changed' if name in after else 'is gone'}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    if len(found) > 8:
        return [*found[:8], f"and {len(found) - 8} more"]
    return found or ["a new order or key"]


def _parts(policy: StoredPolicy) -> dict[str, object]:
    of_rules = policy.on_missing, policy.sets, policy.adds
    lists = [*policy.lists, *policy.list_types]
    parts: dict[str, object] = {
        **{f"rule {r.name}": (r, *(own.get(r.name) for own in of_rules)) for r in policy.rules},
        **{f"list {n}": (policy.lists.get(n), policy.list_types.get(n)) for n in lists},
        **{f"table {table.name}": table for table in policy.decision_tables},
        **{f"output {name}": output for name, output in policy.outputs.items()},
        **{f"the {outcome} threshold": value for outcome, value in policy.thresholds.items()},
        **{f"'{name}'": variable for name, variable in policy.terms.items()},
        "on_invalid": policy.on_invalid,
        "model.on_missing": policy.model_on_missing,
        "exploration": policy.exploration,
        "the time zone": policy.timezone,
    }
    return {name: value for name, value in parts.items() if value is not None}
