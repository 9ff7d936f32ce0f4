"""A line at an edge of an excerpt is a rename, an addition, or ambiguous."""

import pytest

from mlxchat.core.errors import UserError
from tests.editing.replacements import apply_replacements
from tests.support.editing import EditingChat, create_fence, write_files

FILES = {
    "a.json": '{\n  "name": "shop",\n  "port": 80,\n  "scripts": {\n    "start": "node .",\n'
    '    "test": "jest"\n  }\n}\n',
    "a.yaml": "host: a\nport: 80\ndb:\n  image: postgres\n  restart: always\n",
    "a.toml": '[project]\nname = "shop"\nversion = "1"\ndependencies = [\n    "flask",\n]\n\n'
    "[tool.ruff]\nline-length = 88\n",
    "a.py": """\
import os
import json

TIMEOUT = 30
RETRIES = 3


class User(Model):
    first_name = CharField(max_length=50)
    last_name = CharField(max_length=50)

    def load(self):
        self.items = []
        self.owner = None
        self.check()
        self.reset()
        print(self.owner)
        # Saves it.
        self.save()
""",
    "a.js": """\
import { a, b } from './lib';

const app = express();
app.use(express.json());
console.log('helo');

function format(n) {
  return a(n);
}
""",
    "a.md": "# Tool\n\n## Formats\n\n- Reads text\n- Reads JSON files\n- Reads YAML files\n\n"
    "## License\n\nMIT\n",
}
LAST_NAME = "    first_name = CharField(max_length=50)\n    surname = CharField(max_length=50)"
CORS = "const app = express();\napp.use(cors());"
# The file, the sentence before the block, the block, and the expected replacements.
CASES = {
    "last key": ("a.yaml", "Rename `port` to `id`:", "host: a\nid: 80", {"port": "id"}),
    "first key and another change": (
        "a.json",
        "把 name 改为 title：",
        '"title": "shop",\n"port": 81,',
        {"name": "title", "80": "81"},
    ),
    "key without neighbors": (
        "a.json",
        "I renamed the `test` script to `check`:",
        '{\n  "scripts": {\n    "check": "jest"\n  }\n}',
        {"test": "check"},
    ),
    "mapping": ("a.yaml", "Rename db to sql:", "sql:\n  image: postgres", {"db": "sql"}),
    "separator": ("a.toml", "", "[tool.ruff]\nline_length = 88", {"line-": "line_"}),
    "name and value": (
        "a.py",
        "Rename TIMEOUT to TIMEOUT_MS:",
        "TIMEOUT_MS = 30000\nRETRIES = 3",
        {"TIMEOUT = 30": "TIMEOUT_MS = 30000"},
    ),
    "import": ("a.py", "Replace json with ujson:", "import os\nimport ujson", {"json": "ujson"}),
    "field": ("a.py", "Rename last_name to surname:", LAST_NAME, {"last_name": "surname"}),
    "attribute and its use": (
        "a.py",
        "",
        "self.user = None\nself.check()\nself.reset()\nprint(self.user)\n# Saves it.",
        {"owner = ": "user = ", "owner)": "user)"},
    ),
    "edited argument": (
        "a.js",
        "",
        "app.use(express.json());\nconsole.log('hello');",
        {"helo": "hello"},
    ),
    "added key of another value": ("a.yaml", "", "host: a\nid: 1", {"host: a": "host: a\nid: 1"}),
    "added key of the same value": (
        "a.yaml",
        "Add an ID:",
        "host: a\nid: 80",
        {"host: a": "host: a\nid: 80"},
    ),
    "added field": (
        "a.py",
        "添加一个字段：",
        LAST_NAME,
        {"    last_name": "    surname = CharField(max_length=50)\n    last_name"},
    ),
    "added call": ("a.js", "Add CORS:", CORS, {"const app = express();": CORS}),
    "added item": (
        "a.md",
        "Add TOML:",
        "- Reads text\n- Reads JSON files\n- Reads TOML files",
        {"- Reads YAML": "- Reads TOML files\n- Reads YAML"},
    ),
}
# The same, with the expected cause.
REFUSALS = {
    "JSON": ("a.json", "", '"title": "shop",\n"port": 80,', "may replace “name” on line 2"),
    "YAML": ("a.yaml", "", "host: a\nid: 80", "may replace “port” on line 2"),
    "TOML": ("a.toml", "", '[project]\nname = "shop"\nrelease = "1"', "may replace “version”"),
    "field": ("a.py", "", LAST_NAME, "may replace “last_name”"),
    "call": ("a.js", "Enable CORS:", CORS, "may replace “express”"),
    "line above a comment": ("a.py", "Add it:", "print(self.owner)\nlog(1)", "ambiguous"),
    "part of an import": (
        "a.js",
        "",
        "import { a, c } from './lib';\n\nfunction format(n) {\n  return c(n);\n}",
        "may extend or replace the import on line 1",
    ),
    "only the new item": ("a.md", "Add CSV:", "## Formats\n\n- Writes CSV", "removes “- Reads"),
    "only the new dependency": (
        "a.toml",
        "Add requests:",
        '[project]\ndependencies = [\n    "requests",\n]',
        "flask",
    ),
}


def plan_change(name, introduction, block):
    write_files({name: FILES[name]})
    reply = f"{introduction}\n\n{create_fence(block, name.removeprefix('a.'))}"
    return EditingChat(name).add_reply(reply).plan_change().change


@pytest.mark.parametrize("case", CASES)
def test_edge_line_gives_the_expected_file(case):
    name, introduction, block, replacements = CASES[case]
    change = plan_change(name, introduction, block)
    assert change.new_data.decode() == apply_replacements(FILES[name], replacements)


@pytest.mark.parametrize("case", REFUSALS)
def test_ambiguous_edge_line_is_refused(case):
    name, introduction, block, expected_cause = REFUSALS[case]
    with pytest.raises(UserError, match=expected_cause):
        plan_change(name, introduction, block)
