"""The real daemon, run on threads of the test process so that MLX is imported only once."""

import asyncio
import concurrent.futures
import queue
import select
import socket
import tempfile
import threading

import psutil

from mlxchat.backends import daemon_launcher
from mlxchat.backends.daemon_client import DaemonClient
from mlxchat.core import paths
from mlxchat.protocol.endpoint import compute_build_id, get_socket_path
from tests.support.processes import wait_until

# Every test's engines run on one thread. It never ends, since MLX aborts the process when it
# destroys a thread's state during the interpreter's exit.
_engine_tasks = queue.SimpleQueue()


def _run_engine_tasks():
    while True:
        _engine_tasks.get()()


threading.Thread(target=_run_engine_tasks, daemon=True).start()


class InProcessDaemon:
    """Listens on the socket of the current MLXCHAT_HOME, for subprocesses too.

    It starts at the first connection. `manager` is its `ModelManager` from then on.
    """

    def __init__(self):
        self.manager = self._loop = None
        self._socket_path, self._home_directory = get_socket_path(), paths.get_data_directory()
        self._socket_path.parent.mkdir(mode=0o700, exist_ok=True)
        self._listener = daemon_launcher.create_listener(self._socket_path)
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def models(self):
        """The rows of `mlxchat ps`."""
        return self.manager.pool.statuses if self.manager else []

    @property
    def engines(self):
        return [model.engine for model in self.manager.pool.models] if self.manager else []

    def call(self, function):
        """Run `function` on the engine's thread, after the commands that have been received."""
        future = concurrent.futures.Future()
        self.manager._tasks.put(lambda: future.set_result(function()))
        return future.result(60)

    async def wait_until_idle(self):
        """Wait for every request and prefetch that has been sent to finish."""

        def is_idle():
            return self.call(lambda: not any(engine.has_work for engine in self.engines))

        # A timer of the server's loop takes more iterations than reading the sockets does.
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), self._loop))
        await asyncio.to_thread(wait_until, is_idle)

    def stop(self):
        """As `mlxchat stop` does. A later client starts a daemon process."""
        self._stop_writer.close()
        self._thread.join()

    def _run(self):
        with self._listener, self._stop_reader:
            if self._stop_reader in select.select([self._listener, self._stop_reader], [], [])[0]:
                self._socket_path.unlink(missing_ok=True)
            else:
                asyncio.run(self._serve())

    async def _serve(self):
        from mlxchat.daemon.model_manager import ModelManager
        from mlxchat.daemon.server import DaemonServer

        self.manager, self._loop = ModelManager(), asyncio.get_running_loop()
        has_unloaded = threading.Event()
        _engine_tasks.put(self._run_manager)
        _engine_tasks.put(has_unloaded.set)
        with tempfile.TemporaryFile() as stderr:
            arguments = self._home_directory, compute_build_id(), stderr.fileno()
            server = DaemonServer(self._listener, self.manager, *arguments)
            self._loop.add_reader(self._stop_reader, self._request_shutdown, server)
            await server.serve()
            server.close()
        await asyncio.to_thread(has_unloaded.wait)

    def _request_shutdown(self, server):
        asyncio.get_running_loop().remove_reader(self._stop_reader)
        server.request_shutdown()

    def _run_manager(self):
        self.manager.run()
        while self.manager.pool.models:
            self.manager.pool.unload_model(self.manager.pool.models[0])


def find_daemon_process():
    """The daemon of the current MLXCHAT_HOME, or None."""

    async def get_pid():
        connection = daemon_launcher.connect_if_running()
        if client := connection and await DaemonClient.receive_greeting(connection):
            client.close()
            return client.pid
        return None

    with concurrent.futures.ThreadPoolExecutor(1) as executor:  # the caller may be a coroutine
        pid = executor.submit(asyncio.run, get_pid()).result()
    return psutil.Process(pid) if pid else None
