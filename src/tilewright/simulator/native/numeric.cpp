#include "numeric.h"

#if defined(__F16C__)
#include <immintrin.h>
#endif

#if TW_HAS_BUILTIN(__builtin_shufflevector)
#define TW_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TW_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a){__VA_ARGS__})
#endif

namespace tw {
namespace {

// GM holds elements at any address.
template <class T>
struct __attribute__((packed, may_alias)) Loose {
    T value;
};

template <class To, class From, class Convert>
void convert(void* to, const void* from, size_t count, const Convert& each) {
    auto* out = static_cast<Loose<To>*>(to);
    const auto* in = static_cast<const Loose<From>*>(from);
    TW_INDEPENDENT
    for (size_t i = 0; i < count; ++i) out[i].value = each(in[i].value);
}

template <class From>
void widen_integers(float* to, const void* from, size_t count) {
    convert<float, From>(to, from, count, [](From value) { return float(value); });
}

void widen_half(float* to, const uint8_t* from, size_t count) {
    size_t i = 0;
#if defined(__AVX512F__)
    for (; i + 16 <= count; i += 16) store(to + i, _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(from + 2 * i)));
#elif defined(__F16C__)
    for (; i + 8 <= count; i += 8) store(to + i, _mm256_cvtph_ps(load<__m128i>(from + 2 * i)));
#elif defined(__aarch64__)
    convert<float, __fp16>(to, from, i = count, [](auto value) { return float(value); });
#endif
    for (; i < count; ++i) to[i] = load<half>(from + 2 * i);
}

void narrow_half(uint8_t* to, const float* from, size_t count) {
    size_t i = 0;
#if defined(__AVX512F__)
    for (; i + 16 <= count; i += 16)
        store(to + 2 * i, _mm512_maskz_cvtps_ph(0xffff, load<__m512>(from + i), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__)
    for (; i + 8 <= count; i += 8)
        store(to + 2 * i, _mm256_cvtps_ph(load<__m256>(from + i), _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    convert<__fp16, float>(to, from, i = count, [](float value) { return value; });
#endif
    for (; i < count; ++i) store(to + 2 * i, half(from[i]));
}

template <class Integer>
void narrow_integers(void* to, const float* whole, size_t count) {
    convert<Integer, float>(to, whole, count, [](float value) { return to_integer<Integer>(value); });
}

}  // namespace

void widen(Type type, float* to, const void* from, size_t count) {
    const auto* bytes = static_cast<const uint8_t*>(from);
    if (type >= Type::E4M3) return widen_small(type, to, bytes, count);
    switch (type) {
        case Type::F16: return widen_half(to, bytes, count);
        case Type::BF16: return convert<uint32_t, uint16_t>(to, from, count, [](uint32_t bits) { return bits << 16; });
        case Type::I8: return widen_integers<int8_t>(to, from, count);
        case Type::U8: return widen_integers<uint8_t>(to, from, count);
        case Type::I16: return widen_integers<int16_t>(to, from, count);
        case Type::I32: return widen_integers<int32_t>(to, from, count);
        case Type::I4:
            for (size_t i = 0; i < count; ++i) to[i] = int8_t(bytes[i / 2] << (i % 2 ? 0 : 4)) >> 4;
            return;
        default: std::memmove(to, from, count * sizeof(float));
    }
}

void round_to_whole(float* to, const float* from, size_t count, RoundMode mode) {
    switch (mode) {
        case RoundMode::CAST_FLOOR:
            return convert<float, float>(to, from, count, [](float x) { return __builtin_floorf(x); });
        case RoundMode::CAST_CEIL:
            return convert<float, float>(to, from, count, [](float x) { return __builtin_ceilf(x); });
        case RoundMode::CAST_ROUND:
            return convert<float, float>(to, from, count, [](float x) { return __builtin_roundf(x); });
        case RoundMode::CAST_TRUNC:
            return convert<float, float>(to, from, count, [](float x) { return __builtin_truncf(x); });
        default: return convert<float, float>(to, from, count, [](float x) { return __builtin_rintf(x); });
    }
}

void narrow(Type type, void* to, const float* from, size_t count, RoundMode mode) {
    auto* bytes = static_cast<uint8_t*>(to);
    if (type >= Type::E4M3) return narrow_small(type, bytes, from, count, mode);
    const bool nearest = mode == RoundMode::CAST_NONE || mode == RoundMode::CAST_RINT;
    if (type == Type::F32) return void(std::memmove(to, from, count * sizeof(float)));
    if (type == Type::F16 && nearest) return narrow_half(bytes, from, count);
    if (type == Type::BF16 && nearest) {
        return convert<uint16_t, uint32_t>(to, from, count, [](uint32_t bits) {
            return (bits & 0x7fffffff) > 0x7f800000 ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        });
    }
    if (type == Type::F16)
        return convert<uint16_t, float>(to, from, count, [=](double x) { return round_to_16_bits<10>(x, mode); });
    if (type == Type::BF16)
        return convert<uint16_t, float>(to, from, count, [=](double x) { return round_to_16_bits<7>(x, mode); });
    float whole[256];
    for (size_t done = 0; done < count; done += 256) {
        const size_t part = lesser<size_t>(count - done, 256);
        uint8_t* out = bytes + done * bits_of(type) / 8;
        round_to_whole(whole, from + done, part, mode);
        if (type == Type::I8) narrow_integers<int8_t>(out, whole, part);
        if (type == Type::U8) narrow_integers<uint8_t>(out, whole, part);
        if (type == Type::I16) narrow_integers<int16_t>(out, whole, part);
        if (type == Type::I32) narrow_integers<int32_t>(out, whole, part);
        if (type == Type::I64) narrow_integers<int64_t>(out, whole, part);
        for (size_t i = 0; type == Type::I4 && i < part; ++i) {
            const int nibble = lesser<int>(greater<int>(to_integer<int8_t>(whole[i]), -8), 7) & 15;
            out[i / 2] = i % 2 ? out[i / 2] | nibble << 4 : nibble;
        }
    }
}

void saturate(Type type, void* values, size_t count) {
    if (type != Type::F16 && type != Type::BF16) return;
    const int infinity = type == Type::F16 ? 0x7c00 : 0x7f80;
    convert<uint16_t, uint16_t>(values, values, count, [=](int bits) {
        return (bits & 0x7fff) > infinity ? 0 : bits - ((bits & 0x7fff) == infinity);
    });
}

void transpose_16bit(uint8_t* to, size_t to_pitch, const uint8_t* from, size_t from_pitch) {
#if defined(__AVX512BW__)
    // The four quarters at once, each in 128 bits of a register.
    __m512i rows[8], next[8];
    const __m512i quarters = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
    const auto row = [&](int i) { return _mm512_maskz_loadu_epi64(0xf, from + i * from_pitch); };
    TW_UNROLL(8)
    for (int i = 0; i < 8; ++i) rows[i] = _mm512_permutex2var_epi64(row(i), quarters, row(i + 8));
    TW_UNROLL(3)
    for (int round = 0; round < 3; ++round) {
        TW_UNROLL(4)
        for (int i = 0; i < 4; ++i) {
            next[2 * i] = _mm512_unpacklo_epi16(rows[i], rows[i + 4]);
            next[2 * i + 1] = _mm512_unpackhi_epi16(rows[i], rows[i + 4]);
        }
        TW_UNROLL(8)
        for (int i = 0; i < 8; ++i) rows[i] = next[i];
    }
    TW_UNROLL(8)
    for (int i = 0; i < 8; ++i) {
        store(to + i * to_pitch, _mm512_maskz_extracti64x4_epi64(0xf, rows[i], 0));
        store(to + (i + 8) * to_pitch, _mm512_maskz_extracti64x4_epi64(0xf, rows[i], 1));
    }
#else
    typedef uint16_t Row __attribute__((vector_size(16)));
    for (int quarter = 0; quarter < 4; ++quarter) {
        const int down = quarter / 2, across = quarter % 2;
        Row rows[8], next[8];
        TW_UNROLL(8)
        for (int i = 0; i < 8; ++i) rows[i] = load<Row>(from + (8 * down + i) * from_pitch + 16 * across);
        // Interleaving the two halves of the rows three times transposes 8 x 8.
        TW_UNROLL(3)
        for (int round = 0; round < 3; ++round) {
            TW_UNROLL(4)
            for (int i = 0; i < 4; ++i) {
                const Row a = rows[i], b = rows[i + 4];
                next[2 * i] = TW_SHUFFLE(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
                next[2 * i + 1] = TW_SHUFFLE(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
            }
            TW_UNROLL(8)
            for (int i = 0; i < 8; ++i) rows[i] = next[i];
        }
        TW_UNROLL(8)
        for (int i = 0; i < 8; ++i) store(to + (8 * across + i) * to_pitch + 16 * down, rows[i]);
    }
#endif
}

void transpose_32bit(uint8_t* to, size_t to_pitch, const uint8_t* from, size_t from_pitch, int rows, int columns) {
    typedef uint32_t Row __attribute__((vector_size(16)));
    for (int row = 0; row < rows; row += 4) {
        for (int column = 0; column < columns; column += 4) {
            const uint8_t* in = from + row * from_pitch + 4 * column;
            uint8_t* out = to + column * to_pitch + 4 * row;
            const Row a = load<Row>(in), b = load<Row>(in + from_pitch), c = load<Row>(in + 2 * from_pitch),
                      d = load<Row>(in + 3 * from_pitch);
            const Row e = TW_SHUFFLE(a, c, 0, 4, 1, 5), f = TW_SHUFFLE(a, c, 2, 6, 3, 7);
            const Row g = TW_SHUFFLE(b, d, 0, 4, 1, 5), h = TW_SHUFFLE(b, d, 2, 6, 3, 7);
            store(out, TW_SHUFFLE(e, g, 0, 4, 1, 5));
            store(out + to_pitch, TW_SHUFFLE(e, g, 2, 6, 3, 7));
            store(out + 2 * to_pitch, TW_SHUFFLE(f, h, 0, 4, 1, 5));
            store(out + 3 * to_pitch, TW_SHUFFLE(f, h, 2, 6, 3, 7));
        }
    }
}

void fill_pattern(uint8_t* to, uint64_t bytes, uint64_t bits, uint32_t width) {
    if (width < 8) bits &= (uint64_t(1) << 8 * width) - 1;
    for (; width < 8; width *= 2) bits |= bits << 8 * width;
    for (uint64_t i = 0; i < bytes / 8; ++i) store(to + 8 * i, bits);
    if (bytes % 8) std::memcpy(to + bytes / 8 * 8, &bits, bytes % 8);
}

void apply_atomic(Atomic atomic, Type type, uint8_t* target, const uint8_t* data, uint64_t bytes) {
    const uint32_t width = size_of(type);
    const auto combine = [=](auto a, auto b, auto sum) {
        return atomic == Atomic::Add ? sum : atomic == Atomic::Max ? maximum(a, b) : minimum(a, b);
    };
    for (uint64_t at = 0; type == Type::I32 && at + 4 <= bytes; at += 4) {
        const auto a = load<int32_t>(target + at), b = load<int32_t>(data + at);
        store(target + at, combine(a, b, int32_t(uint32_t(a) + uint32_t(b))));
    }
    float old[256], given[256];
    for (uint64_t done = 0; type != Type::I32 && done < bytes / width; done += 256) {
        const size_t part = lesser<uint64_t>(bytes / width - done, 256);
        widen(type, old, target + done * width, part);
        widen(type, given, data + done * width, part);
        for (size_t i = 0; i < part; ++i) old[i] = combine(old[i], given[i], old[i] + given[i]);
        narrow(type, target + done * width, old, part);
    }
}

}  // namespace tw
