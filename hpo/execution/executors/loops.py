"""Whether a function gave its score from within a loop. If it did not, that score is likely to be its last.

Asking for the next one would tell too, but would cost an ordinary objective an epoch.
"""

import dis
import inspect
from collections.abc import Generator, Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any


def is_in_a_loop(run: Generator[Any, None, Any]) -> bool:
    """`run` calls the objective, which is now reporting a score or has just yielded one. In doubt, it is true."""
    frames = _callers(run) if inspect.getgeneratorstate(run) == inspect.GEN_RUNNING else _delegates(run)
    return any(not frame or any(frame.f_lasti in loop for loop in _loops(frame.f_code)) for frame in frames)


def _callers(run: Any) -> Iterator[FrameType | None]:
    """The frames between here and the run's own. None ends them in another thread, where that is never reached."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    while frame and frame is not run.gi_frame:
        yield frame
        frame = frame.f_back
    if not frame:
        yield None


def _delegates(run: Any) -> Iterator[FrameType | None]:
    """The frames of the generators that the run yields from, and None for any other iterator."""
    while (run := getattr(run, "gi_yieldfrom", None)) is not None:
        yield getattr(run, "gi_frame", None)


@lru_cache(maxsize=256)
def _loops(code: CodeType) -> list[range]:
    """The offsets that a jump leads back over."""
    jumps = (each for each in dis.get_instructions(code) if "JUMP_BACKWARD" in each.opname)
    return [range(jump.argval, jump.offset + 1) for jump in jumps]
