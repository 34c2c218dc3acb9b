"""`T.tile`: operations on whole tiles, destination first."""

from tilewright.frontend import calls
from tilewright.language import atomics, refusals
from tilewright.language.tile import arithmetic, packed

abs = arithmetic.unary("abs", "abs")
neg = arithmetic.unary("neg", "neg")
exp = arithmetic.unary("exp", "exp")
exp2 = arithmetic.unary("exp2", "exp2")
exp10 = arithmetic.unary("exp10", "exp10")
expm1 = arithmetic.unary("expm1", "expm1")
log = arithmetic.unary("log", "log")
log2 = arithmetic.unary("log2", "log2")
log10 = arithmetic.unary("log10", "log10")
log1p = arithmetic.unary("log1p", "log1p")
sqrt = arithmetic.unary("sqrt", "sqrt")
rsqrt = arithmetic.unary("rsqrt", "rsqrt")
reciprocal = arithmetic.unary("reciprocal", "reciprocal")
sin = arithmetic.unary("sin", "sin")
cos = arithmetic.unary("cos", "cos")
tan = arithmetic.unary("tan", "tan")
atan = arithmetic.unary("atan", "atan")
asin = arithmetic.unary("asin", "asin")
acos = arithmetic.unary("acos", "acos")
asinh = arithmetic.unary("asinh", "asinh")
acosh = arithmetic.unary("acosh", "acosh")
atanh = arithmetic.unary("atanh", "atanh")
sinh = arithmetic.unary("sinh", "sinh")
cosh = arithmetic.unary("cosh", "cosh")
tanh = arithmetic.unary("tanh", "tanh")
erf = arithmetic.unary("erf", "erf")
sigmoid = arithmetic.unary("sigmoid", "sigmoid")
floor = arithmetic.unary("floor", "floor")
ceil = arithmetic.unary("ceil", "ceil")
trunc = arithmetic.unary("trunc", "trunc")
round = nearbyint = arithmetic.unary("round", "round")
ln = arithmetic.unary("ln", "log")
bitwise_not = arithmetic.unary("bitwise_not", "bitnot")
abs_experiment = arithmetic.unary("abs_experiment", "abs")

add = arithmetic.binary("add", "add")
sub = arithmetic.binary("sub", "sub")
mul = arithmetic.binary("mul", "mul")
div = arithmetic.binary("div", "div")
floordiv = arithmetic.binary("floordiv", "floordiv")
floormod = arithmetic.binary("floormod", "floormod")
min = arithmetic.binary("min", "min")
max = arithmetic.binary("max", "max")
pow = arithmetic.binary("pow", "pow")
atan2 = arithmetic.binary("atan2", "atan2")
bitwise_and = arithmetic.binary("bitwise_and", "bitand")
bitwise_or = arithmetic.binary("bitwise_or", "bitor")
bitwise_xor = arithmetic.binary("bitwise_xor", "bitxor")
bitwise_lshift = arithmetic.binary("bitwise_lshift", "shl")
bitwise_rshift = arithmetic.binary("bitwise_rshift", "shr")
clamp_min = arithmetic.binary("clamp_min", "max")
clamp_max = arithmetic.binary("clamp_max", "min")
sub_experiment = arithmetic.binary("sub_experiment", "sub")
mins_experiment = arithmetic.binary("mins_experiment", "min")

row_expand_mul = arithmetic.row_expand("row_expand_mul", "mul")
row_expand_mul_experiment = arithmetic.row_expand("row_expand_mul_experiment", "mul")
row_expand_sub_experiment = arithmetic.row_expand("row_expand_sub_experiment", "sub")
row_expand_div_experiment = arithmetic.row_expand("row_expand_div_experiment", "div")

arith_progression = arithmetic.arith_progression
axpy = arithmetic.axpy
broadcast = arithmetic.broadcast
cast = arithmetic.cast
clamp = arithmetic.clamp
clear = arithmetic.clear
createvecindex = arithmetic.createvecindex
fill = arithmetic.fill
leaky_relu = arithmetic.leaky_relu
mul_add_dst = arithmetic.mul_add_dst
relu = arithmetic.relu
silu = arithmetic.silu
transpose = arithmetic.transpose
atomic_add = atomics.atomic_add

bilinear_interpolation = packed.bilinear_interpolation
brcb = packed.brcb
compare = packed.compare
datacachecleanandinvalid_experiment = packed.datacachecleanandinvalid_experiment
fill_experiment = packed.fill_experiment
gather = packed.gather
gather_mask = packed.gather_mask
gatherb = packed.gatherb
gathermask_experiment = packed.gathermask_experiment
init_sort_buf = packed.init_sort_buf
merge_sort = packed.merge_sort
reduce_sum_experiment = packed.reduce_sum_experiment
reduce_sum_mask_experiment = packed.reduce_sum_mask_experiment
select = packed.select
sort = packed.sort
sort32 = packed.sort32
sum_experiment = packed.sum_experiment
topk = packed.topk
brcb_experiment = packed.brcb
block_reduce_sum = packed.block_reduce("sum")
block_reduce_max = packed.block_reduce("max")
block_reduce_min = packed.block_reduce("min")
wholereducesum = packed.whole_reduce("sum")
wholereducemax = packed.whole_reduce("max")
wholereducemin = packed.whole_reduce("min")

calls.publish(globals(), "T.tile.")
__getattr__ = refusals.missing_names(globals(), "T.tile.", refusals.REFUSED)
