"""Synthetic text for the repetition detectors: loops, and inherently repetitive text."""

import inspect
import itertools
import random
import re
import statistics

_WORDS = sorted(set(re.findall(r"[a-z]{3,}", inspect.getdoc(statistics))))


def create_sentences(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(_WORDS, k=12)).capitalize() + ". " for _ in range(count)]


def _generate_lines(format_line):
    """About 120,000 characters, which is longer than any threshold."""
    lines, size = [], 0
    while size < 120_000:
        lines.append(format_line(len(lines) + 1))
        size += len(lines[-1])
    return "".join(lines)


def _repeat_randomly(choices):
    rng = random.Random(0)
    return _generate_lines(lambda _: rng.choice(choices))


SHORT_LOOPS = {
    "a sentence": _repeat_randomly(["Let me recount the legs. "]),
    "a word": _repeat_randomly(["Wait, "]),
    "one letter": _repeat_randomly(["a"]),
    "one mark": _repeat_randomly(["!"]),
    "a decimal": _repeat_randomly(["142857"]),
    "zeros on one line": _repeat_randomly(["0, "]),
    "an equation": _repeat_randomly(["2 * (3 + 4) - 5 + 1 = 10\n"]),
    "a line of code": "```python\n" + _repeat_randomly(["    total += step\n"]),
    "a table row": _repeat_randomly(["| apple | red | 3 |\n"]),
    "Chinese": _repeat_randomly(["等等，我需要再检查一遍这个结果。"]),
    "emoji": _repeat_randomly(["🤔💭"]),
    "a paragraph": _repeat_randomly(["".join(create_sentences(8, seed=1)) + "\n\n"]),
}

OTHER_LOOPS = {
    "a counter": _generate_lines(
        lambda n: f"Let me try n = {n}. That gives {n * n}, which is not it. "
    ),
    "numbered steps": _generate_lines(lambda n: f"{n}. Check the sum of the digits again.\n"),
    "a Chinese counter": _generate_lines(
        lambda n: f"再试试第{n}种情况，得到{3 * n + 1}，还是不对。\n"
    ),
    "a search in symbols": _generate_lines(lambda n: f"x={n}: {n}^2+1={n * n + 1}, no.\n"),
    "a growing phrase": _generate_lines(lambda n: f"What about a list{' of lists' * n}? Yes.\n\n"),
    "changing openers": _repeat_randomly(
        [f"{word}, maybe the base case is wrong. " for word in ("Wait", "Hmm", "So", "But")]
    ),
    "sentences in any order": _repeat_randomly(create_sentences(8, seed=2)),
    "a period of 60 sentences": _repeat_randomly(["".join(create_sentences(60, seed=3))]),
    "a period of 200 sentences": _repeat_randomly(["".join(create_sentences(200, seed=4))]),
}


def _format_fizzbuzz(n):
    return "Fizz" * (n % 3 == 0) + "Buzz" * (n % 5 == 0) or str(n)


def _create_test_source(n):
    return (
        f"def test_total_{n}(self):\n"
        '    """The total must match the sum of the items in the cart."""\n'
        "    cart = Cart(owner=self.user, currency='EUR')\n"
        f"    cart.add(Item(price={n}, count=2))\n"
        f"    self.assertEqual(cart.total(), {2 * n})\n"
        "    self.assertFalse(cart.is_empty())\n\n"
    )


def _create_revisions(program, fence="```"):
    drafts = [program, program.replace("data", "rows", 1), program.replace("def ", "def _", 1)]
    return "\nWait, that has a mistake.\n\n".join(f"{fence}\n{d}{fence}\n" for d in drafts)


_PROGRAM = inspect.getsource(statistics.NormalDist)[:9000] + "\n"
_PAIRS = list(itertools.product(range(1, 21), repeat=2))

INHERENTLY_REPETITIVE = {
    "a times table of 40 rows": "".join(f"| 7 × {n} | {7 * n} |\n" for n in range(1, 41)),
    "a times table to 20 × 20": "".join(f"{a} × {b} = {a * b}\n" for a, b in _PAIRS),
    "a times table in words": "".join(f"{a} times {b} equals {a * b}.\n" for a, b in _PAIRS),
    "a Chinese times table": "".join(f"{a}乘以{b}等于{a * b}\n" for a, b in _PAIRS),
    "a table of 300 rows": "".join(f"| {n} | not yet in stock | {n % 7} |\n" for n in range(300)),
    "a 64 × 64 zero matrix": ("[" + ", ".join("0" * 64) + "],\n") * 64,
    "a 30 × 30 identity in LaTeX": "".join(
        " & ".join(str(int(i == j)) for j in range(30)) + " \\\\\n" for i in range(30)
    ),
    "an empty 40 × 40 board": (" ".join("." * 40) + "\n") * 40,
    "FizzBuzz to 1,000": "\n".join(map(_format_fizzbuzz, range(1, 1001))),
    "counting to 1,000": ", ".join(map(str, range(1, 1001))),
    "a list of 100 sentences": "".join(f"- The square of {n} is {n * n}.\n" for n in range(100)),
    "200 JSON records": "".join(
        f'  {{"id": {n}, "name": "user{n}", "active": true, "roles": []}},\n' for n in range(200)
    ),
    "80 similar tests": "```python\n" + "".join(map(_create_test_source, range(80))) + "```",
    "a program revised twice": _create_revisions(_PROGRAM),
    "the same without fences": _create_revisions(_PROGRAM, fence=""),
    "25 similar tests revised twice": _create_revisions(
        "".join(map(_create_test_source, range(25)))
    ),
}

# An answer is stopped only for these.
PROSE_LOOPS = {
    "a sentence": SHORT_LOOPS["a sentence"],
    "a sentence on each line": _repeat_randomly(["I don't know what you mean, sorry.\n"]),
    "a sentence without punctuation": _repeat_randomly(["and then it goes on "]),
    "a one-word sentence": _repeat_randomly(["No. "]),
    "a word": _repeat_randomly(["very "]),
    "a word and a comma": SHORT_LOOPS["a word"],
    "a long word on each line": _repeat_randomly(["Congratulations\n"]),
    "two words": _repeat_randomly(["of the "]),
    "a Chinese character": _repeat_randomly(["哈"]),
    "a sentence with math": _repeat_randomly(["So the answer is \\(x = \\boxed{5}\\).\n\n"]),
    "a bullet": _repeat_randomly(["- **Note:** check the sum again\n"]),
    "numbered steps": OTHER_LOOPS["numbered steps"],
    "Chinese": SHORT_LOOPS["Chinese"],
    "a paragraph": SHORT_LOOPS["a paragraph"],
    "a sentence after code": "```\nx = 1\n```\n" + SHORT_LOOPS["a sentence"],
}

DATA_LOOPS = {
    "a C array": "char a[] = {\n" + _repeat_randomly(["    " + "0x00, " * 12 + "\n"]),
    "a CSV": _generate_lines(lambda n: f"{n},not yet in stock,0\n"),
    "a CSV of equal rows": _repeat_randomly(["Ann Lee,This is a sample row.,0\n"]),
    "a Chinese CSV": _repeat_randomly(["张三,北京市海淀区,0\n"]),
    "a TSV": _repeat_randomly(["not yet in stock\t0\n"]),
    "a table": _repeat_randomly(["| This item is not in stock. | 0 |\n"]),
    "JSON lines": _repeat_randomly(['{"text": "This is a sample row."}\n']),
    "SQL": _repeat_randomly(["insert into notes values (null);\n"]),
    "code without a fence": _repeat_randomly(['print("This is the same line.")\n']),
    "comments in a fence": "```python\n" + _repeat_randomly(["# This is the same line.\n"]),
    "a matrix": _repeat_randomly(["0 & " * 29 + "0 \\\\\n"]),
    "a decimal": SHORT_LOOPS["a decimal"],
    "base64": _repeat_randomly(["A" * 76 + "\n"]),
    "base64 on one line": _repeat_randomly(["QUJDRGVmZ2g/"]),
    "a hex dump": _repeat_randomly(["de ad be ef "]),
    "DNA": _repeat_randomly(["gattaca acgt ttagggt "]),
    "a column of labels": _repeat_randomly(["spam\n", "ham\n"]),
    "a CSV of words": _repeat_randomly(["yes,yes,no\n"]),
    "a board": _repeat_randomly(["x o x o x o\n"]),
    "base64 without digits": _repeat_randomly(["YWJj"]),
    "null values": _repeat_randomly(["None, "]),
    "squares in words": _generate_lines(lambda n: f"- The square of {n} is {n * n}.\n"),
}
