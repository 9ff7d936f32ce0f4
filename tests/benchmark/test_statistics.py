from mlxchat.benchmark.statistics import Comparison


def test_a_shorter_time_and_a_higher_rate_are_both_better():
    assert "| 2.00 | 2.00 to 2.00 |" in str(Comparison("wait", "ms", [1, 2], [2, 4]))
    assert "| 0.50 | 0.50 to 0.50 |" in str(Comparison("decode", "tokens/s", [1, 2], [2, 4]))


def test_one_run_claims_no_interval():
    assert str(Comparison("wait", "ms", [1], [3])).endswith("| 3.00 | one run |")
