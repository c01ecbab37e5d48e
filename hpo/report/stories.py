"""What became of a trial and why, in sentences."""

from collections.abc import Iterator

from hpo.analysis.decisions import Promotion, Rankings, Standing, was_judged
from hpo.analysis.failures import cause
from hpo.analysis.findings import Findings
from hpo.analysis.marks import Mark
from hpo.report.words import count, ordinal, short
from hpo.search.rungs import RATIO
from hpo.storage.records import Origin, Reason, Run, State, Trial

ORIGINS: dict[str, str] = {
    Origin.INITIAL: "It is one of the first trials, which are spread evenly over the space.",
    Origin.MODEL: "The model proposed it.",
    Origin.RANDOM: "It was drawn at random.",
    Origin.ENQUEUED: "It was enqueued.",
    Origin.BASELINE: "It was given as the baseline.",
    Origin.WARM: "It was among the best of a warm start.",
    Origin.ADDED: "It was added from outside the search.",
}
REASONS = {
    Reason.SCORE: "its score and its pace put it in the best third there",
    Reason.MODEL: "the model expected it to end in the best third",
    Reason.CLOSING: "the budget was running out, and it was the most promising of those waiting",
    Reason.RETRY: "it had been cut off",
    Reason.TIE: "scores still tied there, so they could stop nothing",
    Reason.BASELINE: "the baseline is trained in full",
}
MEANINGS = {
    Mark.FRONT: "No other finished trial beats it on every metric.",
    Mark.OVER_LIMIT: "Its latest metrics break a limit.",
    Mark.COLLAPSED: "Its score fell far below its own best, or below that of its close neighbours.",
    Mark.OLD: "Its scores are from before the problem was edited, so they only guide the search.",
    Mark.DISCARDED: "It was discarded, so its scores count for nothing.",
    Mark.BASELINE: "The best is compared with it.",
    Mark.OUTSIDE: "Its settings lie outside the present space or its constraints, so it can't be recommended.",
}


def story(found: Findings, rankings: Rankings, trial: Trial) -> Iterator[str]:
    if origin := ORIGINS.get(trial.origin):
        yield origin
    yield from map(_promotion, rankings.promotions(trial))
    yield _end(found, rankings, trial.run)
    for repeat in trial.repeats:
        yield f"A repeat on seed {repeat.seed} {_repeat_end(repeat)}."
    yield from (MEANINGS[mark] for mark, borne in found.marks.items() if borne[trial.number])


def _promotion(promotion: Promotion) -> str:
    step = f"Promoted at epoch {promotion.epoch}" if promotion.epoch else "Started again"
    standing = f", when it was {_place(promotion.standing)}" if promotion.standing else ""
    reason = f": {REASONS[promotion.reason]}" if promotion.reason else ""
    rerun = " It trained again from its start." if promotion.is_rerun and promotion.epoch else ""
    return f"{step}{standing}{reason}.{rerun}"


def _end(found: Findings, rankings: Rankings, run: Run) -> str:
    epoch = len(run.curve)
    after = f" after epoch {epoch}" if epoch else ""
    match run.state:
        case State.RUNNING:
            return (
                f"Running. The search next decides on it at epoch {run.until}." if run.until else "Running to its end."
            )
        case State.FINISHED:
            return f"Finished after {count(epoch, 'epoch')}." if epoch > 1 else "Finished."
        case State.FAILED:
            return f"Failed{after if run.epochs or epoch > 1 else ''}: {cause(run.error)[:300]}"
        case State.INTERRUPTED:
            return f"Interrupted{after}. {cause(run.error)[:300] if run.error else 'Its search ended meanwhile.'}"
    if not was_judged(run):
        return f"Stopped{after or ' before any score'} by its own code, or by the tool that ran it."
    said = f"{run.state.capitalize()} at epoch {epoch}"
    if not (standing := rankings.standing(run, epoch)):
        return f"{said}, and not promoted since."
    return f"{said}, where it is {_place(standing)}: {_why_waiting(found, run, standing)}."


def _why_waiting(found: Findings, run: Run, standing: Standing) -> str:
    if found.marks[Mark.OVER_LIMIT][run.trial]:
        return "trials that keep to the limits go on first"
    if len(found.goal.signs) > 1:
        return "about a third go on, those nearest to the Pareto front first"
    if standing.place > standing.among / RATIO:
        return "only about the best third go on"
    return "its turn has not come, since promotions are rationed by the budget and also weigh how a run is set to end"


def _place(standing: Standing) -> str:
    return f"{ordinal(standing.place)} of {standing.among:,} by score"


def _repeat_end(run: Run) -> str:
    if run.state == State.FAILED:
        return f"failed: {cause(run.error)[:300].rstrip('.')}"
    return f"had {short(run.curve[-1])} at epoch {len(run.curve)}" if run.curve else "has no score"
