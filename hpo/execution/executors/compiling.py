"""Lets each run compile with `torch.compile` as if it were the first in its process.

torch keeps a few compiled versions of each function, and then fails or stops compiling it. A tuned constant makes a new
version in every trial. Emptying the cache for each run would cost those that can share a version a compilation each. So
a run gets the whole limit beyond what is there, and the cache is emptied when it holds that much.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def full_allowance() -> Iterator[None]:
    dynamo = sys.modules.get("torch._dynamo")
    if not dynamo or not (held := _most_versions(dynamo)):
        yield
        return
    config, limit = dynamo.config, dynamo.config.recompile_limit
    if held >= limit:
        dynamo.reset()
        held = 0
    dynamo.pgo.reset_code_state()  # or a size that differs between trials would be compiled as one that varies
    config.recompile_limit = limit + held
    try:
        yield
    finally:
        if config.recompile_limit == limit + held:  # unless the run has set its own
            config.recompile_limit = limit


def _most_versions(dynamo: Any) -> int:
    functions = filter(None, (reference() for reference in dynamo.convert_frame.input_codes.seen))
    return max((len(dynamo.eval_frame._debug_get_cache_entry_list(code)) for code in functions), default=0)
