"""Breaks valid kernels at random. Each must still lower, or be refused in a way that its author can act on.

PYTHONPATH=tests python -m fuzz.mutations 0 5000 [--show] [--build-every 50]
"""

import argparse
import ast
import collections
import linecache
import random
import re
import signal
import sys
import traceback
import warnings
from pathlib import Path

from fuzz.mutators import MISTAKES, Mutator

import tilewright
from tilewright import simulator

_TEXT = Path(__file__).with_name("valid_kernels.py").read_text(encoding="utf-8")
_HEAD = "".join(re.findall(r"^import .*\n", _TEXT, re.MULTILINE))
VALID = {node.name: ast.unparse(node) for node in ast.parse(_TEXT).body if isinstance(node, ast.FunctionDef)}

_FILE = "<mutant>"
_HANG_CPU_SECONDS = 20
_LEAKS = re.compile(
    r"fault is ours|NoneType|' object |object of type|positional argument|keyword argument|operand type|"
    r"not supported between|<locals>|<lambda>|<function|<module|<class| at 0x|__\w+__|unhashable|to unpack|"
    r"\b(Scalar|Tile|Variable|Construct|Verbatim|TensorType|ScalarType|PrimFunc|Options|Region|Expr)\b|(Loop|Element)['(]"
)


class Hang(BaseException):
    pass


def mutant(seed):
    """The name and the text of a function with one mistake in it, which Python itself can still compile."""
    chooser = random.Random(seed)
    while True:
        name = chooser.choice(list(VALID))
        function = ast.parse(VALID[name]).body[0]
        try:
            getattr(Mutator(function, chooser), chooser.choice(MISTAKES))()
            compile(text := ast.unparse(ast.fix_missing_locations(function)), _FILE, "exec")
        except (IndexError, SyntaxError, ValueError):  # the kernel has no place for this mistake
            continue
        if text != VALID[name]:
            return name, text


def lowered(name, text):
    source = f"{_HEAD}{text}\nkernel = {name}{'.compile(n=128)' if name.startswith('eager') else '()'}\n"
    linecache.cache[_FILE] = (len(source), None, source.splitlines(keepends=True), _FILE)
    exec(compile(source, _FILE, "exec"), scope := {})
    return scope["kernel"]


def complaint(error):
    """What is wrong with a refusal, if anything."""
    if isinstance(error, tilewright.ToolchainError):
        return "the C++ compiler refuses it"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    foreign = [frame for frame in frames if frame.filename != _FILE and frame.name != "__getattr__"]
    if foreign and sys.version_info >= (3, 11):
        return "it shows the compiler's frames"
    if not isinstance(error, tilewright.CompileError):
        line = frames[-1].line  # Python runs the lines around a kernel itself, and words their errors itself
        is_silent = line.startswith("kernel =") and not re.search(
            r"_idx|chip|pass_configs|must return|missing|keyword argument '|'compile'", str(error)
        )
        return "it is no CompileError, and names no argument" if is_silent or line == "@T.prim_func" else None
    if leak := _LEAKS.search(f"{error.message}\n{error.hint}"):
        return f"it says {leak[0]!r}"
    if not (error.span and error.span.file == _FILE and error.span.text):
        return "it underlines no line of the user's"
    return None if error.hint or "not available" in error.message else "it gives no way out"


def outcome(seed, build=False):
    """The error that a mutant gets, or None; and a complaint, or None. `build` also runs the C++ compiler."""

    def hang(*_):
        raise Hang

    previous = signal.signal(signal.SIGVTALRM, hang)
    signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_CPU_SECONDS)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            kernel = lowered(*mutant(seed))
        if build:
            simulator.build(kernel.get_kernel_source(), kernel.chip, auto_sync=False)
    except Hang as error:
        return error, "it hangs"
    except Exception as error:
        return error, complaint(error)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    return None, None


def change(seed):
    """The lines that a mutant has, and its original has not."""
    name, text = mutant(seed)
    return "\n".join(f"{name}: {line.strip()}" for line in text.split("\n") if line not in VALID[name].split("\n"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--show", action="store_true", help="print the good outcomes too")
    parser.add_argument("--build-every", type=int, metavar="N", help="run the C++ compiler on every Nth seed")
    options = parser.parse_args()
    counts = collections.Counter()
    for seed in range(options.first, options.first + options.count):
        error, fault = outcome(seed, bool(options.build_every) and seed % options.build_every == 0)
        verdict = "failed" if fault else "refused" if error else "lowered"
        counts[verdict] += 1
        if fault or options.show:
            print(f"seed {seed} {verdict}: {fault or ''}\n{change(seed)}\n{error or ''}\n", flush=True)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("lowered", "refused", "failed")))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
