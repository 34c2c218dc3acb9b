// What an instruction is, and how to write one: check the operands, describe its accesses in a Record, and `issue`
// it with a body that does the work. The body runs when the instruction's pipe reaches it.
#pragma once

#include <cstring>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "architecture.h"
#include "tilewright/tensor.h"

#define TW_FORMAT(index) __attribute__((format(printf, index, index + 1)))

// g++ 7 has no pragma for unrolling.
#define TW_PRAGMA(words) _Pragma(#words)
#if defined(__clang__) || __GNUC__ >= 8
#define TW_UNROLL(times) TW_PRAGMA(GCC unroll times)
#else
#define TW_UNROLL(times)
#endif

namespace tw {

using AscendC::RoundMode;

constexpr uint64_t kBlock = 32, kFractal = 512, kRepeat = 256;
constexpr int kSpaces = int(Space::MAX), kPipes = PIPE_ALL;

constexpr uint64_t ceil_div(uint64_t a, uint64_t b) { return (a + b - 1) / b; }
constexpr uint64_t round_up(uint64_t a, uint64_t b) { return ceil_div(a, b) * b; }
template <class T>
constexpr T lesser(T a, std::common_type_t<T> b) {
    return b < a ? b : a;
}
template <class T>
constexpr T greater(T a, std::common_type_t<T> b) {
    return a < b ? b : a;
}

constexpr uint32_t bits_of(Type type) {
    constexpr uint8_t bits[] = {4, 8, 8, 16, 16, 32, 32, 64, 64, 16, 16, 32, 64, 8, 8, 8, 4, 4};
    return bits[int(type)];
}
constexpr uint32_t size_of(Type type) { return (bits_of(type) + 7) / 8; }

using Types = uint32_t;
template <class... Each>
constexpr Types types(Each... each) {
    return ((1u << int(each)) | ...);
}
constexpr Types kFloats = types(Type::F16, Type::F32);
constexpr Types k16And32Bits = kFloats | types(Type::I16, Type::U16, Type::BF16, Type::I32, Type::U32);
constexpr Types kUpTo32Bits = k16And32Bits | types(Type::I4, Type::I8, Type::U8);

constexpr Types kFloat8s = types(Type::E4M3, Type::E5M2, Type::HiF8), kFloat4s = types(Type::E2M1, Type::E1M2);
constexpr Types kIntegers = types(Type::I8, Type::U8, Type::I16, Type::U16, Type::I32, Type::U32, Type::I64, Type::U64);

const char* name_of(Type type);
const char* name_of(Space space);
const char* name_of(pipe_t pipe);

// `count` runs of `bytes` bytes, `stride` apart. `bound` is the Ref's.
struct Access {
    uint64_t address, bytes, count, stride, bound;
    Space space;
    bool writes, bypass_l2;
    int8_t owner = -1;

    uint64_t end() const { return address + (count - 1) * stride + bytes; }
};

// clang-format off
enum class Kind : uint8_t {
    Copy, Nd2Nz, Fill, Load2D, Load3D, LoadTransposed, Mmad, Fixpipe,
    Elementwise, Reduce, Permute, Gather, Sort, VectorFunction, Scalar, CleanCache,
    SetFlag, WaitFlag, Barrier, CrossSet, CrossWait, ClearUnitFlags
};
// clang-format on

// How a vector instruction walks through UB, in bytes, which decides its bank conflicts.
struct VectorOperand {
    uint32_t address, block, repeat;
    uint16_t blocks, writes;
};

// Cross-core flags of mode 4 are apart from the others, so their records have this added to their ids.
constexpr int kPairedFlags = 32;

// Everything about an instruction that its order, its checks and its time depend on.
struct Record {
    Call call = {};
    Kind kind = Kind::Scalar;
    pipe_t pipe = PIPE_S;
    Type type = Type::U8;  // of the source, or else of the destination
    VectorOp op = {};      // for Elementwise, with the extra steps of its Refinement
    uint8_t extra_steps = 0;
    // Mmad: the matrix sizes. Fixpipe and Nd2Nz: rows, columns and matrices. Copy and Fill: bursts, and bytes in each.
    // Loads: fractals in `m`. The Vector unit: repeats in `m`. A vector function: cycles, and arithmetic steps.
    uint32_t m = 0, n = 0, k = 0;
    pipe_t peer = PIPE_ALL;  // an event's other pipe
    uint8_t id = 0;          // of an event or a cross-core flag
    uint8_t mode = 0;  // of a cross-core flag; the unit flag of Mmad and Fixpipe; whether a scalar access is uncached
    Atomic atomic = Atomic::None;
    Type atomic_type = Type::F32;
    bool spreads = false;          // the body must see the taint plane even if all that it reads here is clean
    std::vector<Access> accesses;  // those of the destination come first
    static constexpr int kOperands = 3;
    VectorOperand operands[kOperands] = {};
    int operand_count = 0;

    void reads(Ref ref, uint64_t offset, uint64_t bytes, uint64_t count = 1, uint64_t stride = 0) {
        add(ref, offset, bytes, count, stride, false);
    }
    void writes(Ref ref, uint64_t offset, uint64_t bytes, uint64_t count = 1, uint64_t stride = 0) {
        add(ref, offset, bytes, count, stride, true);
    }
    void add(Ref ref, uint64_t offset, uint64_t bytes, uint64_t count, uint64_t stride, bool writes);
};

// Each on-chip byte has a shadow byte in the taint plane: 0 if it holds a defined value, kPristine if it was never
// written, and otherwise the number of the instruction that first read the never-written bytes that it derives from.
// Combining taints is taking their maximum.
enum class Plane : uint8_t { Data, Taint };
constexpr uint8_t kPristine = 255;
// What memory holds until it is written, and once it is freed: NaN in every floating-point type.
constexpr uint8_t kPoison = 0xff;

struct VectorResults {
    uint64_t sum, extreme, extreme_index, merged;
};

// The part of a core that instructions see.
struct Core : Registers {
    Record record;  // the instruction being described
    uint8_t* planes[2][kSpaces] = {};
    uint64_t capacities[kSpaces] = {};
    VectorResults results = {};
    std::vector<uint8_t> scratch;

    Core* neighbours[3] = {};  // the block's Cube core, then its Vector cores

    const Architecture& has() const { return architecture(arch); }
    uint8_t* at(Plane plane, Ref ref) const {
        return (ref.owner < 0 ? this : neighbours[ref.owner])->planes[int(plane)][int(ref.space)] + ref.address;
    }
    uint8_t* data(Ref ref) const { return at(Plane::Data, ref); }
};

// Hidden memory beyond the end of UB, L0A and L0B: the compare register, block scales, and a sparse matrix's indices.
constexpr uint64_t kHiddenBytes = 16384;

inline Ref block_scales(const Core& core, Ref operand) {
    return {core.capacities[int(operand.space)] + operand.address / 16, 0, operand.space};
}
inline Ref sparse_indices(const Core& core, Ref b) {
    return {core.capacities[int(Space::L0B)] + b.address / 4, 0, Space::L0B};
}

// Starts describing an instruction on the running core.
Core& begin(Call call);
// Whether this kind of core runs the instruction. As on the chip, the other kind skips it.
inline bool runs_on(const Core& core, Space space) { return core.is_cube == (space != Space::UB); }
inline Record& describe(Core& core, Kind kind, pipe_t pipe, Type type, uint64_t m, uint64_t n = 0, uint64_t k = 0) {
    Record& record = core.record;
    record.kind = kind, record.pipe = pipe, record.type = type, record.m = m, record.n = n, record.k = k;
    return record;
}

// An instruction's work, which may be kept for later, so it captures only plain values.
struct Body {
    void (*run)(const void* closure, Core& core, Plane plane);
    const void* closure;
    size_t size;
};
void issue_body(Core& core, Body body);
template <class Work>
void issue(Core& core, const Work& work) {
    static_assert(std::is_trivially_copyable_v<Work> && alignof(Work) <= 8);
    issue_body(core,
               {[](const void* closure, Core& on, Plane plane) { (*static_cast<const Work*>(closure))(on, plane); },
                &work, sizeof work});
}
// Holds the scalar unit until the pipe has run all that was issued to it. Refused when there are no values to wait for.
void await_result(Core& core, pipe_t pipe);

// For library calls that hand a vector result to the scalar unit and back, with events of their own.
void pass_through_scalar_unit(Call call);

// For bodies: global memory, and an access whose address depends on data.
void load_global(Core& core, Plane plane, uint8_t* to, uint64_t address, uint64_t bytes);
void store_global(Core& core, uint64_t address, const uint8_t* data, const uint8_t* taint, uint64_t bytes);
void touch_indirectly(Core& core, Ref ref, uint64_t offset, uint64_t bytes, bool writes = false);
bool checking(const Core& core);
bool computing(const Core& core);
// Whether the running instruction reads anything tainted.
bool tainted(const Core& core);
// Ends the launch if these bytes, which steer the instruction, are tainted.
void require_defined(Core& core, Ref ref, uint64_t offset, uint64_t bytes, const char* use);

// These end the launch. They unwind nothing, so callers own no heap memory and hold no lock.
[[noreturn]] void refuse(Core& core, const char* format, ...) TW_FORMAT(2);
// Checks an access's bounds ahead of `issue`, where describing the rest would be wasted on an absurd size.
void require_inside(Core& core, const Access& access);
// For the library calls that keep temporaries in the top 8 KiB of UB.
void use_reserved_ub(Core& core);
// The vendor's own programs do a few things that its documents advise against. This warns of one and is true in a
// stand-alone program; a kernel called from Python is held to the documents.
bool tolerate(Core& core, const char* what);
// Refuses `what` on a chip that does not have it.
void require_feature(Core& core, bool present, const char* what);
// Makes the tensor one in the memory of another core of the block.
void reach_over(Core& core, Ref& ref, int owner);
void require_range(Core& core, const char* field, int64_t value, int64_t low, int64_t high);
void require_type(Core& core, const char* operand, Type type, Types allowed);
void require_place(Core& core, const char* operand, Ref ref, Space space, uint64_t alignment);

// Moves bytes between any two memories. Global memory has no taint plane: a store takes the taint along with the data.
inline void move(Core& core, Plane plane, Ref dst, uint64_t to, Ref src, uint64_t from, uint64_t bytes) {
    if (src.space == Space::GM) return load_global(core, plane, core.at(plane, dst) + to, src.address + from, bytes);
    if (dst.space != Space::GM) return void(std::memmove(core.at(plane, dst) + to, core.at(plane, src) + from, bytes));
    if (plane == Plane::Taint) return;
    store_global(core, dst.address + to, core.data(src) + from,
                 tainted(core) ? core.at(Plane::Taint, src) + from : nullptr, bytes);
}
// Gives a store to global memory the core's atomic mode.
void take_atomic_mode(Core& core, Ref dst);

// At least that many bytes, aligned for any vector, which last until the next call.
inline uint8_t* scratch(Core& core, uint64_t bytes) {
    if (core.scratch.size() < bytes + 64) core.scratch.resize(bytes + 64);
    return reinterpret_cast<uint8_t*>(round_up(reinterpret_cast<uint64_t>(core.scratch.data()), 64));
}

inline uint8_t worst(const uint8_t* taint, uint64_t bytes) {
    uint8_t most = 0;
    for (uint64_t i = 0; i < bytes; ++i) most = greater(most, taint[i]);
    return most;
}
void fill_pattern(uint8_t* to, uint64_t bytes, uint64_t bits, uint32_t width);

}  // namespace tw
