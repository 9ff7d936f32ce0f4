import gzip

import pytest

from mlxchat.core.chat import Attachment
from mlxchat.core.errors import UserError
from mlxchat.documents.attachments import load_attachments
from mlxchat.documents.converters import limits
from tests.support.documents import create_docx, create_pdf
from tests.support.proxy import SocksProxy
from tests.support.web import HTML, FakeNetwork, MockSite

TEXT = {"Content-Type": "text/plain"}
JIS_PAGE = "<p>日本語".encode("iso-2022-jp")
WORD_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"


@pytest.fixture
def site():
    with MockSite() as site:
        yield site


def load_url(url):
    [attachment] = load_attachments([url]).attachments
    return attachment


@pytest.mark.parametrize(
    ("path", "body", "headers", "expected"),
    [
        ("/a", "<nav>Home</nav><main><p>10<sup>3</sup> m</p></main>", HTML, "10^{3} m"),
        ("/a", "<p>中文</p>".encode("gbk"), {"Content-Type": "text/html; charset=GBK"}, "中文"),
        ("/a", JIS_PAGE, {"Content-Type": "text/html; charset=ISO-2022-JP"}, "日本語"),
        ("/a", JIS_PAGE, {"Content-Type": "text/plain; charset=ISO-2022-JP"}, "<p>日本語"),
        ("/a.html", "<p>source</p>\n", TEXT, "<p>source</p>"),
        ("/John_3:16", gzip.compress(b"verse"), TEXT | {"Content-Encoding": "gzip"}, "verse"),
        ("/paper", create_pdf("one"), {"Content-Type": "application/octet-stream"}, "one"),
        ("/get", create_docx("<w:r><w:t>a</w:t></w:r>"), {"Content-Type": WORD_TYPE}, "a"),
    ],
    ids=["page", "charset", "JIS page", "JIS text", "plain text", "gzip", "pdf", "word"],
)
def test_url_is_attached_as_what_it_is(site, path, body, headers, expected):
    url = site.add_page(path, body, headers)
    assert load_url(url) == Attachment(url, expected)


def test_pdf_url_takes_page_range_after_redirect(site):
    site.add_page("/file", create_pdf("one", "two"), {})
    url = site.add_page("/a.pdf", "", {"Location": "/file"})
    assert load_url(f"{url}:2").text == "[Page 2]\ntwo"


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (None, {}, "HTTP 404 Not Found"),
        ("", {"Location": "/a"}, "redirects more than 10 times"),
        ("", {"Location": "file:///a.txt"}, "not an http or https URL"),
        ("x", {"Content-Type": "image/png"}, "is image/png"),
        (b"\0\1\2", {}, "not text"),
        ("<script>render()</script>", HTML, "needs JavaScript"),
        ("x", {"Content-Length": str(2**40)}, "over the limit of 1 MB"),
        (gzip.compress(bytes(2**21)), {"Content-Encoding": "gzip"}, "over the limit of 1 MB"),
    ],
    ids=["missing", "loop", "scheme", "image", "binary", "empty", "length", "unpacked"],
)
def test_unreadable_url_is_explained(site, monkeypatch, body, headers, cause):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 2**20)
    with pytest.raises(UserError, match=cause):
        load_url(site.add_page("/a", body, headers))


def test_named_host_is_resolved_by_proxy(site, monkeypatch):
    site.add_page("/a", "text", TEXT)
    with SocksProxy(site.server_address[1]) as proxy:
        monkeypatch.setenv("http_proxy", f"socks5://{proxy.address}")
        assert load_url("http://site.test/a").text == "text"
    assert proxy.hostnames == ["site.test"]


def test_named_url_follows_public_redirect_and_says_so(monkeypatch):
    network = FakeNetwork(monkeypatch)
    network.redirects["a.test/"] = "https://b.test/"
    assert load_url("https://a.test/") == Attachment(
        "https://a.test/", "text of b.test", "from b.test"
    )


@pytest.mark.parametrize("target", ["http://inside.test/", "http://home.test:81/"])
def test_named_url_does_not_redirect_to_another_private_origin(monkeypatch, target):
    network = FakeNetwork(monkeypatch)
    network.addresses = {"home.test": ["10.0.0.1"], "inside.test": ["10.0.0.2"]}
    network.redirects["home.test/"] = target
    with pytest.raises(UserError, match=f"redirects to {target}, at the private address"):
        load_url("http://home.test/")
    assert network.requested_hosts == ["home.test"]
