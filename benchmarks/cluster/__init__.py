"""Several processes on one study."""

from collections.abc import Iterator

import hpo


def warm_up() -> None:
    """Imports all that a search needs, once, so that forked processes start without doing so."""

    def objective(x: float, trial: hpo.Trial) -> Iterator[float]:
        yield from [x] * (3 - trial.checkpoint({}))

    hpo.tune(objective, {"x": hpo.Float(0, 1)}, direction="minimize", epochs=3, trials=9, seed=0, progress=False)
