"""What tells one objective from another, and an edited one from an unchanged one, across processes."""

import hashlib
from collections.abc import Mapping
from typing import Any

from hpo.problem.identity.reach import Reach
from hpo.problem.identity.source import script_digests
from hpo.problem.values import to_json

__all__ = ["Reach", "recognisable", "script_digests"]


def recognisable(value: Any) -> Any:
    """An option as it is stored. An array's text hides most of it, so its bytes stand in."""
    if hasattr(value, "shape") and hasattr(value, "__array__") and value.shape:
        array = value.detach().cpu().double().numpy() if hasattr(value, "detach") else value.__array__()
        data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return f"an array of shape {array.shape}, digest {hashlib.sha256(data).hexdigest()[:8]}"
    if isinstance(value, Mapping):
        return {str(key): recognisable(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):  # their order differs from one process to the next
        return sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return [recognisable(item) for item in value]
    return repr(value) if isinstance(value, float) and value != value else to_json(value)
