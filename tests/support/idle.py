"""Waits for a Textual app's pending messages and layouts.

`Pilot.pause` infers this from low CPU usage, which a descheduled process also has.
"""

import asyncio

TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.005


async def wait_until_idle(pilot):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        await pilot.pause()
        while _has_pending_work(pilot.app):
            await pilot.pause(POLL_INTERVAL_SECONDS)


def _has_pending_work(app):
    nodes = [app, *app.screen.walk_children(with_self=True)]
    return (
        app._resize_event is not None
        or app.screen._layout_required
        or app.screen._callbacks
        or any(node.message_queue_size or node._next_callbacks for node in nodes)
    )
