import dataclasses
import shutil

import pytest

from mlxchat.daemon import reply_history
from mlxchat.daemon.loaded_model import LoadedModel
from mlxchat.daemon.reply_history import ReplyHistory
from mlxchat.protocol import rpc
from tests.support.engine import ALWAYS_DRAFT, RequestResult
from tests.support.models import create_scripted_model
from tests.support.replies import create_request


def wait_for_table(history):
    for _ in range(2):  # a build that is already running may be stale
        history.refresh_table()
        if history._builder:
            history._builder.join()


def predict_after(history, token):
    wait_for_table(history)
    votes = {}
    history.add_votes(token, votes)
    return list(votes)


def open_history(root_directory, fingerprint="weights"):
    history = ReplyHistory(fingerprint, vocabulary_size=100)
    history.attach(root_directory)
    return history


@pytest.fixture
def history(tmp_path):
    history = open_history(tmp_path)
    for cache_key, tokens in {"first": [1, 2, 3], "second": [11, 12, 13]}.items():
        (tmp_path / cache_key).mkdir()
        history.add_reply(cache_key, tokens)
    return history


def test_replies_survive_a_restart_of_the_same_model(history, tmp_path):
    assert predict_after(history, 1) == predict_after(open_history(tmp_path), 1) == [2]
    assert predict_after(open_history(tmp_path, "other weights"), 1) == []


def test_deleted_chat_leaves_the_table_and_is_not_recreated(history, tmp_path):
    assert predict_after(history, 1) == [2]
    shutil.rmtree(tmp_path / "first")
    history.add_reply("first", [1, 2, 3])
    assert (predict_after(history, 1), predict_after(history, 11)) == ([], [12])
    assert not (tmp_path / "first").exists()


def test_files_past_the_limit_are_deleted(history, tmp_path, monkeypatch):
    monkeypatch.setattr(reply_history, "MAX_HISTORY_TOKENS", 3)
    assert (predict_after(history, 1), predict_after(history, 11)) == ([], [12])
    assert [path.parent.name for path in tmp_path.glob("*/*.replies")] == ["second"]


def test_corrupt_file_never_drafts_a_token_outside_the_vocabulary(history, tmp_path):
    [path] = tmp_path.glob("first/*")
    path.write_bytes(b"\1\0\0\0" + b"\xff" * 9)
    assert all(token < 100 for token in predict_after(history, 1))


def test_engine_drafts_from_history_only_for_saved_chats(tmp_path):
    text = "Count the legs first.</think>A spider has eight."
    spec = rpc.ModelSpec(create_scripted_model(tmp_path / "m", text), should_compile=False)
    model = LoadedModel(rpc.ModelOptions(spec, "name", "label", 4096, 0))
    model.engine.speculator.policy.cost_model = ALWAYS_DRAFT
    root_directory = tmp_path / "kv"

    def count_drafted_tokens(cache_key, disk_cache):
        (root_directory / str(cache_key)).mkdir(parents=True)
        request = dataclasses.replace(create_request(), cache_key=cache_key)
        model.add_request(0, request, disk_cache)
        sequence, events = model.engine.scheduler.get_sequence(0), []
        while model.engine.has_work:
            events += [event for _, event in model.engine.step()]
        result = RequestResult(events, sequence)
        wait_for_table(model._reply_history)
        assert result.answer == "A spider has eight."
        return result.sequence.accepted_draft_tokens

    disk_cache = rpc.DiskCacheOptions(root_directory, 10**9)
    assert count_drafted_tokens("first", disk_cache) == 0
    assert count_drafted_tokens("second", disk_cache) > 0
    assert count_drafted_tokens(None, disk_cache) == count_drafted_tokens("unsaved", None) == 0
    assert {path.parent.name for path in root_directory.glob("*/*.replies")} == {"first", "second"}
