import uuid

import pytest

from engine import workspace
from engine.sandbox.choose import open_sandboxes
from tests.engine.sandbox.rig import agent_in, settings_for


@pytest.fixture(scope="module", params=["local", "docker"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def work(kind, tmp_path_factory):
    # Spaces, and more bytes than the address of a unix socket holds.
    folder = tmp_path_factory.mktemp("a run") / ("long " * 25) / "work"
    yield folder
    workspace.remove(folder)


@pytest.fixture(scope="module")
async def sandboxes(kind, work):
    async with open_sandboxes(settings_for(kind), work, [work.parent]) as opened:
        yield opened


@pytest.fixture(scope="module")
async def shared_agent(sandboxes, work):
    async with agent_in(sandboxes, work) as agent:
        yield agent


@pytest.fixture
async def agent(shared_agent):
    """One sandbox serves many tests, since a container takes half a second to start."""
    await shared_agent.sh("kill -9 -1; rm -rf ~/task; mkdir ~/task", workdir="/")
    while await shared_agent.sandbox.next_job_end(f"drain-{uuid.uuid4()}", 60):
        pass
    return shared_agent
