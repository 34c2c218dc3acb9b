"""Turning Ascend C's extensions of C++ into plain C++, with every line keeping its number.

`__global__ __mix__(1, 2) void k(...) {` becomes `void k(...) { if (::tw::announce(1, 2)) return;`, and
`k<T><<<n, l2, stream>>>(a, b)` becomes `::tw::Launcher(n, l2, stream)([=](auto... a) { k<T>(a...); }, a, b)`.
Statements that compute also get a call that tells the timer so; see `scalar_work`.
A `__simd_vf__` function opens a `tw::reg::Function`, and the test of each loop in it goes through `tw::reg::loop_test`.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

from tilewright import cache
from tilewright.chips import Chip
from tilewright.errors import ToolchainError
from tilewright.simulator.scalar_work import charges
from tilewright.simulator.toolchain import COMMON_FLAGS, INCLUDE

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bR"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'|^\# \d[^\n]*""",
    re.DOTALL | re.MULTILINE,
)
_QUALIFIER = re.compile(r"\b(?:__global__|__cube__|__vector__|__mix__\s*\(([^()]*)\))(?!\w)")
_TASK_TYPE = re.compile(r"\bKERNEL_TASK_TYPE_DEFAULT\s*\(\s*KERNEL_TYPE_(\w+)\s*\)")
_SIDES = re.compile(
    r"\[\s*(?:host\s*,\s*aicore|aicore\s*,\s*host)\s*\]|\[\s*aicore\s*\](?=\s*[\w~])|\b__(?:host_)?aicore__\b"
)
_REGISTER_CODE = re.compile(r"\b__(simd_vf|simd_callee|VEC_SCOPE)__\b")
_REGISTER_API = re.compile(rf"{_REGISTER_CODE.pattern}|\b(?:MicroAPI|Reg\s*::|AscendC\s*::\s*Reg|VECTOR_REG_WIDTH)\b")
_OPENINGS = {"simd_vf": " ::tw::reg::Function tw_function; if (!tw_function) return;"}
_IN_PLACE = {"VEC_SCOPE": "if (::tw::reg::Function tw_function{})"}
REGISTERS = "TW_REGISTERS"  # brings in the register API, which other kernels need not wait for
_CORES = {
    "__cube__": "1, 0",
    "__vector__": "0, 1",
    "AIC_ONLY": "1, 0",
    "AIV_ONLY": "0, 1",
    "MIX_AIC_1_0": "1, 0",
    "MIX_AIV_1_0": "0, 1",
    "MIX_AIC_1_1": "1, 1",
    "MIX_AIC_1_2": "1, 2",
}
_UNSTATED = "0, 0"
_CORE_VERSIONS = {2201: 220, 3510: 310}

_Edit = tuple[int, int, str]


def kernel_flags(chip: Chip) -> list[str]:
    """The flags that Ascend C for `chip` is compiled with."""
    return [
        *COMMON_FLAGS,
        "-O1",
        "-w",  # the host's warnings say nothing of what the vendor's compiler would think of the source
        "-fwrapv",
        "-fvisibility-inlines-hidden",
        f"-D__NPU_ARCH__={chip.arch}",
        f"-D__CCE_AICORE__={_CORE_VERSIONS[chip.arch]}",
        f"-I{INCLUDE}",
    ]


def uses_registers(source: str) -> bool:
    return _REGISTER_API.search(source) is not None


def to_cpp(source: str) -> str:
    """The source as C++ for our headers. No qualifier or launch may be hidden in a macro."""
    return opening(source) + rewritten(source)


def opening(source: str) -> str:
    """What must come before our headers in a file that holds the source."""
    return f"#define {REGISTERS}\n#line 1\n" if uses_registers(source) else ""


def rewritten(source: str) -> str:
    """The source with its qualifiers and launches rewritten."""
    code = _NOT_CODE.sub(lambda match: _blank(match[0]), source)
    pieces, done = [], 0
    edits = [
        *_kernel_edits(code),
        *_launch_edits(code),
        *sorted(_register_edits(code)),
        *((at, at, text) for at, text in charges(source)),
    ]
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [source[done:start], replacement]
        done = end
    return "".join([*pieces, source[done:]])


@functools.cache
def translation_key() -> str:
    """Changes with the way that `to_cpp` works."""
    files = [Path(__file__), *sorted(Path(__file__).with_name("scalar_work").glob("*.py"))]
    return cache.key(*(file.read_bytes() for file in files))


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _matching(code: str, start: int, brackets: str) -> int:
    """Where the bracket at `start` closes, or opens if it is the second of `brackets`."""
    step = 1 if code[start] == brackets[0] else -1
    depth = 0
    for at in range(start, len(code) if step > 0 else -1, step):
        if code[at] in brackets:
            depth += 1 if code[at] == code[start] else -1
            if depth == 0:
                return at
    raise ToolchainError(f"nothing matches the {code[start]!r} in {code[max(start - 60, 0) : start + 1].strip()!r}")


def _kernel_edits(code: str) -> list[_Edit]:
    code_only = re.sub(r"(?m)^[ \t]*#.*", lambda line: _blank(line[0]), code)
    edits = [(*match.span(), _blank(match[0])) for match in (*_TASK_TYPE.finditer(code), *_SIDES.finditer(code_only))]
    kernels: dict[int, str] = {}
    for match in _QUALIFIER.finditer(code):
        edits.append((*match.span(), _blank(match[0])))
        end = re.compile(r"[;{]").search(code, match.end())
        if end and end[0] == "{":
            stated = " ".join(match[1].split()) if match[1] else _CORES.get(match[0])
            kernels[end.start()] = stated or kernels.get(end.start(), _UNSTATED)
    for body, cores in kernels.items():
        if cores == _UNSTATED and (task := _TASK_TYPE.search(code, body, _matching(code, body, "{}"))):
            if task[1] not in _CORES:
                raise ToolchainError(f"the simulator has no kernel type KERNEL_TYPE_{task[1]}")
            cores = _CORES[task[1]]
        edits.append((body + 1, body + 1, f" if (::tw::announce({cores})) return;"))
    return edits


def _register_edits(code: str) -> set[_Edit]:
    edits = set()
    for match in _REGISTER_CODE.finditer(code):
        edits.add((*match.span(), _IN_PLACE.get(match[1], "")))
        body = re.compile(r"[;{]").search(code, match.end())
        if not body or body[0] == ";":
            continue
        edits.add((body.end(), body.end(), _OPENINGS.get(match[1], "")))
        for loop in re.compile(r"\bfor\s*\(").finditer(code, body.end(), _matching(code, body.start(), "{}")):
            head = code[loop.end() : _matching(code, loop.end() - 1, "()")].split(";")
            if len(head) == 3 and head[1].strip():
                start = loop.end() + len(head[0]) + 1
                edits |= {(start, start, "::tw::reg::loop_test("), (start + len(head[1]), start + len(head[1]), ")")}
    return edits


def _launch_edits(code: str) -> list[_Edit]:
    edits = []
    for match in re.finditer(r"<<<([^;]*?)>>>\s*\((?=(\s*\))?)", code):
        start = _callee_start(code, match.start())
        kernel = code[start : match.start()]
        lines = "\n" * code.count("\n", match.end(1), match.end())
        call = f"::tw::Launcher({match[1]})([=](auto... tw_arguments) {{ {kernel}(tw_arguments...); }}{lines}"
        edits.append((start, match.end(), call if match[2] else f"{call}, "))
    return edits


def _callee_start(code: str, end: int) -> int:
    """Where the name that ends at `end` starts, with its scopes and template arguments."""
    at = end
    while True:
        while at and code[at - 1].isspace():
            at -= 1
        if code[at - 1 : at] == ">":
            at = _matching(code, at - 1, "<>")
            continue
        while at and (code[at - 1].isalnum() or code[at - 1] == "_"):
            at -= 1
        if code[at - 2 : at] != "::":
            return at
        at -= 2
        if not (code[at - 1].isalnum() or code[at - 1] in "_>"):
            return at
