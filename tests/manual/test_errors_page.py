"""Each example of docs/errors.md fails with the message that the page quotes, and its fix works."""

import builtins
import os
import re
import runpy
import textwrap
from pathlib import Path
from unittest import mock

import pytest

import tilewright

PAGE = (Path(__file__).parents[2] / "docs" / "errors.md").read_text(encoding="utf-8")
SCRIPT = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
EXAMPLES = re.findall(r"### ([^\n]*)\n\n```diff\n(.*?)```\n```text\n(.*?)```", PAGE, re.DOTALL)


def run(diff, without):
    code = "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != without)
    is_call = re.search(r"kernel\(|compile\(|exec\(", code)
    script = SCRIPT + code if is_call else SCRIPT.replace("        ...\n", textwrap.indent(code, " " * 8))
    Path("kernel.py").write_text(script, encoding="utf-8")
    with mock.patch.dict(os.environ, TILEWRIGHT_CHIP="A2"):
        runpy.run_path("kernel.py")


def test_no_example_is_missed():
    assert len(EXAMPLES) == PAGE.count("```diff") == PAGE.count("\n### ")


@pytest.mark.parametrize(("diff", "message"), [pytest.param(*rest, id=title) for title, *rest in EXAMPLES])
def test_the_message_and_the_fix(diff, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = message.partition(":")[0]
    with pytest.raises(getattr(tilewright, kind, None) or getattr(builtins, kind)) as caught:
        run(diff, without="+")
    lines = (re.escape(line).replace(re.escape("..."), ".*") for line in message.splitlines())
    assert re.match("\n(?:.*\n)*?".join(f"{line}$" for line in lines), f"{kind}: {caught.value}", re.MULTILINE)
    run(diff, without="-")
