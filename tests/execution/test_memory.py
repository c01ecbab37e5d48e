import pytest

from hpo.execution.executors import cgroups, symptoms
from hpo.execution.executors.placement import environments

VERSION_1, VERSION_2 = "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n2:cpuset:/other\n0::/", "0::/job/step"


@pytest.fixture
def container(tmp_path, monkeypatch):
    def make(groups, files):
        for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    return make


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            VERSION_2,
            {
                "job/step/memory.max": "max",
                "job/step/memory.current": 10,
                "job/memory.max": 4000,
                "job/memory.current": 3500,
                "job/memory.stat": "anon 3200\nactive_file 100\ninactive_file 200",
            },
        ),
        (
            VERSION_1,
            {
                "memory/job/memory.limit_in_bytes": 4000,
                "memory/job/memory.usage_in_bytes": 3500,
                "memory/job/memory.stat": "inactive_file 0\ntotal_active_file 100\ntotal_inactive_file 200",
            },
        ),
    ],
)
def test_a_jobs_free_memory_is_less_what_its_other_processes_hold_but_not_its_cached_files(groups, files, container):
    container(groups, files)
    assert cgroups.free_bytes() == 800


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        (VERSION_2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "650000 100000"}, "3"),
        (VERSION_2, {"cpu.max": "50000 100000"}, "1"),
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": 400000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, "2"),
        (VERSION_1, {"cpu,cpuacct/job/cpu.cfs_quota_us": -1, "cpu,cpuacct/job/cpu.cfs_period_us": 100000}, "32"),
    ],
)
def test_workers_share_a_containers_quota_and_not_its_machines_cores(groups, files, threads, container, monkeypatch):
    container(groups, files)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr("torch.get_num_threads", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert environments(2, None)[0]["OMP_NUM_THREADS"] == threads


@pytest.mark.parametrize(
    ("words", "is_so"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("MPS backend out of memory (MPS allocated: 9.00 GB)", True),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 4 bytes.", True),
        ("CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm`", False),
    ],
)
def test_a_librarys_failure_to_allocate_is_a_lack_of_memory(words, is_so):
    assert symptoms.is_out_of_memory(RuntimeError(words)) == is_so
