"""Runs mlxchat, and kills it or its daemon `delay_seconds` into one phase of its work.

A timer is armed on entering the phase and disarmed on leaving it. SIGALRM keeps its default
action, which ends the process as SIGKILL does, also within a system call or SQLite's commit.
A death therefore proves that the timer fired in the phase. Events are appended to `log_path`.
"""

import contextlib
import itertools
import json
import os
import signal
import sys
import time

from mlxchat.backends.daemon_client import DaemonClient
from mlxchat.cli.main import main
from mlxchat.core.events import (
    AnswerDelta,
    ModelInfo,
    Progress,
    ReasoningDelta,
    ReplyFinished,
    ReplyStarted,
)
from mlxchat.interchange import exporter
from mlxchat.session.session import ChatSession
from mlxchat.storage import migrations
from mlxchat.storage.chat_writer import ChatWriter

# Simulates a later release's migration, long enough to be interrupted.
NEXT_MIGRATION = (
    "CREATE TABLE copy AS SELECT * FROM pieces",
    "ALTER TABLE chats ADD COLUMN simulated_column",
)
TEXT_DELTA = ReasoningDelta | AnswerDelta
PHASE_BOUNDARY_EVENTS = {
    "loading": (ReplyStarted, ModelInfo),
    "prefilling": (Progress, TEXT_DELTA),
    "streaming": (TEXT_DELTA, ReplyFinished),
}
PHASE_FUNCTIONS = {
    "saving": (ChatWriter, "write_chat"),
    "exporting": (exporter, "export_to_file"),
    "migrating": (migrations, "apply_migrations"),
}


class FaultInjector:
    def __init__(self, log_path, phase, target, delay_seconds, skipped_call_count):
        self._log_file = open(log_path, "a", buffering=1)  # noqa: PTH123, SIM115
        self._delay_seconds, self._arm_time, self._daemon_pid = delay_seconds, None, None
        self._patch_turn(*PHASE_BOUNDARY_EVENTS.get(phase, ((), ())))
        self._patch_daemon_client()
        if phase in PHASE_FUNCTIONS:
            self._patch_function(*PHASE_FUNCTIONS[phase], skipped_call_count)
        if phase == "migrating":
            migrations.MIGRATIONS.append(NEXT_MIGRATION)
        if target == "daemon":
            signal.signal(signal.SIGALRM, self._kill_daemon)

    def _log(self, kind, value=None):
        self._log_file.write(json.dumps([kind, value, time.monotonic()]) + "\n")

    def _arm_timer(self):
        if not self._arm_time:
            self._arm_time = time.monotonic()
            signal.setitimer(signal.ITIMER_REAL, self._delay_seconds)

    def _disarm_timer(self):
        """Also a miss if the timer has fired: the daemon had finished the phase before it died."""
        if self._arm_time:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._log("missed", time.monotonic() - self._arm_time)
            os._exit(0)

    def _kill_daemon(self, *_):
        if self._daemon_pid:
            os.kill(self._daemon_pid, signal.SIGKILL)
        else:
            signal.setitimer(signal.ITIMER_REAL, 0.001)

    def _patch_function(self, owner, name, skipped_call_count):
        original, call_indices = getattr(owner, name), itertools.count()

        def call_with_timer(*arguments, **options):
            if next(call_indices) == skipped_call_count:
                self._arm_timer()
            result = original(*arguments, **options)
            self._disarm_timer()
            return result

        setattr(owner, name, call_with_timer)

    def _patch_turn(self, start_type, end_type):
        original = ChatSession._run_turn

        async def run_turn(session, *arguments):
            async with contextlib.aclosing(original(session, *arguments)) as events:
                async for event in events:
                    if isinstance(event, ReplyStarted):
                        self._log_when_saved(session)
                    elif isinstance(event, TEXT_DELTA):
                        is_write_pending = not session.store._last_job.done()
                        self._log("token", [event.text, is_write_pending])
                    if isinstance(event, start_type):
                        self._arm_timer()
                    elif isinstance(event, end_type):
                        self._disarm_timer()
                    yield event

        ChatSession._run_turn = run_turn

    def _log_when_saved(self, session):
        """The user's message is written on the store's thread, which runs its jobs in order."""
        session._context.store.submit(self._log, "sent")

    def _patch_daemon_client(self):
        original = DaemonClient.__init__

        def initialize(client, *arguments):
            original(client, *arguments)
            self._daemon_pid = client.pid
            self._log("daemon", client.pid)

        DaemonClient.__init__ = initialize


if __name__ == "__main__":
    FaultInjector(*json.loads(sys.argv.pop(1)))
    main()
