"""Replies as models write them, which often show only a part of a file. All are model-written."""

from pathlib import Path

import pytest

from mlxchat.core.errors import UserError
from tests.editing.replacements import apply_replacements
from tests.support.editing import EditingChat, create_fence, write_files

FILES = {
    "package.json": """\
{
  "name": "shop",
  "version": "1.0.0",
  "scripts": {
    "start": "node index.js",
    "test": "jest"
  },
  "private": true
}
""",
    "small.json": '{\n    "host": "localhost",\n    "port": 80\n}\n',
    "compact.json": '{"host": "localhost", "port": 80}\n',
    "inline.json": '{\n  "debug": false,\n  "db": {"host": "a", "port": 1}\n}\n',
    "tsconfig.json": '{\n  "options": {\n    // Checks\n    "strict": true // all\n  }\n}\n',
    "compose.yml": """\
services:
  web:
    image: nginx
    ports:
      - "80:80"
      - "443:443"
  # The database
  db:
    image: postgres:15
    restart: always
""",
    "list.json": '[{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]\n',
    "documents.yaml": "kind: A\nspec:\n  size: 1\n---\nkind: B\nspec:\n  size: 2\n",
    "config.js": "module.exports = {\n  host: 'a',\n  port: 80,\n  debug: true,\n};\n",
    "flags.yaml": "log:\n  enabled: false\n  level: 1\ncache:\n  enabled: true\n",
    "small.yaml": "host: localhost\nport: 80\ndebug: false\n",
    "pyproject.toml": """\
[project]
name = "shop"
version = "1.0"
dependencies = [
    "flask",
]

[tool.ruff]
line-length = 88
""",
    "app.ini": "[server]\nhost = localhost\nport = 80\n\n[log]\nlevel = info\n",
    "local.env": "HOST=localhost\nPORT=80\nDEBUG=0\n",
    "requirements.txt": "flask\nrequests\n",
    "README.md": """\
# Shop

A small store.

## Install

Run pip.

## License

MIT
""",
    "shop.py": '''\
import os
import re

# Limits
MIN_COUNT = 1
MAX_COUNT = 9
MAX_PRICE = 500


def load_items(path):
    with open(path) as file:
        rows = file.readlines()
    names = [row.strip() for row in rows]
    return sorted(names)


class Cart:
    """A list of items."""

    def __init__(self):
        self.items = []
        self.discount = 0
        self.owner = None

    def add(self, item):
        # 添加一个商品
        self.items.append(item)
        print("added")

    def get_total(self):
        return sum(item.price for item in self.items)


def create_handler(
    cart,
    logger,
):
    prefix = os.getenv("PREFIX")

    def handle(item):
        cart.add(item)
        logger.info(prefix)

    return handle
''',
    "server.js": """\
const express = require('express');
const app = express();

app.get('/users', (req, res) => {
  const users = db.all();
  res.json(users);
});

app.post('/users', (req, res) => {
  db.add(req.body);
  res.sendStatus(200);
});

const api = {
  list() {
    return db.all();
  },
  count() {
    return 0;
  },
};

app.listen(3000);
""",
    "main.go": """\
package main

import (
\t"fmt"
\t"os"
)

type Config struct {
\tHost string
\tPort int
}

// readName returns the user's name.
func readName() string {
\treturn os.Args[1]
}

func main() {
\tfmt.Println(readName())
}
""",
    "sum.c": """\
#include <stdio.h>

#define SIZE 10

/* 求和 */
static int sum(int *values, int count) {
    int total = 0;
    for (int i = 0; i <= count; i++) {
        total += values[i];
    }
    return total;
}

int main(void) {
    int values[SIZE] = {0};
    printf("%d", sum(values, SIZE));
    return 0;
}
""",
    "Makefile": "build:\n\tcc main.c\n\ntest:\n\t./a.out\n\nclean:\n\trm a.out\n",
}
LANGUAGES = {"py": "python", "md": "markdown", "txt": "text", "env": "", "Makefile": "make"}


def edit_file(name, replacements):
    return name, apply_replacements(FILES[name], replacements), replacements


# The attached file, the block, and the expected replacements.
CASES = {
    "one JSON key": ("small.json", '{\n  "port": 8080\n}', {"80": "8080"}),
    "JSON key on one line": ("small.json", '{"port": 8080}', {"80": "8080"}),
    "JSON key without braces": ("small.json", '"host": "a"', {"localhost": "a"}),
    "new last JSON key": (
        "small.json",
        '{\n  "port": 80,\n  "tls": true\n}',
        {"80": '80,\n    "tls": true'},
    ),
    "new nested JSON key": (
        "package.json",
        '{\n  "scripts": {\n    "lint": "eslint ."\n  }\n}',
        {'"jest"': '"jest",\n    "lint": "eslint ."'},
    ),
    "first JSON keys": (
        "package.json",
        '{\n  "name": "shop",\n  "version": "2.0.0",\n  "scripts": {\n'
        '    "start": "node index.js",\n    "test": "jest"\n  }\n}',
        {"1.0.0": "2.0.0"},
    ),
    "JSON with comments": (
        "tsconfig.json",
        '{\n  "options": {\n    "jsx": "react"\n  }\n}',
        {"true // all": 'true, // all\n    "jsx": "react"'},
    ),
    "whole JSON without a key": edit_file("package.json", {',\n  "private": true': ""}),
    "whole JSON with a renamed key": edit_file("package.json", {'"test"': '"check"'}),
    "whole JSON on one line": edit_file("compact.json", {"80": "81"}),
    "all JSON keys without braces": ("small.json", '"host": "a",\n"port": 80', {"localhost": "a"}),
    "first and last YAML keys": ("small.yaml", "host: a\ndebug: false", {"localhost": "a"}),
    "YAML key under its parents": (
        "compose.yml",
        "services:\n  db:\n    image: postgres:16",
        {":15": ":16"},
    ),
    "YAML key without its parent": ("compose.yml", "web:\n  image: caddy", {"nginx": "caddy"}),
    "second YAML document": ("documents.yaml", "kind: B\nspec:\n  size: 3", {"2": "3"}),
    "first YAML document": ("documents.yaml", "kind: A\nspec:\n  size: 3", {"1": "3"}),
    "new YAML mapping": (
        "compose.yml",
        "services:\n  cache:\n    image: redis",
        {"always\n": "always\n  cache:\n    image: redis\n"},
    ),
    "new YAML item": edit_file("compose.yml", {'443"\n': '443"\n      - "81:81"\n'}),
    "whole YAML without an item": edit_file("compose.yml", {'      - "80:80"\n': ""}),
    "TOML keys of two tables": (
        "pyproject.toml",
        '[project]\nversion = "2.0"\n\n[tool.ruff]\nfix = true',
        {"1.0": "2.0", "88\n": "88\nfix = true\n"},
    ),
    "empty TOML table": (
        "pyproject.toml",
        "[project]\n\n[tool.ruff]\nline-length = 9",
        {"88": "9"},
    ),
    "value that another key has": ("flags.yaml", "log:\n  enabled: true", {"false": "true"}),
    "new TOML table": (
        "pyproject.toml",
        "[tool.mypy]\nstrict = true",
        {"88\n": "88\n\n[tool.mypy]\nstrict = true\n"},
    ),
    "INI key": ("app.ini", "[server]\nport = 81\n\n[log]\nlevel = info", {"80": "81"}),
    "environment variables": ("local.env", "HOST=a\nDEBUG=1", {"localhost": "a", "=0": "=1"}),
    "longer Markdown section": (
        "README.md",
        "## Install\n\nYou need:\n\n- Python\n- Git\n- A shell\n\nThen run pip.",
        {"Run pip.": "You need:\n\n- Python\n- Git\n- A shell\n\nThen run pip."},
    ),
    "first Markdown section": (
        "README.md",
        "# Shop\n\nA small store.\n\nIt sells tea.\n\nIt is fast.",
        {"store.": "store.\n\nIt sells tea.\n\nIt is fast."},
    ),
    "Markdown section and a new one": (
        "README.md",
        "## Install\n\nRun pip.\n\n## Usage\n\nRun shop.",
        {"## License": "## Usage\n\nRun shop.\n\n## License"},
    ),
    "whole Markdown with a renamed heading": edit_file("README.md", {"License": "Terms of use"}),
    "whole Markdown translated": edit_file(
        "README.md",
        {"Shop": "商店", "A small store.": "小店。", "Install": "安装", "Run pip.": "运行。"},
    ),
    "start of a function": (
        "shop.py",
        "def load_items(path):\n    with open(path, 'rb') as file:\n"
        "        rows = file.readlines()",
        {"open(path)": "open(path, 'rb')"},
    ),
    "start of a function, with its last line changed": (
        "shop.py",
        "def load_items(path):\n    with open(path) as file:\n        rows = file.readlines(9)",
        {"readlines()": "readlines(9)"},
    ),
    "shortened function": (
        "shop.py",
        "def load_items(path):\n    with open(path) as file:\n        rows = file.readlines()\n"
        "    return [row.strip() for row in rows]",
        {"names = [": "return [", "    return sorted(names)\n": ""},
    ),
    "method without its last line": (
        "shop.py",
        "def add(self, item):\n    # 添加一个商品\n    self.items.append(item)",
        {'        print("added")\n': ""},
    ),
    "method with Chinese comments": (
        "shop.py",
        "    def add(self, item):\n        # 忽略其他类型的商品\n        if item:\n"
        '            self.items.append(item)\n        print("added")',
        {"添加一个商品\n        ": "忽略其他类型的商品\n        if item:\n            "},
    ),
    "new method in its class": (
        "shop.py",
        "class Cart:\n    def clear(self):\n        self.items = []",
        {"self.items)\n": "self.items)\n\n    def clear(self):\n        self.items = []\n"},
    ),
    "docstring of a class": (
        "shop.py",
        'class Cart:\n    """Items to buy."""\n\n    def get_total(self):\n        return 0',
        {"A list of items": "Items to buy", "sum(item.price for item in self.items)": "0"},
    ),
    "new import after its context": (
        "shop.py",
        "import os\nimport sys",
        {"import re\n": "import re\nimport sys\n"},
    ),
    "import of a submodule": ("shop.py", "import os.path", {"re\n\n": "re\nimport os.path\n\n"}),
    "new attribute after its context": (
        "shop.py",
        "        self.items = []\n        self.discount = 0\n        self.order = []",
        {"= 0\n": "= 0\n        self.order = []\n"},
    ),
    "removed constant": ("shop.py", "MIN_COUNT = 1\nMAX_PRICE = 500", {"MAX_COUNT = 9\n": ""}),
    "renamed header of an excerpt": (
        "shop.py",
        "def bind(\n    cart,\n    logger,\n):",
        {"create_handler": "bind"},
    ),
    "statement above a nested function": (
        "shop.py",
        '    prefix = os.getenv("NAME")\n\n    def handle(item):\n        cart.add(item)',
        {"PREFIX": "NAME"},
    ),
    "excerpt of an attached range": (
        "shop.py:20-23",
        "        self.items = ()\n        self.discount = 0",
        {"items = []": "items = ()"},
    ),
    "route handler": (
        "server.js",
        "app.post('/users', async (req, res) => {\n  await db.add(req.body);\n"
        "  res.sendStatus(201);\n});",
        {"(req, res) => {\n  db": "async (req, res) => {\n  await db", "200": "201"},
    ),
    "rewritten route handler": (
        "server.js",
        "app.get('/users', (req, res) => {\n  try {\n    res.json(db.all());\n  } catch (error) {\n"
        "    res.sendStatus(500);\n  }\n});",
        {
            "  const users = db.all();\n  res.json(users);\n": "  try {\n    res.json(db.all());\n"
            "  } catch (error) {\n    res.sendStatus(500);\n  }\n"
        },
    ),
    "method of an object": ("server.js", "count() {\n  return 1;\n}", {"return 0": "return 1"}),
    "last line of a script": ("server.js", "app.listen(8080);", {"3000": "8080"}),
    "Go function with a new import": (
        "main.go",
        'import "strings"\n\nfunc readName() string {\n\treturn strings.ToUpper(os.Args[1])\n}',
        {")\n\ntype": ')\nimport "strings"\n\ntype', "os.Args[1]": "strings.ToUpper(os.Args[1])"},
    ),
    "Go function with its package and imports": (
        "main.go",
        'package main\n\nimport (\n\t"os"\n\t"strings"\n)\n\nfunc readName() string {\n'
        "\treturn strings.ToUpper(os.Args[1])\n}",
        {'"os"\n': '"os"\n\t"strings"\n', "os.Args[1]": "strings.ToUpper(os.Args[1])"},
    ),
    "Go struct": (
        "main.go",
        "type Config struct {\n    Host string\n    Port int\n    TLS bool\n}",
        {"int\n}": "int\n\tTLS bool\n}"},
    ),
    "C loop": (
        "sum.c",
        "for (int i = 0; i < count; i++) {\n    total += values[i];\n}",
        {"<= count": "< count"},
    ),
    "one line of C": ("sum.c", "for (int i = 0; i < count; i++) {", {"<= count": "< count"}),
    "C macro": ("sum.c", "#define SIZE 20", {"SIZE 10": "SIZE 20"}),
    "C macro and function": (
        "sum.c",
        "#include <stdlib.h>\n\n#define SIZE 20\n\nint main(void) {\n    return EXIT_SUCCESS;\n}",
        {
            "<stdio.h>\n": "<stdio.h>\n#include <stdlib.h>\n",
            "SIZE 10": "SIZE 20",
            '    int values[SIZE] = {0};\n    printf("%d", sum(values, SIZE));\n': "",
            "return 0": "return EXIT_SUCCESS",
        },
    ),
    "Make rule written with spaces": (
        "Makefile",
        "test:\n    ./a.out -v",
        {"./a.out": "./a.out -v"},
    ),
    "diff of C with wrong numbers and counts": (
        "sum.c",
        "--- sum.c\n+++ sum.c\n@@ -40,2 +40,9 @@\n /* 求和 */\n"
        "-static int sum(int *values, int count) {\n+static long sum(int *values, int count) {\n"
        "-    int total = 0;\n+    long total = 0;",
        {"int sum": "long sum", "int total": "long total"},
    ),
    "diff that skips context lines": (
        "shop.py",
        "@@ -17,4 +17,4 @@\n class Cart:\n     def get_total(self):\n"
        "-        return sum(item.price for item in self.items)\n+        return 0",
        {"sum(item.price for item in self.items)": "0"},
    ),
    "diff that inserts before a placeholder": (
        "shop.py",
        "@@ -1,2 +1,3 @@\n import re\n+import sys\n \n # ... rest of the file",
        {"import re\n": "import re\nimport sys\n"},
    ),
    "diff labeled as Python": ("shop.py", "-MIN_COUNT = 1\n+MIN_COUNT = 2", {"T = 1": "T = 2"}),
    "insertion labeled as Python": (
        "shop.py",
        " import re\n+import io",
        {"t re": "t re\nimport io"},
    ),
    "diff of a Markdown list": (
        "README.md",
        "@@ -1 +1,3 @@\n-Run pip.\n+- Run pip.\n+- Run shop.",
        {"Run pip.": "- Run pip.\n- Run shop."},
    ),
}
# The attached file, the block, and the expected cause.
REFUSALS = {
    "part of a mapping on one line": ("compact.json", '{"port": 81}', "has: host"),
    "part of a nested mapping on one line": ("inline.json", '"db": {"port": 2}', "has: db.host"),
    "JSON with no key of the file": ("small.json", '{\n  "a": 1,\n  "b": 2\n}', "has: host, port"),
    "JSON without a comma": ("small.json", '{\n  "host": "a"\n  "port": 80,,\n}', "valid JSON"),
    "part of a list": (
        "compose.yml",
        'services:\n  web:\n    ports:\n      - "81:81"',
        "items of services.web.ports",
    ),
    "part of a list on one line": ("list.json", '[{"id": 1, "name": "c"}]', "has: id, name"),
    "part of an object literal": (
        "config.js",
        "module.exports = {\n  port: 1,\n};",
        "most members",
    ),
    "key of two mappings": ("compose.yml", "image: caddy", "ambiguous"),
    "new route": ("server.js", "app.put('/users', (req, res) => {\n  save();\n});", "ambiguous"),
    "line for a list": ("requirements.txt", "numpy", "ambiguous"),
    "section without a position": ("README.md", "## Usage\n\nRun.\n\nThen\nstop\nit.", "ambiguous"),
    "first and last sections": (
        "README.md",
        "# Shop\n\nA large store.\n\n## License\n\nBSD",
        "has: ## Install",
    ),
    "changed method without its last line": (
        "shop.py",
        "def __init__(self):\n    self.items = ()\n    self.discount = 0",
        "line 23, at the end of __init__",
    ),
    "Chinese placeholder": (
        "shop.py",
        "def load_items(path):\n    # 读取部分略\n    return names",
        "leaves code out",
    ),
    "long placeholder": (
        "shop.py",
        "def get_total(self):\n    return 0\n\n# ... rest unchanged" + ", as it is" * 20,
        "leaves code out",
    ),
    "placeholder after a long statement": (
        "shop.py",
        f"def load_items(path):\n    return {'path + ' * 30}1  # ... rest unchanged",
        "leaves code out",
    ),
    "signature and docstring": (
        "shop.py",
        'def load_items(path):\n    """The sorted names."""',
        "lines 11-14",
    ),
    "new start of a function": (
        "shop.py",
        "def load_items(path):\n    if not path:\n        raise ValueError",
        "lines 11-14",
    ),
}


def create_chat(attached, block, line_end="\n"):
    name = attached.partition(":")[0]
    write_files({name: FILES[name].replace("\n", line_end)})
    suffix = name.rpartition(".")[2]
    return EditingChat(attached).add_reply(create_fence(block, LANGUAGES.get(suffix, suffix)))


@pytest.mark.parametrize("case", CASES)
def test_reply_gives_the_expected_file(case):
    attached, block, replacements = CASES[case]
    expected = apply_replacements(FILES[attached.partition(":")[0]], replacements)
    for line_end in "\n", "\r\n":
        change = create_chat(attached, block, line_end).plan_change().change
        assert change.new_data.decode() == expected.replace("\n", line_end)


@pytest.mark.parametrize("case", REFUSALS)
def test_reply_that_would_drop_content_is_refused(case):
    attached, block, expected_cause = REFUSALS[case]
    with pytest.raises(UserError, match=expected_cause):
        create_chat(attached, block).plan_change()


@pytest.mark.parametrize(
    ("case", "expected_note"),
    [
        ("one JSON key", "Keys that the block lacks are kept: host"),
        ("whole JSON without a key", "The block only removes keys: private"),
        ("start of a function", "The block ends inside load_items, which keeps lines 13-14."),
    ],
)
def test_kept_or_removed_content_is_reported(case, expected_note):
    assert create_chat(*CASES[case][:2]).plan_change().notes == [expected_note]


def test_naming_all_lines_replaces_a_file_with_a_partial_block():
    create_chat("compact.json", '{"port": 81}').apply_change("compact.json:1-")
    assert Path("compact.json").read_text() == '{"port": 81}\n'
