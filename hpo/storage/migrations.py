"""Brings the events of earlier releases up to date as they are read. Stored events are never rewritten.

Format 2 only added kinds of events, and fields with defaults, so the rest of format 1 reads as it is.
"""

from hpo.storage.events import Body
from hpo.storage.records import Topic


def upgraded(body: Body) -> Body:
    if body["event"] == "setup" and body["objective"]:
        return body | {"objective": _upgraded_objective(body["objective"])}
    if body["event"] == "recommend" and "topics" not in body:  # 0.1.0 stored its advice as sentences alone
        topics = [Topic.BOUNDS if "bound" in sentence else Topic.TRUST for sentence in body["advice"]]
        return body | {"topics": topics}
    return body


def _upgraded_objective(objective: Body) -> Body:
    """0.1.0 knew a command by its inner module, which has moved."""
    if objective["module"] == "hpo.executors.command":
        return objective | {"module": "hpo"}
    return objective
