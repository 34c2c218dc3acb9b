"""Run element-wise expressions on awkward values, on the simulator against the reference interpreter.

python -m fuzz.arithmetic FIRST COUNT           kernels of random expressions, one for each seed
python -m fuzz.arithmetic --table [FIRST COUNT] every operation and cast, in every type, by every route

Both need `src` and `tests` on the path.
"""

import argparse
import functools
import re
import sys

import ml_dtypes
import numpy as np
from fuzz.building import build
from fuzz.expressions import COLUMNS, EITHER_ZERO, FLOATS, ROWS, numpy_type, operands, random_cases, table_cases

import tilewright

CHIPS = ("A2", "950")
_PER_KERNEL = 24
_RIGHTLY_REFUSED = re.compile("Division by zero|A shift count cannot be negative")  # where that is a constant
_OPERAND = re.compile(r"\b([abcds])_([a-z]+\d*)\b")


def _statement(case, out, rows):
    def spelt(**forms):
        return _OPERAND.sub(lambda name: name[0] + forms.get(name[1], ""), case.text)

    if case.route == "region":
        return [f"T.fill({out}, 1)", case.text.replace("out", out)]
    if case.route == "tile":
        return [spelt(**dict.fromkeys("abc", f"[0:{rows}, :]")).replace("out", f"{out}[0:{rows}, :]")]
    both, by_row = dict.fromkeys("abc", "[i, j]"), {"a": "[i, j]", "b": "[i, 0]", "c": "[i, j]"}
    loops, forms = {
        "parallel": ([f"for i, j in T.Parallel({rows}, {COLUMNS}):"], both),
        "by row": ([f"for i, j in T.Parallel({rows}, {COLUMNS}):"], by_row),
        "number": ([f"for i in T.serial({rows}):", f" for j in T.Parallel({COLUMNS}):"], by_row),
        "scalar": ([f"for i, j in T.grid({rows}, {COLUMNS}):"], both),
    }[case.route]
    return [*loops, f"  {out}[i, j] = {spelt(**forms)}"]


def _rows(case):
    """`b` differs from row to row, so it needs them all. The scalar route takes the interpreter long."""
    return 4 if case.route == "scalar" and "b_" not in case.text else ROWS


def source(cases):
    """The kernel's text and its inputs, by name. After them it takes one tensor for each case."""
    names = sorted({name for case in cases for name in _OPERAND.findall(case.text)})
    inputs = {f"{letter}_{dtype}": operands(dtype)[letter] for letter, dtype in names}
    params, body, shape = [], [], (ROWS, COLUMNS)
    for letter, dtype in names:
        if letter == "s":
            params.append(f"s_{dtype}: T.{dtype}")
        else:
            params.append(f"{letter.upper()}_{dtype}: T.Tensor({shape}, '{dtype}')")
            body += [f"{letter}_{dtype} = T.alloc_ub({shape}, '{dtype}')"]
            body += [f"T.copy({letter.upper()}_{dtype}, {letter}_{dtype})"]
    body += [f"to_{dtype} = T.alloc_ub({shape}, '{dtype}')" for dtype in sorted({case.dtype for case in cases})]
    for at, case in enumerate(cases):
        params.append(f"R{at}: T.Tensor({(_rows(case), COLUMNS)}, '{case.dtype}')")
        body += _statement(case, f"to_{case.dtype}", _rows(case))
        body += [f"T.copy(to_{case.dtype}[0:{_rows(case)}, :], R{at})"]
    head = ["import tilewright.language as T", "from math import inf, nan", "@T.prim_func"]
    head += [f"def main({', '.join(params)}):", " with T.Kernel(1, threads=1, is_npu=True):"]
    return "\n".join([*head, *(f"  {line}" for line in body), ""]), inputs


def _agree(case, got, meant):
    """Exact operations give the same bits, but for those of a NaN. The others keep to docs/elementwise.md."""
    if case.dtype not in FLOATS:
        return got == meant
    limits, x, y = ml_dtypes.finfo(got.dtype), got.astype(float), meant.astype(float)
    same = ((x == y) & (np.signbit(x) == np.signbit(y))) | (np.isnan(x) & np.isnan(y))
    if case.inexact is None:
        return same
    if case.inexact in EITHER_ZERO:
        return same | (x == y)
    relative, absolute = 1e-6, 2.0**-126
    if case.inexact in ("sin", "cos"):
        relative, absolute = 0, 3e-7
    elif case.inexact in ("pow", "exp2", "exp10"):
        relative = 2e-6 * np.maximum(1, np.abs(np.log(np.abs(y) + absolute)) / 8)
    elif case.inexact == "silu":
        absolute *= 128  # the sigmoid's own error, times the x at which it vanishes
    elif case.inexact == "tan":
        relative = 1e-6 + 5e-9 * (np.abs(y) + 1 / (np.abs(y) + absolute))
    if case.dtype != "float32":
        relative, absolute = relative + float(limits.eps), max(absolute, float(limits.smallest_subnormal))
    x, y = (np.clip(each, -float(limits.max), float(limits.max)) for each in (x, y))
    return same | (np.abs(x - y) <= relative * np.abs(y) + absolute)


def _meets_subnormals(case, given):
    """Where the 950's Div, Exp, Ln and Sqrt might see or give a subnormal float32, which to them is zero."""
    if case.inexact is None and not re.search("/|div|sqrt|reciprocal", case.text):
        return False
    sizes = [np.abs(np.asarray(x, float)) for name, x in given.items() if name.endswith(("float32", "bfloat16"))]
    return functools.reduce(np.logical_or, [((x > 0) & (x < 1e-9)) | ((x > 1e12) & (x < np.inf)) for x in sizes], False)


def differences(cases, chip):
    """A line for each case that fails. One that stops the whole kernel is found by halving."""
    text, inputs = source(cases)
    got, meant = ([np.zeros((_rows(case), COLUMNS), numpy_type(case.dtype)) for case in cases] for _ in range(2))
    try:
        kernel = build(text, chip=chip)
        kernel.reference(*inputs.values(), *meant)
        kernel(*inputs.values(), *got)
    except (tilewright.CompileError, tilewright.KernelError) as error:
        if len(cases) == 1:
            return [] if _RIGHTLY_REFUSED.match(str(error)) else [f"{chip}, {cases[0]}: {str(error)[:400]}"]
        return differences(cases[: len(cases) // 2], chip) + differences(cases[len(cases) // 2 :], chip)
    lines = []
    for case, x, y in zip(cases, got, meant, strict=True):
        names = sorted({name[0] for name in _OPERAND.finditer(case.text)})
        given = {name: np.broadcast_to(inputs[name], (ROWS, COLUMNS))[: len(x)] for name in names}
        with np.errstate(all="ignore"):
            wrong = ~(_agree(case, x, y) | (chip == "950" and _meets_subnormals(case, given)))
        samples = dict.fromkeys(
            f"({', '.join(str(each[at]) for each in given.values())}) gives {x[at]!s}, not {y[at]!s}"
            for at in zip(*np.nonzero(wrong), strict=True)
        )
        if samples:
            lines.append(f"{chip}, {case}: {len(samples)} differ: {'; '.join(list(samples)[:: len(samples) // 4 + 1])}")
    return lines


def check_seed(seed):
    chip = CHIPS[seed % 2]
    return differences(random_cases(seed, _PER_KERNEL, extremes=chip != "950"), chip)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed, or kernel of the table")
    parser.add_argument("count", type=int, nargs="?")
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--chip", choices=CHIPS, default="A2", help="of the table; seeds take the chips in turn")
    parser.add_argument("--only", default="", help="a regular expression that the table's cases must match")
    options = parser.parse_args()
    if options.table:
        cases = [case for case in table_cases(options.chip) if re.search(options.only, str(case))]
        kernels = [cases[at : at + _PER_KERNEL] for at in range(0, len(cases), _PER_KERNEL)]
        results = (differences(each, options.chip) for each in kernels[options.first :][: options.count])
    else:
        results = map(check_seed, range(options.first, options.first + (options.count or 1)))
    ran = failed = 0
    for lines in results:
        for line in lines:
            print(f"{options.first + ran}: {line}", flush=True)
        ran, failed = ran + 1, failed + bool(lines)
    print(f"{ran - failed} kernels passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
