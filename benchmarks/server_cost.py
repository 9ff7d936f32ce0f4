"""The remote backend's CPU time per token, on a stream from the tests' mock server.

python -m benchmarks.server_cost
"""

import asyncio
import time

import httpx2

from tests.support.repetition import create_sentences
from tests.support.replies import create_turn, open_backend, run_request
from tests.support.server import MockServer, Reply

STREAM_SECONDS = 4
TOKEN_RATES = (50, 200, 1000)


async def measure_backend(server):
    async with open_backend(server.url) as backend:
        await run_request(backend)
        start_time = time.thread_time()  # excludes the mock's threads
        usage = (await run_request(backend)).final_event.usage
        return time.thread_time() - start_time, usage


async def measure_baseline(server):
    """Only reads and parses each event as it arrives."""
    body = {"messages": create_turn("Why?")}
    async with httpx2.AsyncClient(trust_env=False) as client:
        start_time = time.thread_time()
        async with client.stream("POST", f"{server.url}/chat/completions", json=body) as response:
            async for event in httpx2.EventSource(response):
                if event.data != "[DONE]":
                    event.json()
        return time.thread_time() - start_time


async def main():
    print("tokens/s  backend, ms a token  plain httpx2")
    for token_rate in TOKEN_RATES:
        text = "".join(create_sentences(token_rate * STREAM_SECONDS // 24, seed=0))
        reply = Reply(text, text, chunk_interval=1 / token_rate)
        with MockServer(Reply("Ready."), reply, reply) as server:
            backend_seconds, usage = await measure_backend(server)
            baseline_seconds = await measure_baseline(server)
        scale = 1000 / usage.completion_tokens
        print(
            f"{usage.tokens_per_s:8.0f} {backend_seconds * scale:20.3f}"
            f" {baseline_seconds * scale:13.3f}"
        )


if __name__ == "__main__":
    asyncio.run(main())
