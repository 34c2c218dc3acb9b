"""Break each pass on purpose, in a copy of the compiler, and see how soon the fuzzer notices.

python -m fuzz.sabotage [PASS ...], with `src` and `tests` on the path
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tilewright

PACKAGE = Path(tilewright.__file__).parent
# These cannot change a value: the first only refuses, the second only warns, and the third only sets a cache hint.
HARMLESS = {"check_types", "advise", "hint_cache"}


@dataclass(frozen=True)
class Break:
    """A slip that the author of a pass might make, and the family of kernels to try on it."""

    file: str
    old: str
    new: str
    family: str


BREAKS = {
    "infer_spaces": Break("place", "loaded and not turned and", "loaded and", "Matmul"),
    "assign_cores": Break("cores", "if scope in (None, stmt.core):", "if scope is stmt.core:", "Expert"),
    "structure_exits": Break("exits", "(left, done) if isinstance(stmt, Break) else (left,)", "(left,)", "Mixture"),
    "adopt_workspaces": Break(
        "adopt_workspaces", "Region(mine, node.axes[1:])", "Region(mine, node.axes[:0:-1])", "Expert"
    ),
    "vectorise": Break("vectorise", "(negate(condition), stmt.otherwise)", "(condition, stmt.otherwise)", "Sweep"),
    "fuse_rows": Break("fuse_rows", "not trips_are_independent(loop.var, maps, bound_in(maps))", "False", "Mixture"),
    "unify_cube_views": Break("cube_views", "Axis(row, rows.extent, rows.step)", "rows", "View"),
    "use_reciprocals": Break(
        "reciprocals", "flushes_subnormals else 1 / bottom", "flushes_subnormals else bottom", "RealRows"
    ),
    "keep_subnormals": Break("subnormals", "/ (y * factor)", "/ y", "RealRows"),
    "fold_stores": Break("fold_stores", "relu=store.relu or first.relu", "relu=store.relu", "Matmul"),
    "defer_transposes": Break(
        "defer_transposes", "stmt.transpose_b != (stmt.b.buffer in turned)", "stmt.transpose_b", "Matmul"
    ),
    "move_awkward_tiles": Break("awkward_tiles", "divides(FRACTAL_ROWS, c.column) and all(ends)", "True", "Matmul"),
    "merge_blocks": Break("merge_blocks", "ceildiv(kernel.grid[at], factor)", "kernel.grid[at] // factor", "Matmul"),
    "split_blocks": Break("split_blocks", "grid=(*kernel.grid, const(2))", "grid=(*kernel.grid, const(1))", "Matmul"),
    "realign_loads": Break("realign_loads", "dst=tile, core=", "dst=tile, pad=None, core=", "Matmul"),
    "merge_steps": Break(
        "merge_steps", "ceildiv(loop.stop - loop.start, factor)", "(loop.stop - loop.start) // factor", "Matmul"
    ),
    "mirror_tiles": Break("mirror_tiles", "if accumulates or any(", "if any(", "Matmul"),
    "fold_clears": Break("fold_clears", "branch(empty, (clear,), (), clear.span)", "()", "Mixture"),
    "route_copies": Break("route_copies", "return (*result, *late)", "return tuple(result)", "Matmul"),
    "retag_cores": Break(
        "cores", "if core and core is not stmt.core else None", "if not stmt.core else None", "Matmul"
    ),
    "share_rows": Break("share_rows", " and not halves_meet(body, vid, Core.CUBE)", "", "Mixture"),
    "share_scalars": Break("share_scalars", "cast(value, stored), span", "const(0, stored), span", "Mixture"),
    "strip_mine": Break("strip_mine", "return strip * count, count", "return strip * count, count - 1", "Matmul"),
    "fuse_products": Break("fuse_products", "value=value + addend", "value=value - addend", "Mixture"),
    "legalise_scalars": Break(
        "scalars", "for element in tensors if element.buffer.root in self.written", "for element in ()", "Mixture"
    ),
    "pad_rows": Break("pad_rows", "ragged -= {tile for stmt in stmts for tile in _observed(stmt)}", "", "Mixture"),
    "land_in_ub": Break(
        "land_in_ub",
        "Region(landing, (Axis(first, rows.extent)",
        "Region(landing, (Axis(first * 0, rows.extent)",
        "Matmul",
    ),
    "map_blocks": Break("map_blocks", "ceildiv(blocks - core, cores)", "ceildiv(blocks - core - 1, cores)", "Sweep"),
    "hand_over": Break("hand_over", "if load and (trims or (load.depth - full).lo >= 0):", "if load:", "Matmul"),
    "keep_resident": Break(
        "keep_resident",
        "piece = Axis(inner.var - inner.start)",
        "piece = Axis((inner.var - inner.start) // 2)",
        "Matmul",
    ),
    "pipeline_loops": Break("pipeline/skew", "(loop.turn - lag) % slots[tile]", "loop.turn % slots[tile]", "Mixture"),
    "stage_operands": Break("stage_operands", "all_of(gemm.init, equal(depth[0], 0))", "gemm.init", "Matmul"),
    "select_instructions": Break("select/vector/maps", "and may_clobber(box, target, part)", "and False", "Mixture"),
    "resolve_slots": Break("resolve_slots", "start(buffer, buffer.dtype) + flatten(", "flatten(", "Sweep"),
    "isolate_loads": Break("split_cores", "body = rewrite(kernel.body, isolate)", "body = kernel.body", "Mixture"),
    "plan_memory": Break(
        "plan_memory",
        "(tiles[tile].first, tiles[tile].last)",
        "(tiles[tile].first, max(tiles[tile].last - 1, tiles[tile].first))",
        "Mixture",
    ),
    "insert_sync": Break("sync/hazards", "if not (a.writes or b.writes):", "if not a.writes:", "Mixture"),
    "split_cores": Break(
        "split_cores", "not isinstance(inner, Let) for body", "not isinstance(inner, (Let, If)) for body", "Mixture"
    ),
    "name_repeats": Break("name_repeats", "and inside.isdisjoint(value.variables)", "", "Mixture"),
    "split_sums": Break("split_sums", "part * longest + step", "part * trips + step", "Matmul"),
    "repack_operands": Break("repack_operands", "const(-(-rows // height))", "const(max(rows // height, 1))", "Matmul"),
    "join_phases": Break("phases", "(SyncAll(),) if side else ()", "()", "Matmul"),
}


def broken_text(slip):
    text = (PACKAGE / "passes" / f"{slip.file}.py").read_text()
    assert text.count(slip.old) == 1, f"{slip.file}.py must hold {slip.old!r} once"
    return text.replace(slip.old, slip.new)


def first_failure(slip, most):
    """What the fuzzer says of the first kernel that shows the break, or None if none of `most` does."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(PACKAGE, Path(folder) / PACKAGE.name)
        (copy / "passes" / f"{slip.file}.py").write_text(broken_text(slip))
        options = ["0", str(most), "--family", slip.family, "--jobs", "1", "--no-shrink", "--stop"]
        done = subprocess.run(
            [sys.executable, "-m", "fuzz.differential", *options],
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join([folder, str(Path(__file__).parents[1])]),
                "TMPDIR": folder,
            },
            stdout=subprocess.PIPE,
            text=True,
        )
    lines = [line for line in done.stdout.splitlines() if line]
    assert lines, "the broken compiler does not start"
    return f"kernel {lines[-1].split()[0]}, {lines[0][:110]}" if done.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passes", nargs="*", default=list(BREAKS))
    parser.add_argument("--most", type=int, default=300, help="kernels to try on each break")
    options = parser.parse_args()
    missed = 0
    for name in options.passes:
        found = first_failure(BREAKS[name], options.most)
        missed += found is None
        print(f"{name:20} {found or 'NOT NOTICED'}", flush=True)
    print(f"{len(options.passes) - missed} of {len(options.passes)} breaks were noticed")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
