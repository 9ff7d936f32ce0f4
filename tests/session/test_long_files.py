import pytest

from mlxchat.core.chat import Attachment, Chat, Notice
from tests.support.chats import append_message
from tests.support.long_input import LONG_TEXT

REVISED_TEXT = LONG_TEXT.replace("Ingrid", "Olga")
UNRELATED_TEXT = "Olga repaired the lighthouse.\n\n" + "A line of another file.\n" * 2000


@pytest.fixture
def build_prompt(create_manager, server):
    """Each earlier turn is the parts of its message and the parts of its reply."""

    async def build(turns, *parts):
        session = create_manager(server=server.url, context=4096).open_initial_session()
        session.chat = chat = Chat()
        for message_parts, reply_parts in turns:
            append_message(chat, "user", *message_parts)
            append_message(chat, "assistant", *reply_parts)
        append_message(chat, "user", *parts)
        builder = await session._create_prompt_builder()
        request, notices = await builder.build_request(chat.get_active_path(), may_summarize=False)
        return request.messages[-1]["content"], [notice.text for notice in notices]

    return build


def create_file(name, text, mode="search"):
    return Attachment(name, text, long_input=mode)


@pytest.mark.parametrize("name", ["stdin", "a.txt"])
async def test_inputs_with_one_name_are_all_searched_and_cited_by_turn(build_prompt, name):
    text = REVISED_TEXT if name == "stdin" else UNRELATED_TEXT
    turns = [([create_file(name, content)], ["OK."]) for content in (LONG_TEXT, text)]
    prompt, [notice] = await build_prompt(turns, "Who repaired the lighthouse?")
    assert prompt.index(f"[turn 1, {name}:") < prompt.index("Ingrid repaired")
    assert prompt.index("Ingrid") < prompt.index(f"[turn 2, {name}:") < prompt.index("Olga")
    assert f"turn 1, {name}:" in notice and f"turn 2, {name}:" in notice


@pytest.mark.parametrize("mode", ["search", None])
async def test_file_named_stdin_does_not_replace_its_messages_piped_input(build_prompt, mode):
    files = create_file("stdin", LONG_TEXT), create_file("stdin", "Olga's lighthouse.", mode)
    prompt, _ = await build_prompt([], *files, "Who repaired the lighthouse?")
    assert "Ingrid" in prompt and "Olga" in prompt


async def test_revision_replaces_the_earlier_text_with_a_notice(build_prompt):
    turns = [([create_file("a.txt", LONG_TEXT)], ["OK."])]
    prompt, notices = await build_prompt(turns, create_file("a.txt", REVISED_TEXT), "Lighthouse?")
    assert "Olga" in prompt and "[a.txt:" in prompt and "Ingrid" not in prompt
    assert notices[0] == "Only the new text of a.txt is used."


async def test_identical_input_is_searched_once(build_prompt):
    file = create_file("stdin", LONG_TEXT)
    prompt, notices = await build_prompt([([file], ["OK."])], file, "Lighthouse?")
    assert prompt.count("Ingrid") == len(notices) == 1


async def test_question_without_a_match_gets_the_start_of_each_input(build_prompt):
    turns = [([create_file("stdin", LONG_TEXT)], ["OK."])]
    prompt, _ = await build_prompt(turns, create_file("stdin", UNRELATED_TEXT), "Summarize.")
    assert "Entry 0:" in prompt and "Olga" in prompt


async def test_notes_of_a_replaced_text_are_not_sent(build_prompt):
    notes = Notice("scanned", "Read the files.", detail="MARKER-OWL")
    turns = [([create_file("a.txt", LONG_TEXT, "scan")], [notes, "OK."])]
    prompt, _ = await build_prompt(turns, "Lighthouse?")
    assert "MARKER-OWL" in prompt
    prompt, _ = await build_prompt(turns, create_file("a.txt", REVISED_TEXT), "Lighthouse?")
    assert "MARKER-OWL" not in prompt
