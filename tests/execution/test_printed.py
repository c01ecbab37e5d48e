import math
import re

import pytest

import hpo
from hpo.execution.executors.placeholders import filled
from hpo.execution.executors.printed import ScoreReader
from hpo.problem.space import Space

DIGITS = r"loss=([0-9.]+)"


def scores(pattern, *lines, epochs=9):
    return [each.score for each in ScoreReader(re.compile(pattern)).read(lines, epochs)]


@pytest.mark.parametrize(
    ("pattern", "line", "score"),
    [
        (DIGITS, "loss=7.5e-05", 7.5e-05),
        (DIGITS, "loss=1E+3, acc=1", 1000),
        (DIGITS, "loss=-0.5", -0.5),
        (DIGITS, "loss=−0.5", -0.5),
        (DIGITS, "loss=0.5, 100 steps", 0.5),
        (DIGITS, "loss=0.5,0.7", 0.5),
        (DIGITS, "lr=1e-3 best=inf loss=0.5.", 0.5),
        (DIGITS, "loss=3 100 steps", 3),
        (DIGITS, "loss=-inf", -math.inf),
        (r"loss=([\d.e]+)", "loss=7.5e-05", 7.5e-05),
        (r"loss=(\d+)", "loss=0.93", 0.93),
        (r"loss=(\d+\.\d+),", "loss=1e-05, acc=1", 1e-05),
        (r"loss.*(\d\.\d+)", "loss is -12.5", -12.5),
        (r"loss-(\d+)", "loss-3", 3),
        (r"loss=(\d+),", "loss=3,5", 3),
        (r"loss=(\S+)", "loss=0,93", 0.93),
        (r"loss=(\S+)", "loss=1,234.5,", 1234.5),
        (r"loss=(\S+)", "loss=1.234.567,5", 1234567.5),
        (r"loss=(\S+)", "loss=93.5%", 93.5),
        (r"val_acc=(\S+)", "epoch 1 val_acc=0.5 [00:12, 350 img/s]", 0.5),
    ],
)
def test_a_number_is_read_whole(pattern, line, score):
    assert scores(pattern, line) == [score]


@pytest.mark.parametrize("word", ["nan", "NaN", "-nan", "-nan(ind)"])
@pytest.mark.parametrize("pattern", [DIGITS, r"loss=(\d\.\d{3}) acc", r"loss.*?([\d.]+)", r"loss=(\S+)"])
def test_a_nan_that_the_pattern_misses_is_still_seen(pattern, word):
    first, second = scores(pattern, "loss=0.125 acc=0.5", f"loss={word} acc=0.1")
    assert first == 0.125 and math.isnan(second)


def test_the_other_groups_are_read_beside_a_nan():
    pattern = re.compile(r"epoch (?P<epoch>\d+) loss=(?P<loss>[\d.]+) acc=(?P<acc>[\d.]+) ms=(?P<ms>\d+)")
    (score,) = ScoreReader(pattern).read(["epoch 3 loss=inf acc=1e-05 ms=20"], 9)
    assert score[:2] == ({"loss": math.inf, "acc": 1e-05, "ms": 20}, 3)


def test_words_that_hold_nan_or_inf_are_no_numbers():
    assert scores(DIGITS, "loss=info", "loss=nano", "INF loss: 1") == []


@pytest.mark.parametrize("number", ["0,93", "1,234.5", "1.234,5", "1 234.5", "1\xa0234", "1'234", "1_234", "1.2k"])
def test_the_start_of_a_number_with_separators_is_refused(number):
    with pytest.raises(hpo.UsageError, match="may be only the start of"):
        scores(DIGITS, f"loss={number}")


def test_a_comma_that_may_mean_two_things_is_refused():
    with pytest.raises(hpo.UsageError, match="may be 1.234 or 1234"):
        scores(r"loss=(\S+)", "loss=1,234")


def test_bars_are_epochs_only_where_one_closes_for_each_and_no_line_has_a_score():
    bars = [f"100%|██| 2/2 [00:01<00:00, 9.5it/s, loss={loss}]\n" for loss in (3, 2)]
    assert scores(DIGITS, *bars, epochs=2) == [3, 2]
    assert scores(DIGITS, *bars, epochs=3) == []
    assert scores(DIGITS, *bars, "12it [00:01, 9.5it/s, loss=5]\n", "loss=1\n", epochs=3) == [1]


@pytest.mark.parametrize("value", [None, True, "batch", -1e-7, [1, None, "a b"], (0.9, 0.99), {"a": [None], "b": "c"}])
def test_hydra_reads_an_override_as_the_value_that_was_chosen(value):
    from hydra.core.override_parser.overrides_parser import OverridesParser

    override = OverridesParser.create().parse_override(filled("+model.norm={x}", {"x": value}))
    assert override.value() == (list(value) if isinstance(value, tuple) else value)


def test_an_option_keeps_pythons_spelling():
    assert [filled(argument, {"x": None}) for argument in ("{x}", "--x={x}")] == ["None", "--x=None"]


def test_a_stored_command_is_typed_out_with_its_groups():
    space = Space({"optim": {"lr": [0.5]}, "beta": hpo.Choice([1], when={"optim.lr": 0.5})})
    arguments = ["python", "train.py", "optim={optim}", "--beta", "{beta}"]
    assert hpo.Command.as_typed(arguments, space, {"optim.lr": 0.5}) == ["python", "train.py", "optim={lr: 0.5}"]
