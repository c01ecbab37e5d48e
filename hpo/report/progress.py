"""A running search's progress: a bar in a terminal or notebook, and occasional lines in a log file."""

import math
import sys
import time
from collections.abc import Callable

from hpo.search.policy import EarlyEnd
from hpo.search.scheduler.forecast import epochs_ahead
from hpo.search.view import StudyView
from hpo.storage.records import Origin, Run, State

REDRAW, LOG_LINE = 0.1, 10.0  # seconds between them
LAYOUT = "{percentage:3.0f}%|{bar:16}| {desc}"


class Progress:
    def __init__(self, current: Callable[[], StudyView], shown: bool, timeout: float | None) -> None:
        view = current()
        self._current, self._shown, self._timeout = current, shown, timeout
        self._goal, self._settings = view.goal, view.settings
        self._declares_epochs = view.calls[-1].settings["epochs"] or callable(view.settings.epochs)
        self._stream, self._said = sys.stderr, set[str]()
        self._started, self._drawn, self._spent_before = time.monotonic(), -math.inf, view.spent
        utilities = (
            view.goal.sign * t.score for t in view.trials if t.counts and t.score is not None and not t.diverged
        )
        self._best = max(utilities, default=-math.inf)
        self._run: Run | None = None
        self._bar = None
        if shown and (self._stream.isatty() or "ipykernel" in sys.modules):
            from tqdm import tqdm

            self._bar = tqdm(total=1, bar_format=LAYOUT, file=self._stream, dynamic_ncols=self._stream.isatty())
        if any(trial.origin == Origin.ADDED and trial.state == State.RUNNING for trial in view.trials):
            self.notice("An adopted trial waits to be told its score. To have the search train it, use enqueue.")
        if view.trials and shown:
            self.notice(f"Resuming after {len(view.trials)} trials.")

    def notice(self, text: str | None, topic: str | None = None) -> None:
        """Said once, with or without the bar."""
        if text and (topic or text) not in self._said:
            self._said.add(topic or text)
            (self._bar.write if self._bar is not None else print)(text, file=self._stream)

    def edited(self, edits: list[str], renews: bool) -> None:
        if edits:
            budget = " The budget was spent, so it counts anew." if renews else ""
            self.notice(f"Since the last run, {'; '.join(edits)}. The old trials now only guide the search.{budget}")

    def verifying(self) -> None:
        if self._shown:
            self.notice("Running a stored trial again, to check that its scores still hold.")

    def ended_early(self, reason: EarlyEnd | None) -> None:
        if reason is EarlyEnd.LITTLE_TO_GAIN:
            self.notice(
                f"No more trials start: twice as many would gain less than min_gain ({self._settings.min_gain:g})."
            )
        elif reason is EarlyEnd.SPACE_USED_UP:
            self.notice(f"The space is used up: all {len(self._current().trials)} configurations have been tried.")

    def run_ended(self, run: Run, raised: bool) -> None:
        could_stop_early = not run.epochs and len(run.curve) > 2 and self._settings.strategy != "classic"
        if run.state == State.FINISHED and could_stop_early:
            self.notice(
                f"Every run goes to its end. With epochs={len(run.curve)}, weak ones would stop early, which "
                "usually saves over half of the compute.",
                topic="epochs",
            )
        if raised and self._shown and run.error:
            cause = run.error.splitlines()[-1][:200]
            self.notice(f"Trial {run.trial} failed: {cause}", topic=cause[:30])

    def update(self, run: Run) -> None:
        if self._declares_epochs and run.epochs and len(run.curve) > run.epochs:
            self.notice(
                "A run gave more scores than `epochs` declares. It goes on to its own end, but the search "
                "plans better with the true number."
            )
        if not self._shown:
            return
        goal, self._run = self._goal, run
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
        view = self._current()
        elapsed, spent = time.monotonic() - self._started, view.spent - self._spent_before
        by_work = elapsed / spent * epochs_ahead(view) if spent else math.inf
        return max(min(by_work, (self._timeout or math.inf) - elapsed), 0)

    def _draw(self, run: Run, left: float) -> None:
        from tqdm import tqdm

        self._drawn = time.monotonic()
        elapsed, budget = self._drawn - self._started, self._settings.trials
        count = f"{len(self._current().trials)}{f'/{budget}' if budget else ''} tried"
        parts = [count, f"trial {run.trial} (repeat)" if run.repeat else f"trial {run.trial}"]
        if run.epochs or len(run.curve) > 1:
            parts.append(f"epoch {len(run.curve)}{f'/{run.epochs}' if run.epochs else ''}")
        if math.isfinite(self._best):
            parts.append(f"best {self._goal.sign * self._best:.5g}")
        parts.append(f"{tqdm.format_interval(left) if math.isfinite(left) else '?'} left")
        if self._bar is None:
            self.notice(f"[{tqdm.format_interval(elapsed)}] {', '.join(parts)}")
        else:
            self._bar.n = elapsed / (elapsed + left) if left else 1
            self._bar.set_description_str(", ".join(parts))
