#include "lanes.h"

namespace tw {

uint64_t Shape::count() const {
    const LaneMask last = of(repeats - 1);
    if ((repeats > 1 && !full()) || (last & (last + 1))) return 0;
    return (repeats - 1) * lanes + __builtin_popcountll(last) + __builtin_popcountll(last >> 64);
}

Shape resolve(Core& core, Lanes lanes, uint32_t per_repeat, int64_t most_repeats) {
    const bool counted = lanes.form == Lanes::Count || core.mask_counts;
    if (lanes.form == Lanes::Prefix && !counted) {
        require_range(core, "mask", lanes.low, 0, per_repeat);
        store(core.mask, leading(lanes.low));
    } else if (lanes.form != Lanes::Register) {
        core.mask[0] = lanes.low, core.mask[1] = lanes.high;
    }
    Shape shape = {uint64_t(lanes.repeats), per_repeat, {}, {}};
    LaneMask mask = load<LaneMask>(core.mask) & leading(per_repeat), last = mask;
    if (counted) {
        const uint64_t count = core.mask[0];
        require_range(core, "the element count", count, 0, INT32_MAX);
        shape.repeats = ceil_div(count, per_repeat);
        mask = leading(per_repeat), last = leading((count - 1) % per_repeat + 1);
    } else {
        require_range(core, "repeatTime", lanes.repeats, 0, most_repeats);
        if (!mask) shape.repeats = 0;
    }
    const bool unpromised = !shape.repeats && mask && core.has().register_vectors;
    if (unpromised && !tolerate(core, "has a count or repeat of 0, which this chip does not promise to skip"))
        refuse(core, "it has a count or repeat of 0, which this chip does not promise to skip; guard the call");
    if (lanes.form == Lanes::Count) store(core.mask, ~LaneMask(0)), core.mask_counts = false;
    store(shape.mask, mask), store(shape.last_mask, last);
    return shape;
}

Operand operand(Core& core, const char* name, Strided strided, uint32_t lanes) {
    require_place(core, name, strided.ref, Space::UB, kBlock);
    require_range(core, "a block stride", strided.block, 0, 65535);
    require_range(core, "a repeat stride", strided.repeat, -1, 65535);
    const uint32_t bits = bits_of(strided.ref.type);
    return {strided.ref, bits, strided.block * kBlock, strided.repeat < 0 ? lanes * bits / 8 : strided.repeat * kBlock};
}

const uint8_t* Operand::view(const uint8_t* base, const Shape& shape, uint64_t in_repeat, uint8_t* staging) const {
    if (!bits) return nullptr;
    base += in_repeat * repeat;
    if (block == kBlock) return base;
    const LaneMask mask = shape.of(in_repeat);
    const uint32_t per_block = 256 / bits;
    const LaneMask one_block = leading(per_block);
    for (uint32_t i = 0; i * per_block < shape.lanes; ++i) {
        // A block with no active lane may lie outside UB.
        std::memcpy(staging + i * kBlock,
                    mask >> i * per_block & one_block ? base + i * block : base - in_repeat * repeat, kBlock);
    }
    return staging;
}

namespace {

// Calls `visit(first lane, bytes)` for each stretch of active lanes that is contiguous in memory.
template <class Visit>
void each_stretch(const Operand& operand, LaneMask mask, const Visit& visit) {
    const uint32_t reach = operand.block == kBlock ? 128 : 256 / operand.bits;
    each_run(mask, [&](uint32_t first, uint32_t end) {
        for (uint32_t next; first < end; first = next) {
            next = lesser((first / reach + 1) * reach, end);
            visit(first, ceil_div(next * operand.bits, 8) - first * operand.bits / 8);
        }
    });
}

}  // namespace

void Operand::put(uint8_t* base, const Shape& shape, uint64_t in_repeat, const uint8_t* values) const {
    each_stretch(*this, shape.of(in_repeat), [&](uint32_t first, uint64_t bytes) {
        std::memcpy(base + offset(in_repeat, first), values + first * bits / 8, bytes);
    });
}

void add_accesses(Record& record, const Operand& operand, const Shape& shape, bool writes) {
    if (!operand.bits) return;
    if (operand.ref.bound == kInRegister) return void(record.spreads = true);
    if (operand.bits > 1 && record.operand_count < Record::kOperands) {
        const LaneMask mask = shape.of(0);
        const uint32_t lanes = mask >> 64 ? 128 - __builtin_clzll(mask >> 64) : 64 - __builtin_clzll(mask | 1);
        record.operands[record.operand_count++] = {uint32_t(operand.ref.address), uint32_t(operand.block),
                                                   uint32_t(operand.repeat),
                                                   uint16_t(lesser(ceil_div(lanes * operand.bits, 256), 8)), writes};
    }
    const auto add = [&](uint64_t from, uint64_t count) {
        each_stretch(operand, count ? shape.of(from) : 0, [&](uint32_t first, uint64_t bytes) {
            record.add(operand.ref, operand.offset(from, first), bytes, count, operand.repeat, writes);
        });
    };
    const uint64_t alike = shape.repeats - (shape.of(0) != shape.of(shape.repeats - 1));
    add(0, alike);
    add(alike, shape.repeats - alike);
}

}  // namespace tw
