// The 8-bit and 4-bit floating-point types, by tables of their values.
#include <algorithm>

#include "numeric.h"

namespace tw {
namespace {

constexpr float kInfinity = __builtin_inff(), kNan = __builtin_nanf("");

float plain_value(int code, int mantissa_bits, int bias) {
    const int exponent = code >> mantissa_bits, mantissa = code & ((1 << mantissa_bits) - 1);
    return __builtin_ldexpf(mantissa + (exponent ? 1 << mantissa_bits : 0),
                            greater(exponent, 1) - bias - mantissa_bits);
}

// In HiFloat8 a prefix gives the width of the exponent field. That field holds a sign, and then a magnitude without its
// leading one.
float hifloat_value(int code) {
    if (code < 8) return code ? __builtin_ldexpf(1, code - 23) : 0;
    const int exponent_bits = code >= 32 ? 1 + code / 32 : code / 16, mantissa_bits = lesser(5 - exponent_bits, 3);
    const int field = code >> mantissa_bits & ((1 << exponent_bits) - 1), top = 1 << exponent_bits >> 1;
    const int exponent = field & top ? -field : field + top;
    return __builtin_ldexpf((1 << mantissa_bits) + code % (1 << mantissa_bits), exponent - mantissa_bits);
}

struct Format {
    struct Step {
        float magnitude;
        uint8_t code;
    };
    float values[256];
    Step ladder[128];  // in order, ending with the one that stands for overflow where the type has one
    int steps = 0, sign, overflow, nan;

    explicit Format(Type type) : sign(1 << (bits_of(type) - 1)) {
        overflow = type == Type::E4M3 ? 0x7f : type == Type::E5M2 ? 0x7c : type == Type::HiF8 ? 0x6f : -1;
        nan = type == Type::HiF8 ? 0x80 : overflow < 0 ? 0 : type == Type::E5M2 ? 0x7e : 0x7f;
        for (int code = 0; code < sign; ++code) {
            float value = type == Type::HiF8   ? hifloat_value(code)
                          : type == Type::E4M3 ? plain_value(code, 3, 7)
                          : type == Type::E5M2 ? plain_value(code, 2, 15)
                                               : plain_value(code, type == Type::E2M1 ? 1 : 2, 1);
            if (type == Type::E5M2 && code > overflow) value = kNan;
            else ladder[steps++] = {value, uint8_t(code)};
            if (code == overflow) value = type == Type::E4M3 ? kNan : kInfinity;
            values[code] = value, values[sign + code] = sign + code == nan ? kNan : -value;
        }
        std::sort(ladder, ladder + steps, [](Step a, Step b) { return a.magnitude < b.magnitude; });
    }

    uint8_t code_of(float value, RoundMode mode) const {
        if (value != value) return nan;
        const float magnitude = __builtin_fabsf(value);
        const bool negative = __builtin_signbit(value);
        const Step* above =
            std::partition_point(ladder, ladder + steps - 1, [&](Step step) { return step.magnitude < magnitude; });
        if (above->magnitude > magnitude) {
            const float middle = (above[-1].magnitude + above->magnitude) / 2;
            const bool outward =
                mode <= RoundMode::CAST_RINT    ? magnitude > middle || (magnitude == middle && above->code % 2 == 0)
                : mode == RoundMode::CAST_ROUND ? magnitude >= middle
                                                : mode == (negative ? RoundMode::CAST_FLOOR : RoundMode::CAST_CEIL);
            above -= !outward;
        }
        return above->code + (negative && above->code + sign != nan ? sign : 0);
    }
};

const Format& format_of(Type type) {
    static const Format formats[] = {Format(Type::E4M3), Format(Type::E5M2), Format(Type::HiF8), Format(Type::E2M1),
                                     Format(Type::E1M2)};
    return formats[int(type) - int(Type::E4M3)];
}
[[maybe_unused]] const Format& made_before_any_fork = format_of(Type::E4M3);

}  // namespace

void widen_small(Type type, float* to, const uint8_t* from, size_t count) {
    const float* values = format_of(type).values;
    for (size_t i = 0; bits_of(type) == 8 && i < count; ++i) to[i] = values[from[i]];
    for (size_t i = 0; bits_of(type) == 4 && i < count; ++i) to[i] = values[from[i / 2] >> i % 2 * 4 & 15];
}

void narrow_small(Type type, uint8_t* to, const float* from, size_t count, RoundMode mode) {
    const Format& format = format_of(type);
    for (size_t i = 0; i < count; ++i) {
        const uint8_t code = format.code_of(from[i], mode);
        if (bits_of(type) == 8) to[i] = code;
        else to[i / 2] = i % 2 ? to[i / 2] | code << 4 : code;
    }
}

void saturate_small(Type type, float* values, size_t count) {
    const Format& format = format_of(type);
    const float most = format.ladder[format.steps - 1 - (format.overflow >= 0)].magnitude;
    for (size_t i = 0; i < count; ++i) values[i] = values[i] == values[i] ? lesser(greater(values[i], -most), most) : 0;
}

}  // namespace tw
