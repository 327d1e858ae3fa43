"""Records as they are on the topics, and a project with webhooks."""

import json

TIME = "2025-03-01T14:30:00.000000Z"
FLOWS = """
flows:
  transactions:
    roles: {id: id, amount: amount}
    rules:
      - {name: large, when: amount > 100, then: review, reason: "Large <!channel>"}
"""


def project_text(**webhooks):
    defaults = {"secret": "${HOOK_SECRET}", "events": ["verdict"]}
    section = {name: defaults | own for name, own in webhooks.items()}
    return f"webhooks: {json.dumps(section)}{FLOWS}"


def verdict(event_id, **more):
    known = {"flow": "transactions", "event_id": event_id, "outcome": "decline", "by": "ana"}
    return {"schema": 1, **known, "decided_at": TIME, **more}


def decision(event_id, **more):
    known = {"flow": "transactions", "event_id": event_id, "outcome": "review", "mode": "live"}
    return {"schema": 1, **known, "decided_at": TIME, "score": 0.5, "reasons": [], **more}


def alert(**more):
    known = {"alert_id": "a1", "sequence": 1, "flow": "transactions", "detected_at": TIME}
    said = {"state": "open", "severity": "critical", "action": "check_upstream"}
    return {**known, **said, "summary": "amount is 100 times as large", **more}


def model_event(**more):
    known = {"flow": "transactions", "sequence": 900, "time": TIME, "kind": "rolled_back"}
    return {**known, "by": "automation", "summary": "back to version 2", **more}
