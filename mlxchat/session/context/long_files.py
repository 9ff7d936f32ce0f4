"""Lists the files of a branch that are searched or scanned, where several may have one name."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from mlxchat.core.chat import Attachment, Message
from mlxchat.session.context.history import group_turns

_PIPED_INPUT_NAME = "stdin"
_SAMPLE_COUNT, _SAMPLE_LENGTH = 15, 200


@dataclasses.dataclass(frozen=True)
class LongFiles:
    files: list[Attachment]  # those that share a name have their turn's number before it
    replaced_names: list[str]  # of files that the last message replaces with another text
    unchanged_path: Sequence[Message]  # from the last message that added or replaced a file


def collect_long_files(path: Sequence[Message]) -> LongFiles:
    """A file replaces an earlier one of its name if it is sent whole, or is a revision of it."""
    versions_by_name: dict[str, list[tuple[int, Attachment]]] = defaultdict(list)
    replaced_names, last_change = [], path[0]
    for turn_number, turn in enumerate(group_turns(path), 1):
        for message, file in ((m, file) for m in turn for file in m.attachments):
            versions = versions_by_name[file.name]
            if versions or file.long_input:
                last_change = message
            for number, earlier in [*versions]:
                if number < turn_number and (not file.long_input or _is_revision(file, earlier)):
                    versions.remove((number, earlier))
                    if message is path[-1] and file.text != earlier.text:
                        replaced_names.append(file.name)
            if file.long_input:
                versions.append((turn_number, file))
    files = [
        dataclasses.replace(file, name=f"turn {number}, {name}") if versions[1:] else file
        for name, versions in versions_by_name.items()
        for number, file in versions
    ]
    return LongFiles(files, replaced_names, path[path.index(last_change) :])


def has_long_files(path: Sequence[Message]) -> bool:
    """Whether `collect_long_files` finds any, without comparing texts."""
    is_long_by_name: dict[str, bool] = {}
    for message in path:
        is_long_by_name |= {file.name: False for file in message.attachments}
        is_long_by_name |= {file.name: True for file in message.attachments if file.long_input}
    return any(is_long_by_name.values())


def _is_revision(file: Attachment, earlier: Attachment) -> bool:
    """Whether `file` contains most of `earlier`. Two runs of a command are two inputs."""
    if (is_equal := file.text == earlier.text) or file.name == _PIPED_INPUT_NAME:
        return is_equal
    offsets = (len(earlier.text) * index // _SAMPLE_COUNT for index in range(_SAMPLE_COUNT))
    samples = (earlier.text[offset : offset + _SAMPLE_LENGTH] for offset in offsets)
    return sum(sample in file.text for sample in samples) > _SAMPLE_COUNT // 2
