"""What the daemon knows about one connection."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mlxchat.core.chat import generate_id
from mlxchat.protocol import rpc


@dataclass(eq=False)
class ClientState:
    write_frame: Callable[[bytes], object]  # thread-safe, and never blocks
    keep_alive_seconds: float | None = None  # None until it registers
    options: rpc.ModelOptions | None = None  # of the model that it has selected
    id: str = field(default_factory=generate_id)

    def send(self, response: rpc.Response) -> None:
        self.write_frame(rpc.encode_frame(response))
