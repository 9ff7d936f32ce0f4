import pytest

from mlxchat.api import response_writer
from mlxchat.backends.local import LocalBackend
from tests.support.api import run_api
from tests.support.ask import format_r1_tool_call
from tests.support.fixtures import endless_reply_model, short_reply_model  # noqa: F401
from tests.support.models import create_random_model, create_scripted_model


@pytest.fixture(autouse=True)
def disable_keep_alives(monkeypatch):
    """Otherwise a slow pass adds lines to a stream, and a slow refusal gets status 200."""
    monkeypatch.setattr(response_writer, "KEEP_ALIVE_SECONDS", 1000)
    monkeypatch.setattr(response_writer, "STREAM_HEADER_TIMEOUT_SECONDS", 1000)
    monkeypatch.setattr(response_writer, "JSON_HEADER_TIMEOUT_SECONDS", 1000)


@pytest.fixture
async def api(short_reply_model):  # noqa: F811
    async with run_api(short_reply_model) as client:
        yield client


@pytest.fixture(scope="session")
def random_reply_model(tmp_path_factory):
    return create_random_model(tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="session")
def create_tool_model(tmp_path_factory):
    """The model calls a tool, and answers "Four." once it has a result."""

    def create_model(call_text):
        directory = tmp_path_factory.mktemp("tools") / "model"
        return create_scripted_model(
            directory, f"Use it.</think>{call_text}", second_answer="Four."
        )

    return create_model


@pytest.fixture(scope="session")
def tool_model(create_tool_model):
    return create_tool_model(format_r1_tool_call("add", a=2))


@pytest.fixture
def engine_requests(monkeypatch):
    """Each `GenerationRequest` that reaches the backend."""
    requests, generate = [], LocalBackend.generate

    def record_request(backend, request):
        requests.append(request)
        return generate(backend, request)

    monkeypatch.setattr(LocalBackend, "generate", record_request)
    return requests
