"""Writes names.md from the names and docstrings of `tilewright.language`."""

import inspect
from pathlib import Path

import tilewright.language as T
from tilewright.frontend.reporting import usage
from tilewright.frontend.scalars import ScalarType
from tilewright.language.hints import KEYWORDS
from tilewright.language.refusals import REFUSED

PAGE = Path(__file__).with_name("names.md")
HEAD = """# Names of the language

This page lists everything that `import tilewright.language as T` provides. The [language reference](language.md)
explains the rules that these operations share.

<!-- This page is written by docs/list_names.py. -->"""
SECTIONS = {
    "structure": "Kernels and loops",
    "references": "Macro parameters",
    "objects": "Objects in kernels",
    "memory": "Memory",
    "copies": "Moving tiles",
    "atomics": "Atomics",
    "matrix": "Matrix multiplication and reductions",
    "functions": "Scalar functions",
    "vectors": "Short vectors",
    "cuda": "CUDA's library",
    "arithmetic": "Element-wise operations on tiles",
    "packed": "Masks, gathers, sorts and strided instructions",
    "sync": "Synchronisation and printing",
    "hints": "Hints for a GPU",
}


def render():
    spellings = {}
    for prefix, module in (("T.", T), ("T.tile.", T.tile)):
        for name, value in vars(module).items():
            if callable(value) and not name.startswith("_") and not isinstance(value, str):
                spellings.setdefault(inspect.unwrap(value), []).append(prefix + name)
    lines = [HEAD]
    for section, title in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Name | Meaning |", "|---|---|"]
        for value, (first, *others) in spellings.items():
            if value.__module__.rpartition(".")[2] == section and value is not ScalarType:
                also = "".join(f", `{name}`" for name in others)
                called = usage(first, value) if inspect.isfunction(value) else first
                lines.append(f"| `{called}`{also} | {' '.join(value.__doc__.split())} |")
    lines += ["", "## Keywords that have no effect", "", "| Function | Keywords |", "|---|---|"]
    lines += [f"| `T.{name}` | {', '.join(f'`{word}`' for word in words)} |" for name, words in KEYWORDS.items()]
    lines += ["", "## Refused", "", "| Names that start with | Reason |", "|---|---|"]
    for prefixes, reason in REFUSED.items():
        lines.append(f"| {', '.join(f'`T.{prefix}`' for prefix in prefixes)} | {reason[0].upper()}{reason[1:]} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
