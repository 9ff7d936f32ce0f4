"""Drives an OutputProcessor with given text in place of a model's samples."""

from mlxchat.core.chat import Notice, ToolCall
from mlxchat.core.events import AnswerDelta, ReasoningDelta
from mlxchat.engine.output_processor import OutputProcessor

CONTEXT_LENGTH = 131072


class OutputHarness:
    def __init__(self, encoder, request):
        prompt = encoder.encode_request(request, CONTEXT_LENGTH)
        self.prompt_tokens, self.prompt = prompt.tokens, encoder.tokenizer.decode(prompt.tokens)
        self.processor = OutputProcessor(request, prompt, encoder, CONTEXT_LENGTH)
        self._encoder, self._forced_tokens = encoder, list(self.processor.check_limits())

    def feed(self, text, until_forced=False):
        return self.feed_tokens(self._encoder.encode(text), until_forced)

    def feed_tokens(self, tokens, until_forced=False):
        for token in tokens:
            if self.finish_reason or (until_forced and self._forced_tokens):
                break
            added_tokens = self.processor.add_token(token)
            self._forced_tokens += added_tokens[added_tokens[:1] == [token] :]
        return self

    def end_reasoning(self):
        self.processor.end_reasoning()
        self._forced_tokens += self.processor.check_limits()

    def get_events(self, event_type):
        return [event for event in self.processor.events if isinstance(event, event_type)]

    @property
    def finish_reason(self):
        return self.processor.finish_reason

    @property
    def forced_text(self):
        return self._encoder.tokenizer.decode(self._forced_tokens)

    @property
    def reasoning(self):
        return "".join(event.text for event in self.get_events(ReasoningDelta))

    @property
    def answer(self):
        return "".join(event.text for event in self.get_events(AnswerDelta))

    @property
    def notices(self):
        return [notice.kind for notice in self.get_events(Notice)]

    @property
    def calls(self):
        return [(call.name, call.arguments) for call in self.get_events(ToolCall)]
