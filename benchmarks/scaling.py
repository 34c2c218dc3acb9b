"""How the time to parse and lower a kernel grows with its length.

    python benchmarks/scaling.py [--steps N ...] [--style STYLE] [FAMILY ...]

Each family is a kernel that repeats one step. It is lowered with N steps and with ten times as many, and the figure is
the ratio of the two CPU times.
"""

import argparse
import gc
import linecache
import textwrap
import time
import warnings

import tilewright

LAUNCHES = {
    "gpu": "T.Kernel(4, threads=128) as bx",
    "threads": "T.Kernel(4, threads=2, is_npu=True) as bx",
    "vid": "T.Kernel(4, is_npu=True) as (bx, vid)",
}
KERNEL = """\
import tilewright.language as T

@T.prim_func
def main(X: T.Tensor(({steps}, 128, 64), "float32"), A: T.Tensor(({steps}, 128, 64), "float16"),
         Y: T.Tensor(({steps}, 128, 64), "float32")):
    with {launch}:
        row = bx * 32{half}
        x, y = T.alloc_{ub}(({rows}, 64), "float32"), T.alloc_{ub}(({rows}, 64), "float32")
        a, b = T.alloc_{l1}((32, 64), "float16"), T.alloc_{l1}((64, 64), "float16")
        acc = T.alloc_{l0c}((32, 64), "float32")
        part = T.alloc_{ub}(({rows}, 16), "float32")
        s = T.alloc_var("float32", init=0)
        T.copy(X[0, row, 0], x)
        T.copy(X[0, row, 0], y)
{body}
        T.copy(y, Y[0, row, 0])
"""
STREAM = "T.copy(X[{n}, row, 0], x)\nT.tile.add(y, y, x)\nT.copy(y, Y[{n}, row, 0])"
PRODUCT = "T.copy(A[{n}, bx * 32, 0], a)\nT.copy(A[{n}, 0, 0], b)\nT.gemm(a, b, acc, clear_accum={clear})"
ELEMENTS = "for i, j in T.Parallel({rows}, 64):"

# What stands before the steps, the step, and what stands after them. Steps go inside a head that ends with a colon.
FAMILIES = {
    "tile operations": ("", "T.tile.add(x, x, y)\nT.tile.max(y, x, {n}.0)", ""),
    "load, compute, store": ("", STREAM, ""),
    "a tile for each step": (
        "",
        't{n} = T.alloc_{ub}(({rows}, 64), "float32")\nT.copy(X[{n}, row, 0], t{n})\nT.tile.add(y, y, t{n})',
        "",
    ),
    "parallel loops": ("", ELEMENTS + "\n    y[i, j] = y[i, j] * x[i, j] + {n}", ""),
    "one parallel loop": (ELEMENTS, "y[i, j] = T.max(y[i, j] * x[i, j], {n})", ""),
    "one long formula": (ELEMENTS + "\n    v = y[i, j]", "v = v * x[i, j] + v", "    y[i, j] = v"),
    "matmuls": ("", PRODUCT.replace("{clear}", "{n} == 0"), "T.copy(acc{own}, y)"),
    "cross-core transfers": ("", PRODUCT.replace("{clear}", "True") + "\nT.copy(acc{own}, x)\nT.tile.add(y, y, x)", ""),
    "an accumulator for each": (
        "",
        'acc = T.alloc_{l0c}((32, 64), "float32")\n'
        + PRODUCT.replace("{clear}", "True")
        + "\nT.copy(acc{own}, x)\nT.copy(x, Y[{n}, row, 0])",
        "",
    ),
    "serial loops": (
        "",
        "for k in T.serial(4):\n    T.copy(X[{n}, row, k * 16], part)\n    T.copy(part, Y[{n}, row, k * 16])",
        "",
    ),
    "one pipelined loop": (
        "for k in T.Pipelined(4, num_stages=2):",
        "T.copy(X[{n}, row, k * 16], x)\nT.tile.add(y, y, x)",
        "",
    ),
    "pipelined loops": ("", "for k in T.Pipelined(3, num_stages=2):\n" + textwrap.indent(STREAM, "    "), ""),
    "branches": ("", "if X[{n}, 0, 0] > 0:\n" + textwrap.indent(STREAM, "    "), ""),
    "scalars": ("", "s = s * 0.5 + X[{n}, row, 0]\nif s > {n}:\n    s = s - 1", "T.tile.add(y, y, s)"),
    "the author's flags": (
        "",
        'T.copy(X[{n}, row, 0], x)\nT.set_flag("mte2", "v", 0)\nT.wait_flag("mte2", "v", 0)\n'
        'T.tile.add(y, y, x)\nT.set_flag("v", "mte2", 0)\nT.wait_flag("v", "mte2", 0)',
        "",
    ),
}


def source(family, steps, style):
    head, step, tail = FAMILIES[family]
    spaces = ("shared", "shared", "fragment") if style == "gpu" else ("ub", "L1", "L0C")
    words = dict(zip(("ub", "l1", "l0c"), spaces, strict=True), launch=LAUNCHES[style], steps=steps)
    words |= {"rows": 32, "half": "", "own": ""}
    if style == "vid":
        words |= {"rows": 16, "half": " + vid * 16", "own": "[vid * 16 : vid * 16 + 16, :]"}
    repeated = "\n".join(step.format(n=n, **words) for n in range(steps))
    body = [head.format(**words), textwrap.indent(repeated, "    " if head else ""), tail.format(**words)]
    return KERNEL.format(body=textwrap.indent("\n".join(body), " " * 8), **words)


def parse(text):
    """The kernel `main` of some source text."""
    name, namespace = f"<kernel {hash(text):x}>", {}
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), namespace)
    return namespace["main"]


def lower(text):
    return tilewright.lower(parse(text))


def seconds(text, runs):
    times = []
    for run in range(runs):
        gc.collect()
        started = time.process_time()
        lower(f"{text}# run {run}, so that the text is read anew\n")
        times.append(time.process_time() - started)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="; ".join(FAMILIES))
    parser.add_argument("--steps", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--style", choices=LAUNCHES, action="append")
    options = parser.parse_args()
    warnings.simplefilter("ignore", tilewright.KernelWarning)
    for family in options.families or FAMILIES:
        for style in options.style or LAUNCHES:
            cells = []
            for steps in options.steps:
                short, long = seconds(source(family, steps, style), 2), seconds(source(family, 10 * steps, style), 1)
                cells.append(f"{steps:5} steps {short:6.2f} s, x10 {long:6.2f} s, ratio {long / short:4.1f}")
            print(f"{family:25}{style:8}{' |'.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
