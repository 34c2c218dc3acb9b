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

constexpr uint32_t kRint = 2, kRound = 0x10;
constexpr Pair kPairsOf3510[] = {
    {Type::I4, types(Type::I16, Type::BF16), kNone},
    {Type::I8, types(Type::I16, Type::I32), kNone},
    {Type::U8, types(Type::U16, Type::U32), kNone},
    {Type::I16, types(Type::I4, Type::U8, Type::I32, Type::U32), kNone},
    {Type::U16, types(Type::U8, Type::U32), kNone},
    {Type::I32, types(Type::U8, Type::U16), kNone},
    {Type::U32, types(Type::U8, Type::I16, Type::U16), kNone},
    {Type::E2M1, types(Type::BF16), kNone},
    {Type::E1M2, types(Type::BF16), kNone},
    {Type::HiF8, kFloats, kNone},
    {Type::E4M3, types(Type::F32), kNone},
    {Type::E5M2, types(Type::F32), kNone},
    {Type::F16, types(Type::HiF8), kRound},
    {Type::F16, types(Type::BF16), kRounded},
    {Type::BF16, types(Type::F16) | kFloat4s, kRounded},
    {Type::F32, types(Type::HiF8), kRound},
    {Type::F32, types(Type::E4M3, Type::E5M2), kRint},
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

void cast_integers(const LaneWork& work, const LaneArguments& lanes) {
    for (size_t i = 0; i < lanes.count; ++i) {
        const int64_t value = load_integer(work.from, lanes.a, i);
        if (work.to == Type::F32) static_cast<float*>(lanes.dst)[i] = round_to_float(value, RoundMode(work.mode));
        else if (work.to == Type::F16) static_cast<half*>(lanes.dst)[i] = float(value) * from_bits<half>(work.scalar);
        else store_integer(work.to, lanes.dst, i, clamp_integer(work.to, value));
    }
}

}  // namespace

uint32_t cast_modes(const Core& core, Type to, Type from) {
    uint32_t modes = 0, later_modes = 0;
    for (const Pair& pair : kPairs) modes |= pair.from == from && pair.to & types(to) ? pair.modes : 0;
    for (const Pair& pair : kPairsOf3510) later_modes |= pair.from == from && pair.to & types(to) ? pair.modes : 0;
    return core.has().register_vectors ? modes | later_modes : modes;
}

void require_cast(Core& core, Type to, Type from, RoundMode mode) {
    constexpr const char* names[] = {"NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"};
    if (mode == RoundMode::CAST_HYBRID)
        refuse(core, "the simulator has no CAST_HYBRID, which rounds at random; use CAST_ROUND");
    require_range(core, "roundMode", int(mode), 0, int(RoundMode::CAST_ODD));
    const uint32_t modes = cast_modes(core, to, from);
    if (!modes)
        refuse(core, "this chip has no cast from %s to %s; go through half or float", name_of(from), name_of(to));
    if (modes >> int(mode) & 1) return;
    refuse(core, "%s to %s does not take CAST_%s; use CAST_%s", name_of(from), name_of(to), names[int(mode)],
           names[__builtin_ctz(modes)]);
}

void cast_lanes(const LaneWork& work, const LaneArguments& lanes) {
    const auto mode = RoundMode(work.mode);
    const bool clamps = work.saturates && work.to >= Type::E4M3;
    auto* reals = static_cast<float*>(lanes.dst);
    if (work.from == Type::F32 && work.to == Type::F32) {
        round_to_whole(reals, static_cast<const float*>(lanes.a), lanes.count, mode);
        for (size_t i = 0; i < lanes.count; ++i) reals[i] += 0.0f;  // the chip gives +0 for -0
        return;
    }
    if (work.from == Type::F32 && !clamps)
        return narrow(work.to, lanes.dst, static_cast<const float*>(lanes.a), lanes.count, mode);
    if (work.to == Type::F32 && work.from != Type::I64 && mode <= RoundMode::CAST_RINT)
        return widen(work.from, reals, lanes.a, lanes.count);
    if (types(work.from) & kIntegers && (bits_of(work.from) >= 32 || types(work.to) & kIntegers))
        return cast_integers(work, lanes);
    float values[256];
    for (size_t done = 0; done < lanes.count; done += 256) {
        const size_t part = lesser<size_t>(lanes.count - done, 256);
        widen(work.from, values, static_cast<const uint8_t*>(lanes.a) + done * bits_of(work.from) / 8, part);
        if (clamps) saturate_small(work.to, values, part);
        narrow(work.to, static_cast<uint8_t*>(lanes.dst) + done * bits_of(work.to) / 8, values, part, mode);
    }
}

}  // namespace tw
