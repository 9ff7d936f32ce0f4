"""Answer previews in the window, with real probes of a scripted model."""

import pytest

from tests.support.app import open_window
from tests.support.models import create_reconsidering_model

QUESTION = "What is 6 * 7?"


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    model = create_reconsidering_model(
        tmp_path_factory.mktemp("doubting"), "42", "It is forty-two."
    )
    return {"model": str(model), "loop_guard": False}


@pytest.mark.parametrize(
    ("command", "notice"), [("/accept", "early_exit"), ("/answer", "answer_now")]
)
async def test_only_accept_ends_reasoning_with_the_preview(options, command, notice):
    async with open_window(**options, answer_preview=True) as window:
        window.submit_line(QUESTION)
        await window.wait_for_text("Answer so far: 42")
        reply = await window.send_message(command)
        assert reply.reasoning.endswith("\\boxed{42}") == (command == "/accept")
        assert (reply.text, [n.kind for n in reply.notices]) == ("It is forty-two.", [notice])
        await window.wait_for_no_text("Answer so far")


async def test_early_exit_needs_no_key(options):
    async with open_window(**options, early_exit=True) as window:
        reply = await window.send_message(QUESTION)
        assert reply.reasoning.endswith("\\boxed{42}")
        await window.wait_for_text("It is forty-two.", "Thinking was closed early")
