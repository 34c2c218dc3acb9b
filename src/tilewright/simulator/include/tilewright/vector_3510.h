// The Vector unit's calls, and forms of calls, that architecture 3510 adds.
#pragma once

#include "vector.h"

namespace AscendC {

// Which source is the scalar, where that is the first element of a tensor.
struct BinaryConfig {
    int8_t scalarTensorIndex = 1;
};
constexpr BinaryConfig DEFAULT_BINARY_CONFIG = {1};
struct BinaryDefaultType {};

}  // namespace AscendC

namespace tw {

// A count form in which either source may be the scalar, given as a value or in a tensor.
template <class T>
Elementwise with_scalar(VectorOp op, int64_t count, Ref dst, const AscendC::LocalTensor<T>& a,
                        const AscendC::LocalTensor<T>& b, int scalar_index) {
    return {
        op,           first(count), {dst}, {(scalar_index ? a : b).ref()}, {}, 0, 0, {}, (scalar_index ? b : a).ref(),
        !scalar_index};
}
template <class T>
Elementwise with_scalar(VectorOp op, int64_t count, Ref dst, const T& a, const AscendC::LocalTensor<T>& b, int) {
    return {op, first(count), {dst}, {b.ref()}, {}, to_bits(a), 0, {}, {}, true};
}

}  // namespace tw

namespace AscendC {

#define TW_EITHER_SCALAR(Name)                                                                                     \
    template <class = BinaryDefaultType, bool = true, const BinaryConfig& config = DEFAULT_BINARY_CONFIG, class T, \
              class First>                                                                                         \
    void Name(const LocalTensor<T>& dst, const First& a, const LocalTensor<T>& b, int32_t count, TW_SITE) {        \
        tw::elementwise({#Name, site},                                                                             \
                        tw::with_scalar(tw::VectorOp::Name, count, dst.ref(), a, b, config.scalarTensorIndex));    \
    }
TW_EITHER_SCALAR(Adds)
TW_EITHER_SCALAR(Subs)
TW_EITHER_SCALAR(Muls)
TW_EITHER_SCALAR(Divs)
TW_EITHER_SCALAR(Maxs)
TW_EITHER_SCALAR(Mins)
TW_EITHER_SCALAR(Ands)
TW_EITHER_SCALAR(Ors)
#undef TW_EITHER_SCALAR

template <class = BinaryDefaultType, class = BinaryDefaultType, bool = true,
          const BinaryConfig& config = DEFAULT_BINARY_CONFIG, class U, class T, class First>
void Compares(const LocalTensor<U>& dst, const First& a, const LocalTensor<T>& b, CMPMODE mode, uint32_t count,
              TW_SITE) {
    tw::Elementwise what = tw::with_scalar(tw::VectorOp::Compares, count, dst.ref(), a, b, config.scalarTensorIndex);
    what.mode = uint8_t(mode);
    tw::elementwise({"Compares", site}, what);
}
template <class, class, const BinaryConfig& config, class T, class U, class First>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selector, const First& a, const LocalTensor<T>& b,
            SELMODE mode, uint32_t count, TW_SITE) {
    tw::Elementwise what = tw::with_scalar(tw::VectorOp::Selects, count, dst.ref(), a, b, config.scalarTensorIndex);
    what.mode = uint8_t(mode), what.selector = selector.ref();
    tw::elementwise({"Select", site}, what);
}

#define TW_SHIFT_BY_TENSOR(Name)                                                                                 \
    template <class T, class U>                                                                                  \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& shifts, int32_t count, \
              TW_SITE) {                                                                                         \
        static_assert(sizeof(T) == sizeof(U), "the shifts are as wide as what is shifted");                      \
        tw::elementwise({#Name, site},                                                                           \
                        {tw::VectorOp::Name, tw::first(count), {dst.ref()}, {src.ref()}, {shifts.ref()}});       \
    }
TW_SHIFT_BY_TENSOR(ShiftLeft)
TW_SHIFT_BY_TENSOR(ShiftRight)
#undef TW_SHIFT_BY_TENSOR

template <class T>
void Scatter(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
             tw::Mask mask, uint8_t repeats, uint8_t repeat_stride, TW_SITE) {
    tw::scatter({"Scatter", site}, mask.over(repeats), dst.ref(), {src.ref(), 1, repeat_stride}, offsets.ref(), base);
}
template <class T>
void Scatter(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
             uint32_t count, TW_SITE) {
    tw::scatter({"Scatter", site}, tw::first(count), dst.ref(), {src.ref()}, offsets.ref(), base);
}

template <class T>
void Interleave(const LocalTensor<T>& dst0, const LocalTensor<T>& dst1, const LocalTensor<T>& src0,
                const LocalTensor<T>& src1, int32_t count, TW_SITE) {
    tw::interleave({"Interleave", site}, dst0.ref(), dst1.ref(), src0.ref(), src1.ref(), count, false);
}
template <class T>
void DeInterleave(const LocalTensor<T>& dst0, const LocalTensor<T>& dst1, const LocalTensor<T>& src0,
                  const LocalTensor<T>& src1, int32_t count, TW_SITE) {
    tw::interleave({"DeInterleave", site}, dst0.ref(), dst1.ref(), src0.ref(), src1.ref(), count, true);
}
template <class T>
void DeInterleave(const LocalTensor<T>& dst0, const LocalTensor<T>& dst1, const LocalTensor<T>& src, int32_t count,
                  TW_SITE) {
    DeInterleave(dst0, dst1, src, src[count / 2], count / 2, site);
}

}  // namespace AscendC
