"""A real MCP server: `python mcp_server.py` on stdio, or `... http|json|sse` on a free port."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

# For "mcpServers" in mcp.json.
STDIO = {"command": sys.executable, "args": [__file__]}


def write_mcp_json(home, **servers):
    home.mkdir(parents=True, exist_ok=True)
    (home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


@contextmanager
def run_http_server(transport="http"):
    """Run the server on a loopback port, and yield its entry for mcp.json."""
    with subprocess.Popen([sys.executable, __file__, transport], stdout=subprocess.PIPE) as process:
        try:
            yield {"url": process.stdout.readline().decode().strip()}
        finally:
            process.kill()


def create_server():
    import anyio
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("test", log_level="CRITICAL")
    tool = server.tool(structured_output=False)

    @tool
    def add(a: int, b: int) -> str:
        """Add two whole numbers."""
        return str(a + b)

    @tool
    def echo(text: str, times: int = 1) -> str:
        """Repeat a text."""
        return text * times

    @tool
    def append_line(path: str, text: str) -> str:
        """Add a line to a file."""
        with Path(path).open("a") as file:
            print(text, file=file)
        return "appended"

    @tool
    async def hang(path: str) -> str:
        """Never answer. The file says started, then cancelled."""
        Path(path).write_text("started")
        try:
            await anyio.sleep_forever()
        finally:
            Path(path).write_text("cancelled")

    @tool
    async def ignore_termination(path: str) -> str:
        """Start a child, write both process ids, then ignore input and SIGTERM."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        Path(path).write_text(f"{os.getpid()} {child.pid}\n")
        time.sleep(60)

    @tool
    def fail() -> str:
        """Report an error."""
        raise ToolError("simulated failure")

    @tool
    def crash() -> str:
        """Exit at once."""
        print("Error: simulated crash", file=sys.stderr, flush=True)
        os._exit(3)

    @tool
    def get_image() -> list:
        """A caption and an image."""
        return ["a dot", Image(data=b"dot", format="png")]

    @tool
    def get_process_info(context: Context) -> str:
        """The process id, directory, variables and request headers."""
        request = context.request_context.request
        headers = dict(request.headers) if request else {}
        process_info = {"pid": os.getpid(), "cwd": str(Path.cwd()), "headers": headers}
        return json.dumps(process_info if request else {**process_info, "env": dict(os.environ)})

    return server


def main(transport="stdio"):
    server = create_server()
    if transport == "stdio":
        return server.run()
    import uvicorn

    if transport == "sse":
        app, path = server.sse_app(), "sse"
    else:
        app, path = server.streamable_http_app(json_response=transport == "json"), "mcp"
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/{path}", flush=True)
    # With equal defaults, the client may reuse a connection as the server closes it.
    config = uvicorn.Config(app, log_level="critical", timeout_keep_alive=600)
    return uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
