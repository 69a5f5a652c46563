import pytest
import torch

from tests.pipeline.contexts import Queried


@pytest.fixture(scope="module")
def _queried(tmp_path_factory):
    return Queried(tmp_path_factory.mktemp("queried"))


@pytest.fixture
def queried(_queried):
    with torch.no_grad():
        yield _queried
