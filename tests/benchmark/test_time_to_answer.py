import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.decode_simulation import COST_CURVES, interpolate_costs
from benchmarks.time_to_answer import ReplySimulator, select_history, summarize_results

FILLER = [f"w{index}" for index in range(500)]


def create_trace(problem_id, seed, answer, confidence, prompt="What is 6 * 7?", **fields):
    reasoning = " ".join(FILLER)
    probe = {"char": len(reasoning) + 1, "answer": answer, "confidence": confidence, "tokens": 4}
    return {
        **{"dataset": "test", "problem_id": problem_id, "seed": seed, "finished": True},
        **{"prompt": prompt, "gold": "42", "probes": [probe | fields]},
        "model": "Qwen3-8B" if fields else "DeepSeek-R1-Distill-Qwen-7B",
        "output": f"{reasoning} Wait {' '.join(FILLER[::-1])} </think> \\boxed{{{answer}}}",
    }


def summarize_traces(*traces):
    vocabulary = {word: index for index, word in enumerate(["?", "Wait", *FILLER])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    simulator = ReplySimulator(tokenizer, interpolate_costs(COST_CURVES["M4 Pro"]), [])
    return summarize_results([simulator.simulate_reply(trace) for trace in traces])


def test_figures_follow_the_recorded_probes():
    summary = summarize_traces(
        create_trace(1, 0, "42", 1.0), create_trace(1, 1, "41", 1.0), create_trace(1, 2, "42", 0.5)
    )
    assert summary["draft_speedup"] == pytest.approx(1, abs=0.03)  # nothing repeats
    assert summary["early_exit_speedup"] == pytest.approx(3 / 2, abs=0.05)
    assert summary["preview_speedup"] == pytest.approx(2, abs=0.01)
    assert summary["baseline_accuracy"] == summary["early_exit_accuracy"] == pytest.approx(2 / 3)
    assert (summary["preview_rate"], summary["preview_accuracy"]) == (2 / 3, 0.5)
    assert summary["vote_accuracy"] == 1


def test_qwen3_preview_needs_a_probe_that_closes_the_reasoning():
    summary = summarize_traces(
        create_trace(1, 0, "42", 1.0, ends_thought=True),
        create_trace(1, 1, "41", 1.0, ends_thought=False),
    )
    assert (summary["preview_rate"], summary["preview_accuracy"]) == (0.5, 1)


def test_question_that_is_not_math_gets_no_probe():
    summary = summarize_traces(create_trace(1, 0, "42", 1.0, prompt="Write a poem."))
    assert (summary["preview_rate"], summary["max_probe_time_share"]) == (0, 0)


def test_history_excludes_every_sample_of_an_evaluated_problem():
    traces = [create_trace(n % 2, n, "42", 1.0, prompt=f"Problem {n % 2}") for n in range(4)]
    assert select_history(traces, traces[:1]) == [traces[1], traces[3]]
