import pytest

from tests.support.api import run_api
from tests.support.fixtures import endless_reply_model, short_reply_model  # noqa: F401
from tests.support.models import create_random_model


@pytest.fixture
async def api(short_reply_model):  # noqa: F811
    async with run_api(short_reply_model) as client:
        yield client


@pytest.fixture(scope="session")
def random_reply_model(tmp_path_factory):
    return create_random_model(tmp_path_factory.mktemp("random"))
