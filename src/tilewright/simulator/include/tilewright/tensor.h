// Local and global tensors: an address, an extent and an element type.
#pragma once

#include "core.h"

// The last parameter of every call, which records the caller's line.
#define TW_SITE ::tw::Site site = ::tw::Site::here()

namespace tw {

template <class T>
constexpr Type type_of = sizeof(T) == 1   ? Type::U8
                         : sizeof(T) == 2 ? Type::U16
                         : sizeof(T) == 4 ? Type::U32
                                          : Type::U64;
// clang-format off
template <> inline constexpr Type type_of<int4b_t> = Type::I4;
template <> inline constexpr Type type_of<int8_t> = Type::I8;
template <> inline constexpr Type type_of<int16_t> = Type::I16;
template <> inline constexpr Type type_of<int32_t> = Type::I32;
template <> inline constexpr Type type_of<int64_t> = Type::I64;
template <> inline constexpr Type type_of<half> = Type::F16;
template <> inline constexpr Type type_of<bfloat16_t> = Type::BF16;
template <> inline constexpr Type type_of<float> = Type::F32;
template <> inline constexpr Type type_of<double> = Type::F64;
template <> inline constexpr Type type_of<fp8_e4m3fn_t> = Type::E4M3;
template <> inline constexpr Type type_of<fp8_e5m2_t> = Type::E5M2;
template <> inline constexpr Type type_of<AscendC::mx_fp8_e4m3_t> = Type::E4M3;
template <> inline constexpr Type type_of<AscendC::mx_fp8_e5m2_t> = Type::E5M2;
template <> inline constexpr Type type_of<hifloat8_t> = Type::HiF8;
template <> inline constexpr Type type_of<fp4x2_e2m1_t> = Type::E2M1;
template <> inline constexpr Type type_of<fp4x2_e1m2_t> = Type::E1M2;
// clang-format on

template <class T>
constexpr bool is_nibble = type_of<T> == Type::I4 || type_of<T> >= Type::E2M1;
template <class T>
constexpr uint64_t bytes_of(uint64_t count) {
    return is_nibble<T> ? count / 2 : count * sizeof(T);
}
template <class T>
constexpr uint64_t count_of(uint64_t bytes) {
    return is_nibble<T> ? bytes * 2 : bytes / sizeof(T);
}

template <class T>
uint64_t to_bits(const T& value) {
    static_assert(sizeof(T) <= 8, "a scalar is at most 64 bits wide");
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    return bits;
}
template <class T>
T from_bits(uint64_t bits) {
    static_assert(sizeof(T) <= 8, "a scalar is at most 64 bits wide");
    T value;
    __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
    return value;
}

constexpr uint64_t ones(int32_t count) { return count <= 0 ? 0 : count >= 64 ? ~0ull : (1ull << count) - 1; }

// What `tensor(i)` gives, so that reading and assigning it are checked like GetValue and SetValue.
template <class T>
struct Element {
    Ref ref;
    Site site;
    operator T() const { return from_bits<T>(load_scalar({"GetValue", site}, ref, false)); }
    void operator=(T value) const { store_scalar({"SetValue", site}, ref, to_bits(value), false); }
    void operator=(const Element& other) const { *this = T(other); }
};

template <class T>
struct Expression;

}  // namespace tw

namespace AscendC {

template <class T>
using PrimT = T;

constexpr Hardware GetPhyType(TPosition position) {
    switch (position) {
        case TPosition::GM:
        case TPosition::CO2: return Hardware::GM;
        case TPosition::A1:
        case TPosition::B1:
        case TPosition::C1:
        case TPosition::SHM:
        case TPosition::TSCM: return Hardware::L1;
        case TPosition::A2: return Hardware::L0A;
        case TPosition::B2: return Hardware::L0B;
        case TPosition::CO1: return Hardware::L0C;
        case TPosition::C2: return Hardware::BIAS;
        case TPosition::C2PIPE2GM: return Hardware::FIXBUF;
        case TPosition::MAX: return Hardware::MAX;
        default: return Hardware::UB;
    }
}

struct ShapeInfo {
    uint8_t shapeDim = 0;
    uint32_t shape[K_MAX_DIM] = {};
    DataFormat dataFormat = DataFormat::ND;

    ShapeInfo() = default;
    ShapeInfo(uint8_t rank, const uint32_t* extents, DataFormat format = DataFormat::ND)
        : shapeDim(rank < K_MAX_DIM ? rank : K_MAX_DIM), dataFormat(format) {
        for (int i = 0; i < shapeDim; ++i) shape[i] = extents[i];
    }
};

struct TBuffAddr {
    uint64_t bufferAddr = 0;
    uint64_t end = 0;  // of the buffer, which SetSize does not shrink
    uint32_t dataLen = 0;
    uint8_t logicPos = uint8_t(TPosition::MAX);
};

template <class T>
class LocalTensor {
public:
    using PrimType = T;

    LocalTensor() = default;
    LocalTensor(TPosition position, uint32_t address, uint32_t count)
        : address_{address, address + tw::bytes_of<T>(count), uint32_t(tw::bytes_of<T>(count)), uint8_t(position)} {}

    template <class U>
    void operator=(const tw::Expression<U>& expression) {
        expression.store(*this);
    }
    LocalTensor operator[](uint32_t offset) const {
        LocalTensor rest = *this;
        const uint64_t skipped = tw::bytes_of<T>(offset);
        rest.address_.bufferAddr += skipped;
        rest.address_.dataLen = skipped < GetLength() ? GetLength() - skipped : 0;
        return rest;
    }
    template <class U>
    LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> cast;
        cast.address_ = address_;
        return cast;
    }
    void SetAddr(const TBuffAddr& address) {
        address_ = address;
        if (!address.end) SetBufferLen(address.dataLen ? address.dataLen : UINT32_MAX);
    }
    void InitBuffer(uint32_t address, uint32_t count) {
        *this = LocalTensor(TPosition(address_.logicPos), address, count);
    }
    template <class U>
    void SetAddrWithOffset(const LocalTensor<U>& source, uint32_t offset) {
        address_ = source[offset].address_;
    }

    tw::Element<T> operator()(uint32_t index, TW_SITE) const { return {(*this)[index].ref(), site}; }
    T GetValue(uint32_t index, TW_SITE) const { return (*this)(index, site); }
    template <class U>
    void SetValue(uint32_t index, U value, TW_SITE) const {
        (*this)(index, site) = static_cast<T>(value);
    }

    uint32_t GetSize() const { return tw::count_of<T>(GetLength()); }
    uint32_t GetLength() const { return address_.dataLen; }
    void SetSize(uint32_t count) { SetBufferLen(tw::bytes_of<T>(count)); }
    void SetBufferLen(uint32_t bytes) {
        address_.dataLen = bytes;
        if (address_.end < address_.bufferAddr + bytes) address_.end = address_.bufferAddr + bytes;
    }
    int32_t GetPosition() const { return address_.logicPos; }
    uint64_t GetPhyAddr(uint32_t offset = 0) const { return tw::host_address((*this)[offset].ref()); }

    tw::Ref ref() const {
        return {address_.bufferAddr, address_.end, GetPhyType(TPosition(address_.logicPos)), tw::type_of<T>};
    }

    TBuffAddr address_;
};

template <class T>
class GlobalTensor {
public:
    using PrimType = T;

    void SetGlobalBuffer(T* buffer, uint64_t count = 0) {
        origin_ = address_ = reinterpret_cast<uint64_t>(buffer);
        count_ = count;
    }
    template <CacheRwMode = CacheRwMode::RW>
    void SetL2CacheHint(CacheMode mode) {
        bypass_l2_ = mode == CacheMode::CACHE_MODE_DISABLE;
    }

    GlobalTensor operator[](uint64_t offset) const {
        GlobalTensor rest = *this;
        rest.address_ += tw::bytes_of<T>(offset);
        rest.count_ = offset < count_ ? count_ - offset : 0;
        return rest;
    }
    template <class U>
    GlobalTensor<U> ReinterpretCast() const {
        GlobalTensor<U> cast;
        cast.address_ = address_, cast.origin_ = origin_, cast.bypass_l2_ = bypass_l2_;
        cast.count_ = tw::count_of<U>(tw::bytes_of<T>(count_));
        return cast;
    }

    tw::Element<T> operator()(uint64_t index, TW_SITE) const { return {(*this)[index].ref(), site}; }
    T GetValue(uint64_t index, TW_SITE) const { return (*this)(index, site); }
    void SetValue(uint64_t index, T value, TW_SITE) const { (*this)(index, site) = value; }

    uint64_t GetSize() const { return count_; }
    T* GetPhyAddr(uint64_t offset = 0) const { return reinterpret_cast<T*>(address_ + tw::bytes_of<T>(offset)); }

    tw::Ref ref() const { return {address_, origin_, Hardware::GM, tw::type_of<T>, bypass_l2_}; }

private:
    template <class>
    friend class GlobalTensor;
    uint64_t address_ = 0, origin_ = 0, count_ = 0;
    bool bypass_l2_ = false;
};

template <Hardware memory = Hardware::UB>
class LocalMemAllocator {
public:
    explicit LocalMemAllocator(uint32_t address = 0) : next_(address) {}
    uint32_t GetCurAddr() const { return next_; }

    template <TPosition position, class T>
    LocalTensor<T> Alloc(uint32_t count) {
        static_assert(GetPhyType(position) == memory, "the position is not in this allocator's memory");
        const LocalTensor<T> tensor(position, next_, count);
        next_ += (tw::bytes_of<T>(count) + 31) / 32 * 32;
        return tensor;
    }
    template <class T>
    LocalTensor<T> Alloc(uint32_t count) {
        constexpr TPosition positions[] = {TPosition::GM, TPosition::VECCALC, TPosition::A1, TPosition::A2,
                                           TPosition::B2, TPosition::CO1,     TPosition::C2, TPosition::C2PIPE2GM};
        return Alloc<positions[int(memory)], T>(count);
    }
    template <TPosition position, class T, uint32_t count>
    LocalTensor<T> Alloc() {
        return Alloc<position, T>(count);
    }
    template <class T, uint32_t count>
    LocalTensor<T> Alloc() {
        return Alloc<T>(count);
    }

private:
    uint32_t next_;
};

}  // namespace AscendC
