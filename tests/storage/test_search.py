import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.errors import UserError
from mlxchat.storage.queries import CHUNK_SIZE
from mlxchat.storage.search import MAX_WORD_COUNT, MAX_WORD_LENGTH
from tests.support.chats import append_message, create_full_chat, save_chat, save_new_chat

ANSWER = 'In C++, vector<int> isPrime("50%") a_b*2 NEAR Straße ÉCOLE ΣΟΦΊΑ 明天下雨吗？ 🙂 ＡＢＣ'


@pytest.mark.parametrize(
    "query",
    ["c++", "vector<int>", "prim", '("50%")', '"', "%", "a_b*", "near", "STRASSE", "e\u0301cole",
     "σοφία", "雨", "下雨", "天下雨吗?", "🙂", "abc", "v", "ve", "  first   雨 "],
)  # fmt: skip
def test_any_text_is_found(store, query):
    expected = save_new_chat(store, "first", ANSWER)
    save_new_chat(store, "first", "nothing to do with it 晴天")
    assert [chat.id for chat in store.search_chats(query)] == [expected.id]


@pytest.mark.parametrize(
    "query", ["a%b", "v_ctor", "雨下", "zq", "c++ absent", "' OR 1 --", "\udcff"]
)
def test_a_query_has_no_operators(store, query):
    save_new_chat(store, "first", ANSWER)
    assert store.search_chats(query) == []


def test_search_reads_titles_text_and_tools_but_not_reasoning(store):
    save_chat(store, chat := create_full_chat())
    store.rename_chat(chat.id, "Factoring")
    for query in ("factor", "221 prime", "calculator", "221/13", "223 是", "factoring 质数"):
        assert len(store.search_chats(query)) == 1, query
    assert store.search_chats("divides") == store.search_chats("closed") == []


@pytest.mark.parametrize("separator", [" ", ""], ids=["many words", "one long word"])
def test_the_end_of_a_long_query_is_matched(store, separator):
    prefix = separator.join(f"w{number}x" for number in range(MAX_WORD_COUNT - 1)) + separator
    expected = save_new_chat(store, "q", prefix + "kite")
    save_new_chat(store, "q", prefix + "kiwi")
    assert [chat.id for chat in store.search_chats(prefix + "kite")] == [expected.id]


def test_a_query_over_the_word_limit_is_refused(store):
    save_new_chat(store, "q")
    with pytest.raises(UserError, match=f"limit of {MAX_WORD_COUNT} words"):
        store.search_chats(" ".join(map(str, range(MAX_WORD_COUNT + 1))))


def test_newest_first_with_a_limit(store):
    first, second, third = (save_new_chat(store, "kite") for _ in range(3))
    save_chat(store, first, append_message(first, "assistant", "a"))
    assert [chat.id for chat in store.search_chats("kite")] == [first.id, third.id, second.id]
    assert [chat.id for chat in store.search_chats(limit=1)] == [first.id]


def test_the_snippet_shows_the_match_as_written(store):
    save_new_chat(store, "q", "… " * 300 + "the\nRed Kite flies" + " on" * 300)
    [chat] = store.search_chats("kite")
    assert "the Red Kite flies" in chat.snippet
    assert len(chat.snippet) < 130


def test_a_word_streamed_across_two_chunks_is_found(store):
    word = "".join(chr(0x4E00 + offset) for offset in range(MAX_WORD_LENGTH))
    chat = save_new_chat(store, "q", " " * (CHUNK_SIZE - 1))
    reply = chat.get_active_path()[-1]
    for character in word:
        reply.parts[0].text += character
        save_chat(store, chat, reply)
    [summary] = store.search_chats(word)
    assert word in summary.snippet


@given(st.text(min_size=1, max_size=30), st.integers(0, 29), st.integers(1, 8))
def test_any_substring_of_an_answer_finds_it(store, text, start, length):
    substring = text[start : start + length]
    chat = save_new_chat(store, "q", f"{text[:start]} {substring} {text[start + length :]}")
    assert store.search_chats(substring, limit=1)[0].id == chat.id
