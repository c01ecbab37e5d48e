"""Records what the search decides.

Each step reads what others have written, decides with no lock held, and commits if the decision still stands.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hpo.execution import faults
from hpo.execution.races import Basis
from hpo.execution.request import Request, SearchCall, with_stored_length
from hpo.problem.discovery import Found, stored_space
from hpo.problem.goal import Goal, Metrics
from hpo.problem.settings import Settings
from hpo.problem.space import Params, Space
from hpo.search import policy, scheduler
from hpo.search.model.lessons import lesson_of
from hpo.search.recommend import recommend
from hpo.search.samplers import Proposal
from hpo.search.scheduler import Resources, Step, Verdict
from hpo.search.scheduler.budget import epochs_left
from hpo.search.table import TrialTable
from hpo.search.view import StudyView
from hpo.storage import environment, events, resuming
from hpo.storage.backend import Backend
from hpo.storage.folders import RunFolders
from hpo.storage.history import History
from hpo.storage.journal import Journal
from hpo.storage.owners import Owners
from hpo.storage.records import Origin, Remedy, Run, State, Trial


class Engine:
    goal: Goal
    settings: Settings
    given: Settings  # as the call gave them, without a length that runs have shown
    call: events.CallBegan  # the one whose space, goal and settings are in use
    _discoveries: int  # how many the table was built on

    def __init__(self, store: Backend, report: Callable[[Trial, Any, int | None], None]) -> None:
        self.store, self.folders = store, RunFolders(store.folder)
        self.history = History(report, self.folders.of)
        self.journal = Journal(store, self.history)
        self.sync, self._commit, self.owners = self.journal.sync, self.journal.commit, Owners(self.journal)
        self.read_only = False
        self.early_end: policy.EarlyEnd | None = None  # why no more trials start, if the budget is not the reason
        self._salt = 0  # for the proposals' seed, once another process has proposed the same
        if self.history.calls:
            self.use_latest_call()

    def view(self) -> StudyView:
        """The study as this process last read it."""
        if self._discoveries != self.history.discoveries.count:
            self._lay_out(self.history.space)
        return self._table.view()

    # Calls

    def begin(self, request: Request, search: SearchCall | None = None, found: str | None = None) -> list[str]:
        """Records what this call sets out to do, and lets its search in. Returns the edits that it finds, in words.

        `found` is an edit that reruns have shown.
        """

        def build() -> Iterator[events.Event]:
            history = self.history
            call = request.event(history.calls[-1] if history.calls else None, search)
            edits = [found] if found and history.edition == self.call.edition else []  # or another has found it too
            if history.calls and (history.scored or (search and self.owners.has_company)):
                edits += resuming.compare(history.calls[-1], call, request.same_problem, self.store.folder)
            renews = bool(edits) and resuming.is_spent(history, call)
            yield replace(call, edition=history.edition + bool(edits), edits=edits, renews=renews)
            if edits and (lesson := self._own_lesson()):
                yield lesson
            if search:
                yield from self.owners.joining(edited=bool(edits), by_measurement=bool(found))
                yield from [] if edits else resuming.forgiven(history)

        with self.journal.lock:
            self._commit(build)
            call = self.history.calls[-1]
            self.use(request.space, request.goal, replace(request.settings, seed=call.settings["seed"]))
            self._commit(lambda: self.history.steering.news(self.history.space, *request.steering))
        return call.edits

    def _own_lesson(self) -> events.WarmStarted | None:
        """What the study has to teach, as it stands before an edit."""
        self.catch_up()
        return lesson_of(self.view())

    def use(self, space: Space, goal: Goal, settings: Settings, is_stored: bool = False) -> None:
        self._is_stored = is_stored
        self.goal, self.given, self._salt, self.call = goal, settings, 0, self.history.calls[-1]
        self._lay_out(space)

    def _lay_out(self, space: Space) -> None:
        """With what runs have found, where the call left its space or its epochs open."""
        space, self.settings = self.history.discoveries.completed(space, self.given)
        self.history.use(space)
        self._discoveries, self.early_end = self.history.discoveries.count, None
        # Only in a study that this process has merely opened can a function be missing.
        lengths = [t.run.epochs for t in self.history.trials if t.counts and t.run.epochs] if self._is_stored else []
        self._table = TrialTable(self.history, self.goal, *with_stored_length(self.settings, self.call, lengths))

    def use_latest_call(self) -> None:
        call = self.history.calls[-1]
        settings = Settings.read(call.settings)
        self.use(stored_space(call.space), Goal(call.direction, call.limits), settings, is_stored=True)

    def catch_up(self) -> None:
        """Takes up a call that another process has made."""
        if self.history.calls[-1] is not getattr(self, "call", None):
            self.use_latest_call()

    def record(self, *new: events.Event) -> None:
        self._commit(lambda: new)

    def record_device(self) -> None:
        if (device := environment.device()) != self.history.calls[-1].environment["device"]:
            self._commit(lambda: [events.DeviceUsed(device)])

    # Runs

    def start(
        self,
        resources: Callable[[], Resources] = Resources,
        remedy: Remedy | None = None,
        behind: Callable[[], Mapping[int, int]] = dict,
        overshoot: int = 0,
    ) -> Run | None:
        """Starts or resumes whatever deserves it most: for the search that is under way, and else for an asker.

        `remedy` is stored with a rerun. `behind` gives the epochs that each resumable run's checkpoint lacks.
        `overshoot` epochs are kept for runs that can't be stopped in time.
        """
        with self.journal.lock:
            self.owners.reclaim()
            while True:
                self.sync()
                self.owners.fence()
                if self.owners.search and self.history.edition != self.call.edition:
                    return None  # its objective is no longer known to be the study's
                available, lags = resources(), behind()
                lag = max(lags.values(), default=0) + overshoot
                basis = Basis(view := self._planning_view(lag), self.history.changes)
                step, proposal, self.early_end = policy.decide(view, available, self.early_end)
                if not (step := step or faults.rescue(view, available)):
                    return None
                earlier = step.trial.run if step.trial and not step.repeat else None
                if earlier and earlier.id in available.resumable:
                    resumed = events.RunResumed(earlier.id, step.until, self.owners.id, lags.get(earlier.id, 0))
                    run = self._resume(basis, step, resumed, lag)
                else:
                    run = self._launch(basis, step, proposal, remedy if earlier else None, lag)
                    if run and earlier:
                        self.folders.move_aside(earlier)
                if run:
                    return run
                if proposal and proposal.origin != Origin.INITIAL:
                    self._salt = secrets.randbits(31)

    def start_check(self, step: Step, same_seed: bool = True) -> Run:
        """Runs a trial again, to see whether the machine still can, or whether its scores still hold."""
        assert step.trial
        seed = step.trial.record.seed if same_seed else self._seed(step.trial.number, len(self.history.runs))

        def build() -> Iterator[events.RunStarted]:
            self.owners.fence()
            yield replace(self._run_started(step, None, self.owners.id), seed=seed, check=True)

        return self.history.runs[self._commit(build)[0].run]

    def _planning_view(self, behind: int = 0) -> StudyView:
        """`behind` epochs are kept for going on from an old checkpoint, unless the search still lacks a result.

        A trial that was asked for keeps its epochs too, but nothing waits for one that may be told next week.
        """
        view = self.view()
        owed = sum(run.behind for run in view.running) + (behind if behind and len(view.finalists()) else 0)
        awaited = tuple(filter(self.owners.is_awaited, view.running))
        if len(awaited) < len(view.running) and view.settings.total_epochs:
            owed += int(epochs_left(replace(view, running=awaited)) - epochs_left(view))
        settings = replace(view.settings, seed=view.settings.seed ^ self._salt) if self._salt else view.settings
        return replace(view, running=awaited, spent=view.spent + owed, settings=settings)

    def _resume(self, basis: Basis, step: Step, event: events.RunResumed, behind: int = 0) -> Run | None:
        def build() -> Iterator[events.Event]:
            self.owners.fence()
            if basis.is_current or basis.holds(self._planning_view(behind), step):
                yield replace(event, reason=step.reason)

        return self.history.runs[event.run] if self._commit(build, durable=False) else None

    def _launch(
        self, basis: Basis, step: Step, proposal: Proposal | None, remedy: Remedy | None, behind: int
    ) -> Run | None:
        def build() -> Iterator[events.Event]:
            self.owners.fence()
            if basis.is_current or basis.holds(self._planning_view(behind), step, proposal):
                yield from self.owners.asking()
                if proposal and proposal.fits:
                    yield events.ModelFitted(proposal.fits)
                yield replace(self._run_started(step, proposal, self.owners.id), remedy=remedy)

        return self.history.runs[-1] if self._commit(build, durable=not self.owners.search) else None

    def _run_started(self, step: Step, proposal: Proposal | None, owner: str | None) -> events.RunStarted:
        if trial := step.trial:
            number, params = trial.number, trial.params
            seed = self._seed(number, len(trial.runs)) if step.repeat else trial.run.seed
        else:
            assert proposal
            number, params = len(self.history.trials), proposal.params
            seed = self._seed(number, 0)
        epochs = self.settings.length(params)
        managed = bool(owner and self.owners.search)
        event = events.RunStarted(len(self.history.runs), number, seed, epochs, step.until, step.repeat, managed)
        event.owner, event.reason = owner, step.reason
        if proposal:
            event.params = self.history.space.stored(params)
            event.origin = proposal.origin
        return event

    def _seed(self, trial: int, run: int) -> int:
        """Of 31 bits, which every library accepts."""
        sequence = np.random.SeedSequence([self.settings.seed, trial, run, 1])
        return int(sequence.generate_state(1)[0] >> 1)

    def number(self, run: Run, first: int | None) -> None:
        """Records what the objective calls its first epoch, if that is news."""
        if first is not None and first != run.first:
            self._write(run, lambda: [events.RunNumbered(run.id, first)])

    def _write(self, run: Run, build: Callable[[], Iterable[events.Event]], durable: bool = False) -> None:
        """Events of a run, unless it has been taken from this process."""

        def fenced() -> Iterable[events.Event]:
            self.owners.fence(run)
            return build()

        self._commit(fenced, durable)

    def learn(self, run: Run, found: Found | None, ending: State | None = None) -> None:
        """Records what a run has found out about its parameters and its length, if that is news."""
        if found and self.history.discoveries.is_news(run, found, ending):
            self._write(run, lambda: self.history.discoveries.news(run, found, ending, self.given))

    def score(
        self,
        run: Run,
        metrics: Metrics,
        resources: Callable[[], Resources] = Resources,
        epoch: int | None = None,
        remedy: Remedy | None = None,
    ) -> Verdict:
        """Records an epoch, by default the next, and says what becomes of the run. Unless it goes on, the caller
        ends it. `remedy` is stored with an epoch that was trained again."""
        with self.journal.lock:
            self.owners.reclaim()
            self._write(run, lambda: self._scored(run, epoch or len(run.curve) + 1, metrics, remedy))
            if self.goal.diverged(metrics) or (run.check and len(run.curve) == run.until):
                return Verdict.WAIT
            while scheduler.is_due(run, available := resources()):
                basis = Basis(view := self._planning_view(), self.history.changes)
                verdict, step = scheduler.judge(view, run, available, policy.may_start(view, self.early_end))
                if not step or self._resume(basis, step, events.RunResumed(run.id, step.until)):
                    return verdict
        return Verdict.GO_ON

    def take_back(self, run: Run) -> None:
        """A trial whose asker was taken for dead goes on after all."""
        with self.journal.lock:
            self._commit(lambda: [*self.owners.asking(), events.RunResumed(run.id, run.until, self.owners.id)])

    def _scored(self, run: Run, epoch: int, metrics: Metrics, remedy: Remedy | None) -> Iterator[events.Event]:
        if epoch <= len(run.curve):
            yield events.EpochRescored(run.id, epoch, metrics, run.rescored + 1, remedy)
        if epoch > len(run.curve) or self.goal.diverged(metrics):  # a curve ends where it diverges
            yield events.EpochScored(run.id, epoch, metrics)
        if run.until and len(run.curve) < run.until < epoch:  # its checkpoint was past the rung, so it is judged here
            yield events.RunResumed(run.id, epoch if epoch < (run.epochs or 0) else None)

    def end(self, run: Run, state: State, error: str | None = None, returned: Metrics | None = None) -> None:
        def build() -> Iterator[events.Event]:
            if returned is not None and returned != run.metrics:  # after reports, it amends the last
                yield events.EpochScored(run.id, max(len(run.curve), 1), returned)
            yield self._run_ended(run.id, returned or run.metrics, state, error)

        self._write(run, build, durable=not run.managed)

    def excuse(self, refunds: Mapping[Run, int]) -> None:
        """These runs failed through a fault of the machine. They count as cut off, and their epochs are given back."""
        failed = [run for run in refunds if run.state == State.FAILED]
        self._commit(lambda: [events.RunEnded(run.id, State.INTERRUPTED, run.error, refunds[run]) for run in failed])

    def add(self, params: Params, scores: list[Metrics]) -> Trial:
        """A trial that something else chose. Without scores, it is left running."""

        def build() -> Iterator[events.Event]:
            yield (start := self._run_started(Step(), Proposal(params, Origin.ADDED), owner=None))
            yield from (events.EpochScored(start.run, epoch, metrics) for epoch, metrics in enumerate(scores, 1))
            if scores:
                yield self._run_ended(start.run, scores[-1], State.FINISHED, None)

        with self.journal.lock:
            self._commit(build)
            return self.history.trials[-1]

    def _run_ended(self, run: int, metrics: Metrics, state: State, error: str | None) -> events.RunEnded:
        if metrics and (name := self.goal.diverged(metrics)):
            return events.RunEnded(run, State.FAILED, f"It diverged: its {name} became {metrics[name]}.")
        return events.RunEnded(run, state, error)

    # Results

    def recommendation(self, with_model: bool) -> events.Recommended | None:
        """The stored one. If trials have changed since: the model's, or else the best score seen.

        One made without the model is provisional, so it is not kept. A reader keeps its own in memory.
        """
        self.sync()
        if self.history.recommendation:
            return self.history.recommendation
        if not with_model:
            return recommend(self.view(), with_model=False)
        if self.read_only:
            self.history.recommendation = recommend(self.view())
            return self.history.recommendation
        with self.journal.lock:
            basis = Basis(view := self.view(), self.history.changes)
            chosen = recommend(view)
            self._commit(lambda: [chosen] if chosen and basis.is_current and not self.history.recommendation else [])
            return self.history.recommendation or chosen
