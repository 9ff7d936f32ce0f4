"""How each model family writes a reply, stated independently of mlxchat.chat_formats."""

from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from tests.support.models import CONTROL_TOKENS
from tests.support.recorded import FAMILY_TEMPLATES, R1


@dataclass(frozen=True)
class Family:
    format_name: str
    control_tokens: list[str]  # BOS and EOS first
    call: str  # add(a=20, b=3), without what the token that ends the turn spells
    opening: str = "<think>\n"
    closing: str = "\n</think>\n\n"
    end_token: str = "</think>"
    disabled_suffix: str | None = None  # how a prompt ends if the template can disable reasoning
    replays_reasoning: bool = True  # that of the current turn's tool rounds
    call_end_token: str | None = None  # ends a turn that has a tool call, if EOS does not
    template_path: Path | None = None

    @property
    def eos_token(self):
        return self.control_tokens[1]

    @property
    def last_closing_token(self):
        return next(
            (token for token in self.control_tokens if self.closing.endswith(token)), self.end_token
        )

    @property
    def call_closing(self):
        """What the model writes between its reasoning and a call."""
        return self.closing.removesuffix("<|channel|>final<|message|>")

    def read_template(self):
        return self.template_path.read_text(encoding="utf-8")


_ARGUMENTS = '{"a": 20, "b": 3}'
_XML_CALL = "<function=add>\n<parameter=a>\n20\n</parameter>\n<parameter=b>\n3\n</parameter>\n"
_THINK_TOKENS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_MISTRAL_TOKENS = ["<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]", "[TOOL_RESULTS]"]

_R1 = Family(
    "DeepSeek-R1",
    CONTROL_TOKENS,
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>add\n"
    f"```json\n{_ARGUMENTS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    replays_reasoning=False,
)
_QWEN3 = Family(
    "Qwen3",
    ["<|im_start|>", "<|im_end|>", *_THINK_TOKENS],
    f'<tool_call>\n{{"name": "add", "arguments": {_ARGUMENTS}}}\n</tool_call>',
    disabled_suffix="<think>\n\n</think>\n\n",
)
_QWEN3_5 = replace(
    _QWEN3, format_name="Qwen3.5", call=f"<tool_call>\n{_XML_CALL}</function>\n</tool_call>"
)
_R1_TEMPLATES = {
    "r1-distill-qwen.2025-01": _R1,
    "r1-distill-qwen.2025-02": _R1,
    "r1-distill-llama": _R1,
    "r1-0528-qwen3-8b": _R1,
    "qwen3": _QWEN3,
    "qwq-32b": replace(_QWEN3, disabled_suffix=None, replays_reasoning=False),
}
_OTHER_TEMPLATES = {
    "Qwen3.5-4B": _QWEN3_5,
    "Qwen3.8": _QWEN3_5,
    "Qwen4-35B-A3B": replace(
        _QWEN3_5,
        format_name="Qwen4",
        opening="<think>",
        closing="</think>",
        disabled_suffix="<think></think>",
    ),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": replace(
        _QWEN3_5, format_name="Nemotron", closing="\n</think>\n", disabled_suffix="<think></think>"
    ),
    "GLM-4.7-Flash": Family(
        "GLM",
        [
            "[gMASK]",
            "<|endoftext|>",
            "<|user|>",
            "<|assistant|>",
            "<|observation|>",
            *_THINK_TOKENS,
        ],
        "<tool_call>add<arg_key>a</arg_key><arg_value>20</arg_value>"
        "<arg_key>b</arg_key><arg_value>3</arg_value></tool_call>",
        opening="<think>",
        closing="</think>",
        disabled_suffix="<|assistant|></think>",
        call_end_token="<|observation|>",
    ),
    "openai-gpt-oss-120b": Family(
        "gpt-oss",
        ["<|start|>", "<|return|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>"],
        f"<|channel|>commentary to=functions.add <|constrain|>json<|message|>{_ARGUMENTS}",
        opening="<|channel|>analysis<|message|>",
        closing="<|end|><|start|>assistant<|channel|>final<|message|>",
        end_token="<|end|>",
        call_end_token="<|call|>",
    ),
    "google-gemma-4-31B-it": Family(
        "Gemma 4",
        [
            *("<bos>", "<eos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|think|>"),
            *("<|tool_call>", "<tool_call|>", "<|tool_response>", '<|"|>'),
        ],
        "<|tool_call>call:add{a:20,b:3}<tool_call|>",
        opening="<|channel>thought\n",
        closing="\n<channel|>",
        end_token="<channel|>",
        disabled_suffix="<|channel>thought\n<channel|>",
        call_end_token="<|tool_response>",
    ),
    "mistralai-Ministral-3-14B-Reasoning-2512": Family(
        "Ministral",
        [*_MISTRAL_TOKENS, "[THINK]", "[/THINK]"],
        f"[TOOL_CALLS]add[ARGS]{_ARGUMENTS}",
        opening="[THINK]",
        closing="[/THINK]",
        end_token="[/THINK]",
    ),
    # It does not reason. Its fine-tunes that do, such as the first Magistral, spell <think>.
    "Mistral-Small-3.2-24B-Instruct-2506": Family(
        "Mistral",
        [*_MISTRAL_TOKENS, "[CALL_ID]"],
        f"[TOOL_CALLS]add[CALL_ID]a1b2c3d4e[ARGS]{_ARGUMENTS}",
        replays_reasoning=False,
    ),
    "ByteDance-Seed-OSS": Family(
        "Seed-OSS",
        ["<seed:bos>", "<seed:eos>", "<seed:think>", "</seed:think>", "<seed:tool_call>"],
        f"<seed:tool_call>\n{_XML_CALL}</function>\n</seed:tool_call>",
        opening="<seed:think>",
        closing="</seed:think>",
        end_token="</seed:think>",
        disabled_suffix="</seed:think>",
    ),
}
REAL_FAMILIES = {
    name: replace(family, template_path=directory / f"{name}.jinja")
    for directory, table in [
        (R1 / "templates", _R1_TEMPLATES),
        (FAMILY_TEMPLATES, _OTHER_TEMPLATES),
    ]
    for name, family in table.items()
}
_SMOLLM3_PATH = try_to_load_from_cache("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")
_SMOLLM3 = replace(
    _QWEN3,
    format_name="SmolLM3",
    closing="\n</think>\n",
    replays_reasoning=False,
    template_path=Path(_SMOLLM3_PATH if isinstance(_SMOLLM3_PATH, str) else "SmolLM3-3B.jinja"),
)

# Each of our own small templates has the traits of a real one, and is tested without it.
_REAL_NAMES = {
    "r1": "r1-distill-qwen.2025-02",
    "r1-unopened": "r1-distill-qwen.2025-01",
    "qwen3": "qwen3",
    "qwen3.5": "Qwen3.5-4B",
    "qwen3.8": "Qwen3.8",
    "qwen4": "Qwen4-35B-A3B",
    "nemotron": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "glm": "GLM-4.7-Flash",
    "gpt-oss": "openai-gpt-oss-120b",
    "gemma4": "google-gemma-4-31B-it",
    "ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "mistral": "Mistral-Small-3.2-24B-Instruct-2506",
    "seed-oss": "ByteDance-Seed-OSS",
    "smollm3": "SmolLM3-3B",
}
_ALL_REAL_FAMILIES = REAL_FAMILIES | {"SmolLM3-3B": _SMOLLM3}
SMALL_FAMILIES = {
    name: replace(
        _ALL_REAL_FAMILIES[real_name],
        template_path=Path(__file__).with_name("templates") / f"{name}.jinja",
    )
    for name, real_name in _REAL_NAMES.items()
}
FAMILIES = SMALL_FAMILIES | {
    f"real:{name}": family
    for name, family in _ALL_REAL_FAMILIES.items()
    if family.template_path.is_file()
}


def list_layers(name):
    """The names in FAMILIES of the small template `name`, and of its real one if present."""
    return [key for key in (name, f"real:{_REAL_NAMES[name]}") if key in FAMILIES]


def expand_layers(cases):
    """Each of `cases`, whose first item names a small template, for both of its layers."""
    return [(key, *values) for name, *values in cases for key in list_layers(name)]
