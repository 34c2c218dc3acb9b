"""The register API of the 950's vector unit, in the spellings that CANN 9.0 and 9.1 share."""

from __future__ import annotations

from tilewright.ir.algebra import as_int
from tilewright.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT4, INT32, UINT8, DType
from tilewright.ir.expr import Expr
from tilewright.ir.registers import CastTrait

VECTORS, MASKS = 32, 8
VECTOR_BITS = 2048
MOST_LOOPS = 4  # that the hardware runs, one inside another
MOST_TURNS = 2**16 - 1

# By operation: the call on registers, and the one that takes a scalar last.
CALLS = {
    "add": ("Add", "Adds"),
    "sub": ("Sub", None),
    "mul": ("Mul", "Muls"),
    "div": ("Div", None),
    "min": ("Min", "Mins"),
    "max": ("Max", "Maxs"),
    "abs": ("Abs", None),
    "exp": ("Exp", None),
    "log": ("Ln", None),
    "sqrt": ("Sqrt", None),
    "bitand": ("And", None),
    "bitor": ("Or", None),
    "bitnot": ("Not", None),
    "shl": ("ShiftLeft", "ShiftLefts"),
    "shr": ("ShiftRight", "ShiftRights"),
    "and": ("And", None),
    "or": ("Or", None),
    "not": ("Not", None),
}
COMPARE, COMPARE_SCALAR, SELECT, EXP_OF_DIFFERENCE = "Compare", "Compares", "Select", "ExpSub"
CAST, ROUND, FILL, COUNT_UP, REDUCE = "Cast", "Truncate", "Duplicate", "Arange", "Reduce"
LOAD, LOAD_UNALIGNED, STORE = "LoadAlign", "Load", "StoreAlign"
UNZIP, SPREAD, BY_BLOCKS = "DeInterleave", "UnPack", "Reg::DataCopyMode::DATA_BLOCK_COPY"
LOWER_HALF = "Reg::MaskPattern::H"
FULL_MASK, NEXT_MASK = "CreateMask", "UpdateMask"
BARRIER, BETWEEN_ALL = "LocalMemBar", ("Reg::MemType::VEC_ALL",) * 2

# An element that is narrower than the lanes lies in the low bits of its lane.
LANE_TYPES = {16: FLOAT16, 32: FLOAT32}
_UNPACKING = {(8, 16): "UNPACK_B8", (16, 32): "UNPACK_B16", (8, 32): "UNPACK4_B8"}
_PACKING = {(8, 16): "PACK_B16", (16, 32): "PACK_B32", (8, 32): "PACK4_B32"}


def load_mode(dtype: DType, lane_bits: int, is_broadcast: bool) -> tuple[DType | str, ...]:
    """The template arguments of a load."""
    mode = f"BRC_B{dtype.bits}" if is_broadcast else _UNPACKING.get((dtype.bits, lane_bits))
    return (dtype, f"Reg::LoadDist::DIST_{mode}") if mode else ()


def store_mode(dtype: DType, lane_bits: int, is_single: bool) -> tuple[DType | str, ...]:
    """The template arguments of a store."""
    mode = f"FIRST_ELEMENT_B{dtype.bits}" if is_single else _PACKING.get((dtype.bits, lane_bits))
    return (dtype, f"Reg::StoreDist::DIST_{mode}") if mode else ()


def moved_as(dtype: DType) -> DType:
    """The type under which elements are loaded and stored."""
    return UINT8 if dtype.is_narrow_float else dtype


def c_name(dtype: DType) -> str:
    """Of a register's elements. Those of 4 bits go in pairs."""
    return "int4x2_t" if dtype is INT4 else dtype.c_name


def cast_trait(source: DType, target: DType, rounding: str | None) -> CastTrait:
    """What gives the values of `Cast` on tiles: integers saturate, and floats overflow to infinity."""
    if target.is_float:
        saturation = "NO_SAT" if source.is_float and target.bits < source.bits else "UNKNOWN"
    else:
        saturation = "UNKNOWN" if target is INT32 and source.bits < 32 and source is not BFLOAT16 else "SAT"
    return CastTrait("UNKNOWN" if source.bits == target.bits else "ZERO", saturation, (rounding or "unknown").upper())


def can_pack_fractals(columns: Expr) -> bool:
    """Whether rows of so many 16-bit elements can go from 32-bit lanes to fractals, which takes whole vectors."""
    return as_int(columns) == 64 or columns.divisor % 128 == 0
