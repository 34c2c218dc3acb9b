// What each lane-by-lane instruction computes. Half precision is computed in float and rounded once.
#include "lanes.h"

namespace tw {
namespace {

using Op = VectorOp;

// Plain arithmetic with no table and no branch, so that it vectorises and every host gives the same bits.
// It works in double, so the result is the nearest float for all but a few arguments in a million.
inline float exponential(float x) {
    const double bounded = x > 89.0f ? 89.0f : x >= -104.0f ? x : -104.0f;
    const double shifted = bounded * 1.4426950408889634 + 0x1.8p52;  // its low bits are the power of two
    const double r = bounded - (shifted - 0x1.8p52) * 0.6931471805599453, square = r * r;
    const double odd = 1 + square * (1 / 6.0 + square * (1 / 120.0 + square * (1 / 5040.0 + square * (1 / 362880.0))));
    const double even =
        1 / 2.0 + square * (1 / 24.0 + square * (1 / 720.0 + square * (1 / 40320.0 + square * (1 / 3628800.0))));
    const double scale = bit_cast<double>((bit_cast<uint64_t>(shifted) + 1023) << 52);
    const float result = float((1 + (r * odd + square * even)) * scale);
    return x == x ? result : x;
}

inline float logarithm(float x) {
    const bool tiny = x < 0x1p-126f;
    const uint32_t bits =
        bit_cast<uint32_t>(tiny ? x * 0x1p23f : x) - 0x3f3504f3;  // so the mantissa is within sqrt(2) of 1
    const float n = float(int32_t(bits) >> 23) - (tiny ? 23 : 0),
                f = bit_cast<float>((bits & 0x7fffff) + 0x3f3504f3) - 1;
    const float s = f / (2 + f), z = s * s, half_square = f * f / 2;
    const float tail = z * (2 / 3.0f + z * (2 / 5.0f + z * (2 / 7.0f + z * (2 / 9.0f))));
    const float result = n * 0x1.62e4p-1f + (f - (half_square - (s * (half_square + tail) + n * 0x1.7f7d1cp-20f)));
    return x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x < __builtin_inff() ? result : x;
}

template <class T>
struct Loop {
    T* dst;
    const T *a, *b, *c;
    size_t count;

    explicit Loop(const LaneArguments& lanes)
        : dst(static_cast<T*>(lanes.dst)),
          a(static_cast<const T*>(lanes.a)),
          b(static_cast<const T*>(lanes.b)),
          c(static_cast<const T*>(lanes.c)),
          count(lanes.count) {}

    template <class Each>
    void operator()(Each each) const {
        T* const out = dst;
        [[maybe_unused]] const T *const first = a, *const second = b, *const third = c;
        const size_t length = count;
        TW_INDEPENDENT
        for (size_t i = 0; i < length; ++i) {
            if constexpr (std::is_invocable_v<Each, T>) out[i] = each(first[i]);
            else if constexpr (std::is_invocable_v<Each, T, T>) out[i] = each(first[i], second[i]);
            else out[i] = each(first[i], second[i], third[i]);
        }
    }
};

void compute_floats(const LaneWork& work, float s, LaneArguments lanes) {
    const Op op = work.op;
    const bool first = work.scalar_first;
    if (op == Op::Axpy) lanes.b = lanes.c;
    const Loop<float> loop(lanes);
    using F = float;
    switch (op) {
        case Op::Add: return loop([](F a, F b) { return a + b; });
        case Op::Sub: return loop([](F a, F b) { return a - b; });
        case Op::MulCast:
        case Op::Mul: return loop([](F a, F b) { return a * b; });
        case Op::Div: return loop([](F a, F b) { return a / b; });
        case Op::Max: return loop([](F a, F b) { return maximum(a, b); });
        case Op::Min: return loop([](F a, F b) { return minimum(a, b); });
        case Op::AddReluCast:
        case Op::AddRelu: return loop([](F a, F b) { return maximum(a + b, 0.0f); });
        case Op::SubReluCast:
        case Op::SubRelu: return loop([](F a, F b) { return maximum(a - b, 0.0f); });
        case Op::AddDeqRelu: return loop([=](F a, F b) { return maximum((a + b) * s, 0.0f); });
        case Op::MulAddDst: return loop([](F a, F b, F old) { return a * b + old; });
        case Op::FusedMulAdd: return loop([](F a, F b, F old) { return a * old + b; });
        case Op::MulAddRelu: return loop([](F a, F b, F old) { return maximum(a * old + b, 0.0f); });
        case Op::Axpy: return loop([=](F a, F old) { return a * s + old; });
        case Op::Adds: return loop([=](F a) { return a + s; });
        case Op::Muls: return loop([=](F a) { return a * s; });
        case Op::Subs: return loop([=](F a) { return first ? s - a : a - s; });
        case Op::Divs: return loop([=](F a) { return (first ? s : a) / (first ? a : s); });
        case Op::Neg: return loop([](F a) { return -a; });
        case Op::Maxs: return loop([=](F a) { return maximum(a, s); });
        case Op::Mins: return loop([=](F a) { return minimum(a, s); });
        case Op::LeakyRelu: return loop([=](F a) { return a < 0 ? a * s : a; });
        case Op::Relu: return loop([](F a) { return maximum(a, 0.0f); });
        case Op::Exp: return loop([](F a) { return exponential(a); });
        case Op::Ln: return loop([](F a) { return logarithm(a); });
        case Op::Abs: return loop([](F a) { return __builtin_fabsf(a); });
        case Op::Reciprocal: return loop([](F a) { return 1 / a; });
        case Op::Rsqrt: return loop([](F a) { return 1 / __builtin_sqrtf(a); });
        case Op::Sqrt: return loop([](F a) { return __builtin_sqrtf(a); });
        default:
            for (size_t i = 0; i < lanes.count; ++i) loop.dst[i] = s + float(int32_t(lanes.first_lane + i));
    }
}

// Any integer operation on any integer type, a lane at a time.
void compute_any_integers(const LaneWork& work, const LaneArguments& lanes) {
    const Type type = work.from;
    const auto value = [=](const void* from, size_t i) {
        return type == Type::U64 ? __int128(uint64_t(load_integer(type, from, i))) : load_integer(type, from, i);
    };
    const __int128 sign =
        types(type) & types(Type::I8, Type::I16, Type::I32, Type::I64) ? __int128(1) << (bits_of(type) - 1) : 0;
    for (size_t i = 0; i < lanes.count; ++i) {
        const __int128 own = lanes.a ? value(lanes.a, i) : lanes.first_lane + i,
                       other = lanes.b ? value(lanes.b, i) : value(&work.scalar, 0);
        const __int128 a = work.scalar_first ? other : own, b = work.scalar_first ? own : other;
        const int shift = lesser<__int128>(greater<__int128>(b, 0), 64);
        __int128 result;
        switch (work.op) {
                // clang-format off
            case Op::Sub: case Op::Subs: result = a - b; break;
            case Op::Mul: case Op::Muls: __builtin_mul_overflow(a, b, &result); break;
            case Op::Div: case Op::Divs: result = b ? a / b : -1; break;
            case Op::Max: case Op::Maxs: result = greater(a, b); break;
            case Op::Min: case Op::Mins: result = lesser(a, b); break;
            case Op::And: case Op::Ands: result = a & b; break;
            case Op::Or: case Op::Ors: result = a | b; break;
            // clang-format on
            case Op::Not: result = ~a; break;
            case Op::Neg: result = -a; break;
            case Op::Abs: result = a < 0 ? -a : a; break;
            case Op::Relu: result = greater(a, 0); break;
            case Op::ShiftLeft: result = (__uint128_t(a) << shift & ~sign) | (a & sign); break;
            case Op::ShiftRight:
                result = (a + (work.mode && sign && shift ? __int128(1) << (shift - 1) : 0)) >> shift;
                break;
            case Op::AddRelu: result = greater<int16_t>(a + b, 0); break;
            case Op::SubRelu: result = greater<int16_t>(a - b, 0); break;
            default: result = a + b;
        }
        const bool clamps = work.saturates && work.op != Op::ShiftLeft && work.op != Op::Not;
        store_integer(type, lanes.dst, i, clamps ? clamp_integer(type, result) : result);
    }
}

// The common cases, vectorised. Integer arithmetic wraps, unless saturation is on.
template <class T>
void compute_integers(const LaneWork& work, const LaneArguments& lanes) {
    const Loop<T> loop(lanes);
    using U = uint32_t;
    const T s = T(work.scalar);
    const bool is_unsigned = work.from == Type::U16 || work.from == Type::U32,
               shifts = work.op == Op::ShiftLeft || work.op == Op::ShiftRight;
    const bool compares = work.op == Op::Max || work.op == Op::Min;
    if (work.saturates || (is_unsigned && compares) || (shifts && lanes.b)) return compute_any_integers(work, lanes);
    switch (work.op) {
        case Op::Add: return loop([](U a, U b) { return a + b; });
        case Op::Sub: return loop([](U a, U b) { return a - b; });
        case Op::Mul: return loop([](U a, U b) { return a * b; });
        case Op::Max: return loop([](T a, T b) { return greater(a, b); });
        case Op::Min: return loop([](T a, T b) { return lesser(a, b); });
        case Op::And: return loop([](T a, T b) { return a & b; });
        case Op::Or: return loop([](T a, T b) { return a | b; });
        case Op::Not: return loop([](T a) { return ~a; });

        case Op::Adds: return loop([=](U a) { return a + U(s); });
        case Op::Muls: return loop([=](U a) { return a * U(s); });
        case Op::Maxs: return loop([=](T a) { return greater(a, s); });
        case Op::Mins: return loop([=](T a) { return lesser(a, s); });
        case Op::Relu: return loop([](T a) { return greater(a, 0); });
        case Op::ShiftLeft: {
            // A signed type keeps its sign bit.
            const U sign = work.from == Type::I16 || work.from == Type::I32 ? U(1) << (8 * sizeof(T) - 1) : 0;
            return loop([=](U a) { return (U(uint64_t(a) << s) & ~sign) | (a & sign); });
        }
        case Op::ShiftRight: {
            if (work.from == Type::U16 || work.from == Type::U32)
                return loop([=](T a) { return uint64_t(std::make_unsigned_t<T>(a)) >> s; });
            const int64_t carry = work.mode && s ? int64_t(1) << (s - 1) : 0;
            return loop([=](T a) { return (a + carry) >> s; });
        }
        case Op::Index:
            for (size_t i = 0; i < lanes.count; ++i) loop.dst[i] = U(s) + U(lanes.first_lane + i);
            return;
        default: return compute_any_integers(work, lanes);
    }
}

// Compares 32 lanes into 4 bytes.
template <class T>
void compare(AscendC::CMPMODE mode, uint8_t* bits, const T* a, const T* b) {
    using AscendC::CMPMODE;
    const bool less = mode == CMPMODE::LT || mode == CMPMODE::LE, more = mode == CMPMODE::GT || mode == CMPMODE::GE;
    const bool equal = mode != CMPMODE::LT && mode != CMPMODE::GT && mode != CMPMODE::NE, unequal = mode == CMPMODE::NE;
    uint8_t truths[32];
    for (size_t i = 0; i < 32; ++i)
        truths[i] =
            (less & (a[i] < b[i])) | (more & (a[i] > b[i])) | (equal & (a[i] == b[i])) | (unequal & (a[i] != b[i]));
    for (size_t i = 0; i < 4; ++i) bits[i] = load<uint64_t>(truths + 8 * i) * 0x0102040810204080 >> 56;
}

void compare_lanes(const LaneWork& work, const LaneArguments& lanes) {
    const size_t width = size_of(work.from);
    const auto mode = AscendC::CMPMODE(work.mode);
    alignas(64) uint8_t scalars[kRepeat];
    fill_pattern(scalars, kRepeat, work.scalar, width);
    for (size_t done = 0; done < lanes.count; done += 32) {
        const uint8_t* own = static_cast<const uint8_t*>(lanes.a) + done * width;
        const uint8_t* other = lanes.b ? static_cast<const uint8_t*>(lanes.b) + done * width : scalars;
        const uint8_t *first = work.scalar_first ? other : own, *second = work.scalar_first ? own : other;
        uint8_t* bits = static_cast<uint8_t*>(lanes.dst) + done / 8;
        if (work.from == Type::I32) {
            compare(mode, bits, reinterpret_cast<const int32_t*>(first), reinterpret_cast<const int32_t*>(second));
        } else if (types(work.from) & kIntegers) {
            const int64_t bias = work.from == Type::U64 ? INT64_MIN : 0;
            int64_t a[32], b[32];
            for (size_t i = 0; i < 32; ++i)
                a[i] = load_integer(work.from, first, i) ^ bias, b[i] = load_integer(work.from, second, i) ^ bias;
            compare(mode, bits, a, b);
        } else {
            float a[32], b[32];
            widen(work.from, a, first, 32), widen(work.from, b, second, 32);
            compare(mode, bits, a, b);
        }
    }
}

template <class T>
void select_lanes(const LaneWork& work, const LaneArguments& lanes) {
    const Loop<T> loop(lanes);
    T scalars[32];
    for (T& scalar : scalars) scalar = work.scalar;
    for (size_t done = 0; done < lanes.count; done += 32) {
        const uint32_t bits = load<uint32_t>(static_cast<const uint8_t*>(lanes.c) + done / 8) ^
                              (work.scalar_first ? ~0u : 0),
                       part = lesser<size_t>(lanes.count - done, 32);
        const T *chosen = loop.a + done, *other = loop.b ? loop.b + done : scalars;
        T* out = loop.dst + done;
        TW_INDEPENDENT
        for (uint32_t i = 0; i < part; ++i) {
            const T first = chosen[i], second = other[i];
            out[i] = bits >> i & 1 ? first : second;
        }
    }
}

// Operands of other types are widened to float in pieces that fit the host's cache.
void compute_widened(const LaneWork& work, const LaneArguments& lanes) {
    constexpr size_t kChunk = 512;
    alignas(64) float a[kChunk], b[kChunk], c[kChunk];
    float scalar;
    widen(work.op == Op::AddDeqRelu ? Type::F16 : work.from, &scalar, &work.scalar, 1);
    for (size_t done = 0; done < lanes.count; done += kChunk) {
        const size_t part = lesser(lanes.count - done, kChunk);
        const auto take = [&](Type type, float* to, const void* from) {
            if (from) widen(type, to, static_cast<const uint8_t*>(from) + done * size_of(type), part);
        };
        take(work.from, a, lanes.a), take(work.from, b, lanes.b), take(work.to, c, lanes.c);
        const auto flush = [&](float* values) {
            const float least = work.from == Type::F16 ? 0x1p-14f : 0x1p-126f;
            for (size_t i = 0; work.flushes && i < part; ++i)
                values[i] = __builtin_fabsf(values[i]) < least ? values[i] * 0 : values[i];
        };
        flush(a);
        if (lanes.b) flush(b);
        compute_floats(work, scalar, {a, a, b, c, part, lanes.first_lane + done});
        flush(a);
        narrow(work.to, static_cast<uint8_t*>(lanes.dst) + done * size_of(work.to), a, part);
    }
}

}  // namespace

void compute_lanes(const LaneWork& work, const LaneArguments& lanes) {
    const uint32_t width = size_of(work.to);
    switch (work.op) {
        case Op::Cast: return cast_lanes(work, lanes);
        case Op::Copy: return void(std::memmove(lanes.dst, lanes.a, lanes.count * width));
        case Op::Duplicate:
            return fill_pattern(static_cast<uint8_t*>(lanes.dst), lanes.count * width, work.scalar, width);
        case Op::Compare:
        case Op::Compares: return compare_lanes(work, lanes);
        case Op::Select:
        case Op::Selects:
            return (width == 1   ? select_lanes<uint8_t>
                    : width == 2 ? select_lanes<uint16_t>
                    : width == 4 ? select_lanes<uint32_t>
                                 : select_lanes<uint64_t>)(work, lanes);
        default: break;
    }
    if (work.to == Type::F32 && work.from == Type::F32 && !work.flushes)
        return compute_floats(work, from_bits<float>(work.scalar), lanes);
    if (work.to != work.from || !(types(work.to) & kIntegers)) return compute_widened(work, lanes);
    return (width == 2   ? compute_integers<int16_t>
            : width == 4 ? compute_integers<int32_t>
                         : compute_any_integers)(work, lanes);
}

}  // namespace tw
