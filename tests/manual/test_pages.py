"""The code of the README and of the manual runs, and their links lead somewhere.

A page whose blocks are excerpts has a file in `settings/` that gives them their surroundings and checks their results.
"""

import os
import re
import runpy
import shlex
import textwrap
from pathlib import Path

import pytest

from tilewright.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def script_of(page):
    """The page's blocks one after another, or each in the place of the next `BLOCK` of its setting."""
    setting, pending = Path(__file__).with_name("settings") / f"{page.name.split('.')[0]}.txt", blocks(page, "python")
    text = setting.read_text() if setting.exists() else "BLOCK\n" * len(pending)
    text = re.sub(r"^( *)BLOCK$", lambda found: textwrap.indent(pending.pop(0), found[1]), text, flags=re.MULTILINE)
    assert not pending, f"{setting} has no place for a block"
    return text


# The page of errors, whose blocks must fail, has a test of its own.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.stem != "errors"], ids=lambda page: page.name
)
def test_the_python_runs(page, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "page.py").write_text(text := script_of(page), encoding="utf-8")
    if "torch_npu" in text:
        command("run", script)
    else:
        runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize(("name", "made"), [("deployment", "matmul/libmatmul.so"), ("graph-engine", "add/run.sh")])
def test_the_command_makes_what_the_page_says(name, made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink(ROOT / "examples", "examples")
    words = shlex.split(blocks(ROOT / "docs" / f"{name}.md", "sh")[0].splitlines()[0])
    assert words[0] == "tilewright" and not main(words[1:])
    assert (tmp_path / "build" / made).exists()


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_two_readmes_show_the_same_kernel_and_figures():
    english, chinese = (ROOT / "README.md", ROOT / "README.zh.md")

    def facts(page):
        code = [re.sub(r" *#.*", "", block) for language in ("sh", "python") for block in blocks(page, language)]
        text = page.read_text(encoding="utf-8")
        return code, sorted(re.findall(r"\d+\.\d+", text)), re.findall(r"\]\((docs/[^)]*)\)", text)

    assert facts(english) == facts(chinese)


def test_the_two_tutorials_show_the_same_code():
    assert blocks(ROOT / "docs" / "tutorial.md", "python") == blocks(ROOT / "docs" / "tutorial.zh.md", "python")
