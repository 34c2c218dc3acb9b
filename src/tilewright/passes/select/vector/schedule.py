"""Orders a legal expression into steps of one instruction each, and decides where each result lies.

Temporaries are reused as soon as their value is dead, and the last chain of steps works in the destination itself,
so a simple operation needs no memory of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tilewright.ir.algebra import const, select
from tilewright.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, UINT16, DType
from tilewright.ir.expr import Const, Expr, Load, Op
from tilewright.ir.instr import Opcode
from tilewright.ir.interface import Use
from tilewright.target import instructions as isa
from tilewright.transforms.arithmetic.expand import COMPARISONS, Expander, bare, gather_positions


@dataclass(frozen=True, slots=True, eq=False)
class Register:
    """A temporary tile of elements this wide; a mask has one bit for each."""

    bits: int


@dataclass(frozen=True, slots=True)
class Tile:
    """An operand that is not a scalar: a register, a tile in memory, or a block filled with a scalar."""

    home: Register | Expr
    dtype: DType


@dataclass(frozen=True, slots=True)
class Step:
    """An instruction and its arguments, the destination first."""

    opcode: Opcode
    args: tuple[Tile | Expr | str, ...]
    use: Use = Use.WRITE


@dataclass(frozen=True, slots=True)
class Memory:
    """What the schedule needs to know of the tiles in memory."""

    target: Load
    shares_bytes: Callable[[Load], bool]  # with the target, point for point
    is_flat: Callable[[Load, bool], bool]  # laid out as a register is; if asked, also up to whole repeats
    owns_gaps: bool  # the target is laid out as a register is, and what lies between its rows may be overwritten
    large: bool  # a pass over the tile takes longer than starting an instruction
    mask_width: int  # elements in a repeat of Compare and Select, if those may take strides; else 0


_MIRRORED = {"eq": "EQ", "ne": "NE", "lt": "GT", "le": "GE"}
_MASK_LOGIC = {"and": isa.AND, "or": isa.OR, "not": isa.NOT}


@dataclass(slots=True)
class Schedule:
    expander: Expander
    memory: Memory
    steps: list[Step] = field(default_factory=list)
    registers: list[Register] = field(default_factory=list)
    has_strided_masks: bool = False  # some Compare or Select needs its strides
    _free: list[Register] = field(default_factory=list)
    _borrowed: list[Register] = field(default_factory=list)
    _homes: dict[Expr, Register | Expr] = field(default_factory=dict)
    _inputs: dict[Expr, tuple[Expr, ...]] = field(default_factory=dict)

    def compute(self, value: Expr) -> None:
        """Adds the steps that leave `value` in the target."""
        root = bare(value)
        if not self._is_computed(root):
            self._move(Tile(self.memory.target, value.dtype), value)
            return
        self._fuse(root)
        order = self._ordered(root)
        last_use = {bare(operand): node for node in order for operand in self._inputs[node]}
        in_target = self._chain(order, last_use)
        for node in order:
            dying = [part for part in map(bare, self._inputs[node]) if last_use[part] is node]
            released = list(
                dict.fromkeys(home for part in dying if isinstance(home := self._homes.get(part), Register))
            )
            reusable = [home for home in released if home.bits == _bits(node) and gather_positions(node) is None]
            home = self.memory.target if node in in_target else reusable[0] if reusable else self._take(_bits(node))
            self._emit(node, Tile(home, node.dtype))
            self._homes[node] = home
            self._free += [register for register in released + self._borrowed if register is not home]
            self._borrowed.clear()

    # Ordering

    def _is_computed(self, value: Expr) -> bool:
        return not self.expander.is_scalar(value) and (isinstance(value, Op) or gather_positions(value) is not None)

    def _operands(self, node: Expr) -> tuple[Expr, ...]:
        """What the node's instruction takes: byte offsets for a gather, a tile and a slope for a leaky ReLU."""
        if (positions := gather_positions(node)) is not None:
            return (positions * (node.dtype.bits // 8),)
        match node:
            case Op("cast", (counter,)) if counter in self.expander.moving:
                return ()
            case Op("select", (Op("lt" | "le", (x, Const(0))), Op("mul", (scaled, slope)), kept)) | Op(
                "select", (Op("lt" | "le", (Const(0), x)), kept, Op("mul", (scaled, slope)))
            ) if x is scaled is kept and x.dtype.is_float and self.expander.is_scalar(slope):
                return x, slope
        return node.operands

    def _fuse(self, root: Expr) -> None:
        """Finds each node's inputs. A sum with a product that nothing else uses has three: addend, then factors."""
        users: Counter[Expr] = Counter()
        pending = [root]
        while pending:
            node = pending.pop()
            if node not in self._inputs and self._is_computed(node):
                operands = self._inputs[node] = self._operands(node)
                users.update(map(bare, operands))
                pending += map(bare, operands)
        for node, operands in self._inputs.items():
            if isinstance(node, Op) and node.name == "add" and node.dtype.is_float:
                for addend, product in (operands, operands[::-1]):
                    if isinstance(product, Op) and product.name == "mul" and users[product] == 1:
                        # In half precision the fused instructions skip the product's rounding.
                        if self._is_computed(product) and (node.dtype is FLOAT32 or self.expander.fast_math):
                            self._inputs[node] = (addend, *product.args)
                            break

    def _ordered(self, root: Expr) -> list[Expr]:
        """Operands before their users; the one that needs most registers goes first."""
        needs: dict[Expr, int] = {}
        order: dict[Expr, None] = {}

        def operands(node: Expr) -> list[Expr]:
            return sorted(filter(self._is_computed, map(bare, self._inputs[node])), key=lambda part: -need(part))

        def need(node: Expr) -> int:
            if node not in needs:
                needs[node] = max((need(part) + held for held, part in enumerate(operands(node))), default=1)
            return needs[node]

        def visit(node: Expr) -> None:
            if node not in order:
                for part in operands(node):
                    visit(part)
                order[node] = None

        visit(root)
        return list(order)

    def _chain(self, order: list[Expr], last_use: dict[Expr, Expr]) -> set[Expr]:
        """The nodes that can lie in the target: each is last used by the next, and its old contents are dead."""
        position = {node: at for at, node in enumerate(order)}
        earliest = max((position[node] for node in order if any(map(self._is_shared, self._inputs[node]))), default=0)
        chain = [order[-1]]
        while gather_positions(chain[-1]) is None:
            for part in map(bare, self._inputs[chain[-1]]):
                if (
                    position.get(part, -1) >= earliest
                    and last_use[part] is chain[-1]
                    and _bits(part) == _bits(chain[0])
                ):
                    chain.append(part)
                    break
            else:
                break
        return set(chain)

    def _is_shared(self, value: Expr) -> bool:
        value = bare(value)
        return isinstance(value, Load) and not self.expander.is_scalar(value) and self.memory.shares_bytes(value)

    # Places

    def _take(self, bits: int) -> Register:
        for register in reversed(self._free):
            if register.bits == bits:
                self._free.remove(register)
                return register
        self.registers.append(Register(bits))
        return self.registers[-1]

    def _borrow(self, dtype: DType) -> Tile:
        """A register until the end of this node."""
        self._borrowed.append(self._take(1 if dtype is BOOL else dtype.bits))
        return Tile(self._borrowed[-1], dtype)

    def _tile(self, value: Expr) -> Tile:
        if not self.expander.is_scalar(value):
            return Tile(self._homes.get(bare(value), bare(value)), value.dtype)
        if value.dtype is not BOOL:
            return Tile(value, value.dtype)
        mask = self._borrow(BOOL)
        self._add(isa.DUPLICATE, mask, select(value, const(0xFFFF, UINT16), 0))
        return mask

    def _is_flat(self, tile: Tile, whole_repeats: bool = False) -> bool:
        home = tile.home
        if isinstance(home, Register):
            return True
        return isinstance(home, Load) and not self.expander.is_scalar(home) and self.memory.is_flat(home, whole_repeats)

    def _flat(self, value: Expr, whole_repeats: bool = False) -> Tile:
        """The value in a tile that instructions without strides can read."""
        if self._is_flat(tile := self._tile(value), whole_repeats):
            return tile
        self._move(tile := self._borrow(value.dtype), value)
        return tile

    def _masked_operand(self, value: Expr, whole_repeats: bool = False) -> Tile:
        if not self.memory.mask_width:
            return self._flat(value, whole_repeats)
        self.has_strided_masks |= not self._is_flat(tile := self._tile(value))
        return tile

    # Instructions

    def _add(self, opcode: Opcode, *args: Tile | Expr | str, use: Use = Use.WRITE) -> None:
        self.steps.append(Step(opcode, args, use))

    def _move(self, to: Tile, value: Expr) -> None:
        if self.expander.is_scalar(value):
            self._add(isa.DUPLICATE, to, value)
        elif (source := self._tile(value)).home is not to.home:
            self._add(isa.MOVE_REPEATS, to, source)

    def _emit(self, node: Expr, to: Tile) -> None:
        inputs = self._inputs[node]
        if isinstance(node, Load):
            self._add(isa.GATHER, to, node, self._tile(inputs[0]))
            return
        assert isinstance(node, Op)
        if not inputs:
            self._add(isa.CREATE_VEC_INDEX, to)
        elif node.name == "select" and len(inputs) == 2:
            self._add(isa.LEAKY_RELU, to, self._tile(inputs[0]), inputs[1])
        elif node.name == "select":
            self._select(to, *inputs)
        elif len(inputs) == 3:
            self._multiply_add(to, *inputs)
        elif node.name in COMPARISONS:
            self._compare(node.name, to, *inputs)
        elif node.name in _MASK_LOGIC:
            self._add(_MASK_LOGIC[node.name], to, *map(self._tile, inputs))
        elif node.name.startswith("cast"):
            (source,) = inputs
            rounds = self.expander.unit.casts[source.dtype, node.dtype]
            tile = self._flat(source) if self.expander.is_scalar(source) else self._tile(source)
            self._add(isa.CAST, to, tile, f"AscendC::RoundMode::{node.name.upper() if rounds else 'CAST_NONE'}")
        else:
            self._plain(node.name, to, *inputs)

    def _plain(self, name: str, to: Tile, *inputs: Expr | Tile) -> None:
        call = self.expander.unit.calls[name]
        tiles = [part if isinstance(part, Tile) else self._tile(part) for part in inputs]
        if call.scalar and isinstance(last := inputs[-1], Expr) and self.expander.is_scalar(last):
            self._add(call.scalar, to, tiles[0], last)
        else:
            assert call.tiles
            self._add(call.tiles, to, *tiles)

    def _multiply_add(self, to: Tile, addend: Expr, a: Expr, b: Expr) -> None:
        """The fused instructions all overwrite one of their operands."""
        by_scalar = self.expander.is_scalar(b)
        total, first, second = map(self._tile, (addend, a, b))
        scalars = by_scalar + self.expander.is_scalar(addend)
        if total.home is to.home and by_scalar:
            self._add(isa.AXPY, to, first, b, use=Use.UPDATE)
        elif to.home in (first.home, second.home) and (self.memory.large or scalars < 2):
            self._add(isa.FUSED_MUL_ADD, to, second if to.home is first.home else first, total, use=Use.UPDATE)
        elif total.home is to.home:
            self._add(isa.MUL_ADD_DST, to, first, second, use=Use.UPDATE)
        else:
            product = self._borrow(to.dtype) if to.home is self.memory.target and self._is_shared(addend) else to
            self._plain("mul", product, a, b)
            self._plain("add", to, product, addend)

    def _compare(self, name: str, to: Tile, a: Expr, b: Expr) -> None:
        mode = name.upper()
        if self.expander.is_scalar(a):
            a, b, mode = b, a, _MIRRORED[name]
        inverted = a.dtype is INT32 and name == "ne"  # integers compare only for equality
        last = b if self.expander.is_scalar(b) else self._masked_operand(b, True)
        call = isa.COMPARE if isinstance(last, Tile) else isa.COMPARE_SCALAR
        self._add(call, to, self._masked_operand(a, True), last, f"AscendC::CMPMODE::{'EQ' if inverted else mode}")
        if inverted:
            self._add(isa.NOT, to, to)

    def _select(self, to: Tile, condition: Expr, then: Expr, otherwise: Expr) -> None:
        """`Select` knows only floats, but keeps the bits of whatever it is given."""
        mask, carrier = self._tile(condition), FLOAT16 if to.dtype.bits == 16 else FLOAT32
        is_scalar = self.expander.is_scalar
        if to.dtype is carrier and is_scalar(then) and not is_scalar(otherwise) and not self.memory.mask_width:
            self._add(isa.NOT, inverse := self._borrow(BOOL), mask)
            mask, then, otherwise = inverse, otherwise, then
        is_flat = isinstance(to.home, Register) or self.memory.owns_gaps
        self.has_strided_masks |= bool(self.memory.mask_width) and not is_flat
        result = to if is_flat or self.memory.mask_width else self._borrow(to.dtype)
        last = (
            otherwise
            if to.dtype is carrier and is_scalar(otherwise)
            else Tile(self._masked_operand(otherwise).home, carrier)
        )
        mode = f"AscendC::SELMODE::VSEL_TENSOR_{'TENSOR' if isinstance(last, Tile) else 'SCALAR'}_MODE"
        self._add(
            isa.SELECT, Tile(result.home, carrier), mask, Tile(self._masked_operand(then).home, carrier), last, mode
        )
        if result is not to:
            self._add(isa.MOVE_REPEATS, to, result)


def _bits(node: Expr) -> int:
    return 1 if node.dtype is BOOL else node.dtype.bits
