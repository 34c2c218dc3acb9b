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
