import random

import pytest
from textual import events
from textual._xterm_parser import XTermParser

from mlxchat.tui.paste_parser import PasteParser

START, END, UP = "\x1b[200~", "\x1b[201~", "\x1b[A"


def parse_reads(parser, reads):
    return [
        ("paste", event.text) if isinstance(event, events.Paste) else (event.key, event.character)
        for data in reads
        for event in parser.feed(data)
    ]


def split_into_reads(data, length):
    return [data[start : start + length] for start in range(0, len(data), length)]


@pytest.mark.parametrize("seed", range(40))
def test_events_equal_those_of_textual_however_the_input_is_split(seed):
    generator = random.Random(seed)
    pieces = ["a", "[201~", "\r", UP, f"{START}two\r\nlines 中文[200~{END}", f"{START}x{END}"]
    data = "".join(generator.choices(pieces, k=12))
    reads = split_into_reads(data, generator.randint(1, 30))
    assert parse_reads(PasteParser(), reads) == parse_reads(XTermParser(), [data])


@pytest.mark.parametrize("is_bracketed", [True, False])
def test_a_large_paste_bypasses_the_character_loop(monkeypatch, is_bracketed):
    lengths, feed = [], XTermParser.feed
    monkeypatch.setattr(
        XTermParser, "feed", lambda parser, data: lengths.append(len(data)) or feed(parser, data)
    )
    text = "a line of a very long log\n" * 177_000
    data = f"{START}{text}{END}" if is_bracketed else text.replace("\n", "\r")
    parsed = parse_reads(PasteParser(), split_into_reads(data, 4096))
    assert "".join(characters for _, characters in parsed).replace("\r", "\n") == text
    assert sum(lengths) < len(text) / 1000
