"""Builds the body of a chat request, and revises it when the server rejects it."""

import json
import re
from dataclasses import replace

from mlxchat.backends.remote.errors import ServerError
from mlxchat.backends.remote.http_client import JsonObject
from mlxchat.backends.remote.model import ReasoningHistory, RemoteModel
from mlxchat.backends.remote.prompt_fitter import PromptFitter
from mlxchat.chat_formats.base import EFFORT_LEVELS, get_date_arguments, is_reasoning_disabled
from mlxchat.chat_formats.history import alternate_roles
from mlxchat.core.config import SAMPLING_FIELDS
from mlxchat.core.errors import ErrorCode, UserError
from mlxchat.core.request import ApiMessage, GenerationRequest
from mlxchat.protocol.openai import REASONING_FIELD, append_schema_instruction, strip_reasoning

_MAX_TEMPLATE_TOKENS = 1024  # an upper bound for what a template adds
_MIN_TOP_P = 1e-6  # top_p 0 selects the likeliest token, but servers require a positive value
# The client enforces or verifies what these request, so they can be omitted.
_OPTIONAL_PARAMETERS = (
    "max_tokens",
    "stream_options",
    "stop",
    "response_format",
    "chat_template_kwargs",
)
_EFFORT_ERROR = re.compile(r"effort|(?:think|reasoning) value", re.I)
_ROLE_ERROR = re.compile(r"\broles?\b|assistant message", re.I)
_CONTEXT_ERROR = re.compile(r"context[ _](?:length|size|window)|max_model_len|too long", re.I)
_MISSING_FIELD_ERROR = re.compile(r"missing|must be|required|passed back", re.I)


class RequestBuilder:
    def __init__(self, model: RemoteModel, request: GenerationRequest) -> None:
        self._model, self._request = model, request
        self.prompt = PromptFitter(request, model.profile.context_length)
        # A stop string could cut the JSON short.
        self.stop_strings = request.stopping.stop if request.response_schema is None else ()
        self.unsupported_parameters: set[str] = set()
        self._rejected_histories: set[ReasoningHistory] = set()
        self._chat_format = model.profile.chat_format
        self._alternates_roles = False

    def build_body(self, max_tokens: int) -> JsonObject:
        model, request = self._model, self._request
        chat_format = self._chat_format
        sampling = request.sampling.with_defaults(chat_format.sampling)
        body = {
            "model": model.profile.model_name,
            "messages": self._build_messages(),
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_tokens": max_tokens,
            **{name: getattr(request.sampling, name) for name in SAMPLING_FIELDS.values()},
            "temperature": sampling.temperature,
            "top_p": None if sampling.top_p is None else max(sampling.top_p, _MIN_TOP_P),
            "stop": list(self.stop_strings) or None,
            "reasoning_effort": chat_format.select_effort(request.reasoning_effort),
        }
        if model.profile.server_type == "llamacpp":
            body["repeat_penalty"] = body.pop("repetition_penalty")
        if request.tools and request.tool_choice != "none":
            body["tools"] = [tool.to_openai() for tool in request.tools]
        if request.response_schema is not None:
            json_schema = {"name": "answer", "schema": request.response_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if model.profile.needs_date:
            body["chat_template_kwargs"] = get_date_arguments("date_string")
        if is_reasoning_disabled(request) and not model.profile.renders_prompts:
            body |= self._build_reasoning_switches()
        return {key: value for key, value in body.items() if value is not None}

    def remove_unsupported(self, body: JsonObject) -> JsonObject:
        excluded_keys = set(self.unsupported_parameters)
        if (context_length := self._model.profile.context_length) and "messages" in body:
            # A token is at least one byte. Without max_tokens, the reply gets the remainder.
            max_total_tokens = len(json.dumps(body)) + _MAX_TEMPLATE_TOKENS + body["max_tokens"]
            if max_total_tokens > context_length:
                excluded_keys.add("max_tokens")
        return {key: value for key, value in body.items() if key not in excluded_keys}

    def handle_rejection(self, error: ServerError, sent_body: JsonObject) -> bool:
        """Revise the next body so that the server may accept it. False if no revision applies."""
        message = error.server_message
        # llama-server reports a template's refusal as a 500.
        if error.status_code in (400, 422, 500) and (
            self._change_effort(message, sent_body) or self._alternate_roles(message)
        ):
            return True
        if error.status_code not in (400, 413, 422):
            return False
        is_too_long = bool(_CONTEXT_ERROR.search(message)) or error.status_code == 413
        for key in _OPTIONAL_PARAMETERS:
            may_exceed_context = (
                key == "max_tokens" and is_too_long and not self._model.profile.context_length
            )
            if key in sent_body and (may_exceed_context or re.search(rf"\b{key}\b", message)):
                self.unsupported_parameters.add(key)
                return True
        if is_too_long:
            if self.prompt.drop_more_turns(message):
                return True
            raise UserError(
                f"The message is too long for the server ({message}). "
                "Shorten it, or raise the server's context length.",
                ErrorCode.CONTEXT_LENGTH_EXCEEDED,
            )
        if self._change_reasoning_history(message):
            return True
        if "tools" in sent_body:
            raise UserError(
                f"The server refused a request with tools ({message}). To chat without them, "
                "leave out --tools, or turn them off in the app."
            )
        return False

    def _build_reasoning_switches(self) -> JsonObject:
        """The fields that turn reasoning off, for a server that does not render its prompts."""
        if self._model.profile.server_type == "deepseek":
            return {"thinking": {"type": "disabled"}, "reasoning_effort": None}
        # ollama and gateways read the effort, SGLang and mlx_lm.server the template's variables.
        arguments = self._chat_format.get_template_arguments(self._request)
        effort = arguments.get("reasoning_effort", "none")
        return {"reasoning_effort": effort, "chat_template_kwargs": arguments}

    def _change_effort(self, server_message: str, sent_body: JsonObject) -> bool:
        """Omit a rejected switch, or choose the nearest of the levels that the server names."""
        effort = sent_body.get("reasoning_effort")
        if not (effort and _EFFORT_ERROR.search(server_message)):
            return False
        if is_reasoning_disabled(self._request):
            self.unsupported_parameters.add("reasoning_effort")
            return True
        words = set(re.findall(r"\w+", server_message)) - {effort}
        levels = tuple(level for level in EFFORT_LEVELS if level in words)
        if self._chat_format.efforts or not levels or effort not in EFFORT_LEVELS:
            return False
        self._chat_format = replace(self._chat_format, efforts=levels)
        return True

    def _alternate_roles(self, server_message: str) -> bool:
        if not _ROLE_ERROR.search(server_message):
            return False
        rejected_messages, self._alternates_roles = self._build_messages(), True
        return self._build_messages() != rejected_messages

    def _change_reasoning_history(self, server_message: str) -> bool:
        """DeepSeek requires the reasoning of every tool round; Groq and Mistral reject any."""
        model, rejected_messages = self._model, self._build_messages()
        is_about_reasoning = re.search("reasoning(?!_effort)|thinking", server_message, re.I)
        is_missing = is_about_reasoning and _MISSING_FIELD_ERROR.search(server_message)
        previous_history = model.reasoning_history
        self._rejected_histories.add(previous_history)
        history = ReasoningHistory.ALL_TURNS if is_missing else ReasoningHistory.NONE
        if is_about_reasoning and history not in self._rejected_histories:
            model.reasoning_history = history
            if self._build_messages() != rejected_messages:
                return True
        model.reasoning_history = previous_history
        return False

    def _build_messages(self) -> list[ApiMessage]:
        model, request = self._model, self._request
        messages = self._chat_format.prepare_messages(self.prompt.messages, request.tools)
        if self._alternates_roles:
            messages = alternate_roles(messages)
        if model.reasoning_history is ReasoningHistory.ALL_TURNS:
            messages = [
                {REASONING_FIELD: "", **message} if message.get("tool_calls") else message
                for message in messages
            ]
        else:
            keep_current_turn = model.reasoning_history is ReasoningHistory.CURRENT_TURN
            messages = strip_reasoning(messages, keep_current_turn=keep_current_turn)
            if model.reasoning_field == "reasoning":  # ollama reads only the key that it writes
                messages = [_rename_reasoning_field(message) for message in messages]
        if "response_format" in self.unsupported_parameters:
            messages = append_schema_instruction(messages, request.response_schema)
        return messages


def _rename_reasoning_field(message: ApiMessage) -> ApiMessage:
    return {"reasoning" if key == REASONING_FIELD else key: value for key, value in message.items()}
