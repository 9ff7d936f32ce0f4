"""`mlxchat` with no command: the chat window."""

import contextlib
import gc
import signal
import sys
from typing import Any

import click

from mlxchat.cli.options import create_session
from mlxchat.utils.sanitize import sanitize_line

GC_DELAY_SECONDS = 0.5


def open_window(options: dict[str, Any]) -> None:
    gc.disable()  # imports and the first frame allocate many objects and little garbage
    manager, initial_session = create_session(options)
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise click.UsageError("The window needs a terminal; in a script, use 'mlxchat ask'.")
    from mlxchat.tui.app import EXIT_SIGNALS, ChatApp

    app = ChatApp(manager, initial_session)
    gc.freeze()
    app.call_later(app.set_timer, GC_DELAY_SECONDS, gc.enable)
    # The terminal's mode changes before the app installs its handlers, so signals are deferred.
    deferred_signals: list[int] = []
    for number in EXIT_SIGNALS:
        signal.signal(number, lambda number, frame: deferred_signals.append(number))
    app.call_later(lambda: signal.raise_signal(deferred_signals[0]) if deferred_signals else None)
    app.run()
    for open_chat in (*app.workspace.background_chats, app.workspace.active):
        session = open_chat.session
        if not (session.chat.messages and session.settings.save) or session.has_save_error:
            continue
        name = "this chat"
        if open_chat is not app.workspace.active:
            name = f"“{sanitize_line(session.chat.title)}”"
        with contextlib.suppress(OSError):  # the terminal may be closed
            click.echo(f"Resume {name} with: mlxchat --resume {session.chat.id}")
    sys.exit(app.return_code)
