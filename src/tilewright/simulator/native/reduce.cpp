// Reductions. Sums are binary trees of neighbours, rounded to the operand's type at each level.
#include "lanes.h"

namespace tw {
namespace {

using AscendC::ReduceOrder;
using AscendC::ReduceType;

struct Reducer {
    ReduceType type;
    Shape shape;
    Operand src;
    bool saturates;

    uint32_t width() const { return src.bits / 8; }
    float neutral() const {
        return type == ReduceType::SUM ? 0 : type == ReduceType::MAX ? -__builtin_inff() : __builtin_inff();
    }
    bool better(float a, float b) const { return (type == ReduceType::MAX ? a > b : a < b) || (a != a && b == b); }

    void round(float* values, size_t count) const {
        if (src.ref.type != Type::F16) return;
        uint16_t halves[128];
        narrow(Type::F16, halves, values, count);
        if (saturates) saturate(Type::F16, halves, count);
        widen(Type::F16, values, halves, count);
    }

    // The lanes of one repeat, with the neutral value where the mask is off.
    void fetch(Core& core, uint64_t repeat, float* values) const {
        uint8_t staging[kRepeat];
        widen(src.ref.type, values, src.view(core.data(src.ref), shape, repeat, staging), shape.lanes);
        each_run(~shape.of(repeat) & leading(shape.lanes), [&](uint32_t first, uint32_t end) {
            for (uint32_t lane = first; lane < end; ++lane) values[lane] = neutral();
        });
    }

    // Reduces each `group` of neighbouring values to one.
    void fold(const float* values, uint32_t count, uint32_t group, float* out) const {
        float levels[2][64];
        for (int level = 0; group > 1; group /= 2, level ^= 1) {
            float* __restrict next = group == 2 ? out : levels[level];
            count /= 2;
            if (type == ReduceType::SUM) {
                for (size_t i = 0; i < count; ++i) next[i] = values[2 * i] + values[2 * i + 1];
                round(next, count);
            }
            for (size_t i = 0; type == ReduceType::MAX && i < count; ++i)
                next[i] = maximum(values[2 * i], values[2 * i + 1]);
            for (size_t i = 0; type == ReduceType::MIN && i < count; ++i)
                next[i] = minimum(values[2 * i], values[2 * i + 1]);
            values = next;
        }
    }

    uint32_t lane_of(uint64_t repeat, const float* values, float extreme) const {
        uint32_t lane = 0;
        while (lane + 1 < shape.lanes && (!(shape.of(repeat) >> lane & 1) || better(extreme, values[lane]))) ++lane;
        return lane;
    }

    uint8_t taint(Core& core, uint64_t repeat, LaneMask lanes) const {
        uint8_t staging[kRepeat], most = 0;
        const uint8_t* taints = src.view(core.at(Plane::Taint, src.ref), shape, repeat, staging);
        each_run(shape.of(repeat) & lanes, [&](uint32_t first, uint32_t end) {
            most = greater(most, worst(taints + first * width(), (end - first) * width()));
        });
        return most;
    }

    uint64_t bits(float value) const { return src.ref.type == Type::F16 ? to_bits(half(value)) : to_bits(value); }
};

Reducer reducer(Core& core, ReduceType type, Lanes lanes, Ref dst, Strided src, int64_t most_repeats) {
    require_type(core, "src", src.ref.type, kFloats);
    require_type(core, "dst", dst.type, types(src.ref.type));
    const uint32_t per_repeat = 2048 / bits_of(dst.type);
    return {type, resolve(core, lanes, per_repeat, most_repeats), operand(core, "src", src, per_repeat), core.saturate};
}

void reduce_groups(Core& core, const Reducer& r, uint32_t group, Ref dst, uint64_t stride) {
    const uint32_t groups = r.shape.lanes / group;
    if (group > 2 || r.type == ReduceType::SUM)
        require_place(core, "dst", dst, Space::UB, lesser<uint64_t>(groups * r.width(), kBlock));
    else refuse(core, "pairs can only be summed");
    // A group with no active lane leaves its result as it was.
    Shape results = r.shape;
    for (uint64_t* mask : {results.mask, results.last_mask}) {
        LaneMask active = 0;
        for (uint32_t i = 0; i < groups; ++i)
            active |= LaneMask((load<LaneMask>(mask) >> i * group & leading(group)) != 0) << i;
        store(mask, active);
    }
    const Operand out = {dst, r.src.bits, kBlock, stride * groups * r.width()};
    add_accesses(core.record, out, results, true);
    add_accesses(core.record, r.src, r.shape, false);
    issue(core, [=](Core& core, Plane plane) {
        float values[128], folded[64];
        uint8_t bytes[kRepeat];
        for (uint64_t repeat = 0; repeat < r.shape.repeats; ++repeat) {
            for (uint32_t i = 0; plane == Plane::Taint && i < groups; ++i)
                std::memset(bytes + i * r.width(), r.taint(core, repeat, leading(group) << i * group), r.width());
            if (plane == Plane::Data) {
                r.fetch(core, repeat, values);
                r.fold(values, r.shape.lanes, group, folded);
                narrow(dst.type, bytes, folded, groups);
            }
            out.put(core.at(plane, dst), results, repeat, bytes);
        }
    });
}

void reduce_repeats(Core& core, const Reducer& r, Ref dst, uint64_t stride, ReduceOrder order) {
    if (r.type == ReduceType::SUM) order = ReduceOrder::ORDER_ONLY_VALUE;
    const uint32_t width = r.width(), unit = order == ReduceOrder::ORDER_ONLY_VALUE   ? width
                                             : order == ReduceOrder::ORDER_ONLY_INDEX ? 4
                                                                                      : 2 * width;
    require_place(core, "dst", dst, Space::UB, unit);
    core.record.writes(dst, 0, unit, r.shape.repeats, stride * unit);
    add_accesses(core.record, r.src, r.shape, false);
    issue(core, [=](Core& core, Plane plane) {
        float values[128], result, total = r.neutral();
        uint64_t best = 0;
        for (uint64_t repeat = 0; repeat < r.shape.repeats; ++repeat) {
            uint8_t* out = core.at(plane, dst) + repeat * stride * unit;
            if (plane == Plane::Taint) {
                std::memset(out, r.taint(core, repeat, ~LaneMask(0)), unit);
                continue;
            }
            r.fetch(core, repeat, values);
            r.fold(values, r.shape.lanes, r.shape.lanes, &result);
            const bool leads = r.type != ReduceType::SUM && (!repeat || r.better(result, total));
            const uint64_t value = r.bits(result), index = leads || order != ReduceOrder::ORDER_ONLY_VALUE
                                                               ? r.lane_of(repeat, values, result)
                                                               : 0;
            const uint64_t packed[] = {value | index << 8 * width, index | value << 8 * width, value, index};
            std::memcpy(out, &packed[int(order)], unit);
            if (r.type == ReduceType::SUM) total += result, r.round(&total, 1);
            if (leads) total = result, best = repeat * r.shape.lanes + index;
        }
        if (plane == Plane::Taint) return;
        if (r.type == ReduceType::SUM) core.results.sum = r.bits(total);
        else core.results.extreme = r.bits(total), core.results.extreme_index = best;
    });
}

// The reduction of all repeats: the value's bits, and the index of an extreme. Sums of repeats go in order or as a
// tree.
uint64_t reduce_everything(Core& core, const Reducer& r, bool in_order) {
    float values[128], total = r.neutral();
    const uint32_t lanes = r.shape.lanes;
    uint64_t best = 0, count = r.shape.repeats;
    auto* sums = reinterpret_cast<float*>(scratch(core, (count + lanes) * sizeof(float)));
    for (uint64_t repeat = 0; repeat < count; ++repeat) {
        r.fetch(core, repeat, values);
        r.fold(values, lanes, lanes, sums + repeat);
        if (r.type == ReduceType::SUM) total += sums[repeat], r.round(&total, 1);
        else if (!repeat || r.better(sums[repeat], total))
            total = sums[repeat], best = repeat * lanes + r.lane_of(repeat, values, total);
    }
    for (; r.type == ReduceType::SUM && !in_order && count > 1; count = ceil_div(count, lanes), total = sums[0]) {
        std::memset(sums + count, 0, lanes * sizeof(float));
        for (uint64_t i = 0; i * lanes < count; ++i)
            r.fold(static_cast<float*>(std::memcpy(values, sums + i * lanes, lanes * sizeof(float))), lanes, lanes,
                   sums + i);
    }
    if (r.type == ReduceType::SUM) core.results.sum = r.bits(total);
    return r.bits(total) | best << 8 * r.width();
}

}  // namespace

void reduce(Call call, Span span, ReduceType type, Lanes lanes, Ref dst, int32_t dst_stride, Strided src,
            ReduceOrder order) {
    Core& core = begin(call);
    if (core.is_cube) return;
    require_range(core, "dstRepStride", dst_stride, 0, 65535);
    require_range(core, "srcRepStride", src.repeat, 0, 65535);
    require_range(core, "order", int(order), 0, int(ReduceOrder::ORDER_ONLY_INDEX));
    const Reducer r = reducer(core, type, lanes, dst, src, 255);
    if (!r.shape.repeats) return;
    const uint32_t group = span == Span::Pair ? 2 : span == Span::Block ? r.shape.lanes / 8 : r.shape.lanes;
    describe(core, Kind::Reduce, PIPE_V, dst.type, r.shape.repeats, group);
    if (span == Span::Repeat) reduce_repeats(core, r, dst, dst_stride, order);
    else reduce_groups(core, r, group, dst, dst_stride);
}

void reduce_all(Call call, ReduceType type, Lanes lanes, Ref dst, Strided src, Ref temporary, bool with_index) {
    Core& core = begin(call);
    if (core.is_cube) return;
    const Reducer r = reducer(core, type, lanes, dst, src, INT32_MAX);
    if (!r.shape.repeats) return;
    // The library sums a count of elements in a register, and stores it with the scalar unit. The other forms take
    // several steps through the temporary, and leave it undefined.
    const bool sums = type == ReduceType::SUM, by_register = sums && src.repeat < 0;
    const uint64_t bytes = r.width() << (with_index && !sums),
                   spoiled = by_register || r.shape.repeats == 1 ? 0 : r.shape.repeats * r.width() << !sums;
    require_place(core, "dst", dst, Space::UB, bytes);
    if (spoiled) require_place(core, "sharedTmpBuffer", temporary, Space::UB, kBlock);
    Record& record = describe(core, Kind::Reduce, PIPE_V, dst.type, r.shape.repeats, r.shape.repeats * r.shape.lanes);
    record.writes(dst, 0, bytes);
    record.writes(temporary, 0, spoiled);
    record.spreads = spoiled;
    add_accesses(record, r.src, r.shape, false);
    issue(core, [=](Core& core, Plane plane) {
        uint64_t result = plane == Plane::Data ? reduce_everything(core, r, by_register) : 0;
        for (uint64_t repeat = 0; plane == Plane::Taint && repeat < r.shape.repeats; ++repeat) {
            result = greater(result, r.taint(core, repeat, ~LaneMask(0)) * 0x0101010101010101ull);
        }
        if (spoiled) std::memset(core.at(plane, temporary), kPristine, spoiled);
        std::memcpy(core.at(plane, dst), &result, bytes);
    });
    if (by_register) pass_through_scalar_unit(call);
}

uint64_t vector_result(Call call, Result which) {
    Core& core = begin(call);
    await_result(core, PIPE_V);
    const uint64_t values[] = {core.results.sum, core.results.extreme, core.results.extreme_index, core.results.merged};
    return values[int(which)];
}

}  // namespace tw
