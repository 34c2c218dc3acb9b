// The 16-bit floating-point types, in software, so that every host compiler gives the same bits.
#pragma once

#include <stddef.h>
#include <stdint.h>

// g++ has no __has_builtin before version 10.
#ifdef __has_builtin
#define TW_HAS_BUILTIN(name) __has_builtin(name)
#else
#define TW_HAS_BUILTIN(name) 0
#endif

namespace AscendC {
enum class RoundMode : uint8_t {
    CAST_NONE,
    CAST_RINT,
    CAST_FLOOR,
    CAST_CEIL,
    CAST_ROUND,
    CAST_TRUNC,
    CAST_ODD,
    CAST_HYBRID,
    UNKNOWN
};
struct int4b_t {
    int8_t bits;
};
}  // namespace AscendC

namespace tw {

template <class To, class From>
constexpr To bit_cast(const From& from) {
#if TW_HAS_BUILTIN(__builtin_bit_cast)
    return __builtin_bit_cast(To, from);
#else
    To to{};
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
#endif
}

// The bits of `value` in a 16-bit format with that many mantissa bits.
template <int Mantissa, class Double>
constexpr uint16_t round_to_16_bits(Double value, AscendC::RoundMode mode) {
    using AscendC::RoundMode;
    constexpr int bias = (1 << (14 - Mantissa)) - 1;
    constexpr uint64_t infinity = uint64_t(2 * bias + 1) << Mantissa;
    const uint64_t bits = bit_cast<uint64_t>(value), fraction = bits & ((1ull << 52) - 1);
    const uint16_t sign = bits >> 63 << 15;
    const int field = bits >> 52 & 0x7ff, exponent = field - 1023 + bias;
    if (field == 0x7ff) return sign | infinity | (fraction ? 1 << (Mantissa - 1) : 0);
    const uint64_t significand = fraction | uint64_t(field != 0) << 52;
    const int wanted = 52 - Mantissa + (exponent < 1 ? 1 - exponent : 0), shift = wanted < 60 ? wanted : 60;
    const uint64_t rest = significand & ((1ull << shift) - 1), tie = 1ull << (shift - 1);
    uint64_t kept = (significand >> shift) + (exponent < 1 ? 0 : uint64_t(exponent - 1) << Mantissa);
    const bool outward = mode == (sign ? RoundMode::CAST_FLOOR : RoundMode::CAST_CEIL);
    const bool even = mode == RoundMode::CAST_NONE || mode == RoundMode::CAST_RINT;
    if (even) kept += rest > tie || (rest == tie && (kept & 1));
    if (mode == RoundMode::CAST_ROUND) kept += rest >= tie;
    if (mode == RoundMode::CAST_ODD) kept |= rest != 0;
    if (outward) kept += rest != 0;
    if (kept >= infinity) kept = even || outward || mode == RoundMode::CAST_ROUND ? infinity : infinity - 1;
    return sign | kept;
}

template <int Mantissa>
struct Float16 {
    uint16_t bits;

    Float16() = default;
    template <class T, class = decltype(static_cast<double>(*static_cast<T*>(nullptr)))>
    constexpr Float16(T value)
        : bits(round_to_16_bits<Mantissa>(static_cast<double>(value), AscendC::RoundMode::CAST_RINT)) {}

    constexpr operator float() const {
        if (Mantissa == 7) return bit_cast<float>(uint32_t(bits) << 16);
        const uint32_t sign = uint32_t(bits >> 15) << 31, magnitude = uint32_t(bits & 0x7fff) << 13;
        if ((bits & 0x7c00) == 0x7c00) return bit_cast<float>(sign | magnitude | 0x7f800000);
        return bit_cast<float>(sign | magnitude) * 0x1p112f;
    }
    constexpr Float16 operator-() const { return Float16(-float(*this)); }
    Float16& operator+=(float other) { return *this = float(*this) + other; }
    Float16& operator-=(float other) { return *this = float(*this) - other; }
    Float16& operator*=(float other) { return *this = float(*this) * other; }
    Float16& operator/=(float other) { return *this = float(*this) / other; }
};

}  // namespace tw

using half = tw::Float16<10>;
using bfloat16_t = tw::Float16<7>;
using AscendC::int4b_t;

// The scalar unit does no arithmetic on these, so they are only bits. The 4-bit types hold two elements.
#define TW_BITS(name) \
    struct name {     \
        uint8_t bits; \
    }
TW_BITS(fp8_e4m3fn_t);
TW_BITS(fp8_e5m2_t);
TW_BITS(fp8_e8m0_t);
TW_BITS(hifloat8_t);
TW_BITS(fp4x2_e2m1_t);
TW_BITS(fp4x2_e1m2_t);
#undef TW_BITS
using float8_e4m3_t = fp8_e4m3fn_t;
using float8_e5m2_t = fp8_e5m2_t;
using float8_e8m0_t = fp8_e8m0_t;
using float4_e2m1x2_t = fp4x2_e2m1_t;
using float4_e1m2x2_t = fp4x2_e1m2_t;
namespace AscendC {
using ::fp4x2_e1m2_t, ::fp4x2_e2m1_t, ::fp8_e4m3fn_t, ::fp8_e5m2_t, ::fp8_e8m0_t, ::hifloat8_t;
// FP8 in L0A or L0B that Mmad multiplies by its block scales.
struct mx_fp8_e4m3_t : fp8_e4m3fn_t {};
struct mx_fp8_e5m2_t : fp8_e5m2_t {};
}  // namespace AscendC
