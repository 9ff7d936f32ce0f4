import os
import random
import shutil
import subprocess

import pytest

from mlxchat.core.chat import Attachment
from mlxchat.core.errors import UserError
from mlxchat.documents import attachments
from mlxchat.documents.attachments import load_attachments
from mlxchat.documents.converters import limits
from mlxchat.documents.path_arguments import parse_dropped_paths, split_path_arguments
from mlxchat.documents.walker import walk_directory
from tests.support.documents import create_archive, create_pdf, create_xlsx, write_files

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PRIVATE_KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n"

pytestmark = pytest.mark.usefixtures("project")


def load_names(*arguments, **options):
    return [file.name for file in load_attachments([*map(str, arguments)], **options).attachments]


def load_one(argument):
    [attachment] = load_attachments([str(argument)]).attachments
    return attachment


def write_sparse_file(path):
    path.write_bytes(b"text\n" * 2**14)
    os.truncate(path, 2**33)


def test_name_is_composed_and_on_one_line(tmp_path):
    (path := tmp_path / "Cafe\u0301 menu\n2.TXT").write_text("soup\n \n\n")
    assert load_one(path) == Attachment("Café menu 2.TXT", "soup")


def test_detected_encoding_is_named_beside_file(project):
    write_files(project, {"a.txt": "¿Él es el niño?".encode("cp1252"), "b.txt": "niño"})
    assert (load_one("a.txt").label, load_one("b.txt").label) == ("a.txt (Windows-1252)", "b.txt")


def test_files_with_one_name_get_their_relative_paths(project, tmp_path):
    names = ["a/__init__.py", "b/__init__.py"]
    for directory in (project, tmp_path):
        write_files(directory, {name: name for name in names})
        assert load_names(*(directory / name for name in names)) == names
    assert load_names(*names, "./a/../a/__init__.py") == names
    attached = [load_one(tmp_path / names[0])]
    assert load_names(tmp_path / names[0], attached=attached) == ["__init__.py"]
    assert load_names(tmp_path / names[1], attached=attached) == ["b/__init__.py"]


def test_directory_leaves_out_excluded_files_and_reports_it(project, tmp_path):
    secrets = ["prod.env", "a.PEM", "tls.key", "id_rsa", "credentials.json", "secrets/db.yml"]
    write_files(project / "src", dict.fromkeys([*secrets, ".hidden", "a.log", "build/a.py"], "x"))
    write_files(project / "src", {"a.py": "x", "lib/keep.log": "x", "a.png": PNG, "blank.py": ""})
    write_files(project, {"src/deploy": PRIVATE_KEY, "src/lib/.gitignore": "!keep.log"})
    write_files(tmp_path, {"project/.gitignore": "*.log\r\nbuild/\r\n", "outside.txt": "x"})
    links = {"out": tmp_path / "outside.txt", "env": "prod.env", "in": "a.py", "loop": "."}
    for name, target in links.items():
        (project / "src" / name).symlink_to(target)
    os.mkfifo(project / "src/pipe")
    result = load_attachments(["src"])
    assert [file.name for file in result.attachments] == ["src/a.py", "src/in", "src/lib/keep.log"]
    assert result.skipped["ignored by git"] == ["src/a.log", "src/build/"]
    assert len(result.skipped["likely secret"]) == len(secrets) + 1
    assert "src/a.png (binary)" in result.skipped_summary
    assert "and 2 more (likely secret)" in result.skipped_summary


def test_named_file_or_directory_is_attached_despite_exclusions(project):
    files = {".gitignore": "build/\n*.log", ".env": "x", "build/a.py": "x", "build/a.log": "x"}
    write_files(project, files)
    assert load_names(".env", "build") == [".env", "build/a.py"]


def test_repository_and_global_ignore_files_apply(project, tmp_path, monkeypatch):
    write_files(tmp_path, {".gitconfig": "[core]\n\texcludesFile = ~/ignore", "ignore": "b.*"})
    write_files(project, {".git/info/exclude": "a.*", ".gitignore": "/src/c.py"})
    write_files(project / "src", dict.fromkeys(["a.py", "b.py", "c.py", "d.py"], "x"))
    monkeypatch.chdir("src")
    assert load_names(".") == ["d.py"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference")
def test_ignore_rules_agree_with_git(project):
    generator = random.Random(0)
    directories = ["", "a/", "b/", "a/b/", "b/a/", "a/b/a/"]
    write_files(project, {d + name: "x" for d in directories for name in ("x.c", "y.h", "z")})
    patterns = "a b/ /a *.c a/b a/* * */ **/z a/** b/**/x.c ?.h /z [xy].* a/*/z z/".split()  # noqa: SIM905
    patterns += ["*.*c", "**/a/**/b/**/?", "*/**/**/*z*", "[!x]*", "[^a-x].?", "\\z ", "#a", "**"]
    subprocess.run(["git", "init", "-q"], check=True)
    for _ in range(100):
        ignore_files = {
            f"{directory}.gitignore": "\n".join(
                generator.choice(["", "!"]) + pattern for pattern in generator.sample(patterns, 3)
            )
            for directory in directories[:2]
        }
        write_files(project, ignore_files)
        git_output = subprocess.check_output(
            ["git", "ls-files", "-o", "--exclude-standard"], text=True
        )
        expected = {path for path in git_output.split() if ".gitignore" not in path}
        actual = {entry.relative_path for entry in walk_directory(project) if not entry.skip_reason}
        assert actual == expected, ignore_files


@pytest.mark.parametrize("pattern", ["*a" * 30 + "*b", "*?" * 30 + "b", "**/a*/" * 15 + "b"])
def test_pattern_with_many_wildcards_does_not_backtrack(project, pattern):
    names = ["a" * 60, "a/" * 60 + "a"]
    write_files(project, dict.fromkeys(names, "x") | {".gitignore": pattern})
    assert sorted(load_names(".")) == sorted(names)
    with pytest.raises(UserError, match="No file matches"):
        load_attachments([pattern])


def test_glob_with_many_open_braces_does_not_backtrack():
    with pytest.raises(UserError, match="No file matches"):
        load_attachments(["*" + "{," * 20_000, "{," * 20_000])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ["a.py"]),
        ("**/*.py", ["a.py", "src/b.py", "src/lib/c.py"]),
        ("src/*.{py,tsx}", ["src/[id].tsx", "src/b.py", "src/i.tsx"]),
        ("s?c/l*", ["src/lib/c.py"]),
        ("src/[id].tsx", ["src/[id].tsx"]),
        ("[slug]/*", ["[slug]/page.tsx"]),
        ("log:1-2", ["log:1-2"]),
    ],
)
def test_glob_matches_unless_path_exists(project, pattern, expected):
    names = ["a.py", "src/b.py", "src/lib/c.py", "src/[id].tsx", "src/i.tsx", "[slug]/page.tsx"]
    write_files(project, dict.fromkeys([*names, "secrets.py", ".venv/x.py", "log", "log:1-2"], "x"))
    assert load_names(pattern) == expected


def test_exclusions_apply_to_matches_of_shell_glob(project):
    names = ["app/a.yml", "app/id_rsa", "secrets/db.yml", "dist/b.yml"]
    write_files(project, dict.fromkeys(names, "x") | {".gitignore": "dist"})
    assert load_names(*names, glob_matches=names) == ["app/a.yml"]


@pytest.mark.parametrize(
    ("suffix", "expected"), [(":2-3", "b\nc"), (":2", "b"), (":3-", "c\nd"), (":4-9", "d")]
)
def test_line_range_selects_lines(project, suffix, expected):
    write_files(project, {"a.py": "a\f\r\nb\r\nc\r\nd\r\n"})
    assert load_one(f"a.py{suffix}") == Attachment(f"a.py{suffix}", expected)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("a.py:3-4", "a.py ends at line 2"),
        ("a.py:2-1", "a range is FIRST-LAST"),
        ("a.py:0-1", "counted from 1"),
        ("b.py:1-2", "Cannot read b.py: No such file"),
        ("*.rs", r"No file matches \*.rs"),
        ("*.pem", r"no file to attach. Left out: a.pem \(likely secret\)"),
        ("", "Name a file"),
        ("x" * 5000, "too long"),
    ],
    ids=lambda value: value[:10],
)
def test_bad_argument_is_explained(project, argument, message):
    write_files(project, {"a.py": "a\nb\n", "a.pem": "x"})
    with pytest.raises(UserError, match=message):
        load_attachments([argument])


def test_pdf_is_recognized_by_suffix_or_content(project):
    write_files(project, dict.fromkeys(["paper.PDF", "download"], create_pdf("one", "", "two")))
    expected = "[Page 1]\none\n\n[Page 3]\ntwo"
    assert load_one("paper.PDF").text == load_one("download").text == expected
    assert load_one("download:3").text == "[Page 3]\ntwo"


def test_workbook_label_names_what_is_left_out(project):
    row = '<row r="1"><c r="A1"><v>0.25</v></c></row>'
    write_files(project, {"a.xlsx": create_xlsx(Rates=row, hidden_rates=row)})
    assert load_one("a.xlsx").label == "a.xlsx (without number formats, 1 hidden sheet)"


def test_html_is_source_unless_it_is_saved_page(project):
    source = "<!DOCTYPE html>\n<body><p>Hello</p></body>"
    published = f'<link rel="canonical" href="/">{source}'
    write_files(project, {"saved.html": f"<!-- saved from url=(0014)about:internet -->{source}"})
    write_files(project, {"a.html": source, "b.html": published + "{% endblock %}"})
    write_files(project, {"site/.git/HEAD": "", "site/c.html": published})
    assert load_one("saved.html") == Attachment("saved.html", "Hello", "text of a saved page")
    for name in ("a.html", "b.html", "site/c.html", "saved.html:1-"):
        assert "<p>Hello</p>" in load_one(name).text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.txt", lambda path: None, "No such file"),
        ("pipe", os.mkfifo, "a pipe"),
        ("zeros", lambda path: path.symlink_to("/dev/zero"), "device"),
        ("photo.png", PNG + bytes(5 * 2**20), "not text: it is an image"),
        ("program", b"\x7fELF\2\1\1\0\0\0", "not text.*x-elf"),
        ("slides.pptx", create_archive({"a": "b"}), "cannot be read as a PowerPoint"),
        ("locked.pptx", b"\xd0\xcf\x11\xe0\0\0", "password"),
        ("old.doc", b"\xd0\xcf\x11\xe0\0\0", "Word 97-2003"),
        ("locked.docx", b"\xd0\xcf\x11\xe0\0\0", "password"),
        ("blank.txt", " \n", "is empty"),
        ("huge.log", write_sparse_file, "limit of 4 MB"),
        ("huge.pdf", write_sparse_file, "limit of 64 MB"),
        ("scan.pdf", create_pdf(""), "may be a scan"),
        ("locked.pdf", create_pdf("x", user_password="p"), "password"),
        ("cut.pdf", create_pdf("x")[:200], "cannot be read as a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_file_and_cause(project, capfd, name, content, cause):
    content(project / name) if callable(content) else write_files(project, {name: content})
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        load_attachments([name])
    assert capfd.readouterr().err == ""


def test_conversion_over_memory_limit_is_stopped(project, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMORY_BYTES", 2**26)
    cells = '<row r="1"><c r="A1"><v>1</v></c></row><row r="9999"><c r="ZZ9999"><v>1</v></c></row>'
    write_files(project, {"sparse.xlsx": create_xlsx(Sheet=cells)})
    with pytest.raises(UserError, match=r"sparse\.xlsx is over the limit .* of memory"):
        load_attachments(["sparse.xlsx"])


@pytest.mark.parametrize(
    ("module", "limit_name", "limit"),
    [
        (limits, "MAX_TEXT_BYTES", 4000),
        (limits, "MAX_TEXT_BYTES", 2500),
        (attachments, "MAX_FILE_COUNT", 2),
    ],
)
def test_directory_over_limit_names_largest_files(project, monkeypatch, module, limit_name, limit):
    monkeypatch.setattr(module, limit_name, limit)
    write_files(project, {"a": "x" * 1000, "b": "x" * 3000, "c": "x" * 2000, "d.png": PNG * 999})
    with pytest.raises(UserError, match=r"largest: b \(3 kB\), c \(2 kB\), a \(1 kB\)\."):
        load_attachments(["."])


def test_typed_and_dropped_paths_are_parsed(project):
    write_files(project, {"my notes.txt": "x", "it's 50%25.txt": "x"})
    path, other = project / "my notes.txt", project / "it's 50%25.txt"
    assert split_path_arguments("my notes.txt:1-2") == ["my notes.txt:1-2"]
    assert split_path_arguments("'my notes.txt' src/*.py") == ["my notes.txt", "src/*.py"]
    spellings = [
        f"'{path}'",
        path.as_uri(),
        *(str(path).replace(" ", s) for s in (" ", "\\ ", "%20")),
    ]
    for text in spellings:
        assert parse_dropped_paths(f"{text} ") == [str(path)]
    assert parse_dropped_paths(f"{path.as_uri()}\r\n{other}") == [str(path), str(other)]
    for text in (f"see {path}", f"'{path}' is wrong", "/", "/missing", "/\0"):
        assert parse_dropped_paths(text) == []
