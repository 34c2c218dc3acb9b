// What the register API asks of the simulator's core. A register holds its values, and each call works on them at once.
#pragma once

#include "core.h"

// clang-format off
namespace AscendC::Reg {
enum class MaskPattern { ALL, VL1, VL2, VL3, VL4, VL8, VL16, VL32, VL64, VL128, M3, M4, H, Q, ALLF = 15 };
enum class LoadDist {
    DIST_NORM, DIST_BRC_B8, DIST_BRC_B16, DIST_BRC_B32, DIST_US_B8, DIST_US_B16, DIST_DS_B8, DIST_DS_B16,
    DIST_UNPACK_B8, DIST_UNPACK_B16, DIST_UNPACK_B32, DIST_UNPACK4_B8, DIST_BLK, DIST_E2B_B16, DIST_E2B_B32,
    DIST_DINTLV_B8, DIST_DINTLV_B16, DIST_DINTLV_B32
};
enum class StoreDist {
    DIST_NORM, DIST_NORM_B8, DIST_NORM_B16, DIST_NORM_B32,
    DIST_FIRST_ELEMENT_B8, DIST_FIRST_ELEMENT_B16, DIST_FIRST_ELEMENT_B32,
    DIST_PACK_B16, DIST_PACK_B32, DIST_PACK_B64, DIST_PACK4_B32, DIST_INTLV_B8, DIST_INTLV_B16, DIST_INTLV_B32
};
enum class MaskDist { DIST_NORM, DIST_US, DIST_DS, DIST_PACK = 1 };
enum class MemType { VEC_STORE, VEC_LOAD, SCALAR_STORE, SCALAR_LOAD, VEC_ALL, SCALAR_ALL };
enum class RegLayout { UNKNOWN = -1, ZERO, ONE, TWO, THREE };
enum class SatMode { UNKNOWN = -1, NO_SAT, SAT };
enum class MaskMergeMode { UNKNOWN, MERGING, ZEROING };
// clang-format on

struct CastTrait {
    RegLayout layoutMode = RegLayout::UNKNOWN;
    SatMode satMode = SatMode::UNKNOWN;
    MaskMergeMode mrgMode = MaskMergeMode::UNKNOWN;
    RoundMode roundMode = RoundMode::UNKNOWN;
};
}  // namespace AscendC::Reg

#pragma GCC visibility push(default)
namespace tw::reg {

constexpr uint32_t kBytes = 256;

struct Register {
    Register() {}
    uint8_t bytes[kBytes], taint[kBytes];
    uint32_t maker = 0;    // the step of the vector function that wrote it, counted from 1
    bool tainted = false;  // if not, `taint` means nothing
};
// A byte of 0 or 1 for each bit. An element is active if the bit of its first byte is set.
struct Mask : Register {
    Mask() {}
    uint16_t extent = 0;  // just past the last bit that is set
    uint8_t full = 0;     // the element sizes, as a set of bits, for which all are active
};

// With two `parts`, the first register has the low words of 64-bit elements, and the second the high ones.
struct Vector {
    Register* at = nullptr;
    Type type = Type::U8;
    uint8_t parts = 1;
};

// The life of a vector function, which is one instruction to the rest of the core. It is false on a Cube core.
class Function {
public:
    explicit Function(Site site = Site::here());
    Function(const Function&) = delete;
    ~Function();
    explicit operator bool() const { return runs_; }

private:
    bool runs_;
};
// Notes the test of a loop in a vector function, and gives its outcome.
bool loop_test(bool goes_on);

// A run without data issues a function again from what it learnt the first time. If this is false, the caller must
// call the function, which `words` and its arguments then stand for.
bool repeat_function(const uint64_t* words, size_t count);
uint64_t offset_in_ub(const void* pointer);

void barrier(Call call, AscendC::Reg::MemType from, AscendC::Reg::MemType to);

// Lane by lane. Where `b` is absent, each of its lanes is `scalar`.
// clang-format off
enum class Op : uint8_t {
    Add, Sub, Mul, Div, Max, Min, And, Or, Xor, Not, ShiftLeft, ShiftRight, Abs, Neg, Relu, Prelu,
    Exp, Ln, Log2, Log10, Sqrt, AbsSub, MulAddDst, MulDstAdd, Truncate, Move, Duplicate, Spread, Ascend, Descend
};
// clang-format on
struct Arithmetic {
    Op op;
    Vector dst, a, b;
    const Mask* mask;
    uint64_t scalar = 0;
    bool merges = false;
    AscendC::RoundMode rounding = {};
    Refinement refinement = {};
};
void arithmetic(Call call, const Arithmetic& what);
void multiply_long(Call call, Vector low, Vector high, Vector a, Vector b, const Mask& mask);
void add_with_carry(Call call, Mask& carry, Vector dst, Vector a, Vector b, const Mask* carry_in, const Mask& mask,
                    bool subtracts);
void compare(Call call, Mask& dst, AscendC::CMPMODE mode, Vector a, Vector b, uint64_t scalar, const Mask& mask);
void select(Call call, Vector dst, Vector a, Vector b, const Mask& choice);
void cast(Call call, Vector dst, Vector src, const AscendC::Reg::CastTrait& trait, const Mask& mask);
void multiply_and_cast(Call call, Vector dst, Vector src, float factor, int layout, const Mask& mask);
void exp_of_difference(Call call, Vector dst, Vector a, Vector b, int layout, const Mask& mask);

// Across lanes.
void reduce(Call call, Span span, AscendC::ReduceType type, Vector dst, Vector src, const Mask& mask);
void interleave(Call call, Vector dst0, Vector dst1, Vector src0, Vector src1, bool unzip);
// To elements of half or twice the size, in or from the low or the high half of the register.
void resize(Call call, Vector dst, Vector src, bool high);
void permute(Call call, Vector dst, Vector src, Vector positions);
void squeeze(Call call, Vector dst, Vector src, const Mask& mask, bool keeps_length);
void count_active(Call call, Vector dst, const Mask& mask);
void histogram(Call call, Vector dst, Vector src, const Mask& mask, int bin, bool cumulative);

// Masks. `step` is the bits for each element.
Mask create_mask(Call call, AscendC::Reg::MaskPattern pattern, uint32_t step);
Mask leading_mask(Call call, uint32_t count, uint32_t step);
// Each of the bits, from `offset` bytes into `src` or else from the core's mask register, `step` times.
void spread_bits(Call call, Mask& dst, Vector src, uint32_t offset, uint32_t step);
enum class Logic : uint8_t { And, Or, Xor, Not, Move, Select };
void combine_masks(Call call, Logic how, Mask& dst, const Mask& a, const Mask& b, const Mask* mask);
void interleave_masks(Call call, Mask& dst0, Mask& dst1, const Mask& src0, const Mask& src1, uint32_t step, bool unzip);
void resize_mask(Call call, Mask& dst, const Mask& src, bool packs, bool high);

// UB. An unaligned stream keeps one block in a register of its own.
struct Stream {
    uint64_t next = ~uint64_t(0);  // where the load or store that continues it starts
};
void load(Call call, Vector dst, Vector second, const void* from, AscendC::Reg::LoadDist how);
void store(Call call, void* to, Vector src, Vector second, const Mask& mask, AscendC::Reg::StoreDist how);
void load_blocks(Call call, Vector dst, const void* from, uint32_t stride, Vector offsets, const Mask& mask);
void store_blocks(Call call, void* to, Vector src, uint32_t stride, const Mask& mask);
void start_loads(Call call, Stream& stream, const void* from);
void load_unaligned(Call call, Vector dst, Stream& stream, const void* from, uint64_t advance);
void store_unaligned(Call call, void* to, Vector src, Stream& stream, uint64_t bytes);
void store_squeezed(Call call, void* to, Vector src, Stream& stream, bool advances);
void finish_stores(Call call, Stream& stream);
void gather(Call call, Vector dst, const void* from, Type type, Vector positions, const Mask& mask);
void scatter(Call call, void* to, Vector src, Vector positions, const Mask& mask);
void load_mask(Call call, Mask& dst, const void* from, AscendC::Reg::MaskDist how);
// Stores every `step`-th bit.
void store_mask(Call call, void* to, const Mask& src, uint32_t step, Stream* stream);

void dump(Call call, Vector src, uint32_t label, uint32_t count);

}  // namespace tw::reg
#pragma GCC visibility pop
