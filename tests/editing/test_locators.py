"""Each case: a file, what was attached, the reply's block, and the expected replacements."""

from pathlib import Path
from typing import NamedTuple

import pytest

from mlxchat.core.errors import UserError
from tests.editing.replacements import apply_replacements
from tests.support.editing import EditingChat, create_fence, write_files

PYTHON = '''\
"""Shapes."""

import os
import sys

LIMIT = 10


def area(width, height):
    """Not this:
def volume(x):
    """
    return width + height


@cache
def volume(width, height, depth):
    base = area(width, height)
    return base * depth


class Circle:
    def __init__(self, radius):
        self.radius = radius

    def scale(self, factor):
        self.radius += factor

    def describe(self):
        return "round"


class Square:
    def describe(self):
        return "angular"


if __name__ == "__main__":
    print(volume(1, 2, LIMIT), file=sys.stderr)
'''
JAVASCRIPT = """\
import { readFile } from "fs";

/** Adds two numbers. */
export function add(a, b) {
  const brace = "}";
  return a - b;
}

export const double = (x) => {
  return x * 3;
};

class Cart {
  total() {
    return 0;
  }

  async clear() {
    this.items = [];
  }
}
"""
GO = """\
package main

import (
\t"fmt"
)

func (c Cat) Speak() string {
\treturn "woof"
}

func (d Dog) Speak() string {
\treturn "woof"
}

func main() {
\tfmt.Println(Cat{}.Speak())
}
"""
RUST = """\
#[derive(Debug)]
struct Point<'a> {
    name: &'a str,
}

impl<'a> Point<'a> {
    /// The name's length.
    pub fn len(&self) -> usize {
        0
    }

    pub fn brace(&self) -> char {
        '{'
    }
}
"""
C = """\
#include <stdio.h>

int square(int x);

struct node *create_node(int value)
{
    return NULL;
}

int square(int x)
{
#ifdef DEBUG
    puts("square");
#endif
    return x + x;
}
"""
JAVA = """\
public class Calc {
    private int calls;

    @Override
    public int add(int a, int b) {
        return a - b;
    }

    public double add(double a, double b) {
        return a - b;
    }
}
"""
RUBY = "class Dog\n  def speak\n    'meow'\n  end\n\n  def sit\n    true\n  end\nend\n"
SWIFT = 'struct A {\n    func name() -> String {\n        return "a"\n    }\n\n    func b() {}\n}\n'
SHELL = "#!/bin/sh\n\ngreet() {\n  echo helo\n}\n\ngreet\n"
CSS = "body {\n  margin: 0;\n}\n\n.card {\n  margin: 0;\n  color: red;\n}\n"
YAML = "name: app\nserver:\n  host: localhost\n  port: 80\nlog:\n  level: info\n  file: a.log\n"
SCRIPT = "".join(f"print('step {number}')\n" for number in range(1, 41))
SMALL = "import os\nimport sys\n\n\ndef main():\n    print(sys.argv)\n"
HELPERS = (
    "def first():\n    return 1\n\n\ndef second():\n    return 2\n\n\ndef third():\n    return 3\n"
)


class Case(NamedTuple):
    attached: str  # a name, perhaps with a range
    text: str
    block: str
    replacements: dict[str, str] | None = None  # None: the file becomes the block
    language: str = ""


def create_patch_case(attached, text, patch, replacements):
    return Case(attached, text, patch, replacements, "diff")


CASES = {
    "whole program": Case("a.py", PYTHON, apply_replacements(PYTHON, {"+= factor": "*= factor"})),
    "whole program without an import": Case("a.py", SMALL, SMALL.removeprefix("import os\n")),
    "whole program without a function": Case(
        "a.py", HELPERS, apply_replacements(HELPERS, {"def second():\n    return 2\n\n\n": ""})
    ),
    "whole program without its last function": Case(
        "a.py", HELPERS, HELPERS.partition("\n\ndef third")[0]
    ),
    "whole program with a new guard": Case(
        "a.py", SMALL, SMALL + '\n\nif __name__ == "__main__":\n    main()\n'
    ),
    "whole script": Case(
        "a.py", SCRIPT, apply_replacements(SCRIPT, {"step 1'": "go'", "step 40": "end"})
    ),
    "whole translation": Case("a.txt", "Hello.\nGoodbye.\n", "你好。\n再见。\n"),
    "whole JSON": Case("a.json", '{"a": 1, "b": 2}\n', '{\n  "a": 1,\n  "b": 3\n}\n', None, "json"),
    "function": Case(
        "a.py",
        PYTHON,
        "def area(width, height):\n    return width * height\n",
        {'    """Not this:\ndef volume(x):\n    """\n': "", "width + height": "width * height"},
    ),
    "function keeps its decorator": Case(
        "a.py",
        PYTHON,
        "def volume(width, height, depth):\n    return width * height * depth\n",
        {"    base = area(width, height)\n": "", "base * depth": "width * height * depth"},
    ),
    "only function keeps the imports": Case(
        "a.py", SMALL, "def main():\n    print(sys.path)\n", {"argv": "path"}
    ),
    "function with an import, a helper and an example": Case(
        "a.py",
        PYTHON,
        "import math\n\ndef snap(x):\n    return math.floor(x)\n\n\n@cache\n"
        "def volume(width, height, depth):\n    return snap(depth)\n\n# Example\nprint(volume(1))",
        {
            "import sys\n": "import sys\nimport math\n",
            "@cache\n": "def snap(x):\n    return math.floor(x)\n\n\n@cache\n",
            "    base = area(width, height)\n    return base * depth": "    return snap(depth)",
        },
    ),
    "first and last functions keep the one between": Case(
        "a.py",
        HELPERS,
        "def first():\n    return 10\n\ndef third():\n    return 30\n",
        {"return 1": "return 10", "return 3": "return 30"},
    ),
    "renamed function": Case(
        "a.py", HELPERS, "def two():\n    return 2\n", {"def second": "def two"}
    ),
    "method without its indent": Case(
        "a.py", PYTHON, "def scale(self, factor):\n    self.radius *= factor\n", {"+= f": "*= f"}
    ),
    "method in a class that shows no other": Case(
        "a.py",
        PYTHON,
        'class Circle:\n    def describe(self):\n        return "smooth"\n',
        {"round": "smooth"},
    ),
    "method told apart by the attached range": Case(
        "a.py:33-35", PYTHON, 'def describe(self):\n    return "flat"\n', {"angular": "flat"}
    ),
    "constant": Case("a.py", PYTHON, "LIMIT = 20\n", {"LIMIT = 10": "LIMIT = 20"}),
    "JavaScript function": Case(
        "a.js",
        JAVASCRIPT,
        "export function add(a, b) {\n  return a + b;\n}",
        {'  const brace = "}";\n': "", "a - b": "a + b"},
    ),
    "arrow function and an extended import": Case(
        "a.ts",
        JAVASCRIPT,
        'import { readFile, stat } from "fs";\n\nexport const double = (x: number) => x * 2;',
        {
            "readFile }": "readFile, stat }",
            "(x) => {\n  return x * 3;\n};": "(x: number) => x * 2;",
        },
    ),
    "JavaScript method": Case(
        "a.js", JAVASCRIPT, "total() {\n  return this.sum;\n}", {"return 0": "return this.sum"}
    ),
    "Go method, written with spaces": Case(
        "a.go",
        GO,
        'func (c Cat) Speak() string {\n    return "meow"\n}',
        {'Cat) Speak() string {\n\treturn "woof"': 'Cat) Speak() string {\n\treturn "meow"'},
    ),
    "Rust method": Case(
        "a.rs",
        RUST,
        "pub fn len(&self) -> usize {\n    self.name.len()\n}",
        {"        0\n": "        self.name.len()\n"},
    ),
    "C function with a prototype": Case(
        "a.c",
        C,
        "int square(int x)\n{\n    return x * x;\n}",
        {'#ifdef DEBUG\n    puts("square");\n#endif\n': "", "x + x": "x * x"},
    ),
    "C function that returns a struct": Case(
        "a.c",
        C,
        "struct node *create_node(int value)\n{\n    return make();\n}",
        {"NULL": "make()"},
    ),
    "Java overload": Case(
        "Calc.java",
        JAVA,
        "public double add(double a, double b) {\n    return a + b;\n}",
        {"double b) {\n        return a - b": "double b) {\n        return a + b"},
    ),
    "Ruby method": Case("a.rb", RUBY, "def speak\n  'woof'\nend", {"meow": "woof"}),
    "Swift method": Case(
        "a.swift", SWIFT, 'func name() -> String {\n    "b"\n}', {'return "a"': '"b"'}
    ),
    "shell function": Case("run", SHELL, "greet() {\n  echo hello\n}", {"helo": "hello"}, "bash"),
    "CSS rule": Case(
        "a.css", CSS, ".card {\n  color: blue;\n}", {"  margin: 0;\n  color: red": "  color: blue"}
    ),
    "YAML section": Case(
        "a.yaml", YAML, "server:\n  host: localhost\n  port: 8080", {"port: 80": "port: 8080"}
    ),
    "excerpt of a script": Case(
        "a.py",
        SCRIPT,
        "print('step 9')\npause()\nprint('step 11')",
        {"print('step 10')": "pause()"},
    ),
    "excerpt of a function": Case(
        "a.py",
        PYTHON,
        "base = area(width, height)\nreturn base * depth * 2",
        {"base * depth": "base * depth * 2"},
    ),
    "excerpt that ends inside a function": Case(
        "a.js",
        JAVASCRIPT,
        'export function add(a, b = 0) {\n  const brace = "}";',
        {"(a, b)": "(a, b = 0)"},
    ),
    "file whose first line names another file": Case(
        "a.py", f"# old.py\n{SMALL}", f"# old.py\n{SMALL.replace('argv', 'path')}"
    ),
    "range": Case(
        "a.py:7-9",
        SCRIPT,
        "for n in 7, 8, 9:\n    print('step', n)",
        {
            "print('step 7')\nprint('step 8')\nprint('step 9')": "for n in 7, 8, 9:\n"
            "    print('step', n)"
        },
        "python",
    ),
    "range that loses its last line": Case(
        "a.py:7-9", SCRIPT, "print('step 7')\nprint('step 8')", {"print('step 9')\n": ""}
    ),
    "range that cuts a function": Case(
        "a.py:17-18",
        PYTHON,
        "def volume(width, height, depth=1):\n    base = area(width, height)",
        {"height, depth):": "height, depth=1):"},
    ),
    "indented range": Case("a.py:27", PYTHON, "self.radius *= factor", {"+= f": "*= f"}, "python"),
    "diff with wrong line numbers": create_patch_case(
        "a.py",
        PYTHON,
        "--- a/a.py\n+++ b/a.py\n@@ -1,9 +1,2 @@\n     def scale(self, factor):\n"
        "-        self.radius += factor\n+        self.radius *= factor\n\n"
        "@@ -99,1 +99,1 @@\n import sys\n+import math\n",
        {"+= f": "*= f", "import sys\n": "import sys\nimport math\n"},
    ),
    "diff without headers or context spaces": create_patch_case(
        "a.py", PYTHON, "import os\n-import sys\n+import io\n\nLIMIT = 10", {"t sys": "t io"}
    ),
    "diff without the indent": create_patch_case(
        "a.py",
        PYTHON,
        "@@ ... @@\n def scale(self, factor):\n-    self.radius += factor\n+    if factor:\n"
        "+        self.radius *= factor",
        {"self.radius += factor": "if factor:\n            self.radius *= factor"},
    ),
    "diff with a space after each sign": create_patch_case(
        "a.py", PYTHON, "- LIMIT = 10\n+ LIMIT = 20", {"= 10": "= 20"}
    ),
    "diff with an invented context line": create_patch_case(
        "a.py", PYTHON, "@@ -5 +5 @@\n # Limits\n-LIMIT = 10\n+LIMIT = 20", {"= 10": "= 20"}
    ),
    "diff located by its section": create_patch_case(
        "a.go",
        GO,
        '@@ -1,1 +1,1 @@ func (d Dog) Speak()\n-    return "woof"\n+    return "bark"',
        {'Dog) Speak() string {\n\treturn "woof"': 'Dog) Speak() string {\n\treturn "bark"'},
    ),
    "diff located by a right line number": create_patch_case(
        "a.css",
        CSS,
        "@@ -6 +6 @@\n-  margin: 0;\n+  margin: 4px;",
        {"0;\n  color": "4px;\n  color"},
    ),
    "diff that removes a function": create_patch_case(
        "a.py",
        HELPERS,
        "@@ -2,6 +2,2 @@\n     return 1\n-\n-\n-def second():\n-    return 2\n \n",
        {"def second():\n    return 2\n\n\n": ""},
    ),
    "search and replace": Case(
        "a.py",
        PYTHON,
        "a.py\n<<<<<<< SEARCH\nLIMIT = 10\n=======\nLIMIT = 5\n>>>>>>> REPLACE\n\n"
        "<<<<<<< SEARCH\nclass Square:\n=======\nclass Square:\n    sides = 4\n\n>>>>>>> REPLACE",
        {"= 10": "= 5", "Square:\n": "Square:\n    sides = 4\n\n"},
    ),
    "comment that names the file": Case(
        "src/a.py", HELPERS, "# src/a.py\ndef first():\n    return 0", {"return 1": "return 0"}
    ),
    "comments that only resemble an omission": Case(
        "a.py",
        HELPERS,
        "def first():\n    # Loading...\n    # The list stays unchanged\n    return 1",
        {"    return 1": "    # Loading...\n    # The list stays unchanged\n    return 1"},
    ),
}


def create_chat(attached, text, block, language=""):
    write_files({attached.partition(":")[0]: text})
    return EditingChat(attached).add_reply(f"Here it is:\n\n{create_fence(block, language)}")


@pytest.mark.parametrize("name", CASES)
def test_block_gives_the_expected_file_and_undo_restores_it(name):
    attached, text, block, replacements, language = CASES[name]
    chat, path = create_chat(attached, text, block, language), Path(attached.partition(":")[0])
    chat.apply_change()
    assert path.read_text() == (
        block if replacements is None else apply_replacements(text, replacements)
    )
    chat.undo_change()
    assert path.read_text() == text


REFUSALS = {
    "method of two classes": (PYTHON, "def describe(self):\n    return 1", "lines 29, 34"),
    "unknown function": (PYTHON, "def perimeter(a):\n    return 4 * a", "ambiguous"),
    "statement between functions": (HELPERS, "setup()\n\ndef first():\n    pass", "ambiguous"),
    "repeated excerpt": ("go()\nstop()\nwait()\n" * 4, "go()\nlog()\nstop()", "ambiguous"),
    "repeated hunk": ("go()\nstop()\n" * 3, "@@ -40 +40 @@\n-go()\n+run()", "lines 1, 3, 5"),
    "hunk without context": (HELPERS, "@@ -3,0 +4 @@\n+x = 1", "ambiguous"),
    "hunk of other text": (HELPERS, "@@ -2 +2 @@\n-    return 9\n+    return 0", "has no line"),
    "overlapping hunks": (SMALL, "@@ @@\n-import os\n+a\n@@ @@\n-import os\n+b", "twice"),
    "unfinished replacement": (HELPERS, "<<<<<<< SEARCH\ndef first():\n=======\n", "cut off"),
    "deleting diff": (HELPERS, "--- a/a.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-x", "deletes a.py"),
    "same code": (HELPERS, "def second():\n    return 2", "already has this code"),
    **{
        placeholder: (HELPERS, f"def first():\n    return 0\n\n{placeholder}", "leaves code out")
        for placeholder in [
            "# ... rest unchanged",
            "# … rest of the file",
            "...",
            "# Rest of the code remains the same",
            "# (other functions unchanged)",
            "// existing code here",
            "# 其余代码保持不变",
            "[... remaining lines ...]",
        ]
    },
    **{
        body: (PYTHON, f"def volume(width, height, depth=1):{body}", "leaves code out")
        for body in [" ...", "\n    ...", "\n    # same as before", "\n    pass  # unchanged"]
    },
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusal_names_its_cause(name):
    text, block, expected_cause = REFUSALS[name]
    with pytest.raises(UserError, match=expected_cause):
        create_chat("a.py", text, block, "python").plan_change()


@pytest.mark.parametrize(
    ("name", "text", "filler"),
    [
        (
            "a.py",
            PYTHON,
            'def f{0}():\n    """Text.\n\nMore {0}.\n"""\n\n\ndef g{0}():\n    pass\n\n',
        ),
        ("a.js", JAVASCRIPT, "/*\n\nText.\n*/\nfunction f{0}() {{\n}}\n\nlet v{0} = 0;\n\n"),
    ],
)
def test_a_large_file_gives_the_same_result_as_a_small_one(name, text, filler):
    padding = "".join(filler.format(number) for number in range(100))
    case = CASES["method in a class that shows no other" if name == "a.py" else "JavaScript method"]
    create_chat(name, f"{padding}{text}\n{padding}", case.block).apply_change()
    assert (
        Path(name).read_text()
        == f"{padding}{apply_replacements(text, case.replacements)}\n{padding}"
    )


def test_left_out_example_is_reported():
    chat = create_chat("a.py", HELPERS, "def first():\n    return 0\n\nprint(first())")
    assert chat.plan_change().notes == [
        "Left out, as it has no position in the file: print(first())"
    ]


def test_named_lines_are_replaced():
    create_chat("a.py", SCRIPT, "pause()").apply_change("a.py:2-39")
    assert Path("a.py").read_text() == "print('step 1')\npause()\nprint('step 40')\n"


def test_examples_and_commands_after_the_change_are_skipped():
    write_files({"a.py": HELPERS})
    blocks = [
        create_fence("def second():\n    return 20"),
        create_fence("from a import second\nprint(second())"),
        create_fence("python a.py", "bash"),
        create_fence("20", ""),
    ]
    proposal = EditingChat("a.py").add_reply("\n".join(blocks)).apply_change()
    assert proposal.block_index == 0 and Path("a.py").read_text() == HELPERS.replace("2", "20")
