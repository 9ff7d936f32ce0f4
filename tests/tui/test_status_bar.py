import re

from tests.support.app import create_paused_reply


async def test_a_stopped_reply_keeps_an_estimate_of_the_context(open_remote_window, server):
    server.enqueue(create_paused_reply())
    async with open_remote_window() as window:
        window.paste_text("abcdefg" * 100)
        window.press_keys("enter")
        await window.wait_for_text("one two")
        window.press_keys("escape")
        await window.wait_for_text("~202/4,096")


async def test_the_meter_has_the_context_setting_and_the_tools(open_remote_window, server):
    server.enqueue(create_paused_reply())
    async with open_remote_window(context=1024, tools=True) as window:
        await window.wait_until(lambda: window.state.fixed_tokens)
        await window.wait_for_text(f"~{window.state.fixed_tokens}/1,024 context")
        window.submit_line("Hi")
        await window.wait_for_text("one two")
        estimate = len(str(server.requests[0]["tools"])) / 3.5
        assert 0.8 < int(re.search(r"(\d+)/1,024", window.screen_text)[1]) / estimate < 1.2


async def test_a_slow_speed_has_a_decimal(open_remote_window, server):
    server.enqueue(create_paused_reply())
    async with open_remote_window() as window:
        window.submit_line("Hi")
        await window.wait_for_text("one two")
        window.state.stream.tokens_per_second = 0.21
        window.state.notify()
        await window.wait_for_text("0.2 tok/s")


async def test_a_slow_prompt_shows_a_timer_and_takes_ctrl_g(open_remote_window, server):
    server.enqueue(reply := create_paused_reply(pause_at=0))
    async with open_remote_window() as window:
        window.submit_line("Hi")
        await window.wait_until(lambda: server.requests)
        window.state.stream.wait_start_time -= 120
        await window.wait_for_text("waiting for the model · 2 min")
        window.press_keys("ctrl+g")
        await window.wait_for_text("will answer without further thinking")
        reply.resume.set()
        await window.wait_for_text("one two three four")
        await window.wait_for_no_text("waiting for the model")
        await window.wait_for_no_text("will answer")
