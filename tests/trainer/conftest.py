import pytest
import torch

from tests.tiny_models import save_hybrid, save_llama


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    return save_hybrid(tmp_path_factory.mktemp("hybrid"))


@pytest.fixture(params=["llama", "hybrid"])
def model(request):
    return request.getfixturevalue(request.param)
