import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxchat.core.errors import UserError
from mlxchat.utils.files import decode_text, decode_with_encoding

COLORED_LOG = "\x1b[31mERROR\x1b[0m \x1b[1m失败\x1b[0m\x07\x08\n" * 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030"])
@pytest.mark.parametrize(
    "text",
    ["你好", "联通", "好\n", "x = 1  # 质数\n", "𠀀€ 好", COLORED_LOG, "a"],
    ids=lambda text: text[:8],
)
def test_encoding_and_line_ends_do_not_change_text(text, encoding):
    for line_end in ("\n", "\r\n", "\r"):
        assert decode_text(text.replace("\n", line_end).encode(encoding), "file") == text


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32-be", "gb18030"])
def test_byte_order_mark_is_dropped(encoding):
    assert decode_text("\ufeff你好 a".encode(encoding), "file") == "你好 a"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Le café coûte 5 €, “naïve”.\n", "cp1252"),
        ("Die Größe für das Zimmer", "cp1252"),
        ("it’s fine", "cp1252"),
        ("não", "cp1252"),
        ("A naïve approach", "cp1252"),
        ("déjà vu", "cp1252"),
        ("10 ± 2 µm", "cp1252"),
        ("登录", "gb18030"),
        ("x = 1  # 计数\ny = 2  # 备注\nz = 3  # 错误\n", "gb18030"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("¿Él es el niño?\n", "cp1252"),
        ("Siehe §§ 12 und 13 für Details\n", "cp1252"),
        ("名前,年齢\n田中,30\n鈴木,25\n", "shift_jis"),
        ("名前,年齢\n田中,30\n", "iso2022_jp"),
        ("這是繁體中文的測試文件", "big5"),
        ("안녕하세요 세계입니다", "euc-kr"),
        ("Привет, как дела?", "cp1251"),
        ("hello world\n", "utf-16-le"),
    ],
)
def test_legacy_encoding_is_detected_and_named(text, encoding):
    decoded = decode_with_encoding(text.encode(encoding), "file")
    assert decoded.text == text
    assert text.encode(decoded.detected_encoding) == text.encode(encoding)


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [("返回", "gb18030"), ("读取配置文件", "gb18030"), ("Größe", "cp1252"), ("it’s", "cp1252")],
)
def test_one_comment_decides_encoding_of_long_source_file(comment, encoding):
    code = "def total(rows):\n    return sum(row.price for row in rows)\n" * 5000
    text = f"{code}# {comment}\n{code}"
    assert decode_text(text.encode(encoding), "file") == text


@settings(derandomize=True, max_examples=50)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_valid_utf8_skips_detection(text):
    text = "# coding: gb18030\n" + text
    assert decode_with_encoding(text.encode(), "file") == (text, None)


@pytest.mark.parametrize("data", [b"a\0b", bytes(range(256)), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"])
def test_binary_data_is_refused(data):
    with pytest.raises(UserError, match="file is not text"):
        decode_text(data, "file")


@pytest.mark.parametrize(
    "data",
    [
        "第一行\n这是一个很长的句子".encode()[:-1],
        "✓ 构建已经完成\n".encode() + b"\x80\n",
        "Déjà vu à l'été, près de la forêt gelée\n".encode() + b"caf\xe9\n",
    ],
    ids=["truncated", "log", "mixed"],
)
def test_damaged_utf8_is_refused_with_its_line(data):
    with pytest.raises(UserError, match="file is UTF-8 with an invalid byte on line 2"):
        decode_text(data, "file")
