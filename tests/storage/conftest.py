import os

import pytest

from benchmarks.cluster import server as postgresql


@pytest.fixture(scope="session")
def server():
    if not postgresql.programs() and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed")
    with postgresql.running() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def storage(request):
    """The argument of that name, for each backend."""
    return request.getfixturevalue("server").url if request.param == "postgresql" else None
