"""A running search's progress: a bar in a terminal or notebook, and occasional lines in a log file."""

import math
import sys
import time
from typing import TYPE_CHECKING

from hpo.trial import Run

if TYPE_CHECKING:
    from hpo.engine import Engine

REDRAW, LOG_LINE = 0.1, 10.0  # seconds between them
LAYOUT = "{percentage:3.0f}%|{bar:16}| {desc}"


class Progress:
    def __init__(self, engine: "Engine", shown: bool, timeout: float | None) -> None:
        self._engine, self._shown, self._timeout = engine, shown, timeout
        self._stream, self._said = sys.stderr, set[str]()
        self._started, self._drawn, self._spent_before = time.monotonic(), -math.inf, engine.history.spent
        merits = (engine.goal.sign * t.score for t in engine.history.trials if t.score is not None and not t.diverged)
        self._best = max(merits, default=-math.inf)
        self._run: Run | None = None
        self._bar = None
        if shown and (self._stream.isatty() or "ipykernel" in sys.modules):
            from tqdm import tqdm

            self._bar = tqdm(total=1, bar_format=LAYOUT, file=self._stream, dynamic_ncols=self._stream.isatty())
        if engine.history.trials and shown:
            self.notice(f"Resuming after {len(engine.history.trials)} trials.")

    def notice(self, text: str | None, topic: str | None = None) -> None:
        """Said once, with or without the bar."""
        if text and (topic or text) not in self._said:
            self._said.add(topic or text)
            (self._bar.write if self._bar is not None else print)(text, file=self._stream)

    def failure(self, run: Run) -> None:
        if self._shown and run.error:
            cause = run.error.splitlines()[-1][:200]
            self.notice(f"Trial {run.trial} failed: {cause}", topic=cause[:30])

    def update(self, run: Run) -> None:
        if not self._shown:
            return
        goal, self._run = self._engine.goal, run
        if run.curve and math.isfinite(run.curve[-1]) and not run.repeat and goal.feasible(run.metrics):
            self._best = max(self._best, goal.sign * run.curve[-1])
        if time.monotonic() - self._drawn >= (LOG_LINE if self._bar is None else REDRAW):
            self._draw(run, self._seconds_left())

    def close(self) -> None:
        if self._run:
            self._draw(self._run, 0)
        if self._bar is not None:
            self._bar.close()

    def _seconds_left(self) -> float:
        elapsed, spent = time.monotonic() - self._started, self._engine.history.spent - self._spent_before
        by_work = elapsed / spent * self._engine.search.epochs_ahead() if spent else math.inf
        return max(min(by_work, (self._timeout or math.inf) - elapsed), 0)

    def _draw(self, run: Run, left: float) -> None:
        from tqdm import tqdm

        self._drawn = time.monotonic()
        elapsed, budget = self._drawn - self._started, self._engine.settings.trials
        count = f"{len(self._engine.history.trials)}{f'/{budget}' if budget else ''} tried"
        parts = [count, f"trial {run.trial}{' (repeat)' * run.repeat}"]
        if run.epochs or len(run.curve) > 1:
            parts.append(f"epoch {len(run.curve)}{f'/{run.epochs}' if run.epochs else ''}")
        if math.isfinite(self._best):
            parts.append(f"best {self._engine.goal.sign * self._best:.5g}")
        parts.append(f"{tqdm.format_interval(left) if math.isfinite(left) else '?'} left")
        if self._bar is None:
            self.notice(f"[{tqdm.format_interval(elapsed)}] {', '.join(parts)}")
        else:
            self._bar.n = elapsed / (elapsed + left) if left else 1
            self._bar.set_description_str(", ".join(parts))
