from tests.support.app import open_window
from tests.support.models import create_scripted_model
from tests.support.server import Reply


async def test_window_shows_the_winner(open_remote_window, server):
    server.enqueue(*(Reply(f"Sample says \\boxed{{{answer}}}") for answer in (5, 44, 44)))
    async with open_remote_window(samples=3) as window:
        await window.send_message("How many?")
        await window.wait_for_text("2 of 3 agree", "44")
        assert len(window.session.chat.get_siblings(window.last_message)) == 3


async def test_local_model_votes(tmp_path):
    model = create_scripted_model(tmp_path / "model", "Add them.</think>It is \\boxed{4}.")
    async with open_window(model=str(model), samples=2) as window:
        await window.send_message("How many?")
        await window.wait_for_text("2 of 2 agree")
