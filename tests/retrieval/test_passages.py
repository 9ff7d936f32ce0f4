from hypothesis import given
from hypothesis import strategies as st

from mlxchat.core.chat import Attachment
from mlxchat.retrieval.passages import format_locations, split_attachment, split_text

FRAGMENTS = [
    "word",
    " ",
    "\n",
    "\n\n",
    ". ",
    "中文",
    "。",
    "😀",
    "\t",
    "# Title",
    "x" * 40,
    "\ud800",
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=80).map("".join)


@given(texts, st.integers(1, 60), st.integers(8, 60))
def test_pieces_are_bounded_and_hold_all_text_once(text, min_bytes, max_bytes):
    pieces = list(split_text(text, min(min_bytes, max_bytes), max_bytes))
    assert "".join("".join(piece for _, piece in pieces).split()) == "".join(text.split())
    for offset, piece in pieces:
        assert text.startswith(piece, offset)
        assert 0 < len(piece.encode(errors="replace")) <= max_bytes


@given(texts, st.integers(1, 500))
def test_line_numbers_are_those_of_the_file(text, first_line):
    lines = [""] * first_line + text.split("\n")
    for passage in split_attachment(Attachment(f"a.py:{first_line}-", text), 10, 50):
        assert passage.source == "a.py"
        assert passage.text in "\n".join(lines[passage.first : passage.last + 1])
        assert passage.text.count("\n") == passage.last - passage.first


def test_pages_are_cited_by_their_markers():
    text = "[Page 6 is an image with no text.]\n\n"
    text += "[Page 7]\nSeven.\n\n[Page 8]\nEight.\n\n[Page 10]\nTen."
    passages = split_attachment(Attachment("a.pdf:6-10", text), 100, 200)
    assert passages[1].format() == "[a.pdf, page 8]\nEight."
    assert format_locations(passages) == "a.pdf, pages 7-8, 10"


def test_port_of_a_url_is_not_a_line_number():
    [passage] = split_attachment(Attachment("http://localhost:8000", "Text"), 10, 50)
    assert passage.format() == "[http://localhost:8000:1]\nText"
