"""A Hugging Face Hub on the loopback interface that serves directories as repos.

with MockHub({"owner/name": directory}) as hub:
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
"""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_API_PATH = re.compile(r"/api/models/([^/]+/[^/]+)(/tree)?")
_FILE_PATH = re.compile(r"/([^/]+/[^/]+)/resolve/[^/]+/(.+)")


class MockHub:
    def __init__(self, repos=None):
        self.repos = dict(repos or {})  # name -> directory
        self.requests = []  # (method, path)
        self.user_agents = set()
        self.authorization_headers = set()
        self.fetched_files = []  # names of the files whose content was requested
        self.error_status = None  # the HTTP status of every response
        self.is_offline = False  # closes every connection
        self.truncated_files = set()
        self.corrupted_files = set()
        self.paused_files = set()  # files that pause halfway, until `resume` is set
        self.pause_reached = threading.Event()
        self.resume = threading.Event()
        self.size_overrides = {}  # file name -> the size to list
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _HubRequestHandler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.resume.set()
        self._server.shutdown()
        self._server.server_close()

    def read_files(self, repo):
        directory = self.repos[repo]
        paths = sorted(path for path in directory.rglob("*") if path.is_file())
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def _compute_sha1(data):
    return hashlib.sha1(data).hexdigest()


def _create_tree_entry(name, data, size):
    entry = {"type": "file", "path": name, "size": size, "oid": _compute_sha1(data)}
    if name.endswith(".safetensors"):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": size, "pointerSize": 134}
    return entry


class _HubRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path))
        hub.user_agents.add(self.headers["User-Agent"])
        hub.authorization_headers.add(self.headers["Authorization"])
        if hub.is_offline:
            return None
        if hub.error_status:
            return self._send_response(hub.error_status)
        match = _API_PATH.match(path) or _FILE_PATH.match(path)
        if not match or match[1] not in hub.repos:
            return self._send_response(404, **{"X-Error-Code": "RepoNotFound"})
        files = hub.read_files(match[1])
        digests = {name: _compute_sha1(data) for name, data in files.items()}
        commit = _compute_sha1(repr(digests).encode())
        if match.re is _FILE_PATH:
            return self._send_file(match[2], files[match[2]], commit)
        tree = [
            _create_tree_entry(name, data, hub.size_overrides.get(name, len(data)))
            for name, data in files.items()
        ]
        body = tree if match[2] else {"id": match[1], "sha": commit}
        return self._send_response(200, json.dumps(body).encode())

    do_HEAD = do_GET

    def _send_file(self, name, data, commit):
        hub = self.server.hub
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        headers = {"ETag": f'"{_compute_sha1(data)}"', "X-Repo-Commit": commit}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self._send_response(206 if start else 200, length=len(data) - start, **headers)
        if self.command == "HEAD":
            return
        hub.fetched_files.append(name)
        if name in hub.corrupted_files:
            data = data[:-1] + bytes([data[-1] ^ 1])
        midpoint = max(start, len(data) // 2)
        with suppress(ConnectionError):
            self.wfile.write(data[start:midpoint])
            if name in hub.paused_files:
                hub.pause_reached.set()
                hub.resume.wait()
            if name not in hub.truncated_files:
                self.wfile.write(data[midpoint:])

    def _send_response(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
