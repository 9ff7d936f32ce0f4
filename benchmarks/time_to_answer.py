"""Replays recorded math replies through the product's drafts, probing rule and vote.

    python -m benchmarks.time_to_answer TRACES.jsonl.xz TOKENIZER.json [--json]

This is a simulation: no model runs, and a pass takes the time that a cost curve states.

Each record's `model` selects the probing rule. For R1, problems with an even id were used for
tuning, and those with an odd id are held out; Qwen3's rule was chosen on both. Each half is the
other's history of earlier replies, so a history never holds a sample of the same problem.
"""

import argparse
import functools
import json
import logging
import lzma
import multiprocessing
import os
import re
import string
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median, median_low
from typing import Any

import math_verify
import numpy as np
from tokenizers import Tokenizer

from benchmarks.decode_simulation import (
    COST_CURVES,
    DecodeTimeline,
    interpolate_costs,
    simulate_decoding,
)
from mlxchat.core.probe_rule import (
    QWEN3_PROBE_RULE,
    R1_PROBE_RULE,
    UNVERIFIED_PROBE_RULE,
    ProbeRule,
)
from mlxchat.daemon.reply_history import MAX_HISTORY_TOKENS
from mlxchat.engine.speculative.ngram import NgramProposer
from mlxchat.engine.speculative.ngram_table import NgramTable
from mlxchat.generation import early_exit
from mlxchat.generation.early_exit import ProbePolicy, ProbeResult
from mlxchat.generation.final_answer import extract_final_answer
from mlxchat.generation.math_equivalence import are_answers_equivalent
from mlxchat.generation.math_question import is_math_question
from mlxchat.generation.voting import Vote

Trace = dict[str, Any]

REASONING_END = "</think>"
# Only a reply's first 30 "Wait"s have a recorded probe. A later probe is charged and never sure.
UNRECORDED_PROBE = ProbeResult(None, 0.0, 6)
# The recordings do not say when a probe closed the reasoning: a line break and the marker.
CLOSING_TOKEN_COUNT = 2
RULES_BY_MODEL_PATTERN = {"R1-Distill-Qwen": R1_PROBE_RULE, r"(^|/)Qwen3-": QWEN3_PROBE_RULE}


def select_probe_rule(trace: Trace) -> ProbeRule:
    for pattern, rule in RULES_BY_MODEL_PATTERN.items():
        if re.search(pattern, trace["model"], re.IGNORECASE):
            return rule
    return UNVERIFIED_PROBE_RULE


@functools.cache
def grade_answer(gold: str, answer: str) -> bool:
    """Unlike a vote, this ignores units, which the reference answers mostly leave out."""
    if are_answers_equivalent(gold, answer):
        return True
    values = [
        math_verify.parse(f"\\boxed{{{text}}}", [math_verify.LatexExtractionConfig()])
        for text in (gold, answer)
    ]
    return any(math_verify.verify(*pair, float_rounding=12) for pair in (values, values[::-1]))


@dataclass(frozen=True)
class ProbeOutcome:
    position: int | None  # of the first confident probe
    answer: str | None
    steps_until_confident: float  # spent on probes
    total_steps: float


@dataclass(frozen=True)
class ReplyResult:
    trace: Trace
    token_count: int
    pass_count: int
    draft_steps: float
    answer_token_count: int  # after the reasoning; 0 if the reply was cut off
    preview: ProbeOutcome
    exit: ProbeOutcome
    exit_steps: float  # without the written answer if the recording has none


class ReplySimulator:
    def __init__(self, tokenizer: Tokenizer, costs: list[float], history: list[Trace]) -> None:
        self._tokenizer, self._costs = tokenizer, costs
        self._digit_tokens = [self._encode(digit)[-1] for digit in string.digits]
        self._suffix_cost = self._estimate_prefill_steps(early_exit.PROBE_SUFFIX)
        self._history_table = NgramTable(list(self._encode_history(history)))

    def simulate_reply(self, trace: Trace) -> ReplyResult:
        encoding = self._tokenizer.encode(trace["output"], add_special_tokens=False)
        prompt, reply = self._encode(trace["prompt"]), encoding.ids
        timeline = self._simulate_decoding(prompt, reply)
        rule = select_probe_rule(trace)
        probes = list(self._find_probes(trace, rule, encoding.offsets))
        preview = self._simulate_probes(probes, timeline, ProbePolicy(rule))
        exit_outcome = self._simulate_probes(probes, timeline, ProbePolicy(rule, early_exit=True))

        has_answer = trace["finished"] and REASONING_END in trace["output"]
        answer = self._encode(trace["output"].partition(REASONING_END)[2]) if has_answer else []
        exit_steps = exit_outcome.total_steps + timeline.total_steps
        if exit_outcome.answer is not None:
            # The recorded explanation stands in for the one that the model would write here.
            closing_text = early_exit.format_accepted_answer(exit_outcome.answer) + REASONING_END
            context = prompt + reply[: exit_outcome.position] + self._encode(closing_text)
            exit_steps = (
                timeline.elapsed_steps[exit_outcome.position]
                + exit_outcome.steps_until_confident
                + self._estimate_prefill_steps(closing_text)
                + self._simulate_decoding(context, answer).total_steps
            )
        return ReplyResult(
            trace=trace,
            token_count=len(reply),
            pass_count=timeline.pass_count,
            draft_steps=timeline.total_steps,
            answer_token_count=len(answer),
            preview=preview,
            exit=exit_outcome,
            exit_steps=exit_steps,
        )

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _encode_history(self, history: list[Trace]) -> Iterator[np.ndarray]:
        remaining_tokens = MAX_HISTORY_TOKENS
        for trace in history:
            if not remaining_tokens:
                return
            tokens = self._encode(trace["output"])[:remaining_tokens]
            remaining_tokens -= len(tokens)
            yield np.array(tokens, np.uint32)

    def _estimate_prefill_steps(self, text: str) -> float:
        return self._costs[min(len(self._encode(text)), len(self._costs) - 1)]

    def _simulate_decoding(self, prompt: list[int], reply: list[int]) -> DecodeTimeline:
        proposer = NgramProposer(self._digit_tokens)
        return simulate_decoding(prompt, reply, self._costs, proposer, self._history_table)

    def _find_probes(
        self, trace: Trace, rule: ProbeRule, offsets: list[tuple[int, int]]
    ) -> Iterator[tuple[int, ProbeResult]]:
        """Yield the position of each trigger token, and what a probe there returns."""
        if not is_math_question(trace["prompt"]):
            return
        reasoning = trace["output"].partition(REASONING_END)[0]
        results_by_offset = {
            probe["char"]: ProbeResult(
                probe["answer"] or None,
                probe["confidence"],
                probe["tokens"],
                probe.get("ends_thought", False),
            )
            for probe in trace["probes"]
        }
        for position, (start, end) in enumerate(offsets):
            if rule.is_trigger(token_text := reasoning[start:end]):
                word_offset = end - len(token_text.lstrip())
                yield position, results_by_offset.get(word_offset, UNRECORDED_PROBE)

    def _simulate_probes(
        self, probes: list[tuple[int, ProbeResult]], timeline: DecodeTimeline, policy: ProbePolicy
    ) -> ProbeOutcome:
        first_position, first_answer, steps_until_confident, total_steps = None, None, 0.0, 0.0
        for position, result in probes:
            if not policy.should_probe(position, timeline.elapsed_steps[position]):
                continue
            if policy.needs_closing_check(result):
                token_count = early_exit.MAX_PROBE_TOKENS
                if result.closes_reasoning:
                    token_count = min(token_count, result.token_count + CLOSING_TOKEN_COUNT)
                result = replace(result, token_count=token_count)
            # One pass over the suffix yields the first token, and each other takes a plain step.
            steps = self._suffix_cost + result.token_count - 1
            policy.record_probe(result, steps)
            total_steps += steps
            if first_answer is None and policy.preview is not None:
                first_position, first_answer = position, policy.preview
                steps_until_confident = total_steps
            if policy.should_exit:
                break
        return ProbeOutcome(first_position, first_answer, steps_until_confident, total_steps)


def is_held_out(trace: Trace) -> bool:
    return int(trace["problem_id"]) % 2 == 1


def select_history(traces: list[Trace], evaluated: list[Trace]) -> list[Trace]:
    """List the finished replies to other problems, one sample of every problem first."""
    evaluated_prompts = {trace["prompt"] for trace in evaluated}
    history = [
        trace for trace in traces if trace["finished"] and trace["prompt"] not in evaluated_prompts
    ]
    return sorted(history, key=lambda trace: trace["seed"])


def simulate_traces(
    traces: list[Trace], history: list[Trace], tokenizer_path: Path, costs: list[float]
) -> list[ReplyResult]:
    simulator = ReplySimulator(Tokenizer.from_file(str(tokenizer_path)), costs, history)
    return [simulator.simulate_reply(trace) for trace in traces]


def get_answer_text(trace: Trace) -> str | None:
    return trace["output"].partition(REASONING_END)[2] if trace["finished"] else None


def is_correct(trace: Trace, answer: str | None) -> bool:
    return answer is not None and grade_answer(trace["gold"], answer)


def is_reply_correct(trace: Trace) -> bool:
    return is_correct(trace, extract_final_answer(get_answer_text(trace) or "", include_unit=False))


def is_vote_correct(samples: list[ReplyResult]) -> bool:
    vote = Vote(len(samples))
    # In a batch, the shortest sample finishes first.
    samples = sorted(samples, key=lambda sample: sample.token_count)
    for index, sample in enumerate(samples):
        if not vote.is_decided:
            vote.add_sample(index, get_answer_text(sample.trace))
    winner_index = vote.get_result().winner_index
    return winner_index is not None and is_reply_correct(samples[winner_index].trace)


def summarize_results(results: list[ReplyResult]) -> dict[str, Any]:
    """A figure that no reply contributes to is None."""
    finished = [result for result in results if result.trace["finished"]]
    previews = [result for result in results if result.preview.answer is not None]
    samples_by_problem = defaultdict(list)
    for result in results:
        samples_by_problem[result.trace["dataset"], result.trace["problem_id"]].append(result)
    typical_answer_tokens = median_low([result.answer_token_count for result in finished] or [0])

    def get_exit_steps(result: ReplyResult) -> float:
        """A reply with no recorded explanation is charged a typical one, without drafts."""
        is_answer_missing = result.exit.answer is not None and not result.answer_token_count
        return result.exit_steps + is_answer_missing * typical_answer_tokens

    def compute_speedup(subset: list[ReplyResult], get_steps: Any) -> float | None:
        token_count = sum(result.token_count for result in subset)
        return token_count / sum(map(get_steps, subset)) if token_count else None

    def is_exit_correct(result: ReplyResult) -> bool:
        if result.exit.answer is None:
            return is_reply_correct(result.trace)
        return is_correct(result.trace, result.exit.answer)

    preview_grades = [is_correct(result.trace, result.preview.answer) for result in previews]
    preview_speedups = [result.token_count / result.preview.position for result in previews]
    probe_shares = [result.preview.total_steps / result.draft_steps for result in results]
    return {
        "reply_count": len(results),
        "draft_speedup": compute_speedup(finished, lambda result: result.draft_steps),
        "early_exit_speedup": compute_speedup(results, get_exit_steps),
        "baseline_accuracy": fmean(is_reply_correct(result.trace) for result in results),
        "early_exit_accuracy": fmean(map(is_exit_correct, results)),
        "vote_accuracy": fmean(map(is_vote_correct, samples_by_problem.values())),
        "preview_rate": len(previews) / len(results),
        "preview_accuracy": fmean(preview_grades) if previews else None,
        "preview_speedup": median(preview_speedups) if previews else None,
        "early_exit_speedup_finished": compute_speedup(finished, get_exit_steps),
        "tokens_per_pass": compute_speedup(finished, lambda result: result.pass_count),
        "min_reply_speedup": min(result.token_count / result.draft_steps for result in results),
        "max_probe_time_share": max(probe_shares),
    }


def run_replay(traces: list[Trace], options: argparse.Namespace) -> dict[str, Any]:
    costs = interpolate_costs(COST_CURVES[options.curve], options.draft_overhead)
    jobs = []
    for held_out in (False, True):
        half = [trace for trace in traces if is_held_out(trace) == held_out]
        history = [] if options.no_history else select_history(traces, half)
        evaluated = [trace for trace in half if int(trace["problem_id"]) // 2 % options.stride == 0]
        if evaluated:
            jobs.append((evaluated, history, options.tokenizer, costs))
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        results = [result for half in pool.starmap(simulate_traces, jobs) for result in half]
    held_out_results = [result for result in results if is_held_out(result.trace)]
    return {
        **summarize_results(results),
        "is_simulation": True,
        "held_out": summarize_results(held_out_results) if held_out_results else None,
    }


def print_table(summary: dict[str, Any]) -> None:
    def format_value(value: float | None) -> str:
        return "" if value is None else f"{round(value, 3):g}"

    print("A simulation: recorded replies on a published cost curve.\n")
    print("| figure | all problems | odd problem ids |\n|---|---|---|")
    for key, value in summary.items():
        if key not in ("is_simulation", "held_out"):
            values = value, (summary["held_out"] or {}).get(key)
            print(f"| {key} | {' | '.join(map(format_value, values))} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", type=Path)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--curve", choices=COST_CURVES, default="M4 Pro")
    parser.add_argument("--no-history", action="store_true", help="use no earlier replies")
    parser.add_argument(
        "--draft-overhead", type=float, default=0.0, help="plain steps added to each draft pass"
    )
    parser.add_argument("--stride", type=int, default=1, help="replay one problem in this many")
    parser.add_argument("--jobs", type=int, choices=(1, 2), default=2, help="worker processes")
    options = parser.parse_args()

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    with lzma.open(options.traces, "rt", encoding="utf-8") as lines:
        traces = [json.loads(line) for line in lines if line.strip()]
    summary = run_replay(traces, options)
    if options.json:
        print(json.dumps(summary))
    else:
        print_table(summary)


if __name__ == "__main__":
    main()
