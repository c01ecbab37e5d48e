"""A study: its trials, its recommendation, and ask and tell for those who run their own loop."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from hpo.analysis.prediction import Prediction, predicted
from hpo.analysis.snapshot import Best, Snapshot
from hpo.checks import extra, whole
from hpo.errors import NoResult, Stop, StoreError, UsageError
from hpo.execution import loop, rerun
from hpo.execution.call import Call
from hpo.execution.engine import Engine
from hpo.execution.executors.numbering import Numbering
from hpo.execution.faults import LastingFault
from hpo.execution.request import Request
from hpo.problem import steering
from hpo.problem.goal import Direction, Goal
from hpo.problem.space import Params, Space
from hpo.report import export, files
from hpo.search.model.evidence import informative
from hpo.search.model.ranking import model_of
from hpo.search.scheduler import Verdict
from hpo.search.view import StudyView
from hpo.storage.backend import Backend
from hpo.storage.events import Enqueued, TrialDiscarded, WinnerTested
from hpo.storage.location import Folder, folder, open_store
from hpo.storage.records import Run, State, Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hpo.analysis.findings import Findings
    from hpo.report.notebook import Frame
    from hpo.report.plots.style import Where
    from hpo.search.model.final_score import FinalScoreModel

Callback = Callable[["Study", Trial], object]
WarmStart = Union["Study", Folder, Sequence[Union["Study", Folder]]]


class Study:
    """`settings` are those of `hpo.tune` that steer the search, such as `seed`, `strategy` and `epochs`."""

    interrupted = False  # whether Ctrl-C ended the last call of `tune`

    def __init__(
        self,
        space: Mapping[str, Any],
        *,
        direction: Direction,
        limits: str | Sequence[str] | None = None,
        path: Folder | None = None,
        storage: str | None = None,
        same_problem: bool = False,
        warm_start: "WarmStart | None" = None,
        enqueue: Sequence[Params] | None = None,
        baseline: Params | None = None,
        **settings: Any,
    ) -> None:
        checked, goal = Space(space), Goal(direction, limits)
        request = Request(checked, goal, settings, same_problem, enqueue, baseline, teachers(warm_start, path))
        self._engine = Engine(open_store(path, storage), self._report)
        self._engine.begin(request)

    @property
    def space(self) -> Space:
        return self._engine.history.space

    @property
    def direction(self) -> Direction:
        return self._engine.goal.direction

    @property
    def path(self) -> Path | None:
        return self._engine.store.folder

    @property
    def trials(self) -> list[Trial]:
        self._engine.sync()
        return list(self._engine.history.trials)

    @property
    def epochs_spent(self) -> int:
        """Every epoch run, reruns and repeats too."""
        self._engine.sync()
        return self._engine.history.spent

    @property
    def best(self) -> Best:
        """The recommendation. Raises `hpo.NoResult` until a trial has finished."""
        if best := snapshot(self, with_model=True).best:
            return best
        within = " within the limits" if self._engine.goal.limits else ""
        within += " since the problem was edited" if self._engine.history.edition else ""
        raise NoResult(f"No trial has finished{within}, so there is no best one. See study.trials.")

    @property
    def model(self) -> "FinalScoreModel":
        """The model of final scores, as fitted to the trials so far. Its `gp` is a GPyTorch ExactGP."""
        if not informative(now := view(self)):
            raise NoResult("There is no model until trials differ in their scores. Run more of them.")
        model = model_of(now)
        model.gp.eval()
        return model

    def predict(self, params: Params) -> Prediction:
        """What the model expects of a full run of these parameters."""
        params = self._complete(params, "predict this")
        return predicted(self.model, params)

    @property
    def pareto_front(self) -> list[Trial]:
        """The finished trials that no other beats on every metric, best on the first metric first."""
        return view(self).pareto_front()

    def ask(self) -> Trial | None:
        """The next trial to train from its start, or None when the budget or the space is used up.

        With `epochs`, this may be an earlier trial that has earned a longer run.
        """
        if self._engine.call.functions.get("constraints") and not self._engine.given.constraints.has_functions:
            raise UsageError("This study's constraints are functions, which aren't stored. Pass them to hpo.Study.")
        if not (run := self._engine.start()):
            self._engine.owners.reclaim(now=True)  # a process that has only just died may have left one
            run = self._engine.start()
        return self._engine.history.trials[run.trial] if run else None

    def tell(self, trial: Trial | int, score: Any = None) -> None:
        """Finishes a trial. After `trial.report`, the score may be left out."""
        run = self._asked(trial)
        if self._is_over(run) and run.curve and score is None:
            return  # `report` has stopped it
        self._require_running(run)
        returned = None if score is None and run.curve else self._engine.goal.read(score)
        self._engine.end(run, State.FINISHED, returned=returned)

    def fail(self, trial: Trial | int, reason: object = "No reason was given.") -> None:
        """Gives a trial up. The search learns to avoid its like."""
        self._require_running(run := self._asked(trial))
        self._engine.end(run, State.FAILED, str(reason))

    def add(self, params: Params, score: Any) -> Trial:
        """Records a result that you already have: a score, or a list of one for each epoch."""
        params = self._complete(params, "add this trial")
        scores = score if isinstance(score, list) and score and self._engine.settings.epochs else [score]
        return self._engine.add(params, [self._engine.goal.read(each) for each in scores])

    def adopt(self, params: Params) -> Trial:
        """Starts a trial that something else chose, to be ended as an asked one is.

        Its parameters may lie outside the space: then it informs the search, but is never recommended.
        """
        return self._engine.add(params, [])

    def enqueue(self, params: Params) -> None:
        """These settings are tried next, within the budget. The search fills in any that are left out."""
        entries = steering.enqueued([params], self.space, self._engine.settings.constraints)
        self._engine.record(Enqueued([self.space.stored(entry) for entry in entries]))

    def discard(self, trial: Trial | int) -> None:
        """That trial no longer counts, as when its run is known to have gone wrong. Its record stays."""
        number = self._asked(trial).trial
        if any(run.state == State.RUNNING and run.managed for run in self.trials[number].runs):
            raise UsageError(f"Trial {number} is running. Discard it once it has ended.")
        self._engine.record(TrialDiscarded(number))
        _write_result(self, with_model=True)

    # Every plot returns its figure. Given `ax`, it draws there: one matplotlib axes for each of its panels.
    # Each loads matplotlib only when it is called.

    def plot_posterior(
        self, params: str | Sequence[str] | None = None, *, first: int | None = None, ax: "Where" = None
    ) -> "Figure":
        """The model along each of `params`, over its expected improvement. `first=n` knows only n trials."""
        from hpo.report.plots import landscape

        return landscape.posterior(findings(self, first), params, ax)

    def plot_contour(self, x: str | None = None, y: str | None = None, *, ax: "Where" = None) -> "Figure":
        """The predicted score across two parameters: by default, the two that matter most."""
        from hpo.report.plots import landscape

        return landscape.contour(findings(self), x, y, ax)

    def plot_progress(self, against: str | Sequence[str] = ("epochs", "seconds"), *, ax: "Where" = None) -> "Figure":
        """Each trial's score and the best so far, against the epochs spent and the seconds spent."""
        from hpo.report.plots import history

        return history.progress(findings(self), against, ax)

    def plot_curves(self, *, ax: "Where" = None) -> "Figure":
        """Every trial's learning curve, and where it was stopped or promoted."""
        from hpo.report.plots import history

        return history.curves(findings(self), ax)

    def plot_importance(self, *, ax: "Where" = None) -> "Figure":
        """The shares that `importance` gives."""
        from hpo.report.plots import diagnostics

        return diagnostics.importance(findings(self), ax)

    def plot_cross_validation(self, *, ax: "Where" = None) -> "Figure":
        """The GP's leave-one-out predictions against the observed scores."""
        from hpo.report.plots import diagnostics

        return diagnostics.cross_validation(findings(self), ax)

    def plot_pareto(self, *, ax: "Where" = None) -> "Figure":
        """The finished trials and their Pareto front, with a panel for each pair of metrics."""
        from hpo.report.plots import diagnostics

        return diagnostics.pareto(findings(self), ax)

    def importance(self) -> dict[str, float]:
        """Each parameter's share of the effect on the score, the largest first. Empty until scores differ."""
        return findings(self).importance

    def write_report(self, file: str | os.PathLike[str] | None = None) -> Path:
        """Writes the HTML report, by default as report.html in the study's folder, and returns its path."""
        from hpo.report import page

        if file is None and self.path is None:
            raise UsageError("This study has no folder. Name a file, as in study.write_report('report.html').")
        target = Path(str(self.path), "report.html") if file is None else Path(file).expanduser()
        return files.write(target, page.render(snapshot(self, with_model=True)), self.path)

    def show(self, height: int = 800) -> "Frame":
        """The report as it stands, for the last line of a notebook's cell. `height` is in pixels."""
        from hpo.report import notebook, page

        pixels = whole("height", height, 100)
        return notebook.Frame(page.render(snapshot(self, with_model=True)), pixels)

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each trial, and the columns of `hpo export`."""
        pandas, now = extra("pandas", "notebook"), snapshot(self)
        rows = export.rows(now)
        return pandas.DataFrame(rows, columns=export.columns(now, rows))

    def _repr_html_(self) -> str:
        from hpo.report import notebook

        return notebook.summary(snapshot(self))

    def _report(self, trial: Trial, score: Any, epoch: int | None) -> None:
        self._require_running(run := self._asked(trial))
        if run.state == State.INTERRUPTED:  # its asker was taken for dead
            if run is not self._engine.history.trials[run.trial].runs[-1]:
                raise Stop  # another process has it now
            self._engine.take_back(run)
        numbering = Numbering(len(run.curve), run.first)
        numbering.advance(epoch)
        self._engine.number(run, numbering.first)
        if self._engine.score(run, self._engine.goal.read(score), epoch=numbering.epoch) is not Verdict.GO_ON:
            self._engine.end(run, State.STOPPED)
            raise Stop

    def _complete(self, params: Params, purpose: str) -> Params:
        """With the space's constants, and checked against it."""
        if not isinstance(params, Mapping):
            raise UsageError(f"Can't {purpose}: give the parameters as a dict, by name (got {params!r}).")
        if violation := self.space.violation(params := self.space.constants | self.space.dotted(params)):
            raise UsageError(f"Can't {purpose}: {violation}")
        return params

    def _asked(self, trial: Trial | int) -> Run:
        self._engine.sync()
        trials = self._engine.history.trials
        number = trial.number if isinstance(trial, Trial) else trial
        known = isinstance(number, int) and 0 <= number < len(trials)
        if not known or (isinstance(trial, Trial) and trial.run.seed != trials[number].run.seed):
            raise UsageError(f"{trial!r} is not a trial of this study. Pass what study.ask() gave, or its number.")
        # A trial that was reclaimed may have been handed out twice, and then takes an answer from each asker.
        runs = trials[number].runs
        untold = [run for run in runs if not run.managed and not self._is_over(run)]
        own = [run for run in runs if self._engine.owners.is_own(run)][-1:]
        return ([run for run in own if run in untold] or untold or runs)[-1]

    def _is_over(self, run: Run) -> bool:
        return run.state != State.RUNNING and not (run.state == State.INTERRUPTED and run.owner and not run.managed)

    def _require_running(self, run: Run) -> None:
        if self._is_over(run):
            raise UsageError(f"Trial {run.trial} is already {run.state}. For another result, use study.add.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A stored study is opened again, with this one's choices and settings. One in memory is copied."""
        import cloudpickle

        engine = self._engine
        if not self.path:
            return over, (engine.store,)
        return _reopened, (
            engine.store,
            cloudpickle.dumps((self.space, engine.goal, engine.given)),
            engine.read_only,
        )

    def __repr__(self) -> str:
        return f"Study({len(self.trials)} trials over {', '.join(self.space)}; {self.direction})"


def load(path: Folder, storage: str | None = None) -> Study:
    """Opens a stored study, also while it runs. Looking at it writes nothing, and runs no stored code.

    A study on a server needs `storage` only where its folder is missing, or to give a password.
    """
    study = over(open_store(path, storage, create=False))
    engine = study._engine
    if not engine.history.calls:
        raise StoreError(f"The study in {study.path} has not begun. Run it first.")
    engine.read_only = True
    engine.owners.presume()
    return study


# The rest is for hpo's other packages, which have no other way to a study's engine.


def teachers(warm_start: WarmStart | None, own: Study | Folder | None) -> list[tuple[str, StudyView]]:
    """The studies of a warm start, each with its name. `own` is the one that is to learn from them."""
    found = []
    for each in warm_start if isinstance(warm_start, list | tuple) else [] if warm_start is None else [warm_start]:
        if not isinstance(each, Study | str | os.PathLike):
            hint = " Convert it with hpo.integrations.optuna.from_optuna." if "optuna" in type(each).__module__ else ""
            raise UsageError(f"warm_start takes studies, or their folders (got {each!r}).{hint}", "warm_start")
        try:
            study = each if isinstance(each, Study) else load(each)
        except StoreError as error:
            raise UsageError(f"warm_start: {error}", "warm_start") from None
        if study is own or (study.path and study.path == (own.path if isinstance(own, Study) else folder(own))):
            raise UsageError("warm_start names this very study. To go on with it, leave warm_start out.", "warm_start")
        found.append((f"the study in {study.path}" if study.path else "a study", view(study)))
    return found


def follow(study: Study) -> int:
    """Brings a loaded study up to date, and returns a number that grows whenever the study has changed.

    It reads only the new events, writes nothing, and holds no lock but for the instant of that read.
    """
    engine = study._engine
    with engine.journal.lock:
        engine.owners.presume()
        engine.catch_up()
        return engine.journal.length + len(engine.history.changes)


def over(store: Backend) -> Study:
    """The study that `store` holds, which may be none yet."""
    study = Study.__new__(Study)
    study._engine = Engine(store, study._report)
    return study


def _reopened(store: Backend, problem: bytes, read_only: bool) -> Study:
    study = over(store)
    study._engine.use(*pickle.loads(problem))
    study._engine.read_only = read_only
    return study


def view(study: Study) -> StudyView:
    study._engine.sync()
    return study._engine.view()


def snapshot(study: Study, with_model: bool = False) -> Snapshot:
    """Where no recommendation is stored, it has the model's if `with_model`, and else the best score seen."""
    engine = study._engine
    chosen = engine.recommendation(with_model)
    test_score = engine.history.test_scores.get(engine.history.trials[chosen.trial].run.id) if chosen else None
    now = engine.view()
    return Snapshot(now, chosen, test_score, study.path, study.interrupted, rerun.command_of(now))


def findings(study: Study, first: int | None = None) -> "Findings":
    from hpo.analysis.findings import Findings

    return Findings(snapshot(study, with_model=first is None), first)


def optimize(study: Study, call: Call, callbacks: Sequence[Callback], signals: list[int]) -> None:
    """Runs a call of `tune`, and stores its result. `signals` fills with those that come meanwhile."""

    def on_run_end(trial: Trial) -> None:
        for callback in callbacks:
            callback(study, trial)

    engine = study._engine
    study.interrupted = engine.read_only = False
    try:
        with _finishing(study, callbacks):
            loop.search(engine, call, on_run_end, signals)
    except LastingFault as fault:
        fault.study = study
        raise
    is_last = not engine.owners.has_company  # of the searches that share a study, the last to end tests the winner
    best = snapshot(study, with_model=True).best
    test = call.objective.hook("test")
    if best and test and best.test_score is None and is_last and best.dir.is_dir():
        score = float(test(best.dir, **call.objective.arguments(best.params)))
        engine.record(WinnerTested(study.trials[best.number].run.id, score))
    _write_result(study)


def break_off(study: Study, request: Request) -> None:
    """After Ctrl-C at any moment of a call of `tune`, even before it had begun."""
    study.interrupted, engine = True, study._engine
    engine.sync()
    if not engine.history.calls:
        engine.begin(request)
    elif not hasattr(engine, "call"):
        engine.use_latest_call()
    _write_result(study)


def _write_result(study: Study, with_model: bool = False) -> None:
    if study.path:
        files.write(study.path / "result.json", export.result(snapshot(study, with_model)), study.path)


@contextmanager
def _finishing(study: Study, callbacks: Sequence[Callback]) -> Iterator[None]:
    """A callback's `on_search_end`, if it has one, is called however the search ends."""
    try:
        yield
    finally:
        for callback in callbacks:
            if hasattr(callback, "on_search_end"):
                callback.on_search_end(study)


def replay(study: Study, trial: Trial, scores: Sequence[Any], state: State, error: str | None) -> None:
    """Records how an adopted trial went in another tool, whatever our scheduler would have done with it."""
    engine = study._engine
    for score in scores:
        engine.score(trial.run, engine.goal.read(score))
    engine.end(trial.run, state, error)


def restore_choices(study: Study, space: Mapping[str, Any]) -> None:
    """A pickled study knows a choice such as a class only by its name."""
    study._engine.use(Space(space), study._engine.goal, study._engine.given)
