// The scalar unit: who the core is, its cache, and arithmetic helpers.
#pragma once

#include "tensor.h"

namespace AscendC {

inline int64_t GetBlockNum() { return tw::self().blocks; }
inline int64_t GetSubBlockIdx() { return tw::self().sub_block; }
inline int64_t GetSubBlockNum() { return tw::self().sub_blocks; }
inline int64_t GetTaskRatio() { return GetSubBlockNum(); }
inline int64_t GetBlockIdx() { return tw::self().block * GetTaskRatio() + GetSubBlockIdx(); }
inline int64_t GetSystemCycle() { return tw::cycle(); }
inline void GetArchVersion(uint32_t& version) { version = __CCE_AICORE__; }
constexpr uint32_t GetUBSizeInBytes() { return (__NPU_ARCH__ == 3510 ? 248 : 192) * 1024; }
inline uint32_t GetRuntimeUBSize() { return tw::capacity(Hardware::UB); }
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
constexpr uint32_t GetVecLen() { return ONE_REPEAT_BYTE_SIZE; }

inline void InitSocState() {
    tw::Registers& registers = tw::self();
    registers.atomic = tw::Atomic::None;
    registers.mask_counts = false;
    registers.mask[0] = registers.mask[1] = ~0ull;
    registers.load_boundary = registers.load_pad = 0;
}

// Bit 48 of the control register turns saturation off. On 3510, bit 53 turns it on for integers and bit 59 off for
// casts of registers to them, and without bit 60 each such cast chooses for itself.
template <int8_t first, int8_t last>
void SetCtrlSpr(int64_t value) {
    static_assert(
        first == last && (first == 48 || (__NPU_ARCH__ == 3510 && (first == 53 || first == 59 || first == 60))),
        "the simulator has only bit 48 of the control register, and bits 53, 59 and 60 on 3510");
    tw::Registers& registers = tw::self();
    if (first == 48) registers.saturate = !value;
    else if (first == 53) registers.saturate_integers = value;
    else registers.control = (registers.control & ~(1ull << first)) | uint64_t(value & 1) << first;
}
template <int8_t first, int8_t last>
int64_t GetCtrlSpr() {
    const tw::Registers& registers = tw::self();
    const uint64_t bits =
        registers.control | uint64_t(!registers.saturate) << 48 | uint64_t(registers.saturate_integers) << 53;
    return bits >> first & ~0ull >> (63 - last + first);
}
template <int8_t first, int8_t last>
void ResetCtrlSpr() {
    SetCtrlSpr<first, last>(first == 60);
}
enum class SaturationMode : uint8_t { FLOAT };
template <SaturationMode>
void SetSaturationFlag(bool enabled) {
    tw::self().saturate = enabled;
}
template <SaturationMode>
bool GetSaturationFlag() {
    return tw::self().saturate;
}
struct AscendCUtils {
    static void SetOverflow(uint64_t value) { SetCtrlSpr<48, 48>(value); }
    template <class T>
    static void SetMask(uint64_t high, uint64_t low) {
        tw::self().mask[0] = low, tw::self().mask[1] = high;
    }
    template <class T>
    static void SetMask(int32_t length) {
        SetMask<T>(tw::ones(length - 64), tw::ones(length));
    }
};

template <class T, CacheLine lines, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor, TW_SITE) {
    tw::clean_cache({"DataCacheCleanAndInvalid", site}, tensor.ref(), lines == CacheLine::ENTIRE_DATA_CACHE);
}
template <class T>
void DataCachePreload(const GlobalTensor<uint64_t>&, T) {}
inline void ICachePreLoad(int64_t) {}

template <class T>
T ReadGmByPassDCache(T* address, TW_SITE) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(address);
    return tw::from_bits<T>(tw::load_scalar({"ReadGmByPassDCache", site}, tensor.ref(), true));
}
template <class T>
void WriteGmByPassDCache(T* address, T value, TW_SITE) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(address);
    tw::store_scalar({"WriteGmByPassDCache", site}, tensor.ref(), tw::to_bits(value), true);
}

template <class T>
T AtomicUpdate(tw::Call call, T* address, tw::Update how, T value, T expected = {}) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(address);
    return tw::from_bits<T>(tw::update_scalar(call, tensor.ref(), how, tw::to_bits(value), tw::to_bits(expected)));
}
#define TW_ATOMIC(Name, How)                                                 \
    template <class T>                                                       \
    T Name(T* address, T value, TW_SITE) {                                   \
        return AtomicUpdate({#Name, site}, address, tw::Update::How, value); \
    }
TW_ATOMIC(AtomicAdd, Add)
TW_ATOMIC(AtomicMax, Max)
TW_ATOMIC(AtomicMin, Min)
TW_ATOMIC(AtomicExch, Exchange)
#undef TW_ATOMIC
template <class T>
T AtomicCas(T* address, T expected, T value, TW_SITE) {
    return AtomicUpdate({"AtomicCas", site}, address, tw::Update::CompareAndSwap, value, expected);
}

constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }
constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return DivCeil(a, b); }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return DivCeil(a, b) * b; }

template <int bit>
int64_t GetBitCount(uint64_t value) {
    return __builtin_popcountll(bit ? value : ~value);
}
template <int bit>
int64_t GetSFFValue(uint64_t value) {
    return __builtin_ffsll(bit ? value : ~value) - 1;
}
inline int64_t CountLeadingZero(uint64_t value) { return value ? __builtin_clzll(value) : 64; }
inline int64_t CountBitsCntSameAsSignBit(int64_t value) {
    return value == 0 || value == -1 ? -1 : __builtin_clrsbll(value);
}

template <class T, class U, RoundMode mode>
U Cast(T value) {
    static_assert(tw::type_of<T> == tw::Type::F32, "the scalar Cast converts from float");
    if constexpr (tw::type_of<U> == tw::Type::F16) {
        static_assert(mode == RoundMode::CAST_ODD, "the scalar Cast to half takes only CAST_ODD");
        return tw::from_bits<half>(tw::round_to_16_bits<10>(double(value), mode));
    } else {
        static_assert(tw::type_of<U> == tw::Type::I32, "the scalar Cast converts to half or int32_t");
        static_assert(mode >= RoundMode::CAST_RINT && mode <= RoundMode::CAST_ROUND,
                      "the scalar Cast to int32_t takes CAST_RINT, CAST_FLOOR, CAST_CEIL or CAST_ROUND");
        const float whole = mode == RoundMode::CAST_FLOOR   ? __builtin_floorf(value)
                            : mode == RoundMode::CAST_CEIL  ? __builtin_ceilf(value)
                            : mode == RoundMode::CAST_ROUND ? __builtin_roundf(value)
                                                            : __builtin_rintf(value);
        return whole != whole ? 0 : whole >= 0x1p31f ? INT32_MAX : whole < -0x1p31f ? INT32_MIN : int32_t(whole);
    }
}
template <class T, class U, RoundMode mode>
U ScalarCast(T value) {
    return Cast<T, U, mode>(value);
}
inline bfloat16_t Cast(const float& value) { return value; }
inline float Cast(const bfloat16_t& value) { return value; }
inline bfloat16_t ToBfloat16(const float& value) { return value; }
inline float ToFloat(const bfloat16_t& value) { return value; }

template <class T>
struct SizeOfBits {
    static constexpr uint32_t value = tw::bytes_of<T>(8);
};
template <class A, class B>
struct IsSameType {
    static constexpr bool value = false;
};
template <class A>
struct IsSameType<A, A> {
    static constexpr bool value = true;
};
template <bool condition, class A, class B>
struct Conditional {
    using type = A;
};
template <class A, class B>
struct Conditional<false, A, B> {
    using type = B;
};

namespace Std {
template <class A, class B>
using is_same = IsSameType<A, B>;
template <class A, class B>
constexpr bool is_same_v = is_same<A, B>::value;
template <bool condition, class A, class B>
using conditional = Conditional<condition, A, B>;
template <class T>
constexpr T min(T a, T b) {
    return b < a ? b : a;
}
template <class T>
constexpr T max(T a, T b) {
    return a < b ? b : a;
}
template <class T>
constexpr T abs(T value) {
    return value <= T(0) ? T(T(0) - value) : value;
}
template <class T>
T sqrt(T value) {
    return T(__builtin_sqrt(double(value)));
}
}  // namespace Std

}  // namespace AscendC

namespace tw {
template <int32_t Registers::* field>
struct BuiltInVariable {
    operator int64_t() const { return self().*field; }
};
}  // namespace tw
constexpr tw::BuiltInVariable<&tw::Registers::block> block_idx;
constexpr tw::BuiltInVariable<&tw::Registers::blocks> block_num;
constexpr bool likely(bool condition) { return condition; }
constexpr bool unlikely(bool condition) { return condition; }
inline int64_t get_block_idx() { return block_idx; }
inline int64_t get_block_num() { return block_num; }

// The device compiler's built-in functions. The second operand is a pack of one, so that they give way to any function
// of two operands that a program or the standard library has under the same name.
template <class A, class... B>
constexpr auto min(A a, B... b) {
    static_assert(sizeof...(B) == 1, "min takes two operands");
    return ((b < a ? b : a), ...);
}
template <class A, class... B>
constexpr auto max(A a, B... b) {
    static_assert(sizeof...(B) == 1, "max takes two operands");
    return ((a < b ? b : a), ...);
}
template <class T>
T sqrt(T value) {
    return AscendC::Std::sqrt(value);
}
