// What the headers ask of the simulator's core: operands without their C++ types, and one function a family of calls.
#pragma once

#include "params.h"

#pragma GCC visibility push(default)
namespace tw {

using Space = AscendC::Hardware;
enum class Type : uint8_t {
    I4,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    BF16,
    F32,
    F64,
    E4M3,
    E5M2,
    HiF8,
    E2M1,
    E1M2
};

// As a default argument, `Site::here()` is the caller's position.
struct Site {
    const char* file;
    int line;
    static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
};

struct Call {
    const char* name;
    Site site;
};

// A tensor operand. On chip, `bound` is where the tensor ends. In GM it is the pointer that the tensor was made from,
// which tells which argument an access belongs to.
struct Ref {
    uint64_t address = 0;
    uint64_t bound = 0;
    Space space = Space::MAX;
    Type type = Type::U8;
    bool bypass_l2 = false;
    int8_t owner = -1;  // which core of the block has the memory, if it is not the one that runs the instruction
};

enum class Atomic : uint8_t { None, Add, Max, Min };

struct FeatureMap {
    uint16_t height, width;
    uint8_t pads[4];  // left, right, top, bottom
};

// One core's identity and special registers. An instruction takes the values that they have when it is issued.
struct Registers {
    int32_t arch = 0;
    bool is_cube = false;
    int32_t block = 0, blocks = 1, sub_block = 0, sub_blocks = 1;
    uint64_t mask[2] = {~0ull, ~0ull};
    bool mask_counts = false;
    bool saturate = false, saturate_integers = false, hf32 = false, hf32_ties_to_zero = false;
    Atomic atomic = Atomic::None;
    Type atomic_type = Type::F32;
    bool has_copy_pad = false;
    uint64_t copy_pad = 0, load_pad = 0, fixpipe_quant = 0;
    FeatureMap feature_maps[2] = {};
    AscendC::LoadDataRepeatParamWithStride load_repeat;
    AscendC::LoopModeParams copy_loops[2];  // by DataCopyMVType
    uint8_t unlocked_on[32] = {};           // for each mutex, one more than the pipe that held it last
    uint32_t mutexes_taken = 0;
    uint64_t control = 1ull << 60;  // the bits of the control register that have no field of their own
    uint32_t load_boundary = 0;
    AscendC::Nz2NdParams nd_matrices;
    Ref fixpipe_scales;
    half dequant_scale = 1;
    uint64_t squeezed_bytes = 0;  // the register AR
    uint8_t function_depth = 0;   // the vector functions that are running, one inside another
    void* pipe = nullptr;         // the core's TPipe
};
Registers& self();

// Launching. A kernel called from the host only states its kind: `announce` is then true, and the kernel returns.
// A kernel that announces no cores at all is tried out, to see which kinds it uses.
bool announce(int cubes, int vectors);
uint32_t core_count(bool cubes);
using Entry = void (*)(void* arguments);
// A kernel and its arguments, which the launch copies. `name` finds the kernel's Cube variant, in a program that was
// compiled once for each kind of core.
struct BoundKernel {
    Entry entry;
    const void* arguments;
    size_t bytes;
    const char* name;
};
void launch(Site site, int64_t blocks, void* stream, const BoundKernel& kernel);
bool add_cube_variant(const char* name, Entry kernel);

// Synchronisation.
void set_flag(Call call, AscendC::HardEvent event, int32_t id);
void wait_flag(Call call, AscendC::HardEvent event, int32_t id);
void barrier(Call call, pipe_t pipe);
void cross_set(Call call, int mode, pipe_t pipe, int id);
void cross_wait(Call call, int mode, pipe_t pipe, int id);
void sync_all(Call call, bool vectors_only);
// A counter in global memory, for the library calls that synchronise through a workspace. `post` adds one after all
// of this core's work, and gives the new count; `await` waits until the count reaches `count`, and then takes `taken`
// from it.
uint64_t post(Call call, uint64_t key);
void await(Call call, uint64_t key, uint64_t count, uint64_t taken);

// The scalar unit. The driver puts a call of `spend` before each statement that computes, for the timer. A division by
// a run-time value counts once for each 32 bits.
void spend(uint32_t operations, uint32_t divisions) noexcept;
uint64_t load_scalar(Call call, Ref from, bool bypass_cache);
void store_scalar(Call call, Ref to, uint64_t bits, bool bypass_cache);
// Changes a value in global memory at once, and gives the old one.
enum class Update : uint8_t { Add, Max, Min, Exchange, CompareAndSwap };
uint64_t update_scalar(Call call, Ref at, Update how, uint64_t bits, uint64_t expected);
void clean_cache(Call call, Ref line, bool entire);
uint64_t host_address(Ref ref);
uint64_t capacity(Space space);
int64_t cycle();
[[noreturn]] void reject(Call call, const char* kind, const char* reason);

// Copies. Lengths and gaps are in bytes.
struct Bursts {
    uint64_t count, bytes, src_gap, dst_gap;
};
struct Padding {
    bool given;
    uint32_t left, right;
    uint64_t bits;
    bool compact = false;  // rows follow one another, and only the last is padded
};
void copy_count(Call call, Ref dst, Ref src, uint32_t count);
void copy_blocks(Call call, Ref dst, Ref src, const AscendC::DataCopyParams& params);
void copy_padded(Call call, Ref dst, Ref src, const AscendC::DataCopyExtParams& params, Padding padding);
void copy_slices(Call call, Ref dst, Ref src, const AscendC::SliceInfo* to, const AscendC::SliceInfo* from,
                 uint32_t rank);
void copy_nd2nz(Call call, Ref dst, Ref src, const AscendC::Nd2NzParams& params);
void copy_dn2nz(Call call, Ref dst, Ref src, const AscendC::Dn2NzParams& params);
// One dimension of a copy from GM to UB, in elements. Padding is `bits`, or else the nearest element.
struct Axis {
    uint64_t src_stride, dst_stride, size, left, right;
};
void copy_axes(Call call, Ref dst, Ref src, const Axis* axes, int rank, bool nearest, uint64_t bits);
void copy_nz2nd(Call call, Ref dst, Ref src, const AscendC::Nz2NdParamsFull& params);
void fill(Call call, Ref dst, uint32_t repeats, uint32_t blocks, uint32_t gap, uint64_t bits);
void fill_global(Call call, Ref dst, uint64_t count, uint64_t bits);

// The Cube.
void load_2d(Call call, Ref dst, Ref src, const AscendC::LoadData2DParams& params);
void load_transposed(Call call, Ref dst, Ref src, const AscendC::LoadData2dTransposeParams& params);
void load_grid(Call call, Ref dst, Ref src, const AscendC::LoadData2DParamsV2& params, Ref scales = {},
               const AscendC::LoadData2DMxParams& of_scales = {});
void load_3d(Call call, Ref dst, Ref src, const AscendC::LoadData3DParamsV2Pro& params, bool with_stride);
void load_sparse(Call call, Ref dst, Ref src, Ref index, const AscendC::LoadData2DParams& params);
enum class Multiply : uint8_t { Dense, Sparse, Scaled };
void mmad(Call call, Ref c, Ref a, Ref b, Ref bias, const AscendC::MmadParams& params, Multiply how);
// Where Fixpipe's output goes, which each architecture's parameters say in units of their own.
struct Placement {
    AscendC::CO2Layout layout;
    uint64_t step_bytes;  // between rows, columns or strips of the output
    uint32_t matrices = 1;
    uint64_t src_matrix_bytes = 0, dst_matrix_elements = 0;
    uint32_t src_row_stride = 1;
    uint8_t halving = 0;  // between the two Vector cores: 1 along M, 2 along N
    bool sub_block = false;
};
void fixpipe(Call call, Ref dst, Ref src, Ref scales, const AscendC::FixpipeParamsV220& params,
             const Placement& placement);
void clear_unit_flags(Call call);

// The Vector unit.
// clang-format off
enum class VectorOp : uint8_t {
    Add, Sub, Mul, Div, Max, Min, And, Or, AddRelu, SubRelu, AddReluCast, SubReluCast, MulCast, AddDeqRelu,
    MulAddDst, FusedMulAdd, MulAddRelu, Axpy, Adds, Muls, Maxs, Mins, LeakyRelu, ShiftLeft, ShiftRight,
    Relu, Exp, Ln, Abs, Reciprocal, Rsqrt, Sqrt, Not, Cast, Copy, Duplicate, Index, Compare, Compares, Select, Selects,
    Subs, Divs, Ands, Ors, Neg
};
// clang-format on

// Which lanes take part: a count of elements, a mask for each repeat, or whatever the mask register holds.
struct Lanes {
    enum Form : uint8_t { Count, Prefix, Bits, Register } form;
    uint64_t low, high;
    int64_t repeats;
};
// An operand with its strides between blocks and between repeats. A negative repeat stride means densely packed.
struct Strided {
    Ref ref;
    int32_t block = 1, repeat = -1;
};
// What a more exact form of a call adds to the plain instruction.
struct Refinement {
    bool keeps_subnormals = false;
    uint8_t extra_steps = 0;  // register instructions in each repeat
};
struct Elementwise {
    VectorOp op;
    Lanes lanes;
    Strided dst, a, b;
    uint64_t scalar = 0;
    uint8_t mode = 0;  // a RoundMode, CMPMODE or SELMODE, or whether a shift rounds
    Ref selector = {};
    Ref scalar_at = {};  // where the scalar is, if it is in a tensor
    bool scalar_first = false;
    Refinement refinement = {};
};
void elementwise(Call call, const Elementwise& what);
void copy_masked(Call call, Lanes lanes, Strided dst, Strided src);
// The register that Compare can write and Select can read, as an operand.
Ref compare_register();
void move_compare_register(Call call, Ref dst, Ref src);

enum class Span : uint8_t { Pair, Block, Repeat };
void reduce(Call call, Span span, AscendC::ReduceType type, Lanes lanes, Ref dst, int32_t dst_stride, Strided src,
            AscendC::ReduceOrder order);
void reduce_all(Call call, AscendC::ReduceType type, Lanes lanes, Ref dst, Strided src, Ref scratch, bool with_index);
void broadcast_blocks(Call call, Strided dst, Ref src, uint32_t repeats);
void gather(Call call, Lanes lanes, Strided dst, Ref src, Ref offsets, uint32_t base);
void scatter(Call call, Lanes lanes, Ref dst, Strided src, Ref offsets, uint32_t base);
// Zips two tensors of `count` elements into two others, or unzips them.
void interleave(Call call, Ref dst0, Ref dst1, Ref src0, Ref src1, int64_t count, bool unzip);
void gather_blocks(Call call, Strided dst, Ref src, Ref offsets, uint32_t repeats);
uint64_t gather_mask(Call call, Ref dst, Ref src, Ref pattern, int fixed_pattern, bool counted, uint32_t count,
                     const AscendC::GatherMaskParams& params);
void transpose(Call call, Ref dst, Ref src, const AscendC::TransposeParamsExt& params);
void transpose_blocks(Call call, Type type, const uint64_t* dst, const uint64_t* src,
                      const AscendC::TransDataTo5HDParams& params);
void sort32(Call call, Ref dst, Ref scores, Ref indices, int32_t repeats);
void merge_sort(Call call, Ref dst, const Ref* lists, const AscendC::MrgSort4Info& params);

// What the last reduction or merge left for the scalar unit.
enum class Result : uint8_t { Sum, Extreme, ExtremeIndex, Merged };
uint64_t vector_result(Call call, Result which);

// Printing.
struct Printable {
    enum Kind : uint8_t { Integer, Real, Pointer } kind;
    uint64_t bits;
};
void print(const char* format, const Printable* values, size_t count);
void dump(Call call, Ref tensor, uint32_t label, uint32_t count, uint32_t row_length);

}  // namespace tw
#pragma GCC visibility pop
