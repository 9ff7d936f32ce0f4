"""Completions without a template, and log probabilities in each protocol."""

import random
from dataclasses import replace

import mlx.core as mx
import openai
import pytest
from mlx_lm import load

from mlxchat.api.logprobs import LogprobAligner
from mlxchat.core.events import TokenLogprob
from mlxchat.protocol.openai import append_schema_instruction
from tests.support.api import run_api
from tests.support.models import ASSISTANT
from tests.support.replies import create_turn

# The `openai` package marks the endpoint as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


async def test_prompt_has_no_template_and_the_reply_is_not_parsed(api):
    completions = api.create_openai_client().completions
    completion = await completions.create(model="", prompt=["One, two", f"Why?{ASSISTANT}"])
    texts = [choice.text for choice in completion.choices]
    assert texts == [" and so on.", "<think>\nMARKER-OWL</think>\n\nBlue"]
    assert completion.usage.prompt_tokens == len("One, two") + len("Why?") + 1
    body = {"prompt": "One, two", "echo": True, "stop": " on", "stream": True}
    async with api.http.stream("POST", "/completions", json=body) as response:
        chunks = [
            chunk
            async for chunk in openai.AsyncStream(
                cast_to=object, response=response, client=api.create_openai_client()
            )
        ]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "One, two and so"
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


async def test_invalid_completion_request_is_refused(short_reply_model):
    async with run_api(short_reply_model, context=512) as api:
        for fields, cause in (
            ({"prompt": "a" * 512}, "takes 512 tokens"),
            ({"prompt": "a" * 8 * 10**6}, "about"),
            ({"prompt": ""}, "empty"),
            ({"prompt": ["a"] * 9, "n": 2}, "limit of 16"),
            ({"prompt": "a", "suffix": "b"}, "suffix"),
            ({"prompt": "a", "echo": True, "logprobs": 0}, "echo"),
        ):
            with pytest.raises(openai.BadRequestError, match=cause):
                await api.create_openai_client().completions.create(model="", **fields)


async def test_logprobs_equal_those_of_one_plain_pass(random_reply_model, daemon, engine_requests):
    def compute_logprobs(text):
        model, tokenizer = load(str(random_reply_model))
        tokens = tokenizer.encode(text)
        logits = model(mx.array([tokens[:-1]]))[0]
        logprobs = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
        return logprobs[mx.arange(len(tokens) - 1), mx.array(tokens[1:])].tolist()

    schema = {"type": "string", "pattern": "^[a-z]{12}$"}  # so that the tokens are valid UTF-8
    options = {"response_format": {"type": "json_schema", "schema": schema}, "temperature": 0.7}
    messages = [*create_turn("Why?"), {"role": "assistant", "content": '"a', "prefix": True}]
    async with run_api(random_reply_model) as api:
        [choice] = (await api.complete_chat(messages, logprobs=True, seed=1, **options))["choices"]
        request = replace(
            engine_requests[0],
            messages=append_schema_instruction(engine_requests[0].messages, schema),
        )
        prompt = daemon.call(lambda: daemon.engines[0].render_prompt(request))
        expected = daemon.call(lambda: compute_logprobs(prompt + choice["message"]["content"]))
    logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
    assert logprobs == pytest.approx(expected[-12:], abs=0.01)


async def test_logprobs_cover_exactly_the_answer(api):
    client = api.create_openai_client()
    options = {"model": "", "messages": create_turn("Why?"), "logprobs": True, "top_logprobs": 2}
    [choice] = (await client.chat.completions.create(**options)).choices
    chunks = [chunk async for chunk in await client.chat.completions.create(**options, stream=True)]
    streamed = [t for c in chunks if (p := c.choices[0].logprobs) for t in p.content]
    response = await client.responses.create(model="", input="Why?", top_logprobs=2)
    for tokens in (choice.logprobs.content, streamed, response.output[-1].content[0].logprobs):
        assert b"".join(bytes(token.bytes) for token in tokens) == b"Blue"
        for token in tokens:
            best, second = token.top_logprobs
            assert (best.token, best.logprob) == (token.token, token.logprob)
            assert second.logprob < best.logprob <= 0
    completion = await client.completions.create(model="", prompt="One, two", logprobs=1)
    text, logprobs = completion.choices[0].text, completion.choices[0].logprobs
    assert "".join(logprobs.tokens) == text
    assert all(map(text.startswith, logprobs.tokens, logprobs.text_offset))


@pytest.mark.parametrize("seed", range(50))
def test_each_answer_token_is_taken_once_however_text_is_held_back(seed):
    random_source, aligner = random.Random(seed), LogprobAligner()
    answer = "A" + "".join(random_source.choices("ab 是\n", k=30))
    data, tokens = answer.encode(), []
    while data:
        length = random_source.randint(1, 4)
        tokens.append(TokenLogprob(data[:length], 0, ()))
        data = data[length:]
    for text in (b"A", b"</think>", b"\n\n"):
        aligner.add_token(TokenLogprob(text, -1, ()))
    taken, received, sent_length = [], b"", 0
    for token in tokens:
        aligner.add_token(token)
        received += token.token
        length = len(received.decode(errors="ignore"))
        end = length if token is tokens[-1] else random_source.randint(sent_length, length)
        if end > sent_length:
            taken += aligner.take_tokens(answer[sent_length:end])
            sent_length = end
    assert taken == tokens
