"""Converts a server's failures to one-line errors that name the cause and the fix."""

import json
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mlxchat.backends.remote.credentials import API_KEY_VARIABLE
from mlxchat.backends.remote.errors import (
    MALFORMED_JSON_ERRORS,
    ServerError,
    TransportError,
    UnpairedKeyError,
)
from mlxchat.core.remedy import Remedy
from mlxchat.utils.sanitize import sanitize_line

if TYPE_CHECKING:
    import httpx2

MAX_QUOTE_LENGTH = 300

_HINTS_BY_STATUS = {
    401: f"Set {API_KEY_VARIABLE} to a key that it accepts.",
    402: "Check the account's balance.",
    403: f"Check that the key in {API_KEY_VARIABLE} may use this model.",
    404: "The URL must be the API's base, which usually ends in /v1.",
    429: "It is limiting requests: wait, then try again.",
}
_VERSION_SEGMENT = re.compile(r"/v\d")


class ErrorMapper:
    def __init__(self, url: str, api_key: str) -> None:
        self._url, self._host, self._api_key = url, urlsplit(url).netloc, api_key

    def quote(self, text: str) -> str:
        """Text from the server as one short line, with the key redacted."""
        if self._api_key:
            json_escaped = json.dumps(self._api_key)[1:-1]
            for encoded_key in (self._api_key, json_escaped, json_escaped.replace("/", "\\/")):
                text = text.replace(encoded_key, "[key]")
        line = sanitize_line(text[: MAX_QUOTE_LENGTH * 10])
        return line if len(line) <= MAX_QUOTE_LENGTH else line[:MAX_QUOTE_LENGTH] + "…"

    def create_malformed_error(self) -> ServerError:
        return ServerError(
            f"The server at {self._url} sent a response that is not OpenAI's chat API. "
            f"{self._get_url_hint() or 'Check the URL.'}"
        )

    def create_size_error(self, subject: str, limit: int) -> ServerError:
        return ServerError(
            f"The server at {self._host} sent {subject} over the limit of {limit // 2**20} MiB. "
            "Check the URL and its log."
        )

    def create_connect_error(self, error: Exception) -> ServerError:
        return TransportError(
            f"Cannot connect to {self._url} ({self.quote(str(error)) or 'no response'}). "
            "Check the URL, any proxy, and that the server is running."
        )

    def create_disconnect_error(self) -> ServerError:
        message = f"The connection to {self._host} dropped before the reply ended. Try again."
        return TransportError(message, retry_after=0)

    def create_timeout_error(self, seconds: float) -> ServerError:
        return TransportError(
            f"The server at {self._host} stalled: it sent nothing for {seconds:g} s. Try again."
        )

    def create_stream_error(self, payload: Any) -> ServerError:
        cause = self.quote(_extract_message(payload)) or "no reason given"
        message = f"The server at {self._host} failed during the reply ({cause}). Try again."
        return ServerError(message, server_message=cause)

    def create_body_error(self, payload: Any) -> ServerError:
        """For an error body with status 200, which is how LM Studio reports an unknown path."""
        cause = self.quote(_extract_message(payload))
        hint = self._get_url_hint() or "Try again."
        message = f"The server at {self._url} reported an error ({cause}). {hint}"
        return ServerError(message, server_message=cause)

    def create_status_error(
        self, response: "httpx2.Response", body: str, is_key_withheld: bool
    ) -> ServerError:
        status_code, cause = response.status_code, self.quote(_extract_message(body))
        hint = "Try again, or see its log." if status_code >= 500 else "Check the settings."
        hint = _HINTS_BY_STATUS.get(status_code, hint)
        error_type = ServerError
        remedies = (
            [Remedy("check it"), Remedy("check", {"model": None})] if status_code == 404 else []
        )
        if location := response.headers.get("location"):
            cause, hint = f"moved to {self.quote(location)}", ""
            remedies = [Remedy("give the new address to", {"server": None})]
        elif status_code in (401, 403) and is_key_withheld:
            error_type = UnpairedKeyError
            hint = (
                f"The key in {API_KEY_VARIABLE} was not sent, as it is not paired with this "
                f"server. If it belongs there, pass --server {self._url} once."
            )
        retry_after = None
        if status_code in (408, 429) or status_code >= 500:
            header = response.headers.get("retry-after", "")
            retry_after = float(header) if header.isdecimal() else 0
        message = f"The server at {self._url} answered {status_code} ({cause or 'no reason given'})"
        return error_type(f"{message}. {hint}".rstrip(), status_code, cause, retry_after, remedies)

    def _get_url_hint(self) -> str | None:
        if _VERSION_SEGMENT.search(urlsplit(self._url).path):
            return None
        return f"The API's base usually ends in /v1: try --server {self._url}/v1"


def _extract_message(payload: Any) -> str:
    """The message in an error payload, followed by the upstream cause that a gateway adds."""
    try:
        value = json.loads(payload) if isinstance(payload, str) else payload
        upstream_error = None
        while isinstance(value, dict | list):
            if isinstance(value, list):  # Gemini wraps its error in an array
                [value] = value
                continue
            if isinstance(metadata := value.get("metadata"), dict):
                upstream_error = metadata.get("raw")
            if not (inner := value.get("error") or value.get("message") or value.get("detail")):
                value = json.dumps(value, ensure_ascii=False)
                break
            value = inner
        return f"{value}: {_extract_message(upstream_error)}" if upstream_error else str(value)
    except MALFORMED_JSON_ERRORS:
        return payload if isinstance(payload, str) else json.dumps(payload)
