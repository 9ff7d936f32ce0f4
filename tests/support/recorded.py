"""Real templates, R1's tokenizer and its recorded replies, which are not part of the project."""

import json
import os
from pathlib import Path

import pytest

R1 = Path(os.environ.get("MLXCHAT_R1_DATA", Path(__file__).parents[3] / "shared" / "r1"))
FAMILY_TEMPLATES = R1.parent / "templates"

needs_r1 = pytest.mark.skipif(
    not R1.is_dir(), reason="R1's reference data is missing; MLXCHAT_R1_DATA names its directory"
)
needs_family_templates = pytest.mark.skipif(
    not (R1.is_dir() and FAMILY_TEMPLATES.is_dir()),
    reason="the chat templates are missing; they belong in 'templates', beside MLXCHAT_R1_DATA",
)


def read_traces():
    with (R1 / "traces.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


DOCUMENTS_DIRECTORY = Path(
    os.environ.get("MLXCHAT_DOCUMENT_DATA", Path(__file__).parents[3] / "shared" / "documents")
)

needs_documents = pytest.mark.skipif(
    not DOCUMENTS_DIRECTORY.is_dir(),
    reason="The sample documents are missing; MLXCHAT_DOCUMENT_DATA names their directory",
)
