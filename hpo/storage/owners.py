"""Who works on a study: lets a process in, takes back the runs of dead ones, and shuts out those that wake.

Taking a live owner for dead wastes its work, but corrupts nothing: its leaving is an event, and every write on a
run first checks, against the very log that it appends to, that the writer has not left.
"""

import math
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from hpo.errors import StoreError, UsageError
from hpo.storage import processes, resuming
from hpo.storage.events import Event, OwnerJoined, OwnerLeft, RunEnded
from hpo.storage.journal import Journal
from hpo.storage.lease import PARTED, Lease, LeaseLost
from hpo.storage.records import Role, Run

ROUND = 1.0  # seconds between looks at the others' pulses


class Rivals(Exception):
    """Searches that must be dead before this one may join."""

    def __init__(self, owners: list[OwnerJoined], advice: str) -> None:
        self.owners, self.advice = owners, advice


class Owners:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._store, self._history = journal, journal.store, journal.history
        self.search: Lease | None = None  # during a call of `tune`
        self._asker: Lease | None = None
        self._heard: dict[str, tuple[int, float]] = {}  # each owner's pulse, and when it was first seen
        self._beating: set[str] = set()  # those whose pulse has been seen to change
        self._looked = -math.inf

    # This process

    @contextmanager
    def searching(self, role: Role, seconds: float) -> Iterator[None]:
        """Around a call of `tune`. At its end the runs that it holds are free for others."""
        with self._store.claim() if role == Role.ALONE else nullcontext(not self._store.claimed()) as granted:
            if not granted:
                self._journal.sync()
                raise self._in_use(self.other_searches, "give another path")
            with closing(lease := Lease(self._store, role, seconds)):
                self.search, self._heard = lease, {}
                try:
                    self.reclaim(now=True)
                    yield
                finally:
                    self.search, self._heard = None, {}
                    self._journal.commit(lambda: [OwnerLeft(lease.id)] * (lease.id in self._history.owners))

    def asking(self) -> list[Event]:
        """Outside a search: the events that make this process an owner of the trials that it asks for."""
        if self.search or not self._store.folder:  # a study in memory dies with its asker
            return []
        if not self._asker or self._asker.is_inherited or self._asker.id in self._history.departed:
            if self._asker:
                self._asker.close()
            self._asker, self._heard = Lease(self._store, Role.ASKER), {}
            weakref.finalize(self, self._asker.part).atexit = False
        return [] if self._asker.id in self._history.owners else [self._asker.owner]

    @property
    def id(self) -> str | None:
        """Of the owner that runs now start under."""
        return lease.id if (lease := self.search or self._asker) else None

    def is_own(self, run: Run) -> bool:
        return any(lease and lease.id == run.owner for lease in (self.search, self._asker))

    def joining(self, edited: bool, by_measurement: bool) -> list[Event]:
        """The events that let this search in. `edited` if its objective differs from that of the others."""
        assert self.search
        others = self.other_searches
        if others and Role.ALONE in (self.search.owner.role, *(each.role for each in others)):
            raise Rivals(others, "give another path. To work on it together, start every search with shared=true")
        # Those that have only been checking the scores will find the same.
        if edited and (self.working if by_measurement else others):
            raise Rivals(others, "undo the edit: searches that share a study must run the same objective")
        return [*self._ownerless(), self.search.owner]

    def fence(self, run: Run | None = None) -> None:
        """Raises unless this search is still in, and holds `run`."""
        if self.search and self.search.id in self._history.departed:
            raise LeaseLost(f"This search was taken for dead, and another has taken over {self._store.folder}.")
        if run and run.owner and run.managed and not self.is_own(run):
            raise UsageError(f"Trial {run.trial} is being run by a search. For another result, use study.add.")

    # The others

    @property
    def other_searches(self) -> list[OwnerJoined]:
        return [owner for owner in self._others if owner.role != Role.ASKER]

    @property
    def working(self) -> list[OwnerJoined]:
        """The other searches that have trained anything but a check."""
        owners = {run.owner for run in self._history.runs if not run.check}
        return [owner for owner in self.other_searches if owner.owner in owners]

    @property
    def has_company(self) -> bool:
        """Whether another search is known to be alive."""
        return any(self.is_alive(owner.owner) for owner in self.other_searches)

    def is_awaited(self, run: Run) -> bool:
        """Whether its result is expected soon. A search waits for no asked trial, and an asker for live askers'."""
        if run.managed or self.search:
            return run.managed
        return not run.owner or self.is_own(run) or self.is_alive(run.owner)

    def is_alive(self, owner: str | None) -> bool:
        """Whether there is any sign of that."""
        if not owner or not (known := self._history.owners.get(owner)):
            return False
        return owner in self._beating or bool(processes.is_running(known.process, self._store.folder))

    def reclaim(self, now: bool = False) -> None:
        """Ends the owners that are dead, and with them their runs. Unless `now`, it does so only once a ROUND."""
        if not now and time.monotonic() - self._looked < ROUND:
            return
        self._looked = time.monotonic()
        self._journal.sync()
        departures = list(self._departures(self.search or self._asker))
        for event in self._journal.commit(lambda: [e for e in departures if e.owner in self._history.owners]):
            with suppress(StoreError):
                self._store.set_pulse(event.owner, None)

    def outwait(self, rivals: Rivals, say: Callable[[str], None]) -> None:
        """Returns once they are dead, and raises as soon as one shows that it is not."""
        is_said = False
        while left := [owner for owner in rivals.owners if owner.owner in self._history.owners]:
            if alive := [owner for owner in left if self.is_alive(owner.owner)]:
                raise self._in_use(alive, rivals.advice) from None
            if not is_said:
                is_said = True
                say(f"Waiting up to {left[-1].lease:g} s to see whether {_named(left)} is still searching.")
            time.sleep(min(ROUND, left[-1].lease / 5))
            self.reclaim(now=True)

    def presume(self) -> None:
        """For a reader: shows the runs of dead searches as cut off, and stores nothing."""
        self._journal.sync()
        dead = {event.owner for event in self._departures(None) if event.lost}
        is_unclaimed = bool(self._ownerless()) and not self._store.claimed()
        self._journal.sync()  # they may have ended in good order meanwhile
        for owner in dead:
            for event in self._history.ends(owner, asked=False):
                self._history.apply(event)
        for event in self._ownerless() if is_unclaimed else []:
            self._history.apply(event)

    @property
    def _others(self) -> list[OwnerJoined]:
        own = {lease.id for lease in (self.search, self._asker) if lease}
        return [owner for owner in self._history.owners.values() if owner.owner not in own]

    def _departures(self, watch: Lease | None) -> Iterator[OwnerLeft]:
        """`watch` is the lease by which silence is timed."""
        others = self._others
        # Processes first: one that parts in good order sets its pulse, and only then ends.
        running = [processes.is_running(owner.process, self._store.folder) for owner in others]
        pulses = self._store.pulses([owner.owner for owner in others]) if others else {}
        for owner, is_running in zip(others, running, strict=True):
            pulse = pulses.get(owner.owner)
            if pulse == PARTED:
                yield OwnerLeft(owner.owner)
            elif pulse is None or self._is_dead(owner, is_running) or (watch and self._is_silent(owner, pulse, watch)):
                yield OwnerLeft(owner.owner, lost=True)

    def _is_dead(self, owner: OwnerJoined, is_running: bool | None) -> bool:
        if is_running is None and owner.role == Role.ALONE:
            return self._store.claimed() is False
        return is_running is False

    def _is_silent(self, owner: OwnerJoined, pulse: int, watch: Lease) -> bool:
        if owner.role == Role.ALONE and not self.search:
            return False  # only a search that is to take its place has a reason to end it
        heard, since = self._heard.setdefault(owner.owner, (pulse, watch.clock))
        if pulse != heard:
            self._heard[owner.owner] = pulse, watch.clock
            self._beating.add(owner.owner)
        return pulse == heard and watch.clock - since > owner.lease

    def _ownerless(self) -> list[RunEnded]:
        """The ends of runs that a search left behind before runs had owners."""
        return [event for event in resuming.abandoned(self._history) if not self._history.runs[event.run].owner]

    def _in_use(self, owners: list[OwnerJoined], advice: str) -> UsageError:
        return UsageError(
            f"{self._store.folder or 'The study'} is in use by {_named(owners)}. Wait for it, stop it, or {advice}."
        )


def _named(owners: list[OwnerJoined]) -> str:
    return "process {pid} on {host}".format(**owners[-1].process) if owners else "another process"
