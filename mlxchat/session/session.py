"""One open chat, with its settings and its backend."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from mlxchat.backends.base import BackendCapabilities
from mlxchat.core.chat import (
    Attachment,
    Chat,
    LongInputMode,
    Message,
    Notice,
    Part,
    Reasoning,
    Summary,
    Text,
    Usage,
)
from mlxchat.core.config import PER_CHAT_KEYS, Settings, SettingsLayer, merge_settings
from mlxchat.core.errors import EngineCrashError, SaveError, UserError
from mlxchat.core.events import (
    Event,
    ModelInfo,
    Progress,
    ReplyFinished,
    ReplyStarted,
    VoteFinished,
)
from mlxchat.core.json_schema import read_json_schema
from mlxchat.core.request import GenerationRequest
from mlxchat.core.token_estimate import estimate_tokens
from mlxchat.protocol.openai import convert_messages
from mlxchat.session.autosave import Autosaver
from mlxchat.session.backend_manager import BackendManager
from mlxchat.session.context.attachments import count_attachments, fit_attachments
from mlxchat.session.context.budget import TokenCounter
from mlxchat.session.context.prompt_builder import ContextCache, PromptBuilder
from mlxchat.session.sampled_turn import SampledTurn, check_sample_settings
from mlxchat.session.settings import SettingsResolver
from mlxchat.session.tool_host import ToolHost
from mlxchat.session.turn import ToolContext, Turn
from mlxchat.storage.async_store import AsyncChatStore
from mlxchat.utils.power import prevent_sleep
from mlxchat.utils.sanitize import replace_surrogates

if TYPE_CHECKING:
    from mlxchat.tools.approval import Approver
    from mlxchat.tools.registry import ToolRegistry

MAX_MESSAGE_CHARACTERS = 4_000_000  # attachments included; several times the largest context

EventStream = AsyncGenerator[Event, None]


@dataclasses.dataclass(frozen=True)
class SessionContext:
    """What the sessions of one process share."""

    store: AsyncChatStore
    settings_resolver: SettingsResolver
    tool_host: ToolHost
    create_backend_manager: Callable[[Settings], BackendManager]
    update_shared_settings: Callable[[SettingsLayer], Awaitable[None]]
    on_save_error: Callable[["ChatSession", SaveError], None]
    on_progress: Callable[["ChatSession", Progress], None]


class ChatSession:
    """Generates one reply at a time. To stop it, cancel the reader of its events or close them."""

    def __init__(
        self,
        context: SessionContext,
        chat: Chat,
        settings: Settings,
        backend_manager: BackendManager,
    ) -> None:
        self._context = context
        self.store = context.store
        self.chat, self.settings, self.backend_manager = chat, settings, backend_manager
        self.retry_backend_manager: BackendManager | None = None  # while another model replies
        self._autosaver = Autosaver(self.store, chat, lambda e: context.on_save_error(self, e))
        self._turn: Turn | SampledTurn | None = None
        self._approved_scopes: set[tuple[str, str, str]] = set()
        self._context_cache = ContextCache()
        self._compaction: asyncio.Task[Any] | None = None

    @property
    def active_reply(self) -> Message | None:
        return self._turn.reply if self._turn else None

    @property
    def is_compacting(self) -> bool:
        return self._compaction is not None

    @property
    def has_save_error(self) -> bool:
        return self._autosaver.has_error

    @property
    def active_backend_manager(self) -> BackendManager:
        return self.retry_backend_manager or self.backend_manager

    @property
    def model_info(self) -> ModelInfo | None:
        return self.backend_manager.info

    @property
    def context_length(self) -> int | None:
        """A server reports its own limit, which the `context` setting may lower."""
        info = self.active_backend_manager.info
        return min(
            filter(None, (info.context if info else None, self.settings.context)), default=None
        )

    @property
    def capabilities(self) -> BackendCapabilities:
        """Assumptions until a model has loaded, since creating its backend imports modules."""
        manager = self.active_backend_manager
        return manager.backend.capabilities if manager.info else BackendCapabilities()

    @property
    def tool_registry(self) -> "ToolRegistry":
        settings = self.settings
        return self._context.tool_host.get_registry([*settings.enable_tool, *settings.allow_tool])

    def send_message(
        self,
        text: str,
        approve: "Approver",
        attachments: Sequence[Attachment] = (),
        replaces: Message | None = None,
    ) -> EventStream:
        """With `replaces`, the message becomes a new version of that one."""
        if replaces:
            message = self.create_user_message(text, attachments, replaces.parent)
        else:
            text = self.settings.apply_template(text)
            message = self.create_user_message(text, attachments, self.chat.head)
        return self._run_turn(Message("assistant", message.id), approve, message)

    def regenerate_reply(
        self, message: Message, approve: "Approver", model: str | None = None
    ) -> EventStream:
        """A new version of a reply, or a reply to a user message. `model` applies to it only."""
        parent_id = message.id if message.role == "user" else message.parent
        if model:
            return self._run_turn_with_model(parent_id, approve, model)
        return self._run_turn(Message("assistant", parent_id), approve)

    def continue_reply(self, reply: Message, approve: "Approver") -> EventStream:
        if reply.role != "assistant" or reply.finish_reason == "stop":
            raise UserError("Only a reply that was stopped or cut off can be continued.")
        has_children = any(message.parent == reply.id for message in self.chat.messages.values())
        if has_children or reply.id in self.chat.summaries:
            # Later turns and summaries depend on its present text, so they stay with this version.
            reply = Message("assistant", reply.parent, reply.copy().parts, usage=reply.usage)
        return self._run_turn(reply, approve, overrides={})

    def extend_reasoning(self, reply: Message, approve: "Approver") -> EventStream:
        """A new version of `reply` that resumes its last reasoning part."""
        from mlxchat.chat_formats.base import get_reconsideration_cue

        parts = reply.copy().parts
        while parts and not isinstance(parts[-1], Reasoning):
            parts.pop()
        if not parts or not isinstance(reasoning := parts[-1], Reasoning):
            raise UserError("That reply has no thinking to build on.")
        reasoning.text += get_reconsideration_cue(reasoning.text)
        overrides = {"think_budget": self.settings.think_budget or None}
        return self._run_turn(
            Message("assistant", reply.parent, parts), approve, overrides=overrides
        )

    def end_reasoning(self, accept_preview: bool = False) -> None:
        if self._turn:
            self._turn.end_reasoning(accept_preview)

    def create_user_message(
        self, text: str, attachments: Sequence[Attachment], parent_id: str | None
    ) -> Message:
        length = len(text) + sum(len(file.text) for file in attachments if not file.long_input)
        if length > MAX_MESSAGE_CHARACTERS:
            raise UserError(
                f"The message has {length:,} characters and the limit is "
                f"{MAX_MESSAGE_CHARACTERS:,}. Send a part of it."
            )
        parts: list[Part] = [*attachments]
        if text:
            parts.append(Text(replace_surrogates(text)))
        return Message("user", parent_id, parts)

    async def fit_attachments(
        self, text: str, attachments: Sequence[Attachment], mode: LongInputMode | None = None
    ) -> list[Attachment]:
        """Mark those that do not fit with `mode`, or else the setting's. Raises LongInputError."""
        if not mode and self.settings.long_input != "refuse":
            mode = self.settings.long_input
        builder = await self._create_prompt_builder()
        return await fit_attachments(
            builder.counter, await builder.get_budget(), text, attachments, mode
        )

    async def count_tokens(self, attachments: Sequence[Attachment]) -> tuple[list[int], bool]:
        """Each file's count, and whether the counts are estimates."""
        return await count_attachments(await self._get_token_counter(), attachments)

    async def estimate_fixed_tokens(self) -> int:
        """What the system prompt and the tools add to every prompt."""
        specs = await self.tool_registry.get_specs() if self.settings.tools else []
        texts = [self.settings.system or "", *(json.dumps(spec.to_openai()) for spec in specs)]
        return sum(map(estimate_tokens, texts))

    async def build_request(self, user_message: Message) -> GenerationRequest:
        """The request that sending `user_message` would make. Nothing is saved."""
        builder = dataclasses.replace(await self._create_prompt_builder(), on_summary=lambda: None)
        request, _ = await builder.build_request(self._get_path(user_message), may_summarize=True)
        return request

    async def prefetch(self, user_message: Message) -> None:
        """Prefill the chat and an unsent message, so that the reply starts sooner."""
        if self._turn or self.settings.server or not self.model_info:
            return
        with contextlib.suppress(UserError):  # reported if the message is sent
            builder = await self._create_prompt_builder({"schema": None})
            request = await builder.build_prefetch_request(self._get_path(user_message))
            if not self._turn:
                builder.counter.backend.prefetch(request)

    async def compact(self, is_requested: bool) -> int:
        """Summarize the active branch if `is_requested`, or else the turns that leave it next.

        Returns how many turns a new summary covers. A reply or a change of settings cancels the
        calling task.
        """
        while is_requested and self._compaction:
            self._compaction.cancel()
            await asyncio.wait([self._compaction])
        is_automatic_allowed = self.settings.compact and not self.settings.server
        if self._turn or self._compaction or not (is_requested or is_automatic_allowed):
            return 0
        self._compaction = asyncio.current_task()
        try:
            builder = await self._create_prompt_builder({"schema": None})
            path = self._get_path(Message("user", self.chat.head))
            return await builder.compact(path, is_requested)
        finally:
            self._compaction = None

    def cancel_compaction(self) -> None:
        if self._compaction:
            self._compaction.cancel()

    def correct_summary(self, message: Message, text: str) -> None:
        self.chat.summaries[message.id] = Summary(replace_surrogates(text), is_automatic=False)
        self.schedule_save()

    async def update_settings(self, **values: Any) -> None:
        """A key that a chat does not store applies to every session, until the process exits."""
        await _load_schema(values.get("schema"))  # an invalid file changes nothing
        self.cancel_compaction()
        self.settings = merge_settings(vars(self.settings), values)
        await self._context.update_shared_settings(
            {key: value for key, value in values.items() if key not in PER_CHAT_KEYS}
        )
        await self.backend_manager.update_settings(self.settings)
        if self.chat.messages:
            self._copy_settings_to_chat()
            self._autosaver.save_now(setting_keys=values)

    def apply_shared_settings(self, values: SettingsLayer) -> None:
        self.settings = merge_settings(vars(self.settings), values)
        if isinstance(self._turn, Turn) and not self.settings.tools:
            self._turn.disable_tools()

    async def select_model(self, name: str) -> None:
        """Use a local model for this chat and for new ones."""
        self._context.settings_resolver.select_model(name)
        await self.update_settings(server=None, model=name, bits=None)

    async def save_default_model(self) -> None:
        """Make the loaded model the default of later launches."""
        if self.backend_manager.info:
            await self.store.set_preference("model", self.backend_manager.info.name)

    def switch_branch(self, message: Message) -> None:
        self.chat.switch_branch(message)
        self.schedule_save()

    def schedule_save(self) -> None:
        """Queue a write of everything that is unsaved."""
        self._autosaver.save_now()

    async def flush(self) -> None:
        """Wait for the queued writes, so that `has_save_error` is current."""
        await self._autosaver.flush()

    def _copy_settings_to_chat(self) -> None:
        self.chat.settings = {key: getattr(self.settings, key) for key in PER_CHAT_KEYS}
        if info := self.backend_manager.info:
            self.chat.settings |= {"model": info.name, "bits": None}

    def _get_path(self, last_message: Message) -> list[Message]:
        """`last_message` need not be in the chat."""
        return [*self.chat.get_path_to(last_message.parent), last_message]

    async def _get_token_counter(self) -> TokenCounter:
        manager = self.active_backend_manager
        if not manager.info:
            await manager.load()
        is_remote = bool(self.settings.server)
        return self._context_cache.get_counter(manager.backend, self.context_length, is_remote)

    async def _create_prompt_builder(self, overrides: SettingsLayer | None = None) -> PromptBuilder:
        counter = await self._get_token_counter()
        settings = dataclasses.replace(self.settings, **overrides or {})
        request = GenerationRequest(
            convert_messages([], settings.system),
            settings.sampling,
            settings.stopping,
            tools=await self.tool_registry.get_specs() if settings.tools else [],
            context_length=settings.context,
            cache_key=self.chat.id,
            answer_preview=settings.answer_preview,
            reasoning_effort=settings.reasoning_effort,
            response_schema=await _load_schema(settings.schema),
        )
        return PromptBuilder(
            self.chat,
            settings,
            request,
            counter,
            self._context_cache,
            lambda progress: self._context.on_progress(self, progress),
            self.schedule_save,
        )

    async def _run_turn_with_model(
        self, parent_id: str | None, approve: "Approver", model: str
    ) -> EventStream:
        settings = dataclasses.replace(self.settings, model=model, bits=None)
        self.retry_backend_manager = manager = self._context.create_backend_manager(settings)
        try:
            events = self._run_turn(Message("assistant", parent_id), approve)
            async with contextlib.aclosing(events):
                async for event in events:
                    yield event
        finally:
            self.retry_backend_manager = None
            await manager.close()

    async def _run_turn(
        self,
        reply: Message,
        approve: "Approver",
        user_message: Message | None = None,
        overrides: SettingsLayer | None = None,
    ) -> EventStream:
        """Add the messages to the chat and generate `reply`. A refused turn changes nothing.

        With `overrides`, a single reply is generated whatever the `samples` setting is.
        """
        # A summary in progress is not waited for, and a continued reply keeps its prompt.
        may_summarize = not self._compaction and overrides is None
        self.cancel_compaction()
        await self.backend_manager.update_settings(self.settings)  # a shared one may have changed
        chat, settings = self.chat, self.settings
        sample_count = settings.samples if overrides is None else 1
        replies = [reply, *(Message("assistant", reply.parent) for _ in range(1, sample_count))]
        new_messages = [m for m in (user_message, *replies) if m and m.id not in chat.messages]
        checkpoint = _Checkpoint(chat, reply)
        if sample_count > 1:
            check_sample_settings(settings)
        self._turn = turn = (
            SampledTurn(replies) if sample_count > 1 else Turn(reply, self._get_tools(approve))
        )
        self._add_turn_messages(new_messages, reply)
        is_rolled_back = False
        try:
            yield ReplyStarted(reply)
            with prevent_sleep():
                info = await self.active_backend_manager.load()
                if sample_count > 1:
                    check_sample_settings(settings, info.sampling_defaults)
                for sample in replies:
                    sample.model = info.name
                self._copy_settings_to_chat()
                yield info
                builder = await self._create_prompt_builder(overrides)
                path = chat.get_path_to(reply.parent)
                request, notices = await builder.build_request(path, may_summarize)
                for notice in [notice for notice in notices if notice not in reply.notices]:
                    for sample in replies:
                        sample.parts.append(notice)
                    yield notice
                events = turn.generate_events(self.active_backend_manager.backend, request)
                async with contextlib.aclosing(events):
                    async for event in events:
                        if turn.has_output:
                            self._autosaver.save_later(*replies)
                        if isinstance(event, VoteFinished):
                            chat.head = turn.reply.id
                        if event is not None:
                            yield event
        except (asyncio.CancelledError, GeneratorExit):
            is_rolled_back = not new_messages and not turn.has_output
            turn.abort_reply("stopped")
            raise
        except UserError as error:
            is_rolled_back = not turn.has_output and not isinstance(error, EngineCrashError)
            turn.abort_reply("error", Notice.from_error(error))
            raise
        finally:
            self._turn = None
            self._autosaver.cancel_timer()
            if is_rolled_back:
                checkpoint.restore(new_messages)
                self._autosaver.remove_empty_cache_directory()
                if new_messages:
                    self._autosaver.save_now()
            else:
                turn.finalize_reply()
                self._autosaver.save_now(*replies)
        yield ReplyFinished(turn.reply.finish_reason, turn.reply.usage or Usage())

    def _add_turn_messages(self, new_messages: list[Message], reply: Message) -> None:
        for message in new_messages:
            self.chat.add_message(message)
        self.chat.head = reply.id
        self._copy_settings_to_chat()
        # A continued reply is first saved with its first output, as this copy of it may be stale.
        if new_messages:
            self._autosaver.save_now(*new_messages)
        if self.settings.save and not self.settings.server:
            self._autosaver.create_cache_directory()

    def _get_tools(self, approve: "Approver") -> ToolContext | None:
        if not self.settings.tools:
            return None
        from mlxchat.tools.approval import Permissions

        permissions = Permissions(approve, self.settings.allow_tool, self._approved_scopes)
        return ToolContext(self.tool_registry, permissions, self.settings.tool_rounds)


async def _load_schema(path: str | None) -> dict[str, Any] | None:
    return await asyncio.to_thread(read_json_schema, path) if path else None


class _Checkpoint:
    """The state of a chat and of its reply before a turn."""

    def __init__(self, chat: Chat, reply: Message) -> None:
        self._chat, self._reply = chat, reply
        self._chat_state = chat.head, chat.title, chat.settings
        self._reply_state = reply.finish_reason, reply.model, [*reply.parts]

    def restore(self, added_messages: list[Message]) -> None:
        """The settings are restored too, so that a mistyped model or server is not stored."""
        chat, reply = self._chat, self._reply
        chat.head, chat.title, chat.settings = self._chat_state
        reply.finish_reason, reply.model, reply.parts = self._reply_state
        for message in added_messages:
            del chat.messages[message.id]
