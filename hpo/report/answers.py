"""The five things that people ask after a search, answered in plain sentences.

Each answer is a generator of sentences. Their figures come from `analysis`, as do those of the plots.
"""

from collections.abc import Iterator

import numpy as np

from hpo.analysis.findings import RISKY, Findings
from hpo.analysis.marks import Mark
from hpo.analysis.outlook import NEGLIGIBLE, Prospect, outlook
from hpo.analysis.progress import Records, progress
from hpo.analysis.snapshot import Best
from hpo.problem.goal import SCORE
from hpo.report import baseline
from hpo.report.words import brief, count, series, settings, short
from hpo.search.model.evidence import too_few
from hpo.search.recommend.advice import is_least
from hpo.storage.records import Origin, Topic

Sentences = Iterator[str]
EDGE = 0.02  # of a range
MAX_SETTINGS = 100  # characters of settings in a sentence; the page lists them all beside it
FITTING = "The model is being fitted."


def answers(found: Findings) -> dict[str, str]:
    best, waiting = found.best, ["That can't be said until a trial has finished."]
    sentences = {
        "What is best?": _best(found, best) if best else _nothing(found),
        "How sure is that?": _certainty(found, best) if best else waiting,
        "Which settings mattered?": _importance(found),
        "Were my bounds right?": _bounds(found, best) if best else waiting,
        "Should I go on?": _whether_to_go_on(found, best) if best else _next_step(found),
    }
    return {question: " ".join(answer) for question, answer in sentences.items()}


def unit(found: Findings) -> str:
    """What the progress plot counts."""
    return "epoch" if found.view.settings.epochs or any(len(t.curve) > 1 for t in found.trials) else "result"


def _best(found: Findings, best: Best) -> Sentences:
    named = settings(best.params)
    yield f"Trial {best.number}, with {named}." if len(named) <= MAX_SETTINGS else f"Trial {best.number}."
    scores = [f"{'a score' if n == SCORE else brief(n)} of {short(best.metrics[n])}" for n in found.goal.needed]
    yield f"It reached {series(scores)}."
    if best.test_score is not None:
        yield f"On the test data it scored {short(best.test_score)}."
    if len(found.goal.signs) > 1:
        front = count(int(found.marks[Mark.FRONT].sum()), "trial")
        yield f"It leads on {brief(found.goal.metric)}; the Pareto front holds {front}."
    if best.baseline:
        yield baseline.verdict(best, best.baseline)
    yield from _passed_over(found, best)


def _passed_over(found: Findings, best: Best) -> Sentences:
    """Why the plots show better scores than the best trial's."""
    sign, marks = found.goal.sign, found.marks
    for number in progress(found).best.trials[-1:]:
        if sign * (score := found.scores[number].item()) > sign * best.score:
            why = "the search trusts that less" if found.finished[number] else "was not trained to its end"
            yield f"Trial {number} scored {short(score)}, but {why}."
    better = sign * found.scores > sign * best.score
    for mark, why in {
        Mark.OLD: "before the problem was edited",
        Mark.DISCARDED: "before being discarded",
        Mark.OVER_LIMIT: "but went over a limit",
        Mark.OUTSIDE: "outside the present space",
    }.items():
        if not marks[mark][best.number] and (excluded := better & marks[mark]).any():
            yield f"{count(int(excluded.sum()), 'trial')} scored better {why}."
            better &= ~excluded


def _nothing(found: Findings) -> Sentences:
    if not found.trials:
        yield "Nothing yet: no trial has run."
    elif found.failed.all():
        yield "Nothing: every trial failed."
    else:
        yield f"Nothing yet: no trial has finished{' within the limits' if found.goal.limits else ''}."


def _certainty(found: Findings, best: Best) -> Sentences:
    if (found.finished & found.rows["current"]).sum() == 1:
        yield "Only one trial finished, so no other full run was compared with it."
    elif len(found.ranked) == 1:
        yield "Only one of the finished trials counts, so no other full run was compared with it."
    if best.interval:
        low, high = map(short, best.interval)
        yield f"With luck taken out, expect {short(best.prediction)}, with a 90% interval from {low} to {high}."
        others = found.goal.sign * found.scores[[number for number in found.ranked if number != best.number]]
        if rivals := int((others >= min(found.goal.sign * end for end in best.interval)).sum()):
            yield f"That interval was also reached by {count(rivals, 'other finished trial')}."
    else:
        yield "It is the best score seen, so it may owe something to luck."
    if best.repeats:
        lost = sum(repeat.diverged for repeat in best.repeats)
        kind = "repeat" if found.view.settings.confirm else "short repeat"
        yield f"Of {count(len(best.repeats), kind)} on other seeds, {lost or 'none'} went wrong."
    if best.spread is not None:
        yield baseline.retraining(best.spread)
    if best.risk is not None and best.risk >= RISKY:
        yield f"About {best.risk:.0%} of runs with these settings may fail or collapse."
    if best.interval and (check := found.check) and len(check.observed) >= 5:
        yield f"Left out one at a time, {check.hits} of {len(check.observed)} scores fell in their 90% intervals."
    yield from found.snapshot.advice(Topic.TRUST)


def _importance(found: Findings) -> Sentences:
    scores = found.scores[np.isfinite(found.scores) & found.rows["current"]]
    if len(found.space.axes) == 1 and len(scores):
        low, high = short(scores.min().item()), short(scores.max().item())
        yield f"Only {brief(found.space.axes[0])} was tuned. Scores ran from {low} to {high}."
        return
    if not (shares := found.importance):
        yield "That can't be said until scores differ." if found.with_model or found.scale.empty else FITTING
        return
    leading = [f"{brief(name)} ({share:.0%})" for name, share in list(shares.items())[:4] if share >= NEGLIGIBLE]
    idle = [brief(name) for name, share in shares.items() if share < NEGLIGIBLE]
    yield f"By their share of the effect on the score: {series(leading)}." if leading else "None stands out."
    if idle and leading:
        yield f"{series(idle)} made almost no difference."
    if too_few(found.view):
        yield "With so few trials, this is a rough guess."


def _bounds(found: Findings, best: Best) -> Sentences:
    ranges = [name for name in found.space.axes if not found.space[name].unordered and found.space[name].size > 2]
    edges = series([brief(name) for name in ranges if name in best.params and _at_edge(found, name, best)])
    if advice := found.snapshot.advice(Topic.BOUNDS):
        yield from ["Perhaps not.", *advice]
    elif not ranges:
        yield "There are no ranges to widen: every parameter is a choice."
    elif not edges:
        yield "They seem so: the best values lie inside their ranges, or as low as they can go."
    elif best.interval:
        yield f"Probably. The best trial has {edges} at a bound, but going further would gain little."
    else:
        yield f"Perhaps not: the best trial has {edges} at a bound. Widen it if you can."


def _at_edge(found: Findings, name: str, best: Best) -> bool:
    parameter, value = found.space[name], best.params[name]
    place = parameter.encode(value) or 0
    at_low = value == parameter.decode(0) or place < EDGE
    return (at_low and not is_least(parameter)) or value == parameter.decode(1) or place > 1 - EDGE


def _whether_to_go_on(found: Findings, best: Best) -> Sentences:
    ahead = outlook(found)
    gain = f"doubling the search's cost is expected to gain about {best.gain or 0:.2g}"
    share = f"{NEGLIGIBLE:.0%} of the way from an ordinary trial to the best"
    match ahead.prospect:
        case Prospect.USED_UP:
            yield "No: every configuration has been tried."
            return
        case Prospect.TOO_FEW:
            trials, parameters = count(found.view.count, "trial"), count(len(found.space.axes), "parameter")
            yield f"The search can't tell: {trials} can say little about {parameters}. More would help."
            return
        case Prospect.UNKNOWN if not found.with_model:
            yield FITTING
        case Prospect.UNKNOWN:
            yield "The search can't tell: it has no estimate of what is left to gain."
        case Prospect.GAINING:
            yield f"Yes, if that much matters to you: {gain}, which is over {share}."
        case Prospect.STALLED:
            yield f"It is doubtful: {gain}, but the second half of this search gained next to nothing."
        case Prospect.CLIMBING:
            yield f"Perhaps: {gain}, which is little, but the best score was still improving at the end."
        case Prospect.SETTLED:
            yield f"Probably not: {gain}, which is under {share}."
        case Prospect.FRONT_GROWING:
            yield f"Yes: the front is still growing. {_front_volume(ahead.records)}"
        case Prospect.FRONT_FILLING:
            yield f"Only for a finer choice: trials still join the front. {_front_volume(ahead.records)}"
        case Prospect.FRONT_SETTLED:
            yield "Probably not: no trial joined the front in the last quarter of the search."
    yield _last_record(found, ahead.records)


def _front_volume(growth: Records) -> str:
    if growth.late().all():
        return "All of it came in the last quarter of the search."
    share = growth.rise() / growth.values[-1]
    return f"{f'{share:.0%}' if share >= 0.01 else 'Under 1%'} of its volume came in the last quarter of the search."


def _last_record(found: Findings, records: Records) -> str:
    what = "The front last grew" if len(found.goal.signs) > 1 else "The best score last improved"
    if len(found.goal.signs) == 1 and len(records.values) > 1:
        what += f" by {abs(records.values[-1] - records.values[-2]):.2g},"
    spent = count(int(records.total), unit(found))
    if records.total > found.view.spent and any(trial.origin == Origin.ADDED for trial in found.trials):
        spent += ", counting those that were added"
    return f"{what} with trial {records.trials[-1]}, after {int(records.costs[-1]):,} of the {spent}."


def _next_step(found: Findings) -> Sentences:
    if found.trials and found.failed.all():
        yield "Not as it is. Fix the cause of the failures below, then run it again."
    else:
        yield "Yes: there is no result yet."
