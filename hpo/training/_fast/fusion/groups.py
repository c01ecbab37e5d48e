"""Which runs can share a stack, and whether a stack gives a run the result that it gets alone."""

from collections.abc import Hashable

import torch

from hpo.training._fast.patterns import has_hooks, is_builtin
from hpo.training._fast.probe import PROBE_SIZE, ModelTraits, probe
from hpo.training.devices import free_memory, has_float64
from hpo.training.introspection import structure
from hpo.training.losses import LOSSES
from hpo.training.runs import TrainingRun
from hpo.training.trainer import Trainer

# A run that takes more of the free memory than this keeps the GPU busy without graphs, and has no room for copies.
SMALL = 1 / 64


def group_key(run: TrainingRun) -> Hashable:
    """Runs with the same key differ only in values that a stack holds per member."""
    trainer = run.trainer
    settings, train = trainer.settings, trainer.train
    data = id(train.rows), id(train.standardize)  # the group keeps both alive, so their ids are not reused
    steps = trainer.batch_size, settings.optimizer, settings.precision, settings.cuda_graphs
    rules = _acts_on_steps(trainer), settings.stop.needs_validation
    return structure(trainer.model), has_hooks(trainer.model), data, trainer.loss, run.metric, steps, rules


class FusionGroup:
    """What is known of the runs that share a `group_key`."""

    def __init__(self, run: TrainingRun) -> None:
        self.train = run.trainer.train
        # Why making a stack failed: under True for a stack of several runs, and under False for a stack of one.
        self.failures: dict[bool, str] = {}
        self._traits: ModelTraits | None = None
        self._graphs: bool | None = None

    def traits(self, trainer: Trainer) -> ModelTraits:
        if self._traits is None:
            self._traits = probe(trainer.model, trainer.train.head(PROBE_SIZE)[0])
        return self._traits

    def obstacle(self, trainer: Trainer, stacked: bool) -> str | None:
        """Why a stack would not give this run the result that it gets alone, if it would not."""
        if _acts_on_steps(trainer):
            return "a gradient check, a stopping rule or distributed training acts on every step"
        if not all(part.on_device for part in (trainer.train, trainer.splits.validation) if part):
            return "the data is not held in tensors on the device"
        if not has_float64(trainer.device):
            return "the device has no float64, in which a stack keeps its sums"
        if has_hooks(trainer.model):
            return "the model has hooks"
        dtypes = {p.dtype for p in trainer.loop.optimizer.parameters}
        if dtypes not in ({torch.float32}, {torch.float64}):
            return "its weights are not all float32 or all float64"
        if failure := self.failures.get(stacked):
            return failure
        traits = self.traits(trainer)
        if traits.is_random and stacked:
            return "the model draws random numbers, as dropout does"
        if traits.has_hidden_state:
            return "the model changes attributes that are not in its state_dict"
        return "some of the model's parameters get no gradient" if traits.has_unused_parameters else None

    def wants_graphs(self, trainer: Trainer) -> bool:
        """A graph replays kernels and runs no Python, so unless asked it records no code of the user's."""
        if trainer.device.type != "cuda":
            return False
        if (asked := trainer.settings.cuda_graphs) is not None:
            return bool(asked)
        if self._graphs is None:
            is_known = is_builtin(trainer.model) and (trainer.loss in LOSSES.values() or is_builtin(trainer.loss))
            self._graphs = is_known and self.member_bytes(trainer) < SMALL * free_memory(trainer.device)
        return self._graphs

    def member_bytes(self, trainer: Trainer) -> int:
        """Activations and their gradients, and about ten copies of the weights, in the stack and in the run."""
        activations = self.traits(trainer).activation_bytes
        return 3 * activations * trainer.batch_size + 10 * sum(p.nbytes for p in trainer.model.parameters())


def _acts_on_steps(trainer: Trainer) -> bool:
    settings, stop = trainer.settings, trainer.settings.stop
    return bool(settings.check_gradient or settings.distributed or stop.updates or stop.needs_gradients)
