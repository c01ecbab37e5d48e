import importlib
import os
import signal
import time

import psutil
import pytest

import hpo

# Ray reads these as it is imported. Without the first, it trades 127.0.0.1 for the machine's own address.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
NODE = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}


@pytest.fixture
def cluster(monkeypatch):
    """A real head node on loopback."""
    import ray
    from ray.cluster_utils import Cluster

    assert ray.util.get_node_ip_address() == "127.0.0.1"
    # Even with no dashboard and no usage statistics, this process would ask the clouds' metadata servers where it is.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False, "_system_config": quick})
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a node sets its own, and a real search runs apart from it
    yield cluster
    ray.shutdown()
    cluster.shutdown()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def test_a_search_uses_both_nodes_and_survives_the_loss_of_one(
    cluster, tmp_path, monkeypatch, processes_here, eventually
):
    cluster.connect()  # now, or Ray may attach this process to the node that is to be lost
    second = cluster.add_node(**NODE)
    cluster.wait_for_nodes()
    doomed = second.all_processes["raylet"][0].process.pid

    def objective(n):
        if doomed in [parent.pid for parent in psutil.Process().parents()]:
            (tmp_path / "held").write_text(str(n))
            time.sleep(600)
        while not (tmp_path / "held").exists():
            time.sleep(0.05)
        return {"n": n, "gpu": int(os.environ["CUDA_VISIBLE_DEVICES"])}

    def kill_node(study, trial):
        if second in cluster.worker_nodes:
            cluster.remove_node(second, allow_graceful=False)

    monkeypatch.chdir(tmp_path)
    settings = {"direction": {"n": "maximize"}, "strategy": "grid", "trials": 6, "trial_timeout": 90}
    with pytest.raises(hpo.UsageError, match="no Ray node has room"):
        hpo.tune(objective, {"n": hpo.Int(1, 6)}, ray={"address": cluster.address, "gpus": 2}, **settings)
    study = hpo.tune(
        objective, {"n": hpo.Int(1, 6)}, ray={"address": cluster.address, "gpus": 1}, callbacks=[kill_node], **settings
    )
    assert [trial.state for trial in study.trials] == ["finished"] * 6 and study.best.metrics == {"n": 6, "gpu": 0}
    (lost,) = (trial for trial in study.trials if trial.params["n"] == int((tmp_path / "held").read_text()))
    assert [run.state for run in lost.runs] == ["interrupted", "finished"]
    assert eventually(lambda: not processes_here())


def test_a_worker_takes_the_users_classes_and_no_unreserved_gpu_and_sigterm_is_orderly(cluster, tmp_path, monkeypatch):
    (tmp_path / "kinds.py").write_text("class Small: size = 1")
    monkeypatch.syspath_prepend(tmp_path)

    def objective(kind):
        return kind.size + (os.environ.get("CUDA_VISIBLE_DEVICES") != "")

    space = {"kind": [importlib.import_module("kinds").Small]}
    settings = {"direction": "minimize", "trials": 1, "workers": 1, "trial_timeout": 60, "path": tmp_path / "run"}
    terminate = [lambda study, trial: signal.raise_signal(signal.SIGTERM)]
    with pytest.raises(SystemExit, match="143"):
        hpo.tune(objective, space, ray=cluster.address, callbacks=terminate, **settings)
    assert hpo.load(tmp_path / "run").best.score == 1 and (tmp_path / "run" / "result.json").exists()


@pytest.mark.parametrize(
    ("given", "words"), [({"gpus": 1.5}, "a whole number"), ({"gpu": 1}, "Did you mean gpus"), (6379, "an address")]
)
def test_what_ray_cannot_take_is_refused_before_it_is_contacted(given, words, monkeypatch):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("it was contacted"))
    with pytest.raises(hpo.UsageError, match=words):
        hpo.tune(lambda n: n, {"n": [1]}, direction="minimize", trials=1, ray=given)


def test_ray_turned_off_keeps_trials_in_this_process():
    study = hpo.tune(lambda n: os.getpid(), {"n": [1]}, direction="minimize", trials=1, ray=False)
    assert study.best.score == os.getpid()
