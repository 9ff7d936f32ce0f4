"""Renders the README's images from the real window. The replies are scripted; no model runs."""

import asyncio
import contextlib
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

from mlxchat.backends.base import BackendCapabilities, Generation
from mlxchat.core.chat import Usage
from mlxchat.core.events import AnswerDelta, AnswerPreview, ModelInfo, ReasoningDelta, ReplyFinished
from mlxchat.core.token_estimate import estimate_tokens
from tests.support.app import open_window

ASSETS_DIRECTORY = Path(__file__).parents[1] / "assets"
WINDOW_TITLE = "mlxchat, with a scripted reply"
FONT_FAMILIES = "Menlo, 'DejaVu Sans Mono', Consolas"
MODEL_NAME = "scripted-demo"

MATH_QUESTION = "Solve 2x + 3y = 12 and x - y = 1. How far is the solution from the origin?"
MATH_REPLY = r"""The second equation gives x = y + 1, so the first becomes 5y + 2 = 12.
Then y = 2 and x = 3. Check: 6 + 6 = 12, and 3 - 2 = 1. The distance is the root of 9 + 4.
</think>Write the system as \(Av = b\):

\[\begin{pmatrix} 2 & 3 \\ 1 & -1 \end{pmatrix} \begin{pmatrix} x \\ y \end{pmatrix}
= \begin{pmatrix} 12 \\ 1 \end{pmatrix}\]

Since \(\det A = -5 \neq 0\), there is **exactly one** solution:

\[\begin{aligned} x &= \frac{12 + 3}{5} = 3 \\ y &= x - 1 = 2 \end{aligned}\]

Its distance from the origin is

\[d = \sqrt{x^2 + y^2} = \boxed{\sqrt{13} \approx 3.61}\]"""

CODE_FILE = "def median(values):\n    values.sort()\n    return values[len(values) // 2]\n"
CODE_QUESTION = "What is wrong with this median?"
CODE_REPLY = """It sorts the list, then takes the item in the middle. For [3, 1, 2] that gives 2, \
which is right.

Now an even count: [1, 2, 3, 4] gives 3, but the median is 2.5. The two middle items must be \
averaged.

Wait, sort() works in place, so the caller's list is reordered too. sorted() avoids that.

And an empty list raises IndexError, which says little. Three faults, then.
</think>Three things:

1. An **even** count needs the mean of the middle two.
2. `values.sort()` reorders the caller's list.
3. An empty list raises a bare `IndexError`.

```python
def median(values):
    if not values:
        raise ValueError("no values")
    ordered = sorted(values)
    half, odd = divmod(len(ordered), 2)
    if odd:
        return ordered[half]
    return (ordered[half - 1] + ordered[half]) / 2
```"""


PREVIEW_QUESTION = "What is the chance that two dice add up to 8?"
PREVIEW_REASONING = r"""There are \(6^2 = 36\) equally likely pairs. The sum is 8 in five of them.

They are (2,6), (3,5), (4,4), (5,3) and (6,2).

Wait, let me check that (4,4) counts only once. It does, since the pair is the same either way.
"""


class ScriptedBackend:
    """Replies with `reply`: reasoning, `</think>` and an answer. With `preview`, it never ends."""

    capabilities = BackendCapabilities()

    def __init__(self, reply, preview=None):
        self._reasoning, _, self._answer = reply.partition("</think>")
        self._preview = preview

    async def load(self, on_progress):
        return ModelInfo(MODEL_NAME, MODEL_NAME, 32768)

    def generate(self, request):
        return Generation(self._generate_events(request), lambda accept_preview: None)

    async def count_tokens(self, text):
        return estimate_tokens(text)

    async def count_prompt_tokens(self, request):
        return sum(estimate_tokens(message["content"]) for message in request.messages)

    def prefetch(self, request):
        pass

    async def close(self, *, unload=False):
        pass

    async def _generate_events(self, request):
        reasoning_tokens = estimate_tokens(self._reasoning)
        yield ReasoningDelta(self._reasoning, reasoning_tokens)
        if self._preview:
            yield AnswerPreview(self._preview)
            await asyncio.Future()
        yield AnswerDelta(self._answer, answer_tokens := estimate_tokens(self._answer))
        prompt_tokens = estimate_tokens(request.messages[-1]["content"])
        usage = Usage(prompt_tokens, 0, reasoning_tokens + answer_tokens, reasoning_tokens)
        yield ReplyFinished("stop", usage)


@contextlib.asynccontextmanager
async def open_scripted_window(backend, size, theme):
    with mock.patch("mlxchat.session.backend_manager._create_backend", return_value=backend):
        async with open_window(size, model=MODEL_NAME) as window:
            window.app.theme = theme
            await window.wait_for_model()
            yield window


async def save_screenshot(window, name):
    window.app.screen.refresh()  # `wait_for_text` renders a dialog without the chat behind it
    await window.pilot.pause()
    svg = window.app.export_screenshot(title=WINDOW_TITLE)
    # GitHub lets an image fetch no font, so it names fonts that readers have.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = re.sub(r"terminal-\d+", "terminal", svg.replace("Fira Code", FONT_FAMILIES))
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)  # librsvg strips indents otherwise
    (ASSETS_DIRECTORY / f"{name}.svg").write_text(svg)
    print(f"assets/{name}.svg")


async def render_images():
    async with open_scripted_window(ScriptedBackend(MATH_REPLY), (92, 27), "dark") as window:
        await window.send_message(MATH_QUESTION)
        await save_screenshot(window, "math")

    Path("median.py").write_text(CODE_FILE)
    async with open_scripted_window(ScriptedBackend(CODE_REPLY), (116, 27), "light") as window:
        window.press_keys("ctrl+t", *"/attach median.py", "enter")
        await window.send_message(CODE_QUESTION)
        await save_screenshot(window, "thinking")

    async with open_scripted_window(ScriptedBackend(CODE_REPLY), (80, 24), "dark") as window:
        window.submit_line("/attach median.py")
        await window.send_message(CODE_QUESTION)
        window.submit_line("/apply")
        await window.wait_for_text("y yes", "no values")
        await save_screenshot(window, "apply")

    backend = ScriptedBackend(PREVIEW_REASONING, preview=r"\frac{5}{36}")
    async with open_scripted_window(backend, (92, 14), "dark") as window:
        window.submit_line(PREVIEW_QUESTION)
        await window.wait_for_text("Answer so far")
        await save_screenshot(window, "preview")


def main():
    ASSETS_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["MLXCHAT_HOME"] = directory
        os.environ.pop("NO_COLOR", None)
        asyncio.run(render_images())


if __name__ == "__main__":
    main()
