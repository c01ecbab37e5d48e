"""Short runs of the best trial on fresh seeds, which show whether its score can be had again."""

from hpo.search.model import collapse, evidence
from hpo.search.scheduler.bracket import Bracket, Step
from hpo.search.scheduler.budget import ALL
from hpo.storage.records import Run, State

REPEATS = 3  # and twice as many beside a trial that has collapsed


def _plan(bracket: Bracket) -> tuple[int, int]:
    """How many repeats the best gets, and the length of each. They may take a tenth of the budget."""
    settings, rungs = bracket.view.settings, bracket.rungs
    count = settings.repeats if settings.repeats is not None else 0 if settings.confirm else REPEATS
    length = max(round(rungs.typical / 30), rungs.warm_up + 1)
    if settings.repeats is None and settings.total_epochs:
        count = min(count, int(bracket.view.epoch_budget) // (10 * length))
    return count, length


def price(bracket: Bracket) -> float:
    count, length = _plan(bracket)
    return count * float(bracket.budget.price(length, -1, starts=True))


def next_repeat(bracket: Bracket, number: int | None, sparing: float = 0) -> Step | None:
    """Of the trial with this number, if it is owed one and the budget can pay for that besides `sparing`."""
    view, (count, length) = bracket.view, _plan(bracket)
    # Runs that are alike on every seed may still differ in whether they collapse.
    if number is None or (evidence.ignores_seed(view) and not collapse.collapsed(view).any()):
        return None
    trial, points = view.trials[number], view.rows["point"]
    if view.settings.repeats is None and collapse.is_near(points[[number]], points[collapse.collapsed(view)]).any():
        count *= 2
    done = [run for run in trial.repeats if run.state != State.INTERRUPTED and not run.purpose]
    if len(done) >= count or len(trial.curve) < 2 or collapse.lost_repeats(view, trial):
        return None
    until = max(round(length * view.rows["length"][number] / bracket.rungs.typical), 1)
    step = Step(trial, min(until, len(trial.curve) - 1), repeat=True)
    return step if bracket.price(step) + sparing <= ALL else None


def longer_repeat(bracket: Bracket, run: Run) -> Step | None:
    """A repeat that equals its trial so far goes on, to tell a fixed seed from a coincidence."""
    trial = bracket.view.trials[run.trial]
    done, wanted = len(run.curve), min(evidence.COPY, len(trial.curve) - 1)
    price = (
        bracket.budget.price(1, run.trial, starts=False) + bracket.finishing_prices[run.trial] * bracket.idle[run.trial]
    )
    if done < wanted and evidence.is_copy(trial, run) and price <= ALL:
        return Step(trial, done + 1, repeat=True)
    return None
