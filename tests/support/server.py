"""A scriptable OpenAI-compatible server on loopback.

    with MockServer(Reply("4", reasoning="Halve it."), RawResponse(429)) as server:
        ...  # send requests to server.url; then read server.requests

Each completion request takes the next response in the queue. Reasoning that is closed and continued
takes two: `Reply(reasoning=text), Reply("the answer")`, with a `kind` that can continue.
"""

import json
import re
import select
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REASONING_STYLES = ("reasoning_content", "reasoning", "tags", "closing_tag")
# The kind "plain" ignores a request to continue, as mlx_lm.server does.
CONTINUING_KINDS = ("vllm", "llamacpp", "sglang", "deepseek")
MODEL = "DeepSeek-R1-Distill-Qwen-7B"
POLL_INTERVAL_SECONDS = 0.005


def split_words(text):
    return re.findall(r"\s*\S+|\s+", text)


def encode_event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


@dataclass
class Reply:
    answer: str = ""
    reasoning: str = ""
    style: str = "reasoning_content"
    calls: list = field(default_factory=list)  # (name, arguments as JSON text)
    finish_reason: str = "stop"
    usage: dict | None = None
    chunk_interval: float = 0  # seconds
    resume: threading.Event | None = None  # the stream pauses until it is set...
    pause_at: int = 0  # ...after this many chunks, or before its end if there are fewer
    fault: str | None = None  # replaces the end: "drop", "error", "stall" or "garbage"
    deltas: list | None = None  # replaces the text above; bytes are sent unchanged

    def build_deltas(self):
        if self.deltas is not None:
            return self.deltas
        deltas, content_parts = [], split_words(self.answer)
        if self.style.startswith("reasoning"):
            deltas = [{self.style: word, "content": None} for word in split_words(self.reasoning)]
        elif self.reasoning:
            opening = ["<think>", "\n"] if self.style == "tags" else []
            closing = ["\n", "</think>", "\n\n"] if self.answer or self.calls else []
            content_parts = [*opening, *split_words(self.reasoning), *closing, *content_parts]
        deltas += [{"content": part, "reasoning": None} for part in content_parts]
        for index, (name, arguments) in enumerate(self.calls):
            fragments = [{"id": f"call_{index}", "function": {"name": name}}]
            fragments += [{"function": {"arguments": part}} for part in split_words(arguments)]
            deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
        return deltas


@dataclass
class RawResponse:
    status: int
    message: str = "No."
    headers: dict = field(default_factory=dict)
    body: bytes | None = None  # replaces the error object that holds `message`


class MockServer:
    """`requests` holds each completion request's body, and `request_log` every (path, headers).

    `models` is a list of names, or a RawResponse. With `api_key`, other requests get a 401.
    """

    def __init__(
        self,
        *replies,
        models=(MODEL,),
        context=None,
        kind="plain",
        opens_reasoning=True,
        api_key=None,
    ):
        self.replies = deque(replies)
        self.models, self.context, self.kind, self.api_key = models, context, kind, api_key
        self.generation_prompt = "<|assistant|> " + "<think>\n" * opens_reasoning
        self.unknown_path_response = RawResponse(404, "Not Found")
        self.requests, self.request_log = [], []
        self.client_disconnected, self.closing = threading.Event(), threading.Event()
        self._http_server = ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler)
        self._http_server.mock = self
        self.port = self._http_server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        serve = self._http_server.serve_forever
        threading.Thread(target=serve, args=(POLL_INTERVAL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http_server.shutdown()
        self._http_server.server_close()

    def enqueue(self, *replies):
        self.replies.extend(replies)

    def render_prompt(self, body):
        """Like R1's template, this drops the reasoning of past messages."""
        messages, suffix = body["messages"], self.generation_prompt
        last = messages[-1]
        if self.kind == "sglang" and body.get("continue_final_message"):
            messages, suffix = messages[:-1], suffix + last["content"]
        elif self.kind == "deepseek" and last.get("prefix"):
            reasoning = last.get("reasoning_content", "") + " </think> " * bool(last["content"])
            messages, suffix = messages[:-1], suffix + reasoning + last["content"].split(">")[-1]
        turns = (f"<|{m['role']}|> {m['content'].split('</think>')[-1]} <|end|> " for m in messages)
        tools = f"<|tools|> {json.dumps(body['tools'])} " if body.get("tools") else ""
        return tools + "".join(turns) + suffix


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.server.mock.client_disconnected.set()

    def do_GET(self):
        mock = self.server.mock
        if not self._authorize():
            return
        paths = ("/v1/models", "/models") if mock.kind == "llamacpp" else ("/v1/models",)
        if urlsplit(self.path).path not in paths:
            self._send_raw(mock.unknown_path_response)
        elif isinstance(mock.models, RawResponse):
            self._send_raw(mock.models)
        else:
            fields = {"owned_by": mock.kind, "max_model_len": mock.context}
            if mock.kind == "llamacpp":
                fields = {"owned_by": mock.kind, "meta": {"n_ctx": mock.context}}
            self._send_json({"data": [{"id": name, **fields} for name in mock.models]})

    def do_POST(self):
        mock = self.server.mock
        length = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionResetError  # any other error is printed, to a stream that tests read
        body = json.loads(data)
        if not self._authorize():
            return
        match mock.kind, urlsplit(self.path).path:
            case "llamacpp", "/apply-template":
                self._send_json({"prompt": mock.render_prompt(body)})
            case "vllm", "/tokenize":  # a token is a character
                text = body["prompt"] if "prompt" in body else mock.render_prompt(body)
                self._send_json({"tokens": list(map(ord, text))})
            case "vllm", "/detokenize":
                self._send_json({"prompt": "".join(map(chr, body["tokens"]))})
            case _, "/v1/chat/completions" if body["messages"][0]["content"] == "Say 1.":
                # The client is probing whether a message is continued.
                token_count = len(mock.render_prompt(body).split())
                usage = {"prompt_tokens": token_count, "completion_tokens": 1}
                self._send_stream(Reply("1", finish_reason="length", usage=usage))
            case _, "/v1/chat/completions" | "/v1/completions":
                reply = mock.replies.popleft() if mock.replies else RawResponse(418, "None queued.")
                mock.requests.append(body)  # a request that is listed has taken its response
                (self._send_raw if isinstance(reply, RawResponse) else self._send_stream)(reply)
            case _:
                self._send_raw(mock.unknown_path_response)

    def _authorize(self):
        mock = self.server.mock
        mock.request_log.append((self.path, self.headers))
        if mock.api_key and self.headers["Authorization"] != f"Bearer {mock.api_key}":
            self._send_raw(RawResponse(401, "Invalid key."))
            return False
        return True

    def _send_json(self, value):
        self._send_raw(RawResponse(200, body=json.dumps(value).encode()))

    def _send_raw(self, response):
        body = response.body or json.dumps({"error": {"message": response.message}}).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        self._send_headers(response.status, headers | response.headers)
        self.wfile.write(body)

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _send_delta(self, delta, finish_reason=None):
        is_plain_completion = self.path == "/v1/completions"
        choice = {"text": delta.get("content") or ""} if is_plain_completion else {"delta": delta}
        choice |= {"index": 0, "finish_reason": finish_reason}
        self._send_chunk(encode_event({"choices": [choice]}))

    def _wait_while_connected(self, resume):
        while not resume.wait(POLL_INTERVAL_SECONDS):
            if self.server.mock.closing.is_set() or select.select([self.connection], [], [], 0)[0]:
                raise ConnectionResetError

    def _send_stream(self, reply):
        headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        self._send_headers(200, headers)
        self._send_delta({"role": "assistant", "content": ""})
        for index, delta in enumerate(reply.build_deltas()):
            if reply.resume and index == reply.pause_at:
                self._wait_while_connected(reply.resume)
            if reply.chunk_interval:
                time.sleep(reply.chunk_interval)
            (self._send_chunk if isinstance(delta, bytes) else self._send_delta)(delta)
        if reply.resume:
            self._wait_while_connected(reply.resume)
        match reply.fault:
            case "drop":
                self.close_connection = True
                return
            case "stall":
                self._wait_while_connected(threading.Event())
            case "error":
                error = {"message": "The GPU fell over.", "code": 500}
                self._send_chunk(encode_event({"error": error}))
            case "garbage":
                self._send_chunk(b"data: {not json\n\n")
            case None:
                self._send_delta({}, "tool_calls" if reply.calls else reply.finish_reason)
                if reply.usage:
                    self._send_chunk(encode_event({"choices": [], "usage": reply.usage}))
                self._send_chunk(b"data: [DONE]\n\n")
        self._send_chunk(b"")
