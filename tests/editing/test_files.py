"""Which file is written, how its bytes are kept, and how it is restored."""

import codecs
import dataclasses
import random
from pathlib import Path

import pytest

from mlxchat.core.chat import Attachment, Chat, Notice, ToolCall, ToolResult
from mlxchat.core.errors import UserError
from mlxchat.editing.backups import BackupStore
from mlxchat.storage.chat_store import ChatStore
from mlxchat.tools.file_reader import FileReader
from tests.support.editing import EditingChat, create_fence, write_files

OLD = "def first():\n    return 1\n\n\ndef second():\n    return 2\n"
NEW = OLD.replace("return 1", "x = 5\n    return x")
REPLY = create_fence("def first():\n    x = 5\n    return x")
NUMBERED_LINES = "".join(f"line {number}\n" for number in range(1, 41))


def create_chat(*attached_paths, reply=REPLY, **options):
    write_files({"a.py": OLD})
    return EditingChat(*attached_paths or ["a.py"], **options).add_reply(reply)


@pytest.mark.parametrize(
    ("comment", "encoding", "bom", "line_end"),
    [
        ("é", "utf-8", b"", "\r\n"),
        ("é", "utf-8", b"", "\r"),
        ("é", "utf-8", codecs.BOM_UTF8, "\n"),
        ("中", "utf-16-le", codecs.BOM_UTF16_LE, "\r\n"),
        ("中", "utf-16-be", codecs.BOM_UTF16_BE, "\n"),
        ("Le café de la fenêtre est déjà fermé", "cp1252", b"", "\r\n"),
        ("这个函数返回第一个数字，我们需要修改它的结果", "gb18030", b"", "\n"),
        ("この関数は最初の数字を返します", "cp932", b"", "\r\n"),
    ],
)
@pytest.mark.parametrize("has_final_line_end", [True, False])
def test_encoding_line_ends_and_mode_are_kept(comment, encoding, bom, line_end, has_final_line_end):
    def encode_text(text):
        text = f"# {comment}\n\n{text if has_final_line_end else text.rstrip()}"
        return bom + text.replace("\n", line_end).encode(encoding)

    write_files({"a.py": encode_text(OLD)})
    (path := Path("a.py")).chmod(0o775)
    reply = create_fence(f"def second():\n    # {comment}\n    return 3")
    (chat := EditingChat("a.py").add_reply(reply)).apply_change()
    assert path.read_bytes() == encode_text(OLD.replace("return 2", f"# {comment}\n    return 3"))
    assert path.stat().st_mode & 0o777 == 0o775
    chat.undo_change()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (encode_text(OLD), 0o775)


def test_character_outside_the_encoding_is_refused():
    write_files({"a.py": f"# Le café est déjà fermé\n{OLD}".encode("cp1252")})
    with pytest.raises(UserError, match="has no '中'"):
        EditingChat("a.py").add_reply(create_fence("def second():\n    return '中'")).plan_change()


def create_random_block(generator, lines):
    """An edited excerpt as plain code, as a diff, or as a search and its replacement."""
    start = generator.randrange(len(lines))
    if generator.random() < 0.3:
        start, excerpt = 0, lines
    else:
        excerpt = lines[start : start + generator.randint(2, 12)]
    tagged = []
    for line in excerpt:
        tagged.append((generator.choices(" -", [5, 1])[0], line))
        if generator.random() < 0.2:
            tagged.append(("+", f"    added({generator.randrange(99)})"))
    new_lines = [line for tag, line in tagged if tag != "-"]
    return "\n".join(
        generator.choice(
            [
                new_lines,
                [f"@@ -{generator.randrange(50)},3 +1,3 @@", *map("".join, tagged)],
                ["<<<<<<< SEARCH", *excerpt, "=======", *new_lines, ">>>>>>> REPLACE"],
            ]
        )
    )


def test_no_line_outside_the_shown_diff_changes():
    applied_count = 0
    for seed in range(250):
        generator, lines = random.Random(seed), []
        for number in range(generator.randint(1, 6)):
            body = generator.choices(["    go()", f"    x = {number} ", "", "    '\f\u2028é'"], k=4)
            lines += [f"def f{number}():", *body, f"    return {number}", ""]
        old_lines = [(line + generator.choice(["\n", "\r\n"])).encode() for line in lines]
        write_files({"a.py": b"".join(old_lines)})
        attached = generator.choice(["a.py", "a.py", f"a.py:1-{generator.randint(1, 20)}"])
        chat = EditingChat(attached, is_persistent=False)
        chat.add_reply(create_fence(create_random_block(generator, lines)))
        try:
            diff = list(chat.apply_change().change.iterate_diff())
        except UserError:
            assert Path("a.py").read_bytes() == b"".join(old_lines), seed
            continue
        applied_count += 1
        new_lines = Path("a.py").read_bytes().splitlines(keepends=True)
        shown = {tag: {n: text for t, n, text in diff if t == tag} for tag in " -+"}
        for tag, file_lines in (" ", new_lines), ("-", old_lines), ("+", new_lines):
            for number, text in shown[tag].items():
                assert file_lines[number - 1].rstrip(b"\r\n").decode() == text, seed
        assert [line for n, line in enumerate(old_lines, 1) if n not in shown["-"]] == [
            line for n, line in enumerate(new_lines, 1) if n not in shown["+"]
        ], seed
        chat.undo_change()
        assert Path("a.py").read_bytes() == b"".join(old_lines), seed
    assert applied_count > 125


@pytest.mark.parametrize(
    "reply",
    [
        create_fence("def second():\n    return 0"),
        "In `b.py`:\n" + create_fence("def first():\n    return 0"),
        create_fence("def first():\n    return 0", "python:lib/b.py"),
        create_fence("# File: b.py\ndef first():\n    return 0"),
        create_fence("--- a/lib/b.py\n+++ b/lib/b.py\n-    return 1\n+    return 0", "diff"),
    ],
)
def test_the_file_is_found_among_several(reply):
    write_files({"a.py": "def first():\n    return 1\n", "lib/b.py": OLD, "c.md": "second"})
    assert EditingChat(".").add_reply(reply).plan_change().change.name == "lib/b.py"


def test_an_ambiguous_file_must_be_named():
    write_files({"b.py": OLD})
    chat = create_chat("a.py", "b.py")
    with pytest.raises(UserError, match=r"could be about a\.py, b\.py"):
        chat.plan_change()
    chat.apply_change("b.py")
    assert (Path("a.py").read_text(), Path("b.py").read_text()) == (OLD, NEW)


def test_a_diff_of_two_files_is_applied_to_each_by_name():
    write_files({"b.py": OLD})
    patch = "".join(
        f"--- a/{name}\n+++ b/{name}\n@@ -2 +2 @@\n-    return 1\n+    return '{name}'\n"
        for name in ("a.py", "b.py")
    )
    chat = create_chat("a.py", "b.py", reply=create_fence(patch, "diff"))
    with pytest.raises(UserError, match="changes 2 files"):
        chat.plan_change()
    for name in "a.py", "b.py":
        chat.apply_change(name)
        assert Path(name).read_text() == OLD.replace("1", repr(name))


def test_a_new_file_is_created_and_undo_removes_it():
    chat = EditingChat().add_reply("Create `app/new.py`:\n" + create_fence("print(1)"))
    assert chat.apply_change().question == "Create app/new.py?"
    assert Path("app/new.py").read_text() == "print(1)\n"
    chat.undo_change()
    assert not Path("app/new.py").exists()


@pytest.mark.parametrize(
    ("name", "expected_cause"),
    [
        ("../outside.py", "outside"),
        ("{outside}", "outside"),
        ("~/outside.py", "outside"),
        ("link.py", "outside"),
        ("linked/new.py", "outside"),
        (".hidden.py", "hidden"),
        (".git/hooks/run.py", "hidden"),
        ("visible.py", "hidden"),
    ],
)
@pytest.mark.parametrize(
    "template", ["# {}\nx = 1", "--- /dev/null\n+++ {}\n@@ -0,0 +1 @@\n+x = 1"]
)
def test_a_model_names_no_hidden_or_outside_path(name, expected_cause, template, tmp_path):
    outside = tmp_path / "outside.py"
    write_files({outside: "", ".hidden.py": ""})
    for link, target in ("link.py", outside), ("linked", tmp_path), ("visible.py", ".hidden.py"):
        Path(link).symlink_to(target)
    reply = create_fence(template.format(name.format(outside=outside)))
    with pytest.raises(UserError, match=expected_cause):
        EditingChat().add_reply(reply).plan_change()


def test_the_user_may_attach_hidden_outside_and_linked_files(tmp_path):
    write_files({tmp_path / "far.py": OLD, tmp_path / "real.py": OLD, ".near.py": OLD})
    Path("link.py").symlink_to(tmp_path / "real.py")
    for path in tmp_path / "far.py", Path(".near.py"), Path("link.py"):
        EditingChat(str(path)).add_reply(REPLY).apply_change()
        assert path.read_text() == NEW
    assert Path("link.py").is_symlink()


@pytest.mark.parametrize("attached", ["a.py", "a.py:1-2"])
def test_a_file_that_changed_since_it_was_attached_is_refused(attached):
    chat = create_chat(attached)
    write_files({"a.py": OLD.replace("1", "11")})
    with pytest.raises(UserError, match="changed since it was attached"):
        chat.plan_change()


def test_a_file_that_changed_behind_the_dialog_is_not_written():
    chat = create_chat()
    change = chat.plan_change().change
    write_files({"a.py": "mine"})
    with pytest.raises(UserError, match="changed while the diff was shown"):
        chat.backups.write_change(change, "chat")
    assert Path("a.py").read_text() == "mine" and not chat.backups.find_last_backup("chat")


def test_later_replies_build_on_applied_changes_and_are_undone_in_turn():
    write_files({"a.txt": NUMBERED_LINES})
    chat = EditingChat("a.txt:7-8")
    for block in "seven\neight\nmore", "sept\nhuit":
        chat.add_reply(create_fence(block, "")).apply_change()
        assert Path("a.txt").read_text() == NUMBERED_LINES.replace("line 7\nline 8", block)
    chat.undo_change()
    chat.undo_change()
    assert Path("a.txt").read_text() == NUMBERED_LINES


def test_a_cut_off_block_is_refused():
    with pytest.raises(UserError, match="cut off"):
        create_chat(reply="```python\ndef first():\n    x = 5\n").plan_change()


@pytest.mark.parametrize(("name", "data"), [("a.rtf", rb"{\rtf1 Hi}"), ("a.pdf", b"%PDF-1.4")])
def test_a_converted_document_is_refused(name, data):
    write_files({name: data})
    chat = EditingChat()
    chat.messages[0].parts.append(Attachment(name, "Hi"))
    with pytest.raises(UserError, match="converted text"):
        chat.add_reply(create_fence("Hello", "")).plan_change()


@pytest.mark.parametrize("cause", ["not attached", "excerpts", "dropped turn"])
@pytest.mark.parametrize("file_argument", ["a.txt", "a.txt:1-"])
def test_a_whole_file_is_replaced_only_if_the_model_saw_it(cause, file_argument):
    write_files({"a.txt": NUMBERED_LINES})
    chat = EditingChat(*[] if cause == "not attached" else ["a.txt"]).add_reply("Read.")
    if cause == "excerpts":
        parts = chat.messages[0].parts
        parts[0] = dataclasses.replace(parts[0], long_input="search")
    notices = [Notice("turns_dropped", "")] * (cause == "dropped turn")
    chat.add_reply(create_fence(NUMBERED_LINES.replace("line 5", "five"), ""), *notices)
    with pytest.raises(UserError, match="did not see all"):
        chat.plan_change(file_argument)


def test_a_whole_file_is_not_replaced_if_the_server_cut_the_prompt():
    write_files({"a.txt": NUMBERED_LINES})
    reply = create_fence(NUMBERED_LINES.replace("line 5", "five"), "")
    with pytest.raises(UserError, match="did not see all"):
        EditingChat("a.txt").add_reply(reply, Notice("prompt_cut", "")).plan_change()


@pytest.mark.parametrize(
    ("introduction", "expected_name"),
    [
        ("In `tests/a.py`:", "tests/a.py"),
        ("Create `package/a.py`:", "package/a.py"),
        ("In `invented/a.py`:", "a.py"),
    ],
)
def test_a_new_file_may_have_the_name_of_an_attached_one(introduction, expected_name):
    Path("tests").mkdir()
    assert create_chat(reply=f"{introduction}\n{REPLY}").plan_change().change.name == expected_name


@pytest.mark.parametrize(
    "placeholder",
    [
        "# your code here",
        "# <existing logic>",
        "# same logic as in the original",
        "# keep everything else",
        "# truncated for brevity",
        "# Rest of the function remains exactly as it was in your original file",
        "# 原有代码",
        "# 保持原样",
        "# 这里是之前的代码",
        "<rest of the function>",
        '"""... rest unchanged ..."""',
        "u = 1\n    v = 2\n    w = 3\n    # ...",
    ],
)
def test_a_placeholder_never_replaces_code(placeholder):
    write_files({"a.py": f"def load():\n    a = 1\n    b = 2\n    return a\n\n\n{OLD}# ...\n"})
    chat = EditingChat("a.py").add_reply(
        create_fence(f"def load():\n    {placeholder}\n    return a")
    )
    with pytest.raises(UserError, match="leaves code out"):
        chat.plan_change()


@pytest.mark.parametrize(
    "body",
    [
        "# Add the rest of the list\n    return 1",
        "if x:\n        # ...\n        a = 1\n        b = 2",
    ],
)
def test_an_ordinary_or_indented_comment_is_not_a_placeholder(body):
    write_files({"a.py": "def load():\n    # ...\n    a = 1\n    b = 2\n"})
    EditingChat("a.py").add_reply(create_fence(f"def load():\n    {body}")).apply_change()
    assert Path("a.py").read_text() == f"def load():\n    {body}\n"


def test_an_ellipsis_key_never_replaces_members_of_json():
    write_files({"a.json": '{\n  "a": 1,\n  "b": 2,\n  "c": 3\n}\n'})
    reply = create_fence('{\n  "a": 9,\n  "...": "..."\n}', "json")
    with pytest.raises(UserError, match="leaves code out"):
        EditingChat("a.json").add_reply(reply).plan_change()


def test_an_ellipsis_in_sample_output_does_not_prevent_the_change():
    create_chat(reply=f"{REPLY}It prints:\n" + create_fence("1\n...\n9", "")).apply_change()
    assert Path("a.py").read_text() == NEW


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_that_the_model_read_with_a_tool_can_be_changed(encoding):
    write_files({"a.py": OLD.encode(encoding)})
    result = ToolResult("1", FileReader(Path.cwd()).read_page("a.py"))
    call = ToolCall("1", "read_file", '{"path": "./a.py"}')
    EditingChat().add_reply(REPLY, call, result).apply_change()
    assert Path("a.py").read_text(encoding) == NEW


def test_a_read_only_file_is_not_written():
    chat = create_chat()
    Path("a.py").chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        chat.apply_change()
    assert Path("a.py").read_text() == OLD and not chat.backups.find_last_backup("chat")


def test_undo_works_after_a_restart_unless_the_file_has_changed():
    create_chat().apply_change()
    backups = BackupStore(is_persistent=True)
    backup = backups.find_last_backup("another chat")
    write_files({"a.py": NEW + "# mine\n"})
    with pytest.raises(UserError, match="has changed since"):
        backups.restore_backup(backup)
    assert (Path("a.py").read_text(), backup.content_path.read_text()) == (NEW + "# mine\n", OLD)
    write_files({"a.py": NEW})
    backups.restore_backup(backup)
    assert Path("a.py").read_text() == OLD and not backups.find_last_backup("chat")


def test_without_saving_backups_stay_in_memory(home):
    (chat := create_chat(is_persistent=False)).apply_change()
    assert not list(home.rglob("*.orig"))
    chat.undo_change()
    assert Path("a.py").read_text() == OLD


def test_nothing_is_written_without_a_backup(home):
    write_files({home / "backups": "a file in the way"})
    with pytest.raises(UserError, match="Cannot save a backup"):
        create_chat().apply_change()
    assert Path("a.py").read_text() == OLD


def test_backups_are_private_bounded_and_deleted_with_their_chat(home, monkeypatch):
    monkeypatch.setattr("mlxchat.editing.backups.MAX_BACKUPS_PER_CHAT", 2)
    chat, store = create_chat(), ChatStore()
    (saved_chat := Chat(id="chat")).add_message(chat.messages[0])
    store.prepare_save(saved_chat)()
    for number in range(3):
        chat.add_reply(create_fence(f"def first():\n    return 10{number}")).apply_change()
    assert len(list(home.rglob("*.orig"))) == 2
    assert not [path for path in (home / "backups").rglob("*") if path.stat().st_mode & 0o077]
    store.delete_chats("chat")
    store.close()
    assert not list((home / "backups").iterdir())


def test_saving_over_a_partly_attached_file_says_what_is_lost():
    write_files({"a.txt": NUMBERED_LINES})
    chat = EditingChat("a.txt:7-13").add_reply(create_fence("line 7\nnew", ""))
    proposal = chat.planner.plan_saving(chat.blocks[0], "a.txt")
    assert proposal.question == "Replace a.txt? 39 of its 40 lines would be lost."
    assert "other 33 lines" in proposal.notes[0] and "/save-code a.txt:7-13" in proposal.notes[0]
    change = chat.planner.plan_saving(chat.blocks[0], "a.txt:7-13").change
    lines = NUMBERED_LINES.splitlines()
    assert change.new_data.decode().splitlines() == [*lines[:7], "new", *lines[13:]]
    for argument, expected_cause in ("b.txt:1-2", "no file b.txt"), ("a.txt:41", "ends at line 40"):
        with pytest.raises(UserError, match=expected_cause):
            chat.planner.plan_saving(chat.blocks[0], argument)
