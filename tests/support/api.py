"""Runs the HTTP API in the test's event loop, on a loopback port."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2

from mlxchat.api.server import ApiServer
from mlxchat.core.config import Settings


@dataclass
class ApiClient:
    url: str
    http: httpx2.AsyncClient

    def create_openai_client(self):
        """Like the next, it validates each response against the package's own types."""
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=self.url, **self._get_client_options())

    def create_anthropic_client(self):
        from anthropic import AsyncAnthropic

        return AsyncAnthropic(base_url=self.url.removesuffix("/v1"), **self._get_client_options())

    def _get_client_options(self):
        options = {"api_key": "unused", "max_retries": 0, "http_client": self.http}
        return options | {"_strict_response_validation": True}

    async def post_json(self, path, **body):
        response = await self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    async def post_chat(self, messages="Why?", **fields):
        return await self.http.post("/chat/completions", json=create_body(messages, **fields))

    async def complete_chat(self, messages="Why?", **fields):
        response = await self.post_chat(messages, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def stream_chat(self, messages="Why?", **fields):
        body = create_body(messages, stream=True, **fields)
        return self.http.stream("POST", "/chat/completions", json=body)


def create_body(messages, **fields):
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return {"messages": messages, **fields}


def get_message(completion):
    return completion["choices"][0]["message"]


@asynccontextmanager
async def run_api(model_directory, **settings):
    server = ApiServer(Settings(model=str(model_directory), **settings), "127.0.0.1", 0)
    try:
        await server.models.load_default(lambda progress: None)
        task = asyncio.create_task(server.serve())
        try:
            options = {"trust_env": False, "verify": False, "timeout": 60}
            async with httpx2.AsyncClient(base_url=server.url, **options) as http:
                yield ApiClient(server.url, http)
        finally:
            server.request_shutdown()
            await task
    finally:
        await server.close()
