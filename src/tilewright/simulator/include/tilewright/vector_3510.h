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

// How exact a call is. FTZ_FALSE keeps subnormal sources and results, which the plain instructions flush to zero.
enum class ExpAlgo { INTRINSIC, PRECISION_1ULP_FTZ_TRUE, PRECISION_1ULP_FTZ_FALSE };
enum class LnAlgo { INTRINSIC, PRECISION_1ULP_FTZ_TRUE, PRECISION_1ULP_FTZ_FALSE };
enum class SqrtAlgo {
    INTRINSIC,
    FAST_INVERSE,
    PRECISION_1ULP_FTZ_TRUE,
    PRECISION_0ULP_FTZ_FALSE,
    PRECISION_1ULP_FTZ_FALSE
};
enum class DivAlgo {
    INTRINSIC,
    DIFF_COMPENSATION,
    PRECISION_1ULP_FTZ_TRUE,
    PRECISION_0ULP_FTZ_TRUE,
    PRECISION_0ULP_FTZ_FALSE,
    PRECISION_1ULP_FTZ_FALSE
};
#define TW_CONFIG(Name, NAME)                    \
    struct Name##Config {                        \
        Name##Algo algo = Name##Algo::INTRINSIC; \
    };                                           \
    constexpr Name##Config DEFAULT_##NAME##_CONFIG = {};
TW_CONFIG(Exp, EXP)
TW_CONFIG(Ln, LN)
TW_CONFIG(Sqrt, SQRT)
TW_CONFIG(Div, DIV)
#undef TW_CONFIG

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

// The extra steps are counted in the vendor's implementation of each form.
template <class T, AscendC::ExpAlgo algo>
constexpr Refinement refinement() {
    return algo == AscendC::ExpAlgo::PRECISION_1ULP_FTZ_FALSE ? Refinement{true, 5} : Refinement{};
}
template <class T, AscendC::LnAlgo algo>
constexpr Refinement refinement() {
    return algo == AscendC::LnAlgo::PRECISION_1ULP_FTZ_FALSE ? Refinement{true, 5} : Refinement{};
}
template <class T, AscendC::SqrtAlgo algo>
constexpr Refinement refinement() {
    using AscendC::SqrtAlgo;
    constexpr bool scales = algo == SqrtAlgo::PRECISION_1ULP_FTZ_FALSE;
    constexpr bool iterates = algo == SqrtAlgo::FAST_INVERSE || algo == SqrtAlgo::PRECISION_0ULP_FTZ_FALSE;
    static_assert(!scales || type_of<T> == Type::F16, "Sqrt takes PRECISION_1ULP_FTZ_FALSE only for half");
    static_assert(!iterates || type_of<T> == Type::F32, "Sqrt takes this algorithm only for float");
    return scales ? Refinement{true, 5} : iterates ? Refinement{true, 25} : Refinement{};
}
template <class T, AscendC::DivAlgo algo>
constexpr Refinement refinement() {
    using AscendC::DivAlgo;
    constexpr bool keeps = algo == DivAlgo::PRECISION_0ULP_FTZ_FALSE || algo == DivAlgo::PRECISION_1ULP_FTZ_FALSE;
    constexpr bool corrects = algo == DivAlgo::DIFF_COMPENSATION || algo == DivAlgo::PRECISION_0ULP_FTZ_TRUE ||
                              algo == DivAlgo::PRECISION_0ULP_FTZ_FALSE;
    static_assert(!corrects || type_of<T> == Type::F32, "Div takes this algorithm only for float");
    return {keeps, 98 * keeps + 15 * corrects};
}
template <class T, auto algo>
void refined(Call call, Elementwise what) {
    what.refinement = refinement<T, algo>();
    elementwise(call, what);
}

}  // namespace tw

namespace AscendC {

// Spreads the first element of `src`.
template <class T, bool isSetMask = true>
void Duplicate(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count, TW_SITE) {
    tw::elementwise({"Duplicate", site},
                    {tw::VectorOp::Duplicate, tw::first(count), {dst.ref()}, {}, {}, 0, 0, {}, src.ref()});
}

#define TW_REFINED_UNARY(Name, NAME)                                                                            \
    template <class T, bool isSetMask = true, const Name##Config& config = DEFAULT_##NAME##_CONFIG>             \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, tw::Mask mask, uint8_t repeats,             \
              const UnaryRepeatParams& params, TW_SITE) {                                                       \
        tw::refined<T, config.algo>({#Name, site}, tw::unary(tw::VectorOp::Name, mask.over(repeats, isSetMask), \
                                                             dst.ref(), src.ref(), params));                    \
    }                                                                                                           \
    template <class T, const Name##Config& config = DEFAULT_##NAME##_CONFIG>                                    \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count, TW_SITE) {                   \
        tw::refined<T, config.algo>({#Name, site},                                                              \
                                    {tw::VectorOp::Name, tw::first(count), {dst.ref()}, {src.ref()}, {}});      \
    }
TW_REFINED_UNARY(Exp, EXP)
TW_REFINED_UNARY(Ln, LN)
TW_REFINED_UNARY(Sqrt, SQRT)
#undef TW_REFINED_UNARY
template <class T, bool isSetMask = true, const DivConfig& config = DEFAULT_DIV_CONFIG>
void Div(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, tw::Mask mask, uint8_t repeats,
         const BinaryRepeatParams& params, TW_SITE) {
    tw::refined<T, config.algo>({"Div", site}, tw::binary(tw::VectorOp::Div, mask.over(repeats, isSetMask), dst.ref(),
                                                          a.ref(), b.ref(), params));
}
template <class T, const DivConfig& config = DEFAULT_DIV_CONFIG>
void Div(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, int32_t count, TW_SITE) {
    tw::refined<T, config.algo>({"Div", site},
                                {tw::VectorOp::Div, tw::first(count), {dst.ref()}, {a.ref()}, {b.ref()}});
}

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
