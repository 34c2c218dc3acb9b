// Cast: the pairs of types and rounding modes that the chip has.
#include "lanes.h"

namespace tw {
namespace {

constexpr uint32_t kNone = 1, kRounded = 0x3e, kOdd = 0x40;  // sets of RoundMode

struct Pair {
    Type from;
    Types to;
    uint32_t modes;
};
constexpr Pair kPairs[] = {
    {Type::I4, types(Type::F16), kNone},
    {Type::I8, types(Type::F16), kNone},
    {Type::U8, types(Type::F16), kNone},
    {Type::I16, types(Type::F16), kNone | kRounded},
    {Type::I16, types(Type::F32), kNone},
    {Type::F16, types(Type::I4, Type::I8, Type::U8), kNone | kRounded},
    {Type::F16, types(Type::I16, Type::I32), kRounded},
    {Type::F16, types(Type::F32), kNone},
    {Type::BF16, types(Type::I32), kRounded},
    {Type::BF16, types(Type::F32), kNone},
    {Type::I32, types(Type::I16, Type::I64), kNone},
    {Type::I32, types(Type::F16, Type::F32), kNone | kRounded},
    {Type::F32, types(Type::F16), kNone | kRounded | kOdd},
    {Type::F32, types(Type::I16, Type::BF16, Type::I32, Type::F32, Type::I64), kRounded},
    {Type::I64, types(Type::I32), kNone},
    {Type::I64, types(Type::F32), kRounded},
};

float round_to_float(int64_t value, RoundMode mode) {
    const uint64_t magnitude = value < 0 ? 0 - uint64_t(value) : value;
    if (magnitude < 1 << 24 || mode <= RoundMode::CAST_RINT) return float(value);
    const uint64_t step = uint64_t(1) << (40 - __builtin_clzll(magnitude)), rest = magnitude % step;
    const bool outward = mode == RoundMode::CAST_ROUND
                             ? 2 * rest >= step
                             : rest && mode == (value < 0 ? RoundMode::CAST_FLOOR : RoundMode::CAST_CEIL);
    const auto rounded = float(magnitude - rest + (outward ? step : 0));
    return value < 0 ? -rounded : rounded;
}

template <class From>
void cast_wide_integers(const LaneWork& work, void* to, const From* from, size_t count) {
    const auto clamp = [](int64_t value, int64_t most) { return lesser(greater(value, -most - 1), most); };
    for (size_t i = 0; i < count; ++i) {
        if (work.to == Type::F32) static_cast<float*>(to)[i] = round_to_float(from[i], RoundMode(work.mode));
        else if (work.to == Type::F16) static_cast<half*>(to)[i] = float(from[i]) * from_bits<half>(work.scalar);
        else if (work.to == Type::I16) static_cast<int16_t*>(to)[i] = clamp(from[i], INT16_MAX);
        else if (work.to == Type::I32) static_cast<int32_t*>(to)[i] = clamp(from[i], INT32_MAX);
        else static_cast<int64_t*>(to)[i] = from[i];
    }
}

}  // namespace

void require_cast(Core& core, Type to, Type from, RoundMode mode) {
    constexpr const char* names[] = {"NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"};
    require_range(core, "roundMode", int(mode), 0, int(RoundMode::CAST_ODD));
    for (const Pair& pair : kPairs) {
        if (pair.from != from || !(pair.to & types(to))) continue;
        if (pair.modes >> int(mode) & 1) return;
        refuse(core, "%s to %s does not take CAST_%s; use CAST_%s", name_of(from), name_of(to), names[int(mode)],
               names[__builtin_ctz(pair.modes)]);
    }
    refuse(core, "this chip has no cast from %s to %s; go through half or float", name_of(from), name_of(to));
}

void cast_lanes(const LaneWork& work, const LaneArguments& lanes) {
    const auto mode = RoundMode(work.mode);
    auto* reals = static_cast<float*>(lanes.dst);
    if (work.from == Type::F32 && work.to == Type::F32) {
        round_to_whole(reals, static_cast<const float*>(lanes.a), lanes.count, mode);
        for (size_t i = 0; i < lanes.count; ++i) reals[i] += 0.0f;  // the chip gives +0 for -0
        return;
    }
    if (work.from == Type::F32)
        return narrow(work.to, lanes.dst, static_cast<const float*>(lanes.a), lanes.count, mode);
    if (work.from == Type::I64)
        return cast_wide_integers(work, lanes.dst, static_cast<const int64_t*>(lanes.a), lanes.count);
    if (work.to == Type::F32 && mode <= RoundMode::CAST_RINT) return widen(work.from, reals, lanes.a, lanes.count);
    if (work.from == Type::I32)
        return cast_wide_integers(work, lanes.dst, static_cast<const int32_t*>(lanes.a), lanes.count);
    float values[256];
    for (size_t done = 0; done < lanes.count; done += 256) {
        const size_t part = lesser<size_t>(lanes.count - done, 256);
        widen(work.from, values, static_cast<const uint8_t*>(lanes.a) + done * bits_of(work.from) / 8, part);
        narrow(work.to, static_cast<uint8_t*>(lanes.dst) + done * bits_of(work.to) / 8, values, part, mode);
    }
}

}  // namespace tw
