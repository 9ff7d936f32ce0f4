"""A site on loopback, and a fake network that opens no socket."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from mlxchat.documents import download

HTML = {"Content-Type": "text/html"}
PUBLIC_ADDRESS = "93.184.0.1"


class MockSite(ThreadingHTTPServer):
    """`pages` maps a path to its body and headers. With a Location header, it is a redirect."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _SiteHandler)
        self.pages, self.requested_paths = {}, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def add_page(self, path, body, headers=HTML):
        self.pages[path] = (body.encode() if isinstance(body, str) else body), headers
        return self.url + path

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may stop reading a body that is too large."""


class _SiteHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        body, headers = self.server.pages.get(self.path.partition("?")[0], (None, {}))
        self.send_response(404 if body is None else 302 if "Location" in headers else 200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


class FakeNetwork:
    """Replaces the resolver and the transport. A host is public unless `addresses` has it."""

    def __init__(self, monkeypatch):
        self.addresses, self.redirects = {}, {}
        self.resolved_hosts, self.requests = [], []
        monkeypatch.setattr(download, "resolve_host", self._resolve_host)
        monkeypatch.setattr(download, "create_http_client", self._create_client)
        monkeypatch.setattr(download, "get_proxy", lambda url: None)

    @property
    def requested_hosts(self):
        return [request.headers["host"] for request in self.requests]

    async def _resolve_host(self, host):
        self.resolved_hosts.append(host)
        return self.addresses.get(host, [PUBLIC_ADDRESS])

    def _create_client(self, url, **options):
        return httpx2.AsyncClient(transport=httpx2.MockTransport(self._respond))

    def _respond(self, request):
        self.requests.append(request)
        if location := self.redirects.get(request.headers["host"] + request.url.path):
            return httpx2.Response(302, headers={"Location": location})
        return httpx2.Response(200, text=f"text of {request.headers['host']}")
