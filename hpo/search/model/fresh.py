"""What full runs on fresh seeds say: which finalist is best, how much one retraining varies, and the gain over the
baseline. The runs that choose and the runs that compare are never the same ones."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from hpo.search.model import collapse, evidence
from hpo.search.view import StudyView
from hpo.storage.records import Reason, Run, State, Trial

FINALISTS = 3  # at most
CONFIDENCE = 0.95  # on each side of a 90% interval


class Conclusion(StrEnum):
    """Of the comparison with the baseline."""

    BETTER = "better"
    WITHIN_NOISE = "within the noise"
    NOT_BEATEN = "not beaten"
    UNCONFIRMED = "unconfirmed"  # ahead, but only on the runs that it was chosen by
    UNKNOWN = "unknown"  # the baseline has no score from a full run


@dataclass(frozen=True)
class Comparison:
    """The search's best against the baseline. A positive gain is better, whatever the direction."""

    number: int  # the baseline's trial
    outcome: Conclusion
    score: float | None = None  # the baseline's: its mean on fresh seeds, if it has those
    gain: float | None = None
    interval: tuple[float, float] | None = None  # holds the true gain with probability 0.9
    seeds: int = 0  # the fewer of the two sides' fresh runs


def runs(trial: Trial, *purposes: Reason) -> list[Run]:
    """Those that have ended with a result, or still may."""
    return [run for run in trial.repeats if run.purpose in purposes and run.state != State.INTERRUPTED]


def scores(trial: Trial, *purposes: Reason) -> np.ndarray:
    finished = (
        run for run in runs(trial, *purposes or (Reason.CONFIRM, Reason.COMPARE)) if run.state == State.FINISHED
    )
    return np.array([run.curve[-1] for run in finished])


def spread(trial: Trial) -> float | None:
    """The standard deviation of one retraining's score."""
    return float(fresh.std(ddof=1)) if len(fresh := scores(trial)) > 1 else None


def margin(dof: float, variance: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(dof, CONFIDENCE) * np.sqrt(variance))


def finalists(view: StudyView) -> list[Trial]:
    """By their own scores, so that the list stands still while they are confirmed."""
    return [view.trials[number] for number in view.order(view.finalists(), -1)[:FINALISTS]]


def chosen(view: StudyView) -> Trial | None:
    """The finalist with the best mean, among those that were lost on the fewest seeds."""

    def merit(trial: Trial) -> tuple[int, float]:
        lost = [run for run in collapse.lost_repeats(view, trial) if run.purpose != Reason.COMPARE]
        return -len(lost), view.goal.sign * np.mean([trial.curve[-1], *scores(trial, Reason.CONFIRM)])

    leaders = finalists(view)
    return max([trial for trial in leaders if runs(trial, Reason.CONFIRM)] or leaders[:1], key=merit, default=None)


def best(view: StudyView) -> int | None:
    """The chosen finalist, unless the baseline then did better. None until there are fresh runs to go by."""
    if not view.settings.confirm or not (trial := chosen(view)) or not runs(trial, Reason.CONFIRM, Reason.COMPARE):
        return None
    result = compared(view, trial)
    is_beaten = (
        result and result.seeds and result.outcome is Conclusion.NOT_BEATEN and result.number in view.finalists()
    )
    return view.baseline if is_beaten else trial.number


def compared(view: StudyView, trial: Trial) -> Comparison | None:
    if view.baseline is None:
        return None
    baseline, sign = view.trials[view.baseline], view.goal.sign
    if baseline.state != State.FINISHED:
        return Comparison(baseline.number, Conclusion.UNKNOWN)
    if trial is baseline:
        return Comparison(baseline.number, Conclusion.NOT_BEATEN, baseline.score, 0.0)
    ours, theirs = (scores(each, Reason.COMPARE) for each in (trial, baseline))
    if not (seeds := min(len(ours), len(theirs))):
        gain = sign * (trial.curve[-1] - baseline.curve[-1])
        ahead = Conclusion.BETTER if evidence.ignores_seed(view) else Conclusion.UNCONFIRMED
        return Comparison(baseline.number, ahead if gain > 0 else Conclusion.NOT_BEATEN, baseline.score, gain)

    gain, interval, outcome = float(sign * (ours.mean() - theirs.mean())), None, Conclusion.UNCONFIRMED
    if seeds > 1:
        # Welch's interval, since good settings often vary less than poor ones.
        parts = np.array([each.var(ddof=1) / len(each) for each in (ours, theirs)])
        dof = parts.sum() ** 2 / (parts**2 / [len(ours) - 1, len(theirs) - 1]).sum() if parts.any() else 1
        interval = gain - margin(dof, parts.sum()), gain + margin(dof, parts.sum())
        outcome = Conclusion.BETTER if interval[0] > 0 else Conclusion.WITHIN_NOISE
    outcome = outcome if gain > 0 else Conclusion.NOT_BEATEN
    return Comparison(baseline.number, outcome, float(theirs.mean()), gain, interval, seeds)
