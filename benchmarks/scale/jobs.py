"""Each job beside its nearest equivalent in Optuna: a command line, or Python in which `n` is the number of trials."""

from dataclasses import dataclass, replace

SEARCHES, STUDIES = (10, 30, 300), (10, 100, 1000)


@dataclass(frozen=True)
class Job:
    name: str
    ours: str
    peer: str | None = None
    sizes: tuple[int, ...] = (0,)
    stored: int = 0  # the parameters of the study of n trials that it starts with, if any
    product: str | None = None  # a file to weigh


def tune(objective: str, more: str = "", trials: str = "n") -> str:
    return f"hpo.tune({objective}, space(), direction='minimize', seed=0, trials={trials}, {more})"


def optimize(objective: str, sampler: str = "optuna.samplers.TPESampler", more: str = "") -> str:
    return f"optuna.create_study(sampler={sampler}(seed=0), {more}).optimize({objective}, n)"


def search(name: str, ours: str, peer: str | None = None) -> Job:
    return Job(name, ours, peer, SEARCHES)


def read(name: str, ours: str, peer: str | None = None, product: str | None = None) -> Job:
    return Job(name, ours, peer, STUDIES, 7, product)


def plot(ours: str, peer: str | None = None, arguments: str = "") -> Job:
    drawn = f"numpy.ravel(optuna.visualization.matplotlib.plot_{peer}({THEIRS}, {arguments}))[0].figure"
    return read(
        f"`plot_{ours}`" + f" (`plot_{peer}`)" * bool(peer),
        f"{OURS}.plot_{ours}().savefig('plot.png')",
        peer and f"import numpy; {drawn}.savefig('plot.png')",
    )


def with_torch(job: Job) -> Job:
    """As for a PyTorch user, whose process loads it anyway."""
    ours, peer = (f"import torch; {source}" for source in (job.ours, job.peer))
    return replace(job, name=f"{job.name}, both with torch", ours=ours, peer=peer, sizes=job.sizes[1:2])


DB = "sqlite:///optuna.db"
OURS, THEIRS = "hpo.load('study')", f"optuna.load_study(study_name='study', storage='{DB}')"
TRIALS = f"optuna trials --study-name study --storage {DB}"
RANDOM, ON_DISK = "optuna.samplers.RandomSampler", f"storage='{DB}'"
RUN = "hpo run config.yaml trials={n} objective=benchmarks.scale.problem:"
BRIDGE = "from hpo.integrations.optuna import *; "
RESUME = read(
    "Resume, to a new trial (TPE)",
    tune("leave", "path='study'", "n + 1"),
    f"{THEIRS}.optimize(lambda t: leave(suggest(t)))",
)
IMPORTANCE = read("`importance`", f"{OURS}.importance()", f"optuna.importance.get_param_importances({THEIRS})")
PER_EPOCH = search(
    "Search, bayes, per epoch, on disk (TPE)",
    tune("curve", "epochs=EPOCHS, path='study'"),
    optimize("optuna_curve", more=ON_DISK),
)

JOBS = [
    Job("`import hpo`", "import hpo", "import optuna"),
    Job("`hpo --help`", "hpo --help", "optuna --help"),
    Job("First trial, `tune`", tune("leave", trials="30"), "optuna.create_study().optimize(leave)"),
    Job("First trial, `hpo run`", RUN + "leave trials=30", f"optuna.create_study({ON_DISK}).optimize(leave)"),
    search("Search, random", tune("score", "strategy='random'"), optimize("optuna_score", RANDOM)),
    search(
        "Search, random, on disk",
        tune("score", "strategy='random', path='study'"),
        optimize("optuna_score", RANDOM, ON_DISK),
    ),
    search(
        "Search, random, per epoch",
        tune("curve", "strategy='random', epochs=EPOCHS"),
        optimize("optuna_curve", RANDOM),
    ),
    search(
        "Search, random, ask and tell",
        "study = hpo.Study(space(), direction='minimize', strategy='random', trials=n)\n"
        "while trial := study.ask(): study.tell(trial, score(**trial.params))",
        f"study = optuna.create_study(sampler={RANDOM}())\n"
        "for _ in range(n): study.tell(trial := study.ask(), optuna_score(trial))",
    ),
    search("Search, random, two workers", tune("score", "strategy='random', workers=2")),
    search(
        "Search, random, a command",
        tune("hpo.Command(['echo', *(f'{{{name}}}' for name in space())], r'^(\\S+)')", "strategy='random'"),
    ),
    search(
        "Search, random, two metrics, with `plot_pareto`",
        "hpo.tune(two_scores, space(), direction=dict(a='minimize', b='minimize'), strategy='random', trials=n)"
        ".plot_pareto().savefig('plot.png')",
        f"study = optuna.create_study(directions=['minimize'] * 2, sampler={RANDOM}())\n"
        "study.optimize(lambda trial: list(two_scores(**suggest(trial)).values()), n)\n"
        "optuna.visualization.matplotlib.plot_pareto_front(study).figure.savefig('plot.png')",
    ),
    search("Search, bayes (GP)", tune("score"), optimize("optuna_score", "optuna.samplers.GPSampler")),
    PER_EPOCH,
    with_torch(PER_EPOCH),
    search("Search, bayes, `hpo run` with its plot and report", RUN + "score"),
    search(
        "Search, bayes, as Optuna's sampler (TPE)",
        BRIDGE + optimize("optuna_score", "Sampler"),
        optimize("optuna_score"),
    ),
    search(
        "Search, `SearchCV` (`RandomizedSearchCV`)",
        "from hpo.integrations.sklearn import SearchCV; estimator_search(SearchCV, n)",
        "from sklearn.model_selection import RandomizedSearchCV; estimator_search(RandomizedSearchCV, n)",
    ),
    read("Load, and read the best", f"{OURS}.best", f"{THEIRS}.best_params"),
    RESUME,
    with_torch(RESUME),
    read("`hpo show` (`optuna trials`)", "hpo show study", TRIALS),
    read("`hpo export`, CSV (`optuna trials`)", "hpo export study", f"{TRIALS} --flatten --format value"),
    read("`hpo export`, JSON (`optuna trials`)", "hpo export study --format json", f"{TRIALS} --format json"),
    read("`to_dataframe`", f"{OURS}.to_dataframe()", f"{THEIRS}.trials_dataframe()"),
    read("`to_optuna`", f"{BRIDGE}to_optuna({OURS})"),
    read("`from_optuna`", f"{BRIDGE}from_optuna({THEIRS})"),
    IMPORTANCE,
    with_torch(IMPORTANCE),
    plot("posterior", "slice"),
    with_torch(plot("posterior", "slice")),
    plot("contour", "contour", "['x0', 'x1']"),
    plot("progress", "optimization_history"),
    plot("curves", "intermediate_values"),
    plot("importance", "param_importances"),
    plot("cross_validation"),
    read("`hpo report`", "hpo report study", product="study/report.html"),
    Job("`hpo report`, 20 parameters", "hpo report study", None, (10, 100, 5000), 20, "study/report.html"),
]
