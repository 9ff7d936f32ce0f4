"""The messages between the daemon and its clients.

A frame is a 4-byte length and one JSON message. The daemon first sends one byte that carries the
descriptor of its standard error, then a `Greeting`. It answers a command with any number of
`EventResponse` messages and then one `Result` or `Failure`.

A client generates only with a daemon of its own `build_id`, so most messages may change freely.
`Greeting`, `Shutdown` and `GetStatus` work between releases: add only fields with defaults.
"""

import asyncio
import os
import struct
import typing
from pathlib import Path
from typing import Any

import msgspec

from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.events import Event
from mlxchat.core.remedy import Remedy
from mlxchat.core.request import GenerationRequest, SamplingParams

MAX_FRAME_BYTES = 256 * 2**20
BROADCAST_ID = 0  # a `Failure` with this id ends every request of the connection

_HEADER = struct.Struct("!I")
_EVENT_TYPES = {event_type.__name__: event_type for event_type in typing.get_args(Event)}


class ModelSpec(msgspec.Struct, frozen=True):
    """The load options."""

    directory: Path
    kv_bits: int | None = None
    draft_directory: Path | None = None
    is_drafter_optional: bool = False
    should_compile: bool = True

    def accepts(self, loaded: "ModelSpec") -> bool:
        """Whether a client that asks for this can share a model that was loaded with `loaded`."""
        if (self.directory, self.kv_bits) != (loaded.directory, loaded.kv_bits):
            return False
        if loaded.should_compile and not self.should_compile:
            return False
        if self.is_drafter_optional:  # its choice depends on the memory that is currently free
            return True
        may_unload_drafter = loaded.is_drafter_optional and loaded.draft_directory
        return self.draft_directory == loaded.draft_directory and not may_unload_drafter


class ModelOptions(msgspec.Struct, frozen=True):
    """One client's use of a model."""

    spec: ModelSpec
    name: str
    label: str
    context_length: int
    base_bytes: int  # estimated memory without any KV cache
    idle_seconds: float = 0  # 0 never unloads
    wire_memory: bool = True


class ModelProperties(msgspec.Struct, frozen=True):
    """What is known of a model only once it is loaded."""

    sampling_defaults: SamplingParams
    cache_layout: dict[str, Any]  # a `CacheLayout`


class DiskCacheOptions(msgspec.Struct, frozen=True):
    root_directory: Path
    max_bytes: int


class ModelStatus(msgspec.Struct, frozen=True):
    """One row of `mlxchat ps`. The field names are those of its JSON output."""

    model: str
    label: str
    directory: Path
    pid: int
    memory_bytes: int
    cache_bytes: int  # the part of `memory_bytes` that is KV cache
    context: int
    clients: int
    requests: int


class Registration(msgspec.Struct, frozen=True):
    """What a client needs to select a model."""

    machine: dict[str, Any]  # a `Machine` on which the daemon's own memory counts as available
    loaded_directories: list[Path]


class RpcMessage(msgspec.Struct, tag=True, kw_only=True):
    request_id: int = 0


class Register(RpcMessage):
    """Become a client. The result is a `Registration`."""

    keep_alive_seconds: float


class GetStatus(RpcMessage):
    """The result is a list of `ModelStatus`."""


class Shutdown(RpcMessage):
    """There is no response: the connection closes when the process exits."""

    wait_for_requests: bool = False


class LoadModel(RpcMessage):
    """Select the model of this connection's later commands, and load it.

    The result is its `ModelProperties`.
    """

    options: ModelOptions


class UnloadModel(RpcMessage):
    """Deselect the model, and unload it unless another client has selected it."""


class Generate(RpcMessage):
    request: GenerationRequest
    cache_bytes: int  # estimated size of the request's KV cache at its longest
    disk_cache: DiskCacheOptions | None = None


class Prefetch(RpcMessage):
    """There is no response."""

    request: GenerationRequest
    cache_bytes: int
    disk_cache: DiskCacheOptions | None = None


class RenderPrompt(RpcMessage):
    request: GenerationRequest


class CountTokens(RpcMessage):
    text: str


class CountPromptTokens(RpcMessage):
    request: GenerationRequest


class ReleaseCache(RpcMessage):
    """There is no response."""

    cache_key: str


class Abort(RpcMessage):
    """`request_id` names the earlier command to cancel."""


class EndReasoning(RpcMessage):
    """`request_id` names an earlier `Generate`."""

    accept_preview: bool = False


class Greeting(RpcMessage):
    build_id: str
    pid: int
    version: int = 1  # never read, but a window of 0.2.0 needs it to report the upgrade


class EventResponse(RpcMessage):
    event_type: str
    data: msgspec.Raw


class Result(RpcMessage):
    data: msgspec.Raw


class Failure(RpcMessage):
    code: ErrorCode
    text: str
    remedies: tuple[Remedy, ...] = ()


# These load the model if needed.
ModelCommand = LoadModel | Generate | RenderPrompt | CountTokens | CountPromptTokens
ManagerCommand = ModelCommand | UnloadModel | Prefetch | ReleaseCache | Abort | EndReasoning
Command = Register | GetStatus | Shutdown | ManagerCommand
Response = Greeting | EventResponse | Result | Failure


def create_event_response(request_id: int, event: Event) -> EventResponse:
    # An event has no tag of its own.
    return EventResponse(type(event).__name__, _encode_raw(event), request_id=request_id)


def create_result(request_id: int, value: object = None) -> Result:
    return Result(_encode_raw(value), request_id=request_id)


def create_failure(request_id: int, error: UserError) -> Failure:
    cause = error.cause.encode(errors="replace").decode()
    return Failure(error.code, cause, error.remedies, request_id=request_id)


def decode_event(response: EventResponse) -> Event:
    event: Event = decode_value(response.data, _EVENT_TYPES[response.event_type])
    return event


def decode_value(data: bytes | msgspec.Raw, value_type: Any) -> Any:
    return msgspec.json.decode(data, type=value_type, dec_hook=_decode_path)


def encode_value(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_encode_path)
    except UnicodeEncodeError:
        raise UserError(
            "The request holds text that is not valid Unicode.", ErrorCode.INVALID_REQUEST
        ) from None


def encode_frame(message: RpcMessage) -> bytes:
    body = encode_value(message)
    _check_frame_size(len(body))
    return _HEADER.pack(len(body)) + body


async def read_frame(reader: asyncio.StreamReader) -> bytes | None:
    """The next frame's JSON, or None if the connection has closed."""
    try:
        [size] = _HEADER.unpack(await reader.readexactly(_HEADER.size))
        _check_frame_size(size)
        return await reader.readexactly(size)
    except (asyncio.IncompleteReadError, OSError):
        return None


def _check_frame_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise UserError(
            f"The request has {size:,} bytes and the limit is {MAX_FRAME_BYTES:,}.",
            ErrorCode.INVALID_REQUEST,
        )


def _encode_raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(encode_value(value))


def _encode_path(value: Any) -> str:
    # One character for each byte, since a path need not be valid UTF-8.
    return os.fsencode(value).decode("latin-1")


def _decode_path(value_type: type, value: str) -> Path:
    return Path(os.fsdecode(value.encode("latin-1")))
