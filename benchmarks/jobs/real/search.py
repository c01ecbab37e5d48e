"""One search, printed as a line of JSON: python -m benchmarks.jobs.real.search JOB TUNER SEED DATA SCRATCH"""

import importlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.jobs.real.common import Trace, cpu_seconds


def main(name: str, tuner: str, seed: str, data: str, scratch: str) -> None:
    job, trace = importlib.import_module(f"benchmarks.jobs.real.{name}").Job(Path(data), Path(scratch)), Trace()
    params = getattr(job, tuner)(int(seed), trace)
    result = {"seed": int(seed), "seconds": cpu_seconds(), **asdict(trace), "params": params}
    print(json.dumps(result | {"test": job.test(params)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
