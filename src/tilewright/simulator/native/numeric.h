// Conversions and transpositions of whole runs, which most instructions spend their time in.
#pragma once

#include "instruction.h"

// Source and destination may be the very same bytes, which would otherwise stop the loop from being vectorised.
#if defined(__clang__)
#define TW_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TW_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace tw {

// Every type of up to 16 bits, and float, to float: all exact.
void widen(Type type, float* to, const void* from, size_t count);
// Float to any type but double. Integers saturate, and NaN becomes 0 in them.
void narrow(Type type, void* to, const float* from, size_t count, RoundMode mode = RoundMode::CAST_RINT);
// Widening and narrowing for the 8-bit and 4-bit floats, and the clamp that saturating mode applies before narrowing.
void widen_small(Type type, float* to, const uint8_t* from, size_t count);
void narrow_small(Type type, uint8_t* to, const float* from, size_t count, RoundMode mode);
void saturate_small(Type type, float* values, size_t count);
// Loads an element of any integer type, extended to 64 bits; and stores the low bits of such a value.
inline int64_t load_integer(Type type, const void* from, size_t index) {
    const uint32_t width = size_of(type), unused = 64 - 8 * width;
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const uint8_t*>(from) + index * width, width);
    return types(type) & types(Type::I8, Type::I16, Type::I32) ? int64_t(bits << unused) >> unused : bits;
}
inline void store_integer(Type type, void* to, size_t index, uint64_t bits) {
    std::memcpy(static_cast<uint8_t*>(to) + index * size_of(type), &bits, size_of(type));
}
inline int64_t clamp_integer(Type type, __int128 value) {
    const bool is_signed = types(type) & types(Type::I4, Type::I8, Type::I16, Type::I32, Type::I64);
    const __int128 most = (__int128(1) << (bits_of(type) - is_signed)) - 1;
    return lesser(greater(value, is_signed ? -most - 1 : 0), most);
}
void round_to_whole(float* to, const float* from, size_t count, RoundMode mode);
// In saturating mode, a 16-bit infinity becomes the largest finite value, and NaN becomes 0.
void saturate(Type type, void* values, size_t count);

// Adds, or takes the maximum or minimum of, `data` into `target`.
void apply_atomic(Atomic atomic, Type type, uint8_t* target, const uint8_t* data, uint64_t bytes);

// Transposes 16 x 16 elements. Pitches are in bytes.
void transpose_16bit(uint8_t* to, size_t to_pitch, const uint8_t* from, size_t from_pitch);
// Transposes `rows` x `columns` 32-bit elements, both multiples of 4.
void transpose_32bit(uint8_t* to, size_t to_pitch, const uint8_t* from, size_t from_pitch, int rows, int columns);

template <class T>
T load(const void* from) {
    T value;
    std::memcpy(static_cast<void*>(&value), from, sizeof value);
    return value;
}
template <class T>
void store(void* to, T value) {
    std::memcpy(to, &value, sizeof value);
}

template <class Integer, class Real>
Integer to_integer(Real whole) {
    constexpr int bits = 8 * sizeof(Integer) - std::is_signed_v<Integer>;
    constexpr Real limit = Real(uint64_t(1) << bits);
    constexpr Integer most = (uint64_t(1) << bits) - 1, least = std::is_signed_v<Integer> ? -most - 1 : 0;
    return whole >= limit ? most : whole > Real(least) ? Integer(whole) : whole == whole ? least : 0;
}

// The chip's maximum and minimum give NaN if either operand is NaN.
template <class T>
T maximum(T a, T b) {
    return a > b || a != a ? a : b;
}
template <class T>
T minimum(T a, T b) {
    return a < b || a != a ? a : b;
}

}  // namespace tw
