import pytest

from mlxchat.cli.output import EventPrinter
from mlxchat.core.events import AnswerDelta, AnswerPreview, Progress, Stage, TextReclassified


@pytest.mark.parametrize("show_preview", [True, False])
def test_answer_preview_goes_to_stderr_on_request(capsys, show_preview):
    printer = EventPrinter(show_answer=True, show_reasoning=False, show_preview=show_preview)
    for event in (AnswerPreview("41"), AnswerPreview(None), AnswerDelta("42")):
        printer.print_event(event)
    expected = "mlxchat: provisional answer: 41\nmlxchat: provisional answer: withdrawn\n"
    assert capsys.readouterr() == ("42", expected * show_preview)


def test_queued_request_is_logged_once_without_terminal(capsys):
    printer = EventPrinter(show_answer=True, show_reasoning=False, show_preview=False)
    for event in (Progress("Loading"), *[Progress("Waiting", stage=Stage.QUEUED)] * 2):
        printer.print_event(event)
    assert capsys.readouterr() == ("", "Waiting\n")


@pytest.mark.parametrize("as_reasoning", [False, True])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_provisional_answer_streams_only_to_a_terminal(
    capsys, monkeypatch, is_terminal, as_reasoning
):
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    printer = EventPrinter(show_answer=True, show_reasoning=False, show_preview=False)
    printer.print_event(AnswerDelta("Hmm. ", is_provisional=True))
    assert ("Hmm." in capsys.readouterr().out) == is_terminal
    printer.print_event(TextReclassified(as_reasoning))
    stdout, stderr = capsys.readouterr()
    assert ("Hmm." in stdout) == (not is_terminal and not as_reasoning)
    assert ("was the model's reasoning" in stderr) == (is_terminal and as_reasoning)
