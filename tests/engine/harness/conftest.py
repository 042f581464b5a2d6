import pytest

from tests.engine.harness.rig import CodingServer


@pytest.fixture
def server():
    with CodingServer() as scripted:
        yield scripted
