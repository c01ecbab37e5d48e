import os
import time

import psutil
import pytest

import hpo

# Ray reads these as it is imported. Without the first, it trades 127.0.0.1 for the machine's own address.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.fixture
def cluster():
    """Two real nodes on loopback."""
    import ray
    from ray.cluster_utils import Cluster

    assert ray.util.get_node_ip_address() == "127.0.0.1"
    node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False, "_system_config": quick})
    try:
        second = cluster.add_node(**node)
        cluster.wait_for_nodes()
        yield cluster, second
    finally:
        cluster.shutdown()


def test_a_search_uses_both_nodes_and_survives_the_loss_of_one(
    cluster, tmp_path, monkeypatch, processes_here, eventually
):
    cluster, second = cluster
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
