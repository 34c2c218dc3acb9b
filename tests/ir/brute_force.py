"""Check the index algebra, and the proofs that rest on it, against enumeration.

python -m ir.brute_force FIRST COUNT, with `src` and `tests` on the path

Each check takes a `Box` and fails if a claim is false at any of its points. It returns whether a claim was made.
"""

import argparse
import dataclasses
import sys

import numpy as np
from ir.points import TYPED, Box, evaluate, keeps_promises

from tilewright.analysis.dependence import conflict
from tilewright.ir.algebra import ZERO, all_of, ceildiv, const, flatten, index, load, stride_of, unflatten
from tilewright.ir.buffer import Axis, Buffer, Core, Region, Space
from tilewright.ir.conditions import conjuncts, implies, limits_of
from tilewright.ir.dtypes import FLOAT32, INT4, INT8, INT16, INT32
from tilewright.ir.expr import Op
from tilewright.ir.instr import Instr, Opcode, Operand
from tilewright.ir.interface import Use
from tilewright.ir.overlap import any_may_overlap, contains, least, may_overlap, regions_may_overlap, widen_region
from tilewright.ir.stmt import For, Pipe, Store
from tilewright.ir.visit import subexpressions, substitute
from tilewright.passes.sync.accesses import accesses_of, extent_of, overlap
from tilewright.passes.sync.hazards import MAX_DISTANCE, Policy, find_hazards
from tilewright.passes.sync.sequence import Sequence

SIDE = 24


def _agrees(box, known):
    assert (box.at(known.expr) == known.values).all(), known.expr
    for part in subexpressions(known.expr):
        assert keeps_promises(part, box.at(part)).all(), (part, part.lo, part.hi, part.divisor)
    return bool(known.expr.variables)


def indices(box):
    known = box.integer(box.rng.randint(1, 4))
    assert least(known.expr) <= known.values.min(), known.expr
    return _agrees(box, known)


def typed_integers(box):
    return _agrees(box, box.integer(box.rng.randint(1, 3), box.rng.choice(TYPED)))


def comparisons(box):
    return _agrees(box, box.condition(box.rng.randint(0, 3)))


def widening_to_an_index(box):
    """An int32 keeps its value as an index, as long as nothing in it wraps."""
    known = box.integer(3, INT32)
    small = all(abs(box.at(part)).max() < 2**15 for part in subexpressions(known.expr))
    return small and _agrees(box, known._replace(expr=index(known.expr)))


def substitution(box):
    """All variables are replaced at once. That must be right wherever each new value keeps the old one's promises."""
    old = box.integer(3) if box.rng.random() < 0.7 else box.condition(2)
    new = {var: box.integer(box.rng.randint(0, 2)) for var in box.rng.sample(box.vars, box.rng.randint(1, 2))}
    fits = np.all([keeps_promises(var, known.values) for var, known in new.items()], axis=0)
    result = substitute(old.expr, {var: known.expr for var, known in new.items()})
    expected = evaluate(old.expr, box.points | {var: known.values for var, known in new.items()})
    assert (box.at(result) == expected)[fits].all(), (old.expr, new.keys(), result)
    return fits.any()


def strides(box):
    known, var = box.apply("add", box.address(4), box.integer(2)), box.vars[0]
    if (stride := stride_of(known.expr, var)) is None:
        return False
    moved = evaluate(known.expr, box.points | {var: box.points[var] + var.divisor})
    assert (moved - known.values == box.at(stride) * var.divisor).all(), (known.expr, stride)
    return stride is not ZERO


def positions(box):
    position, shape = box.integer(2), [box.rng.choice([1, 2, 3, 4, 6, 8]) for _ in range(3)]
    parts = unflatten(position.expr, shape)
    expected = (position.values // (shape[1] * shape[2]), position.values // shape[2] % shape[1])
    assert all((box.at(part) == values).all() for part, values in zip(parts, expected, strict=False)), parts
    assert (box.at(flatten(parts, shape)) == position.values).all(), parts
    assert (box.at(ceildiv(position.expr, shape[0])) == -(-position.values // shape[0])).all()
    return bool(position.expr.variables)


def limits(box):
    """What a condition says of one variable."""
    name, var = box.rng.choice(["lt", "le", "eq"]), box.vars[0]
    condition = box.apply(name, box.address(1), box.address(box.rng.choice([1, 2]), 1))
    if not isinstance(condition.expr, Op) or (found := limits_of(condition.expr, var)) is None:
        return False
    first, stop = (side if end is None else box.at(end) for end, side in zip(found, (-np.inf, np.inf), strict=True))
    assert (((first <= box.points[var]) & (box.points[var] < stop)) == condition.values).all(), (condition.expr, found)
    return True


def assumptions(box):
    index = box.integer(2)
    known = box.apply("and", box.condition(2), box.apply("le", index, box.integer(1)))
    wanted = box.apply(box.rng.choice(["lt", "le"]), index, box.apply("add", box.integer(1), box.rng.randint(0, 9)))
    assert (box.at(all_of(*conjuncts(known.expr))) == known.values).all(), known.expr
    follows = implies(conjuncts(known.expr), (wanted.expr,))
    assert not follows or (wanted.values >= known.values).all(), (known.expr, wanted.expr)
    return follows


def ranges(box):
    unit = box.rng.choice([2, 4, 8])
    a = box.address(unit, 3)
    b, a_size, b_size = box.near(a, unit), box.size(unit), box.size(unit)
    meet = np.maximum(a.values, b.values) < np.minimum(a.values + a_size.values, b.values + b_size.values)
    apart = not may_overlap(a.expr, a_size.expr, b.expr, b_size.expr)
    assert not (apart and meet.any()), (a.expr, a_size.expr, b.expr, b_size.expr)
    return apart


def _region(box, buffer, like=None):
    axes = []
    for at in range(2):
        start = box.address(2, 1).expr
        start += like.axes[at].start if like and box.rng.random() < 0.5 else 0
        extent = box.rng.choice([None, box.size(2).expr, box.size(4).expr, box.size(8).expr])
        fresh = Axis(start, extent, box.rng.choice([1, 1, 1, 2, 3]) if extent else 1)
        whole = Axis(ZERO, const(SIDE), box.rng.choice([1, 1, 2]))
        axes.append(box.rng.choice([fresh, fresh, fresh, whole, like.axes[at] if like else fresh]))
    return Region(buffer, tuple(axes))


def _elements(region, points):
    """For each point, which elements of the buffer the region holds."""
    inside = []
    for axis in region.axes:
        count, rest = np.divmod(np.arange(SIDE) - evaluate(axis.start, points)[:, None], axis.step)
        inside.append((rest == 0) & (count >= 0) & (count < evaluate(axis.extent or const(1), points)[:, None]))
    return inside[0][:, :, None] & inside[1][:, None, :]


def _tensor():
    return Buffer("X", (const(SIDE), const(SIDE)), FLOAT32, Space.GM)


def regions(box):
    a = _region(box, _tensor())
    b = _region(box, a.buffer, a)
    in_a, in_b = _elements(a, box.points), _elements(b, box.points)
    apart, inside = not regions_may_overlap(a, b), contains(a, b)
    assert not (apart and (in_a & in_b).any()), (a, b)
    assert not inside or (in_a >= in_b).all(), (a, b)
    return apart or inside


def widened_regions(box):
    region, moving = _region(box, _tensor()), box.vars[0]
    wide = widen_region(region, {moving})
    elsewhere = box.points | {moving: box.points[moving] * 0 + box.rng.choice(box.ranges[moving])}
    assert (_elements(wide, elsewhere) >= _elements(region, box.points)).all(), (region, wide)
    return wide != region


def many_regions(box):
    tensor, count = _tensor(), box.rng.randint(1, 3)
    first = [_region(box, tensor) for _ in range(count)]
    second = [_region(box, tensor, box.rng.choice(first)) for _ in range(count)]
    if any_may_overlap(first, second, {box.vars[0]}):
        assert any(regions_may_overlap(a, b) for a in first for b in second)
        return False
    in_first, in_second = (np.any([_elements(r, box.points) for r in side], axis=0) for side in (first, second))
    assert not (in_first & in_second).any(), (first, second)
    return True


def _operands(box):
    """Two operands in one memory: of one tensor, or of tiles that may share bytes; often with rows of one pitch."""
    rng, unit = box.rng, box.rng.choice([4, 8])
    tile = Buffer("x", (const(2048),), INT8, Space.UB, address=rng.choice([0, 32]))
    tensor = Buffer("X", (const(2**20),), INT8, Space.GM)
    buffers = rng.choice([(tile, tile), (tile, dataclasses.replace(tile, address=rng.choice([0, 64]))), (tensor,) * 2])
    offset, pitch, dtype = box.apply("add", box.address(unit), 64), unit * rng.choice([2, 3, 4]), INT8
    for buffer, start in zip(buffers, (offset, box.near(offset, unit)), strict=True):
        dtype = rng.choice([dtype] * 5 + [INT16, INT4])
        rows = rng.choice([const(1), const(1), const(3), box.size(2).expr])
        step = const(rng.choice([pitch] * 6 + [unit, 0, -pitch])) if rng.random() < 0.9 else box.address(unit, 1).expr
        yield Operand(buffer, dtype, Use.WRITE, start.expr, box.size(unit).expr, rows, step)


def _runs(operand, points):
    """For each point and row, the first byte and the end; they are equal where nothing is touched."""
    row, bits = np.arange(4), operand.dtype.bits
    offset, length, rows, pitch = (
        evaluate(part, points)[:, None] for part in (operand.offset, operand.length, operand.rows, operand.pitch)
    )
    first, end = (offset + row * pitch) * bits // 8, -(-(offset + row * pitch + length) * bits // 8)
    legal = (first >= 0) & (end <= operand.buffer.dims[0]) & (row < rows) & (length > 0)
    return first + (operand.buffer.address or 0), np.where(legal, end, first) + (operand.buffer.address or 0)


def _share_bytes(a, b):
    return (np.maximum(a[0][:, :, None], b[0][:, None]) < np.minimum(a[1][:, :, None], b[1][:, None])).any(axis=(1, 2))


def _access(operand, pipe=Pipe.MTE2):
    (access,) = accesses_of(Instr(Opcode("DataCopy", pipe), (operand,), core=Core.VECTOR), ())
    return access


def bytes_of_instructions(box):
    operands, moving = list(_operands(box)), box.vars[0]
    (a, b), (a_runs, b_runs) = map(_access, operands), (_runs(operand, box.points) for operand in operands)
    first, end = extent_of(a)
    assert ((a_runs[0] == a_runs[1]) | ((first <= a_runs[0]) & (a_runs[1] <= end))).all(), operands
    assert overlap(a, b) or not _share_bytes(a_runs, b_runs).any(), operands
    elsewhere = box.points | {moving: box.points[moving] * 0 + box.rng.choice(box.ranges[moving])}
    met = _share_bytes(_runs(operands[0], elsewhere), b_runs).any()
    assert overlap(a.widened({moving}), b) or not met, operands
    return not overlap(a, b)


def distances_in_iterations(box):
    """A hazard from an earlier iteration is found, and no further back than it is."""
    var = box.vars[0]
    if var.divisor != 1:
        return False
    earlier, later = _operands(box)
    loop = For(var, const(box.ranges[var].start), const(box.ranges[var].stop), ())
    items = [[_access(later, Pipe.V)], [_access(earlier)]]
    hazards = find_hazards(Sequence((loop, loop)), items, loop, Policy(True, True, 64))
    found = min((h.distance for h in hazards if (h.source, h.target) == (1, 0)), default=np.inf)
    for distance in range(1, min(len(box.ranges[var]), found)):
        then = box.points | {var: box.points[var] + distance}
        met = _share_bytes(_runs(earlier, box.points), _runs(later, then)) & (then[var] < box.ranges[var].stop)
        assert not met.any(), (earlier, later, distance, found)
    assert found == np.inf or found <= MAX_DISTANCE
    return found > 1


def independent_iterations(box):
    var, other, fixed = box.vars
    step = box.rng.choice([1, 2, 4, 8, 16, -4])
    places = [var * step + box.address(box.rng.choice([1, 2, 16]), 1).expr for _ in range(2)]
    tile = Buffer("x", (const(64),), FLOAT32, Space.UB)
    if conflict(var, [Store(tile, (places[0],), load(tile, places[1:]))], others=[other]):
        return False
    iteration, same = box.points[var], box.points[fixed]
    rivals = (iteration[:, None] != iteration) & (same[:, None] == same)
    assert not any((rivals & (box.at(places[0])[:, None] == box.at(place))).any() for place in places), places
    return True


CHECKS = (
    indices,
    typed_integers,
    comparisons,
    widening_to_an_index,
    substitution,
    strides,
    positions,
    limits,
    assumptions,
    ranges,
    regions,
    widened_regions,
    many_regions,
    bytes_of_instructions,
    distances_in_iterations,
    independent_iterations,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="seeds for each check")
    options = parser.parse_args()
    wrong = 0
    for check in CHECKS:
        claims, failures = 0, []
        for seed in range(options.first, options.first + options.count):
            box = Box(seed)
            try:
                claims += bool(check(box))
            except AssertionError as error:
                failures.append(f"  seed {seed}, {[(v, v.lo, v.hi, v.divisor) for v in box.vars]}: {error}")
        wrong += len(failures)
        print(f"{check.__name__}: {claims} claims, {len(failures)} false", *sorted(failures, key=len)[:3], sep="\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
