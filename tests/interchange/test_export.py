import errno
import json
import os
import re
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mlxchat.core.chat import Attachment, Chat, Notice, Reasoning, ToolCall, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.interchange.exporter import (
    EXPORT_FORMATS,
    export_to_file,
    get_default_filename,
    render_chat,
)
from mlxchat.interchange.importer import parse_document
from mlxchat.storage.chat_store import ChatStore
from mlxchat.utils.files import AlreadyExistsError
from tests.support.chats import append_message, create_chat, create_full_chat, save_chat
from tests.support.recorded import needs_r1, read_traces

GITHUB_PARSER = MarkdownIt("commonmark").enable("table")


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += [(tag, *attribute) for attribute in attributes]

    def handle_data(self, data):
        self.text += data


def parse_html_body(chat):
    return ParsedHtml(render_chat(chat, "html").partition("<body>")[2])


def export_answer_as_markdown(text):
    return (
        render_chat(create_chat("q", text), "md")
        .partition("## Assistant\n\n")[2]
        .removesuffix("\n")
    )


@pytest.mark.parametrize("export_format", EXPORT_FORMATS)
def test_output_is_independent_of_time_zone_and_storage(export_format, monkeypatch):
    store = ChatStore()
    save_chat(store, create_full_chat())
    expected = render_chat(create_full_chat(), export_format)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CST-8")
        time.tzset()
        actual = render_chat(store.load_chat("last"), export_format)
    time.tzset()
    assert expected == actual


@pytest.mark.parametrize("export_format", EXPORT_FORMATS)
def test_each_format_has_the_expected_parts(export_format):
    text = render_chat(create_full_chat(), export_format)
    for expected in ("Be brief.", "notes é.txt", "Divide it.", "calculator", "221/13", "是质数"):
        assert expected in text
    assert ("Try 7" in text) == (export_format == "json")
    assert "Divide it" not in render_chat(
        create_full_chat(), export_format, include_reasoning=False
    )


def test_markdown_reasoning_is_plain_text_in_details():
    chat = create_chat("q")
    append_message(chat, "assistant", Reasoning("a<b *c*\n  </details>\n\n# d", 412, 8.2), "Yes")
    assert render_chat(chat, "md").endswith(
        "<details>\n<summary>Thought · 8 s · 412 tokens</summary>\n\n"
        "<p>a&lt;b *c*<br>\n&nbsp;&nbsp;&lt;/details&gt;</p>\n<p># d</p>\n\n</details>\n\nYes\n"
    )


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (r"So \( x_1 < y \).", "So $`x_1 < y`$."),
        (r"所以\(x\)是", "所以 $`x`$ 是"),
        ("1. Then\n   \\[\n   a^2\n   \\]\n2. So", "1. Then\n   ```math\n   a^2\n   ```\n2. So"),
        ("> $$a^2$$", "> ```math\n> a^2\n> ```"),
        ("**Costs** $5 or $6, `\\(x\\) <b>`", "**Costs** $5 or $6, `\\(x\\) <b>`"),
        ("vector<int> and 2*3*4", r"vector\<int> and 2\*3\*4"),
        ("```c\nvector<int> \\(x\\)", "```c\nvector<int> \\(x\\)\n```"),
    ],
)
def test_answer_is_converted_to_github_markdown(answer, expected):
    assert export_answer_as_markdown(answer) == expected


@pytest.mark.parametrize(
    "text", ["Is __init__ 2*3*4 or <b> &lt; [1]: x?", "def f():\n    pass", "[1]: source"]
)
def test_markdown_drops_no_text(text):
    for chat in (create_chat(text), create_chat("q", text)):
        rendered_text = ParsedHtml(
            GITHUB_PARSER.render(render_chat(chat, "md")).rpartition("</h2>")[2]
        ).text
        assert rendered_text.split() == text.split()


def test_html_has_reasoning_code_and_math():
    chat = create_chat("q")
    answer = "\\[\\boxed{\\frac{3}{4}}\\]\n\n```python\nreturn a<b\n```\n\\(\\nosuch x\\)"
    append_message(chat, "assistant", Reasoning("So \\(x^2 < 9\\)"), answer)
    page = parse_html_body(chat)
    assert {"details", "msup", "mfrac", "menclose"} <= set(page.tags)
    assert ("span", "class", "k") in page.attributes
    assert all(text in page.text for text in ("x2<9", "return a<b", "\\nosuch x"))


@pytest.mark.parametrize("text", [r"C:\Users\me\.ssh", r"\d+\.\d+", r"the regex \[a-z\] matches"])
def test_backslashes_in_prose_are_exported(text):
    chat = create_chat(text)
    append_message(chat, "assistant", Reasoning(text), text)
    markdown_page = ParsedHtml(GITHUB_PARSER.render(render_chat(chat, "md")))
    assert (
        parse_html_body(chat).text.count(text) == markdown_page.text.count(text) == 4
    )  # with the title


UNSAFE_FRAGMENTS = [
    "<script>x()</script>", "<img src=x onerror=x()>", "![i](https://example.invalid/i)", "<!--",
    "[a](javascript:x())", "</details>", "\\(", "\\)", "\\[", "\\]", "$", "$$", "`", "```", "~~~",
    "\n", "\n\n", "    ", "> ", "- ", "|", "\\", '"', "x", "\\text{", "}", "&#x3c;b&#x3e;",
    r"\(\href{javascript:x()}{a}\)", r"\(\style{background:url(//example.invalid)}{a}\)",
    r"\(\text{</math><script>x()</script>}\)", r'\(\color{" onclick="x()}{a}\)',
    r"\(\def\a{\a\a}\a\)", "\ud800", "```\"><b>\n",
]  # fmt: skip


def create_chat_with_text_everywhere(text):
    chat = Chat(settings={"system": text})
    append_message(chat, "user", Attachment(text, text), text)
    parts = ToolCall("c", text, text), ToolResult("c", text), Notice("n", text)
    append_message(chat, "assistant", Reasoning(text), text, *parts, model=text)
    append_message(chat, "user", "end")
    return chat


@settings(max_examples=150)
@given(st.lists(st.sampled_from(UNSAFE_FRAGMENTS), min_size=1, max_size=8).map("".join))
def test_text_cannot_inject_markup(text):
    chat = create_chat_with_text_everywhere(text)
    github_html = GITHUB_PARSER.render(render_chat(chat, "md"))
    assert github_html.endswith("<h2>You</h2>\n<p>end</p>\n")
    assert github_html.count("<details>") == github_html.count("</details>")
    for page in (parse_html_body(chat), ParsedHtml(github_html)):
        assert not {"script", "img", "b"} & set(page.tags)
        for tag, name, value in page.attributes:
            assert not re.match("on|src|style", name) or value.startswith("text-align")
            assert name != "href" or (tag == "a" and value.startswith("http"))


@needs_r1
def test_recorded_answers_keep_their_form():
    for trace in read_traces():
        if trace["closed"] and len(trace["output"]) < 6000:
            turn = [("user", trace["prompt"]), ("assistant", trace["output"])]
            [chat] = parse_document(
                json.dumps([{"role": r, "content": c} for r, c in turn]), "trace"
            )
            answer = chat.get_active_path()[-1].text
            assert not export_answer_as_markdown(answer).startswith("```text")
            assert ("math" in parse_html_body(chat).tags) or "\\(" not in answer


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Is 221 prime?", "is-221-prime.md"),
        ("../../.ssh/a:b\0\x1b", "ssh-a-b.md"),
        ("-rf Cafe\u0301 质数", "rf-café-质数.md"),
        ("🙂", "chat-0123456789ab.md"),
        ("质" * 300, "质" * 50 + ".md"),
    ],
)
def test_default_filename(title, name):
    assert get_default_filename(Chat(title, id="0123456789ab"), "md") == name


def create_failing_function(code):
    def raise_error(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return raise_error


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_export_overwrites_only_on_request(tmp_path, monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", create_failing_function(errno.ENOTSUP))
    export_to_file(create_chat("first"), path := tmp_path / "a.md", "md")
    with pytest.raises(AlreadyExistsError):
        export_to_file(create_chat("second"), path, "md")
    assert "first" in path.read_text()
    export_to_file(create_chat("second"), path, "md", overwrite=True)
    assert "second" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_failed_export_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "a.md").write_text("old")
    monkeypatch.setattr(os, "fsync", create_failing_function(errno.ENOSPC))
    with pytest.raises(UserError, match="No space"):
        export_to_file(create_full_chat(), path, "md", overwrite=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_link_is_followed_only_when_overwriting(tmp_path):
    (link := tmp_path / "link.md").symlink_to(target := tmp_path / "target.md")
    with pytest.raises(AlreadyExistsError):
        export_to_file(create_full_chat(), link, "md")
    export_to_file(create_full_chat(), link, "md", overwrite=True)
    assert link.is_symlink() and "221" in target.read_text()
