import pytest

from mlxchat.core.errors import UserError
from mlxchat.core.json_schema import read_json_schema


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_does_not_change_schema(tmp_path, encoding):
    (path := tmp_path / "schema.json").write_text('{"const": "是"}\r\n', encoding)
    assert read_json_schema(str(path)) == {"const": "是"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"type": "object",}', "not valid JSON.*column 19"),
        ('{"maximum": NaN}', "not valid JSON"),
        ('{"maximum": 1e999}', "out of range"),
        pytest.param('{"not":' * 900 + "{}" + "}" * 900, "limit of 100 levels", id="deep"),
        ("[]", "must be an object"),
        ('{"properties": {"a": {"minimum": "0"}}}', r"at \$.properties.a.minimum, '0' is not"),
    ],
)
def test_invalid_schema_names_file_and_cause(tmp_path, text, cause):
    (path := tmp_path / "schema.json").write_text(text)
    with pytest.raises(UserError, match=f"schema.json.*{cause}"):
        read_json_schema(str(path))


def test_schema_may_be_inline_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_json_schema(' {"const": "a/~b"}') == {"const": "a/~b"}
    assert read_json_schema(f'{{"const": "{"x" * 5000}"}}') == {"const": "x" * 5000}
    (tmp_path / "{a}.json").write_text('{"const": 1}')
    assert read_json_schema("{a}.json") == {"const": 1}
    with pytest.raises(UserError, match=r"The schema is not valid JSON.*double quotes"):
        read_json_schema("{type: object}")
