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
        ("[]", "must be an object"),
        ('{"properties": {"a": {"minimum": "0"}}}', r"at \$.properties.a.minimum, '0' is not"),
    ],
)
def test_invalid_schema_names_file_and_cause(tmp_path, text, cause):
    (path := tmp_path / "schema.json").write_text(text)
    with pytest.raises(UserError, match=f"schema.json.*{cause}"):
        read_json_schema(str(path))
