import pytest
from hypothesis import HealthCheck, settings

from tests.lab import Lab
from tests.scripted import Scripted

settings.register_profile(
    "replica", deadline=None, derandomize=True, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("replica")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def server():
    with Scripted() as scripted:
        yield scripted


@pytest.fixture
def lab(tmp_path, server):
    return Lab(tmp_path / "my lab", server)
