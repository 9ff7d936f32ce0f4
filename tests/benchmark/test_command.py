import re
import sys

from mlxchat.benchmark.__main__ import main
from tests.support.models import create_scripted_model


def test_report_has_the_drafter_gain_and_the_cost_curve(tmp_path, monkeypatch, capsys):
    # Drafting waits for a measured baseline, which uneven step durations would keep resetting.
    monkeypatch.setattr("mlxchat.engine.speculative.cost_model._STALE_BASELINE_RATIO", 0)
    directory = str(create_scripted_model(tmp_path / "model", "Count the legs.</think>Eight."))
    arguments = [directory, "1", "--draft-directory", directory, "--only", "quote", "batch_peer"]
    monkeypatch.setattr(sys, "argv", ["benchmark", *arguments])
    main()
    report = capsys.readouterr().out
    assert len(re.findall(r"tokens/s \| \d+\.\d\d \| one run", report)) == 3
    assert re.search(
        r"Draft model: 100% of [1-9]\d* tokens accepted; \d\.\d\d tokens a pass", report
    )
    assert "with the draft model" in report and re.search(r"16 rows \d+\.\d\d", report)
