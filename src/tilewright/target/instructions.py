"""The instruction table: every Ascend C call that selection emits. No other code knows a call by its spelling.

The spellings are those that all the supported CANN releases accept.
"""

from __future__ import annotations

from tilewright.ir.dtypes import UINT32
from tilewright.ir.instr import Opcode
from tilewright.ir.stmt import Pipe

# The vector unit
ADD = Opcode("Add", Pipe.V)
ADDS = Opcode("Adds", Pipe.V, takes_scalar=True)
SUB = Opcode("Sub", Pipe.V)
MUL = Opcode("Mul", Pipe.V)
MULS = Opcode("Muls", Pipe.V, takes_scalar=True)
DIV = Opcode("Div", Pipe.V)
MIN = Opcode("Min", Pipe.V)
MINS = Opcode("Mins", Pipe.V, takes_scalar=True)
MAX = Opcode("Max", Pipe.V)
MAXS = Opcode("Maxs", Pipe.V, takes_scalar=True)
ABS = Opcode("Abs", Pipe.V)
EXP = Opcode("Exp", Pipe.V)
LN = Opcode("Ln", Pipe.V)
SQRT = Opcode("Sqrt", Pipe.V)
SHIFT_LEFT = Opcode("ShiftLeft", Pipe.V, takes_scalar=True)
SHIFT_RIGHT = Opcode("ShiftRight", Pipe.V, takes_scalar=True)
LEAKY_RELU = Opcode("LeakyRelu", Pipe.V)
AXPY = Opcode("Axpy", Pipe.V)
FUSED_MUL_ADD = Opcode("FusedMulAdd", Pipe.V)
MUL_ADD_DST = Opcode("MulAddDst", Pipe.V)
DUPLICATE = Opcode("Duplicate", Pipe.V, takes_scalar=True)
BRCB = Opcode("Brcb", Pipe.V)
GATHERB = Opcode("Gatherb", Pipe.V)
GATHER_MASK = Opcode("GatherMask", Pipe.V)
SORT32 = Opcode("Sort32", Pipe.V)
MRG_SORT = Opcode("MrgSort", Pipe.V)
AND, OR, NOT = (Opcode(name, Pipe.V, is_bitwise=True) for name in ("And", "Or", "Not"))
COMPARE = Opcode("Compare", Pipe.V, UINT32, writes_mask=True)
COMPARE_SCALAR = Opcode("CompareScalar", Pipe.V, UINT32, writes_mask=True, takes_scalar=True)
SELECT = Opcode("Select", Pipe.V, UINT32, takes_top_of_ub=True)
CAST = Opcode("Cast", Pipe.V, UINT32)
CREATE_VEC_INDEX = Opcode("CreateVecIndex", Pipe.V, UINT32, starts_on_scalar=True, takes_scalar=True)
GATHER = Opcode("Gather", Pipe.V, UINT32, slack="count")
TRANSPOSE = Opcode("TransDataTo5HD", Pipe.V, slack="repeat")
MOVE_REPEATS = Opcode("Copy", Pipe.V)
MOVE_BLOCKS = Opcode("DataCopy", Pipe.V, UINT32)
VECTOR_FUNCTION = Opcode("asc_vf_call", Pipe.V)  # `target.registers` has the calls inside one
# By operation. The first takes its repeats before its mask, and the second after it.
BLOCK_REDUCE = {name: Opcode(f"BlockReduce{name.title()}", Pipe.V) for name in ("sum", "max", "min")}
WHOLE_REDUCE = {name: Opcode(f"WholeReduce{name.title()}", Pipe.V) for name in ("sum", "max", "min")}

# Between GM and UB
LOAD_UB = Opcode("DataCopyPad", Pipe.MTE2, row_field="gap bytes")
STORE_UB = Opcode("DataCopyPad", Pipe.MTE3, row_field="gap bytes")
HAND_TO_L1 = Opcode("DataCopy", Pipe.MTE3)

# The Cube
LOAD_L1 = Opcode("DataCopy", Pipe.MTE2)
FILL_L1, FILL_L0 = (Opcode("InitConstValue", pipe) for pipe in (Pipe.MTE2, Pipe.MTE1))
LOAD_L0 = Opcode("LoadData", Pipe.MTE1)
LOAD_L0_TRANSPOSED = Opcode("LoadDataWithTranspose", Pipe.MTE1)
LOAD_L0_SPARSE = Opcode("LoadDataWithSparse", Pipe.MTE1)
LOAD_BIAS = Opcode("DataCopy", Pipe.MTE1)
MMAD = Opcode("Mmad", Pipe.M)
MMAD_SPARSE = Opcode("MmadWithSparse", Pipe.M)
MMAD_BARRIER = Opcode("PipeBarrier", Pipe.M)
FIXPIPE = Opcode("Fixpipe", Pipe.FIX, row_field="pitch elements")
TO_UB = "CFG_ROW_MAJOR_TO_UB"  # a template argument that the vendor leaves to the program to define
FIXPIPE_TO_UB = Opcode(
    "Fixpipe",
    Pipe.FIX,
    definition=f"constexpr AscendC::FixpipeConfig {TO_UB} = {{AscendC::CO2Layout::ROW_MAJOR, true}};",
)

# The scalar unit
SET_ATOMIC = {name: Opcode(f"SetAtomic{name.title()}", Pipe.S) for name in ("add", "max", "min")}  # by combiner
END_ATOMIC = Opcode("SetAtomicNone", Pipe.S)
FLUSH = Opcode("DataCacheCleanAndInvalid", Pipe.S, flushes=True)
