import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.chat import Attachment, Message, Reasoning, Text
from mlxchat.retrieval.chat_search import ChatSearch
from mlxchat.retrieval.file_search import FileSearch

FILLER = [f"Nothing of note happened on day {number}. 今天没有事情。" for number in range(30)]


def search_files(text, *questions):
    files = [Attachment(f"{index}.txt", text) for index, text in enumerate([*FILLER, text])]
    search = FileSearch(files, 400)
    return [search.passages[index].text for index in search.rank_passages(*questions)]


def create_turns(*texts):
    return [
        [
            Message("user", None, [Text(text)]),
            Message("assistant", None, [Reasoning("dog"), Text("OK.")]),
        ]
        for text in texts
    ]


def recall_texts(search, turns, text):
    return [passage.text for _, passage in search.rank_passages(turns, text, 8)]


@pytest.mark.parametrize(
    ("text", "question"),
    [
        ("The bridges were painted.", "Who is painting the bridge?"),
        ("def get_chat_key(connection):", "What does getChatKey return?"),
        ("class HTTPServerPool {", "Where is the server pool?"),
        ("function parseUserName(x)", "parse_user_name"),
        ("Written in JavaScript.", "Any javascript?"),
        ("长城全长两万多公里。", "长城有多长？"),
        ("长\n城很长。", "长城"),
        ("调用LoadModel函数", "load model"),
        ("東京タワーの高さ", "タワーは？"),
        ("The ﬁnal café, in ２０１５.", "final"),
        ("The ﬁnal café, in ２０１５.", "CAFE 2015"),
        ("भारत की राजधानी", "राजधानी?"),
    ],
)
def test_question_finds_its_passage_first(text, question):
    assert search_files(text, question)[0] == text


def test_follow_up_inherits_the_previous_subject_but_a_new_one_comes_first():
    assert search_files("Ada was a poet.", "And then?", "Who was Ada?")[0] == "Ada was a poet."
    assert "day 7." in search_files("Ada was a poet.", "Day 7?", "Who was Ada?")[0]


def test_heading_counts_for_its_whole_section():
    text = "# Refunds\n\n" + "\n\n".join(["Ask within a month. " * 5] * 5) + "\n\n# Other\n\nNo."
    assert search_files(text, "refund").count(("Ask within a month. " * 5).strip()) == 4


@given(st.text(st.characters(categories=["L", "M", "N", "P", "S", "Z", "Cc", "Cs"]), max_size=30))
def test_any_text_is_a_valid_query(text):
    search = FileSearch([Attachment("a", f"needle {text}")], 400)
    assert search.rank_passages(f'needle {text} " OR NEAR( text: *') == [0]


@pytest.mark.parametrize(
    ("question", "messages"),
    [
        ("My dog's name?", ["My dog is Biscuit.", *FILLER, "My dog is Waffles."]),
        ("My dog's name?", ["My dog is Biscuit.", *FILLER, "Sorry, not Biscuit: Waffles."]),
        ("My dog's name?", ["My dog is Biscuit.", "Actually, it's Waffles."]),
        ("Any allergies?", ["I am allergic to kiwis.", "Er, figs."]),
        ("My dog's name?", ["My dog is Rex.", *FILLER, "Not Rex: Bo.", *FILLER, "Bo is Max now."]),
        ("My dog's name?", ["My dog is Biscuit.", *FILLER, "Biscuit -> Waffles"]),
        ("我的狗叫什么？", ["我的狗叫饼干。", *FILLER, "抱歉，不是饼干，是华夫。"]),
    ],
)
def test_correction_precedes_what_it_corrects(question, messages):
    texts = recall_texts(ChatSearch(400), create_turns(*FILLER, *messages, *FILLER), question)
    assert texts.index(messages[-1]) < texts.index(messages[0])


def test_chinese_correction_that_shares_only_a_number_is_recalled():
    messages = ["我家大门的密码是3606。", *FILLER, "记录里的3606已经过时了，按5823来吧。"]
    assert messages[-1] in recall_texts(ChatSearch(400), create_turns(*messages), "门的密码？")


def test_fact_in_a_long_message_is_quoted_with_it_and_its_correction():
    filler = "Rivers carry sediment to their deltas over centuries. " * 5
    messages = [f"{filler}My vet is Dr. Okafor. {filler}".strip(), "Okafor -> Lindqvist"]
    turns = create_turns(*FILLER, messages[0], *FILLER, messages[1])
    texts = recall_texts(ChatSearch(700), turns, "Who is my vet?")
    assert texts.index(messages[1]) < texts.index(messages[0])


def test_question_in_the_first_person_prefers_the_users_own_statement():
    turns = create_turns(*FILLER, "I play the viola in a small band.", *FILLER, "Play chess?")
    texts = recall_texts(ChatSearch(400), turns, "What do I play?")
    assert texts.index("I play the viola in a small band.") < texts.index("Play chess?")


def test_similar_statements_do_not_all_precede_the_match():
    names = ["alpha", "beta", "gamma", "delta", "omega", "sigma"]
    messages = [f"Server {name} listens on port 80{n}." for n, name in enumerate(names)]
    turns = create_turns(*(text for message in messages for text in (message, *FILLER)))
    assert messages[0] in recall_texts(ChatSearch(400), turns, "What about alpha?")[:4]


def test_other_branch_and_reasoning_are_not_recalled():
    search, shared_turns = ChatSearch(400), create_turns(*FILLER)
    assert recall_texts(search, shared_turns + create_turns("My dog is Biscuit."), "dog")
    assert not recall_texts(search, shared_turns + create_turns("My cat is Tom."), "dog")
