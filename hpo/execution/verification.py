"""Whether a stored study's scores still hold, by measurement: a run that is started again on its seed gives its old
scores, within what nondeterminism explains, unless the problem has changed.

The best run goes first. If it gives another score, more reruns show how far reruns differ among themselves.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from hpo.report.words import series, short
from hpo.search.view import StudyView
from hpo.storage.records import Reason, Run, State

ROUNDING, OTHER_MACHINE = 0.003, 0.05  # differences that never count, as shares of the spread between trials
COPIES = 4  # reruns that must be equal before the objective counts as deterministic: coarse scores agree by chance
PLAIN = 5  # spreads between trials, from which two equal reruns are enough
WITNESSES = 6  # other runs at most, each started twice
CHANGED, UNCHANGED = 3e-4, 0.3  # the p-values at which the evidence is enough, either way


@dataclass(frozen=True)
class Rerun:
    stored: Run
    until: int | None
    same_seed: bool


Checks = Generator[Rerun, Run, str | None]  # asks for reruns, is sent each once it has ended, and returns the edit


class Verification:
    def __init__(self, view: StudyView, suspects: list[str], is_elsewhere: bool, may_be_long: bool) -> None:
        """`suspects` are values that have changed. They may act late in a run, so the best is then rerun in full.

        Elsewhere, with other hardware or libraries, rounding alone may move a score as far as another seed would.
        """
        self._view, self._suspects, self._is_elsewhere = view, suspects, is_elsewhere
        self._epoch = view.rungs.warm_up + 1
        trials = (
            view.trials[number] for number in np.flatnonzero(view.rows["inside"]) if not view.trials[number].error
        )
        self._runs = [trial.record for trial in trials if trial.record.managed and self._is_scored(trial.record)]
        self._checks = self._all_checks(in_full=bool(suspects) and may_be_long)
        self.edit: str | None = None
        self.next: Rerun | None = next(self._checks, None)

    def has_departed(self, run: Run) -> bool:
        """Whether a rerun has left its stored curve, so that the rest of it would show no more."""
        return bool(self.next and len(run.curve) >= self._epoch and self._departure(self.next.stored, run))

    def ended(self, run: Run) -> None:
        try:
            self.next = self._checks.send(run)
        except StopIteration as end:
            self.next, self.edit = None, end.value

    def _all_checks(self, in_full: bool) -> Checks:
        sign = self._view.goal.sign
        leaders = sorted(
            self._runs, key=lambda run: (run.state == State.FINISHED, len(run.curve), sign * run.curve[-1])
        )
        for stored in leaders[:-3:-1]:
            rerun = yield _rerun(stored, len(stored.curve) if in_full else self._epoch)
            if not rerun.curve:  # it raised, which says nothing of the others' scores
                continue
            if not (epoch := self._departure(stored, rerun)):
                return None
            is_late = epoch > self._epoch + 1 and rerun.curve[: epoch - 1] == stored.curve[: epoch - 1]
            if epoch > self._epoch:  # further reruns are compared where this one left its curve
                self._epoch = epoch
                self._runs = list(filter(self._is_scored, self._runs))
            if (is_late and self._is_fine(stored, epoch)) or (yield from self._has_changed(stored, rerun)):
                cause = (
                    f", and {series([short(name) for name in self._suspects[:3]])} changed" if self._suspects else ""
                )
                old, new = stored.curve[epoch - 1], rerun.curve[epoch - 1]
                return f"trial {stored.trial} now scores {new:.6g} on its own seed, where it had {old:.6g}{cause}"
            return None
        return None

    def _has_changed(self, stored: Run, first: Run) -> Generator[Rerun, Run, bool]:
        old, reruns = self._score(stored), [self._score(first)]
        floor = self._floor(self._epoch)
        if abs(old - reruns[0]) <= max(floor, 1.5 * self._known_noise()):
            return False
        while len(set(map(repr, reruns))) == 1:  # by their text, since NaN equals nothing
            if len(reruns) >= COPIES or (len(reruns) > 1 and abs(old - reruns[0]) > PLAIN * self._spread(self._epoch)):
                return True
            if not (rerun := (yield _rerun(stored, self._epoch, not self._is_elsewhere))).curve:
                return False
            reruns.append(self._score(rerun))
        if min(abs(old - score) for score in reruns) <= max(floor, 2 * np.ptp(reruns)):
            return False

        # The best was picked for its luck, so the test is on runs that were picked whatever their scores.
        triples = []
        for witness in [run for run in reversed(self._runs) if run is not stored][:WITNESSES]:
            pair = [
                (yield _rerun(witness, self._epoch)),
                (yield _rerun(witness, self._epoch, not self._is_elsewhere)),
            ]
            if all(map(self._is_scored, pair)):
                triples.append([self._score(run) for run in (witness, *pair)])
                if not CHANGED < (chance := p_value(np.array(triples), floor)) < UNCHANGED:
                    return chance <= CHANGED
        return p_value(np.array([*triples, [old, *reruns[-2:]]]), floor) <= CHANGED

    def _score(self, run: Run) -> float:
        return run.curve[: self._epoch][-1]

    def _is_scored(self, run: Run) -> bool:
        is_far_enough = len(run.curve) >= self._epoch or (run.state == State.FINISHED and bool(run.curve))
        return is_far_enough and math.isfinite(self._score(run))

    def _departure(self, stored: Run, rerun: Run) -> int | None:
        """The first epoch at which they differ by more than rounding. A stored gap is no difference."""
        pairs = enumerate(zip(stored.curve, rerun.curve, strict=False), 1)
        apart = (epoch for epoch, (a, b) in pairs if a == a and a != b and not abs(a - b) <= self._floor(epoch))
        return next(apart, None)

    def _is_fine(self, stored: Run, epoch: int) -> bool:
        """Whether its curve moved before this epoch, so that an equal start was no accident."""
        return len(set(stored.curve[: epoch - 1])) > 1

    def _spread(self, epoch: int) -> float:
        """From the median trial to the best. Where they are equal, the size of a score."""
        scores = self._view.goal.sign * np.array([run.curve[:epoch][-1] for run in self._runs])
        scores = scores[np.isfinite(scores)]
        return float(scores.max() - np.median(scores) or np.abs(scores).max()) if len(scores) else 0.0

    def _floor(self, epoch: int) -> float:
        return (OTHER_MACHINE if self._is_elsewhere else ROUNDING) * self._spread(epoch)

    def _known_noise(self) -> float:
        """The most that a rerun has differed by in earlier calls, whose checks were passed."""
        view, passed = self._view, self._view.verified
        earlier = [run for run in view.runs[:passed] if run.purpose == Reason.VERIFY and run.edition == view.edition]
        pairs = [(run, view.trials[run.trial].record) for run in earlier]
        gaps = (abs(self._score(a) - self._score(b)) for a, b in pairs if self._is_scored(a) and self._is_scored(b))
        return max(gaps, default=0.0)


def _rerun(stored: Run, epochs: int, same_seed: bool = True) -> Rerun:
    is_whole = stored.state == State.FINISHED and epochs >= len(stored.curve)
    return Rerun(stored, None if is_whole else epochs, same_seed)


def p_value(triples: np.ndarray, floor: float) -> float:
    """For rows of a stored score and two reruns: how likely the stored ones are to stand so far apart by chance.

    It is the smaller of two tests: for a shift that all rows share, and for shifts of any sign.
    """
    from scipy.special import fdtrc, stdtr

    count = len(triples)
    shifts = (triples[:, 0] - triples[:, 1:].mean(axis=1)) / math.sqrt(1.5)
    noise = np.sum(np.diff(triples[:, 1:]) ** 2 / 2 + max(floor, 1e-150) ** 2)
    pooled = (noise + np.sum((shifts - shifts.mean()) ** 2)) / (2 * count - 1)
    shared = 2 * stdtr(2 * count - 1, -abs(shifts.mean()) * math.sqrt(count / pooled))
    return float(np.fmin(shared, fdtrc(count, count, np.sum(shifts**2) / noise)))
