"""The names that kernels use, as `import tilewright.language as T`."""

import builtins
import math
import operator

from tilewright.frontend import calls, references, scalars
from tilewright.frontend.scalars import ScalarType
from tilewright.language import (
    atomics,
    copies,
    functions,
    hints,
    matrix,
    memory,
    refusals,
    structure,
    sync,
    tile,
    vectors,
)
from tilewright.language.checks import *  # noqa: F403
from tilewright.language.convolution import *  # noqa: F403
from tilewright.language.cuda import *  # noqa: F403
from tilewright.language.intrinsics import *  # noqa: F403
from tilewright.language.objects import *  # noqa: F403
from tilewright.language.pointers import *  # noqa: F403
from tilewright.language.random import *  # noqa: F403
from tilewright.language.reductions import *  # noqa: F403
from tilewright.language.tensors import *  # noqa: F403
from tilewright.language.threads import *  # noqa: F403
from tilewright.language.vectors import *  # noqa: F403
from tilewright.language.warps import *  # noqa: F403

prim_func = structure.prim_func
macro = inline = structure.macro
meta_var = structure.meta_var
Ref = references.Ref
Kernel = structure.Kernel
Scope = structure.Scope
If = structure.If
Then = structure.Then
Else = structure.Else
grid = structure.grid
Parallel = structure.Parallel
parallel = structure.vectorized
Pipelined = structure.Pipelined
Persistent = structure.Persistent
loop_break = structure.loop_break
func_attr = structure.func_attr
serial = Serial = unroll = Unroll = structure.serial
use_swizzle = npu_use_swizzle = structure.use_swizzle

alloc_shared = memory.alloc_shared
alloc_fragment = memory.alloc_fragment
alloc_ub = memory.alloc_ub
alloc_L1 = memory.alloc_L1
alloc_L0A = memory.alloc_L0A
alloc_L0B = memory.alloc_L0B
alloc_L0C = memory.alloc_L0C
alloc_var = memory.alloc_var
view = memory.view
reshape = memory.reshape
reinterpretcast = memory.reinterpretcast
annotate_address = memory.annotate_address
annotate_layout = hints.annotate_layout
Layout = Fragment = hints.Layout
annotate_padding = memory.annotate_padding

copy = async_copy = copies.copy
transpose = copies.transpose
atomic_add = atomics.atomic_add
set_deq_scale = copies.set_deq_scale
fill = tile.fill
clear = tile.clear

gemm = wgmma_gemm = matrix.gemm
gemm_v0 = matrix.gemm_v0
mma = matrix.mma
gemm_sp = matrix.gemm_sp
gemm_blockscaled = matrix.gemm_blockscaled
GemmWarpPolicy = hints.GemmWarpPolicy

set_flag = sync.set_flag
wait_flag = sync.wait_flag
init_flag = sync.init_flag
clear_flag = sync.clear_flag
pipe_barrier = sync.pipe_barrier
barrier_all = sync.barrier_all
set_cross_flag = sync.set_cross_flag
wait_cross_flag = sync.wait_cross_flag
sync_all = sync.sync_all
printf = sync.printf
print = sync.print_value
dump_tensor = sync.dump_tensor

abs = functions.unary("abs")
exp = functions.unary("exp")
exp2 = functions.unary("exp2")
exp10 = functions.unary("exp10")
expm1 = functions.unary("expm1")
log = functions.unary("log")
log2 = functions.unary("log2")
log10 = functions.unary("log10")
log1p = functions.unary("log1p")
sqrt = functions.unary("sqrt")
rsqrt = functions.unary("rsqrt")
reciprocal = functions.unary("reciprocal")
sin = functions.unary("sin")
cos = functions.unary("cos")
tan = functions.unary("tan")
atan = functions.unary("atan")
asin = functions.unary("asin")
acos = functions.unary("acos")
asinh = functions.unary("asinh")
acosh = functions.unary("acosh")
atanh = functions.unary("atanh")
sinh = functions.unary("sinh")
cosh = functions.unary("cosh")
tanh = functions.unary("tanh")
erf = functions.unary("erf")
sigmoid = functions.unary("sigmoid")
floor = functions.unary("floor")
ceil = functions.unary("ceil")
trunc = functions.unary("trunc")
round = nearbyint = functions.unary("round")
Not = functions.unary("not")
bitwise_not = functions.unary("bitnot")
min = Min = functions.folding("min", functions.keeping_nan(builtins.min))
max = Max = functions.folding("max", functions.keeping_nan(builtins.max))
pow = functions.folding("pow", operator.pow)
atan2 = functions.folding("atan2", math.atan2)
floordiv = functions.folding("floordiv", operator.floordiv)
floormod = functions.folding("floormod", operator.mod)
And = functions.folding("and", lambda a, b: builtins.bool(a and b))
Or = functions.folding("or", lambda a, b: builtins.bool(a or b))
bitwise_and = functions.folding("bitand", operator.and_)
bitwise_or = functions.folding("bitor", operator.or_)
bitwise_xor = functions.folding("bitxor", operator.xor)
shift_left = functions.folding("shl", operator.lshift)
shift_right = functions.folding("shr", operator.rshift)
if_then_else = Select = functions.if_then_else
ceildiv = functions.ceildiv
truncdiv = functions.truncdiv
truncmod = functions.truncmod
clamp = functions.clamp
isnan = functions.isnan
isinf = functions.isinf
isfinite = functions.isfinite
cast = functions.cast
Cast = functions.Cast
reinterpret = functions.reinterpret
infinity = functions.infinity
max_value = functions.max_value
min_value = functions.min_value

bool = ScalarType("bool")
int4 = ScalarType("int4")
int8 = ScalarType("int8")
int16 = ScalarType("int16")
int32 = ScalarType("int32")
int64 = ScalarType("int64")
uint8 = ScalarType("uint8")
uint16 = ScalarType("uint16")
uint32 = ScalarType("uint32")
uint64 = ScalarType("uint64")
float16 = ScalarType("float16")
bfloat16 = ScalarType("bfloat16")
float8_e4m3fn = ScalarType("float8_e4m3fn")
float8_e5m2 = ScalarType("float8_e5m2")
hifloat8 = ScalarType("hifloat8")
float8_e8m0fnu = ScalarType("float8_e8m0fnu")
float4_e2m1fn = ScalarType("float4_e2m1fn")
float32 = ScalarType("float32")
globals().update({name: ScalarType(name) for name in refusals.ABSENT_TYPES})
globals().update(vectors.TYPES)
PrimExpr = scalars.Scalar
dtype = scalars.dtype_named
half, float, tfloat32, float8_e4m3 = float16, float32, float32, float8_e4m3fn
short, int, uint, long = int16, int32, uint32, int64

calls.publish(globals(), "T.")
hints.accept(globals())
__getattr__ = refusals.missing_names(globals(), "T.", refusals.REFUSED)
