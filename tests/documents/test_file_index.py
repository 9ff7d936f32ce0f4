import random

from mlxchat.documents import file_index
from mlxchat.documents.file_index import FileIndex, build_file_index
from tests.support.documents import write_files


def is_subsequence(query, text):
    characters = iter(text)
    return all(character in characters for character in query)


def test_index_lists_directories_and_omits_excluded_files(project):
    names = ["a.py", "src/lib/b.py", "prod.env", ".git/HEAD", "dist/c.js"]
    write_files(project, dict.fromkeys(names, "x") | {".gitignore": "dist/"})
    assert build_file_index(project).search("") == ["a.py", "src/", "src/lib/", "src/lib/b.py"]


def test_name_matches_rank_above_path_and_fuzzy_matches():
    expected = ["z/engine.py", "engine_tools.py", "my_engine.py", "z/engine/a.py", "en_gine.py"]
    assert FileIndex([*reversed(expected), "other.py"]).search("ENGINE") == expected


def test_query_is_literal_and_ignores_normalization():
    index = FileIndex(["[id].tsx", "i.tsx", "Cafe\u0301.md", "Straße/笔记.md"])
    assert index.search("[id]") == ["[id].tsx"]
    assert index.search("café") == ["Cafe\u0301.md"]
    assert index.search("ß笔") == ["Straße/笔记.md"]


def test_search_finds_exactly_the_subsequence_matches(monkeypatch):
    monkeypatch.setattr(file_index, "_CHUNK_SIZE", 7)
    generator = random.Random(0)
    paths = {"".join(generator.choices("ab/^]\\-", k=generator.randint(1, 8))) for _ in range(100)}
    index = FileIndex(paths)
    for _ in range(100):
        query = "".join(generator.choices("ab/^]\\-", k=generator.randint(1, 4)))
        expected = [path for path in paths if is_subsequence(query, path)]
        assert sorted(index.search(query, limit=len(paths))) == sorted(expected)
