"""Tiny Qwen2 models that mlx-lm loads like any other, with a byte-level tokenizer."""

import itertools
import json

import mlx.core as mx
import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from mlxchat.generation.early_exit import PROBE_SUFFIX

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, ASSISTANT = "<｜User｜>", "<｜Assistant｜>"
CONTROL_TOKENS = [BOS, EOS, USER, ASSISTANT, "<think>", "</think>"]

# Like R1's template, this truncates a past answer at an end marker and ignores `tools`.
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content }}"
    "{% elif m.role == 'user' %}<｜User｜>{{ m.content }}"
    "{% else %}<｜Assistant｜>{{ m.content.split('</think>')[-1] }}{{ eos_token }}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<｜Assistant｜>{{ 'OPENING' }}{% endif %}"
)
PREFILLING_TEMPLATE = TEMPLATE.replace("OPENING", "<think>\\n")
NOT_PREFILLING_TEMPLATE = TEMPLATE.replace("OPENING", "")

_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNUSED_CODE_POINTS = itertools.count(256)
_BYTE_TOKENS = [
    chr(byte if byte in _PRINTABLE_BYTES else next(_UNUSED_CODE_POINTS)) for byte in range(256)
]
_NEWLINE = _BYTE_TOKENS[10]
_BLANK_LINE = _NEWLINE * 2
_BASE_VOCABULARY = [*_BYTE_TOKENS, _BLANK_LINE]
_HEAD_SIZE = 64


class _MarkovChain:
    """Maps each token to its successor. The key None stands for every other token."""

    def __init__(self, control_tokens):
        self.control_tokens, self.vocabulary = control_tokens, list(_BASE_VOCABULARY)
        self.successors = {}

    def add_text(self, text, next_token, repeat=False):
        """Chain new tokens that spell `text`, and return the first."""
        tokens = self._create_unique_tokens(text)
        successors = [*tokens[1:], tokens[0] if repeat else next_token]
        self.successors.update(zip(tokens, successors, strict=True))
        return tokens[0]

    def create_weights(self, second_answer_token=None):
        """`second_answer_token` follows a blank line instead if the prompt contains an EOS."""
        ids = {token: index for index, token in enumerate(self.vocabulary + self.control_tokens)}
        states = {token: index for index, token in enumerate([*self.successors, EOS])}
        eos_seen_state = len(states)
        width = (eos_seen_state // _HEAD_SIZE + 1) * _HEAD_SIZE
        weights = _create_weights(width, 1, len(ids), np.zeros)
        for token, token_id in ids.items():
            weights["model.embed_tokens.weight"][token_id, states.get(token, states[None])] = 1
        head = weights["lm_head.weight"]
        for token, successor in self.successors.items():
            head[ids[successor], states[token]] = 60
        if second_answer_token:
            # One head attends to any EOS, on the rotary dimension with the lowest frequency.
            attention = "model.layers.0.self_attn"
            weights[f"{attention}.q_proj.bias"][_HEAD_SIZE - 1] = 30
            weights[f"{attention}.k_proj.weight"][_HEAD_SIZE - 1, states[EOS]] = 1
            weights[f"{attention}.v_proj.weight"][0, states[EOS]] = 1
            weights[f"{attention}.o_proj.weight"][eos_seen_state, 0] = width**-0.5
            head[ids[second_answer_token], [states[_BLANK_LINE], eos_seen_state]] = 48, 28
        return weights

    def _create_unique_tokens(self, text):
        """The last token is the model's only state, so no token may occur twice."""
        used_tokens, tokens, token = {*self.vocabulary, *self.control_tokens}, [], ""
        for byte in text.encode():
            token += _BYTE_TOKENS[byte]
            if token not in used_tokens:
                used_tokens.add(token)
                tokens.append(token)
                token = ""
        while token in used_tokens:
            token = tokens.pop() + token
        tokens += [token] if token else []
        self.vocabulary += tokens
        return tokens


def create_scripted_model(
    directory,
    text,
    *,
    loop=None,
    second_answer=None,
    spell_tag=False,
    bits=16,
    template=PREFILLING_TEMPLATE,
):
    """A model that replies to any prompt with `text`: reasoning, `</think>`, and an answer.

    Without the tag, it ends its turn while reasoning. `loop` ("reasoning" or "answer") repeats that
    section indefinitely. `second_answer` follows a finished turn or tool round.
    It continues a partial reply with " and so on." and then ends its turn.
    """
    reasoning, has_tag, answer = text.partition("</think>")
    chain = _MarkovChain(CONTROL_TOKENS)
    closing = chain.add_text("\n</think>", _BLANK_LINE) if spell_tag else "</think>"
    chain.successors |= {
        _NEWLINE: chain.add_text(reasoning, closing if has_tag else EOS, loop == "reasoning"),
        "</think>": _BLANK_LINE,
        _BLANK_LINE: chain.add_text(answer or "Made to answer.", EOS, loop == "answer"),
        ASSISTANT: "<think>",
        "<think>": _NEWLINE,
        None: chain.add_text(" and so on.", EOS),
    }
    weights = chain.create_weights(second_answer and chain.add_text(second_answer, EOS))
    write_tokenizer(directory, template, CONTROL_TOKENS, chain.vocabulary)
    return _write_weights(directory, weights, bits, "bfloat16")


def create_reconsidering_model(directory, probe_answer, answer):
    """A model that repeats a paragraph and "Wait" indefinitely, and boxes `probe_answer` if probed.

    The paragraph is longer than the minimum distance between two probes.
    """
    chain = _MarkovChain(CONTROL_TOKENS)
    chain.vocabulary.append("Wait")
    paragraph = " ".join(f"Step {number} holds." for number in range(30)) + " "
    first_token = chain.add_text(paragraph, "Wait")
    chain.successors |= {
        _NEWLINE: first_token,
        "Wait": chain.add_text(", check that again. ", first_token),
        PROBE_SUFFIX[-1]: chain.add_text(f"{{{probe_answer}}}", EOS),
        _BLANK_LINE: chain.add_text(answer, EOS),
        None: EOS,
    }
    write_tokenizer(directory, PREFILLING_TEMPLATE, CONTROL_TOKENS, chain.vocabulary)
    return _write_weights(directory, chain.create_weights(), 16, "bfloat16")


def create_once_reconsidering_model(directory, probe_answer, answer, closes_reasoning=True):
    """A model of no known family that writes a paragraph and one "Wait", and answers."""
    chain = _MarkovChain(CONTROL_TOKENS)
    chain.vocabulary.append("Wait")
    paragraph = " ".join(f"Step {number} holds." for number in range(30)) + " "
    after_probe = "</think>" if closes_reasoning else chain.add_text(" Or not.", EOS)
    chain.successors |= {
        _NEWLINE: chain.add_text(paragraph, "Wait"),
        "Wait": chain.add_text(", it is right.", "</think>"),
        PROBE_SUFFIX[-1]: chain.add_text(f"{{{probe_answer}}}", after_probe),
        "</think>": _BLANK_LINE,
        _BLANK_LINE: chain.add_text(answer, EOS),
        None: EOS,
    }
    template = PREFILLING_TEMPLATE.replace(".split('</think>')[-1]", "")
    write_tokenizer(directory, template, CONTROL_TOKENS, chain.vocabulary)
    return _write_weights(directory, chain.create_weights(), 16, "bfloat16")


def create_family_model(directory, family, reasoning, answer):
    """A scripted model with the template and markers of a `tests.support.families.Family`."""
    chain = _MarkovChain(family.control_tokens)
    _, end_token, header = family.closing.partition(family.end_token)
    answer_token = chain.add_text(answer, family.eos_token)
    chain.successors |= {
        None: chain.add_text(family.opening + reasoning, end_token),
        family.last_closing_token: answer_token,
        end_token: chain.add_text(header, answer_token) if len(header) > 2 else answer_token,
    }
    write_tokenizer(directory, family.read_template(), family.control_tokens, chain.vocabulary)
    return _write_weights(directory, chain.create_weights(), 16, "bfloat16")


def create_random_model(
    directory, *, bits=16, template=PREFILLING_TEMPLATE, logit_scale=0.5, dtype="float32", **config
):
    """A model whose every logit depends on the whole prompt.

    The default is float32: a GPU rounds 16 bits differently for each batch size.
    """
    rng = np.random.default_rng(0)
    vocabulary_size = len(_BASE_VOCABULARY) + len(CONTROL_TOKENS)
    weights = _create_weights(128, 2, vocabulary_size, lambda shape: rng.normal(0, 0.1, shape))
    weights["lm_head.weight"] *= logit_scale * 10
    weights["lm_head.weight"][len(_BASE_VOCABULARY) :] = 0  # it never samples a control token
    write_tokenizer(directory, template, CONTROL_TOKENS)
    config = {"eos_token_id": len(_BASE_VOCABULARY) + CONTROL_TOKENS.index(EOS)} | config
    return _write_weights(directory, weights, bits, dtype, **config)


def write_tokenizer(directory, template, control_tokens, vocabulary=_BASE_VOCABULARY):
    """The first two of `control_tokens` are BOS and EOS."""
    directory.mkdir(parents=True, exist_ok=True)
    ids = {token: index for index, token in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.BPE(ids, [(_NEWLINE, _NEWLINE)]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    bos, eos = control_tokens[:2]
    tokenizer.add_tokens(
        [AddedToken(t, special=t in (bos, eos), normalized=False) for t in control_tokens]
    )
    tokenizer.save(str(directory / "tokenizer.json"))
    config = {"bos_token": bos, "eos_token": eos, "chat_template": template}
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (directory / "tokenizer_config.json").write_text(json.dumps(config))
    return directory


def _create_weights(width, layer_count, vocabulary_size, initialize):
    shapes = {"model.embed_tokens.weight": (vocabulary_size, width)}
    shapes["lm_head.weight"] = (vocabulary_size, width)
    norms = ["model.norm.weight"]
    for index in range(layer_count):
        layer = f"model.layers.{index}"
        for name, rows in (("q", width), ("k", _HEAD_SIZE), ("v", _HEAD_SIZE)):
            shapes[f"{layer}.self_attn.{name}_proj.weight"] = (rows, width)
            shapes[f"{layer}.self_attn.{name}_proj.bias"] = (rows,)
        shapes[f"{layer}.self_attn.o_proj.weight"] = (width, width)
        shapes[f"{layer}.mlp.gate_proj.weight"] = (64, width)
        shapes[f"{layer}.mlp.up_proj.weight"] = (64, width)
        shapes[f"{layer}.mlp.down_proj.weight"] = (width, 64)
        norms += [f"{layer}.input_layernorm.weight", f"{layer}.post_attention_layernorm.weight"]
    return {name: initialize(shape) for name, shape in shapes.items()} | {
        name: np.ones(width) for name in norms
    }


def _write_weights(directory, weights, bits, dtype, **overrides):
    vocabulary_size, width = weights["lm_head.weight"].shape
    config = {
        "model_type": "qwen2",
        "hidden_size": width,
        "num_hidden_layers": sum(name.endswith(".input_layernorm.weight") for name in weights),
        "intermediate_size": 64,
        "num_attention_heads": width // _HEAD_SIZE,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e8,
        "vocab_size": vocabulary_size,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": False,
        "torch_dtype": dtype,
    } | overrides
    arrays = {name: mx.array(array).astype(getattr(mx, dtype)) for name, array in weights.items()}
    if bits < 16:
        config["quantization"] = {"group_size": 64, "bits": bits}
        for name in [name for name, array in arrays.items() if array.ndim == 2]:
            parts = mx.quantize(arrays[name], group_size=64, bits=bits)
            for suffix, part in zip(("weight", "scales", "biases"), parts, strict=True):
                arrays[name.removesuffix("weight") + suffix] = part
    mx.save_safetensors(str(directory / "model.safetensors"), arrays)
    (directory / "config.json").write_text(json.dumps(config))
    return directory
