// How the Vector unit addresses UB. A repeat has as many lanes as its widest operand has elements in 256 bytes; a mask
// picks among them; and each operand steps by its own strides from block to block and from repeat to repeat.
#pragma once

#include "numeric.h"

namespace tw {

using LaneMask = unsigned __int128;

inline LaneMask leading(uint32_t count) { return count >= 128 ? ~LaneMask(0) : (LaneMask(1) << count) - 1; }

// The lanes that take part. Only the last repeat can differ, when a count ends within it.
struct Shape {
    uint64_t repeats;
    uint32_t lanes;
    uint64_t mask[2], last_mask[2];

    LaneMask of(uint64_t repeat) const { return load<LaneMask>(repeat + 1 == repeats ? last_mask : mask); }
    bool full() const { return load<LaneMask>(mask) == leading(lanes); }
    // The number of active lanes if they form one unbroken run from the start, and otherwise 0.
    uint64_t count() const;
};
// Reads and sets the mask register as the call would.
Shape resolve(Core& core, Lanes lanes, uint32_t per_repeat, int64_t most_repeats = 255);

// Calls `visit(first, end)` for each run of active lanes.
template <class Visit>
void each_run(LaneMask mask, const Visit& visit) {
    const auto zeros = [](LaneMask bits) {
        return uint64_t(bits) ? __builtin_ctzll(bits) : bits ? 64 + __builtin_ctzll(bits >> 64) : 128;
    };
    while (mask) {
        const uint32_t first = zeros(mask), end = zeros(~(mask | leading(first)));
        visit(first, end);
        mask &= ~leading(end);
    }
}

// Strides are in bytes here. An operand with no bits is absent.
struct Operand {
    Ref ref;
    uint32_t bits = 0;
    uint64_t block = kBlock, repeat = 0;

    uint64_t offset(uint64_t in_repeat, uint32_t lane) const {
        const uint64_t byte = lane * bits / 8;
        return in_repeat * repeat + byte / kBlock * block + byte % kBlock;
    }
    bool dense(const Shape& shape) const {
        return !bits || (block == kBlock && (shape.repeats == 1 || repeat * 8 == shape.lanes * bits));
    }
    // The elements of one repeat side by side: where they are, or copied into `staging`.
    const uint8_t* view(const uint8_t* base, const Shape& shape, uint64_t in_repeat, uint8_t* staging) const;
    // Stores the active lanes of one repeat.
    void put(uint8_t* base, const Shape& shape, uint64_t in_repeat, const uint8_t* values) const;
};
Operand operand(Core& core, const char* name, Strided strided, uint32_t lanes);
void add_accesses(Record& record, const Operand& operand, const Shape& shape, bool writes);

constexpr uint64_t kInRegister = ~uint64_t(0);  // the `bound` of the compare register

// Computes `count` lanes. `c` is the destination's old value, or Select's bits.
struct LaneArguments {
    void* dst;
    const void *a, *b, *c;
    size_t count;
    uint64_t first_lane;
};
struct LaneWork {
    VectorOp op;
    Type to, from;
    uint8_t mode;
    uint64_t scalar;
    bool saturates = false, flushes = false, scalar_first = false;
};
void compute_lanes(const LaneWork& work, const LaneArguments& lanes);
void cast_lanes(const LaneWork& work, const LaneArguments& lanes);
// The rounding modes of a cast, as a set of bits. It is empty if the chip has no such cast.
uint32_t cast_modes(const Core& core, Type to, Type from);
void require_cast(Core& core, Type to, Type from, RoundMode mode);

}  // namespace tw
