"""Random index expressions, each with its value at every point of a small box, worked out apart from the algebra."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np

from tilewright.ir import algebra
from tilewright.ir.dtypes import BOOL, INDEX, INT8, INT16, INT32, UINT8, UINT32
from tilewright.ir.expr import Const, Expr, Sum, Var
from tilewright.ir.operations import OPERATIONS

TYPED = (INT8, UINT8, INT16, INT32, UINT32)
CONSTANTS = (-16, -7, -4, -3, -2, -1, 0, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 15, 16, 24, 32, 64)
ARITHMETIC = ("add",) * 4 + ("sub", "sub", "mul", "min", "max", "floordiv", "floormod", "bitand", "bitor", "bitxor")


class Known(NamedTuple):
    expr: Expr
    values: np.ndarray


def wrapped(values, dtype):
    if dtype is INDEX:
        return values
    if dtype is BOOL:
        return (values != 0).astype(np.int64)
    least = dtype.limits[0]
    return (values - least) % 2**dtype.bits + least


def computed(name, operands, dtype):
    if name == "select":
        return np.where(*operands)
    with np.errstate(all="ignore"):  # a division by zero gives zero
        values = operands[0] if name == "cast" else getattr(np, OPERATIONS[name].numpy)(*operands)
    return wrapped(values.astype(np.int64), dtype)


def evaluate(expr, given):
    """The values of a simplified expression, if `given` has those of its variables."""
    if isinstance(expr, Var):
        return given[expr]
    zeros = 0 * next(iter(given.values()))
    if isinstance(expr, Const):
        return zeros + expr.value
    if isinstance(expr, Sum):
        return sum((evaluate(term, given) * scale for term, scale in expr.terms), zeros + expr.constant)
    return computed(expr.name, [evaluate(arg, given) for arg in expr.args], expr.dtype)


def keeps_promises(expr, values):
    multiple = values % expr.divisor == 0 if expr.divisor else values == 0
    return (expr.lo <= values) & (values <= expr.hi) & multiple


class Box:
    """Three variables and all their values. Some do not tell the algebra where they start or end."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.vars, ranges = [], []
        for name in "ijk":
            step = rng.choice([1, 1, 1, 1, 2, 4, 3])
            first = rng.choice([0, 0, 0, 0, 1, -1, -3, -9, 5]) * step
            values = range(first, first + rng.choice([1, 2, 2, 3, 4, 7, 8, 13]) * step, step)
            lo, hi = (-math.inf if rng.random() < 0.1 else first), (math.inf if rng.random() < 0.2 else values[-1])
            self.vars.append(Var(name, lo=lo, hi=hi, divisor=step))
            ranges.append(values)
        self.ranges = dict(zip(self.vars, ranges, strict=True))
        self.points = dict(zip(self.vars, np.array(list(itertools.product(*ranges)), np.int64).T, strict=True))

    def at(self, expr):
        return evaluate(expr, self.points)

    def constant(self, value, dtype=INDEX):
        return Known(algebra.const(value, dtype), wrapped(self.points[self.vars[0]] * 0 + value, dtype))

    def variable(self):
        var = self.rng.choice(self.vars)
        return Known(var, self.points[var])

    def apply(self, name, *operands):
        operands = [self.constant(x, operands[0].expr.dtype) if isinstance(x, int) else x for x in operands]
        expr = algebra.op(name, *(operand.expr for operand in operands))
        return Known(expr, computed(name, [operand.values for operand in operands], expr.dtype))

    def cast(self, operand, dtype):
        return Known(algebra.cast(operand.expr, dtype), wrapped(operand.values, dtype))

    def integer(self, depth, dtype=INDEX):
        rng, apply = self.rng, self.apply
        if depth <= 0:
            if rng.random() < 0.25:
                return self.constant(rng.choice(CONSTANTS) * (1 if dtype is INDEX else rng.choice([1, 9])), dtype)
            return self.cast(self.variable(), dtype)
        a, size = self.integer(depth - 1, dtype), rng.choice(CONSTANTS)
        match rng.randrange(13):
            case 0 | 1 | 2 | 3:
                return apply(rng.choice(ARITHMETIC), a, self.integer(rng.randrange(depth), dtype))
            case 4 | 5 | 6 | 7:
                return apply(rng.choice(["mul", "floordiv", "floormod"] * 3 + ["add", "min", "max", "bitand"]), a, size)
            case 8:  # the shapes that the algebra looks for: a quotient and a remainder that may fit together
                whole = apply("mul", apply("floordiv", a, size), size * rng.choice([1, 1, 2, -1]))
                rest = apply("floormod", apply("add", a, rng.choice([0, 0, 1, size])), size * rng.choice([1, 1, 2]))
                return apply("add", whole, apply("mul", rest, rng.choice([1, 1, 2, -1])))
            case 9:
                other = rng.choice([a, self.integer(depth - 1, dtype)])
                return apply("select", self.condition(depth - 1), other, self.integer(depth - 1, dtype))
            case 10:
                return apply(rng.choice(["shl", "shr"]), a, rng.randrange(5))
            case 11:
                return apply(rng.choice(["neg", "abs", "bitnot"]), a)
        other = rng.choice([INDEX, BOOL, *TYPED])
        return self.cast(self.cast(a, other) if rng.random() < 0.5 else self.cast(self.integer(1), other), dtype)

    def condition(self, depth):
        rng = self.rng
        if depth > 0 and (kind := rng.choice(["and", "or", "not", None, None, None])):
            return self.apply(kind, *(self.condition(depth - 1) for _ in range(1 if kind == "not" else 2)))
        dtype = rng.choice([INDEX] * 12 + [*TYPED])
        a, b = self.integer(depth, dtype), self.integer(rng.randint(0, depth), dtype)
        if rng.random() < 0.3:
            b = self.apply(rng.choice(["min", "max", "add"]), a, b)
        return self.apply(rng.choice(["lt", "le", "lt", "le", "eq", "ne"]), *rng.sample([a, b], 2))

    def address(self, unit, terms=2):
        """A sum such as kernels have: strides, slots and rows of a grid, in multiples of about `unit`."""
        rng, apply = self.rng, self.apply
        total = self.constant(rng.randrange(4) * unit + rng.choice([0, 0, 0, 1, unit // 2]))
        for _ in range(rng.randint(0, terms)):
            term = self.variable() if rng.random() < 0.9 else self.integer(2)
            if kind := rng.choice([None, None, "floormod", "floormod", "floordiv", "min"]):
                term = apply(kind, apply("add", term, rng.randint(-2, 2)), rng.choice([2, 2, 3, 4]))
            total = apply("add", total, apply("mul", term, unit * rng.choice([1, 1, 2, 2, 3, 4, 8, -1, -2])))
        return total

    def near(self, address, unit):
        """An address that often has most of its terms in common with another."""
        if self.rng.random() < 0.3:
            return self.address(unit)
        return self.apply("add", address, self.address(unit, self.rng.randint(0, 1)))

    def size(self, unit):
        """A constant, or a tail: a size that varies, and may be zero or less."""
        full = self.rng.choice([unit, unit, 1, unit // 2, unit + 1, 2 * unit])
        if self.rng.random() < 0.7:
            return self.constant(full)
        left = self.apply("sub", self.constant(self.rng.randrange(4 * unit)), self.address(unit, 1))
        return self.apply("min", left, full)
