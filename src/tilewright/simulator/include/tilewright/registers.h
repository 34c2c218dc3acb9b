// The register API of architecture 3510: vector functions, registers, masks and arithmetic.
#pragma once

#include "register_core.h"
#include "vector_3510.h"

struct int4x2_t {
    uint8_t bits;
};
template <>
inline constexpr tw::Type tw::type_of<int4x2_t> = tw::Type::I4;

namespace tw::reg {
template <class T>
uint64_t word_of(T* pointer) {
    return offset_in_ub(pointer);
}
template <class T>
uint64_t word_of(const T& value) {
    return to_bits(value);
}
}  // namespace tw::reg

template <auto function, class... Arguments>
void asc_vf_call(Arguments&&... arguments) {
    if constexpr (((sizeof(Arguments) <= 8) && ...)) {
        const uint64_t words[] = {reinterpret_cast<uint64_t>(function), tw::reg::word_of(arguments)...};
        if (tw::reg::repeat_function(words, 1 + sizeof...(arguments))) return;
    }
    function(arguments...);
}

namespace AscendC {

template <auto function, class... Arguments>
void VF_CALL(Arguments&&... arguments) {
    asc_vf_call<function>(arguments...);
}

constexpr uint32_t VECTOR_REG_WIDTH = tw::reg::kBytes;
enum class SpecialPurposeReg { AR };
template <SpecialPurposeReg>
int64_t GetSpr() {
    return tw::self().squeezed_bytes;
}
template <SpecialPurposeReg>
void ClearSpr() {
    tw::self().squeezed_bytes = 0;
}
enum class LogAlgo { INTRINSIC, PRECISION_1ULP_FTZ_TRUE, PRECISION_1ULP_FTZ_FALSE };
using Log2Algo = LogAlgo;
using Log10Algo = LogAlgo;

namespace Reg {

using AscendC::ClearSpr, AscendC::ReduceType;
enum class IndexOrder { INCREASE_ORDER, DECREASE_ORDER };
enum class HistogramsBinType { BIN0, BIN1 };
enum class HistogramsType { FREQUENCY, ACCUMULATE };
enum class HighLowPart { LOWEST, HIGHEST };
enum class GatherMaskMode { NO_STORE_REG, STORE_REG };
enum class PairReduce { SUM };
struct DefaultType {};
constexpr CastTrait castTrait = {};

struct RegTrait {
    int REG_NUM = 1;
};
inline constexpr RegTrait RegTraitNumOne = {1}, RegTraitNumTwo = {2};

template <class T, const RegTrait& regTrait = RegTraitNumOne>
struct RegTensor {
    static_assert(regTrait.REG_NUM == 1 || sizeof(T) == 8, "RegTraitNumTwo is for 64-bit elements");
    using ActualT = T;
    static constexpr RegTrait trait = regTrait;
    static constexpr int REG_NUM = regTrait.REG_NUM;

    RegTensor() {}
    operator tw::reg::Vector() { return {reg, tw::type_of<T>, REG_NUM}; }
    tw::reg::Register reg[REG_NUM];
};
using MaskReg = tw::reg::Mask;

#define TW_MODE(Name, ...)                              \
    struct Name##SpecificMode {                         \
        MaskMergeMode mrgMode = MaskMergeMode::ZEROING; \
        __VA_ARGS__;                                    \
        Name##Algo algo = Name##Algo::INTRINSIC;        \
    };
TW_MODE(Exp, )
TW_MODE(Ln, )
TW_MODE(Log, )
TW_MODE(Log2, )
TW_MODE(Log10, )
TW_MODE(Div, bool precisionMode = false)
TW_MODE(Sqrt, bool precisionMode = false)
#undef TW_MODE

}  // namespace Reg
namespace MicroAPI = Reg;
}  // namespace AscendC

namespace tw {

template <class T, AscendC::LogAlgo algo>
constexpr Refinement refinement() {
    return refinement<T, AscendC::LnAlgo(algo)>();
}

namespace reg {

using AscendC::Reg::MaskMergeMode;

template <class T, class U>
constexpr bool is_same = false;
template <class T>
constexpr bool is_same<T, T> = true;
// A register as an operand of a call that may also name its element type.
template <class T, class U>
Vector typed(U& tensor) {
    static_assert(is_same<T, AscendC::Reg::DefaultType> || is_same<T, typename U::ActualT>,
                  "the call names another type than the register has");
    return tensor;
}
template <class U, class Scalar>
uint64_t scalar_for(Scalar value) {
    return to_bits(static_cast<typename U::ActualT>(value));
}

// `mode` is a MaskMergeMode, or points to a record that also chooses the algorithm.
template <class U, auto mode>
void refined(Call call, Arithmetic what) {
    using T = typename U::ActualT;
    if constexpr (is_same<decltype(mode), MaskMergeMode>) {
        what.merges = mode == MaskMergeMode::MERGING;
    } else {
        what.merges = mode->mrgMode == MaskMergeMode::MERGING;
        what.refinement = refinement<T, mode->algo>();
        if constexpr (is_same<decltype(mode), const AscendC::Reg::DivSpecificMode*>) {
            if constexpr (mode->precisionMode && mode->algo == AscendC::DivAlgo::INTRINSIC)
                what.refinement = refinement<T, AscendC::DivAlgo::DIFF_COMPENSATION>();
        } else if constexpr (is_same<decltype(mode), const AscendC::Reg::SqrtSpecificMode*>) {
            if constexpr (mode->precisionMode && mode->algo == AscendC::SqrtAlgo::INTRINSIC)
                what.refinement = refinement<T, AscendC::SqrtAlgo::FAST_INVERSE>();
        }
    }
    arithmetic(call, what);
}

}  // namespace reg
}  // namespace tw

namespace AscendC::Reg {

template <MemType from, MemType to>
void LocalMemBar(TW_SITE) {
    tw::reg::barrier({"LocalMemBar", site}, from, to);
}

// Masks

template <class T, MaskPattern pattern = MaskPattern::ALL, const RegTrait& trait = RegTraitNumOne>
MaskReg CreateMask(TW_SITE) {
    return tw::reg::create_mask({"CreateMask", site}, pattern, sizeof(T) / trait.REG_NUM);
}
template <class T, const RegTrait& trait = RegTraitNumOne>
MaskReg UpdateMask(uint32_t& left, TW_SITE) {
    constexpr uint32_t step = sizeof(T) / trait.REG_NUM, lanes = tw::reg::kBytes / step;
    const uint32_t count = left < lanes ? left : lanes;
    left -= count;
    return tw::reg::leading_mask({"UpdateMask", site}, count, step);
}
template <class T>
MaskReg MoveMask(TW_SITE) {
    MaskReg mask;
    tw::reg::spread_bits({"MoveMask", site}, mask, {}, 0, sizeof(T));
    return mask;
}
template <class T = DefaultType, int16_t offset, class U>
void MaskGenWithRegTensor(MaskReg& dst, U& src, TW_SITE) {
    constexpr uint32_t step = sizeof(typename U::ActualT);
    static_assert(offset >= 0 && offset < 8 * step, "the offset is beyond the register");
    tw::reg::spread_bits({"MaskGenWithRegTensor", site}, dst, tw::reg::typed<T>(src), offset * 32 / step, step);
}

// Each of these has two names, since the vendor keeps those of its first release.
#define TW_MASK_BINARY(Name, how)                                                     \
    inline void Name(MaskReg& dst, MaskReg& a, MaskReg& b, MaskReg& mask, TW_SITE) {  \
        tw::reg::combine_masks({#Name, site}, tw::reg::Logic::how, dst, a, b, &mask); \
    }
#define TW_MASK_UNARY(Name, how)                                                          \
    inline void Name(MaskReg& dst, MaskReg& src, MaskReg& mask, TW_SITE) {                \
        tw::reg::combine_masks({#Name, site}, tw::reg::Logic::how, dst, src, src, &mask); \
    }
#define TW_MASK_MOVE(Name)                                                                   \
    TW_MASK_UNARY(Name, Move)                                                                \
    inline void Name(MaskReg& dst, MaskReg& src, TW_SITE) {                                  \
        tw::reg::combine_masks({#Name, site}, tw::reg::Logic::Move, dst, src, src, nullptr); \
    }
#define TW_MASK_ZIP(Name, unzip)                                                            \
    template <class T>                                                                      \
    void Name(MaskReg& dst0, MaskReg& dst1, MaskReg& src0, MaskReg& src1, TW_SITE) {        \
        tw::reg::interleave_masks({#Name, site}, dst0, dst1, src0, src1, sizeof(T), unzip); \
    }
#define TW_MASK_RESIZE(Name, packs)                                                         \
    template <HighLowPart part = HighLowPart::LOWEST>                                       \
    void Name(MaskReg& dst, MaskReg& src, TW_SITE) {                                        \
        tw::reg::resize_mask({#Name, site}, dst, src, packs, part == HighLowPart::HIGHEST); \
    }
#define TW_BOTH(form, Name, Older, ...) form(Name, __VA_ARGS__) form(Older, __VA_ARGS__)
TW_BOTH(TW_MASK_BINARY, And, MaskAnd, And)
TW_BOTH(TW_MASK_BINARY, Or, MaskOr, Or)
TW_BOTH(TW_MASK_BINARY, Xor, MaskXor, Xor)
TW_BOTH(TW_MASK_BINARY, Select, MaskSel, Select)
TW_BOTH(TW_MASK_UNARY, Not, MaskNot, Not)
TW_MASK_MOVE(Move)
TW_MASK_MOVE(MaskMov)
TW_BOTH(TW_MASK_ZIP, Interleave, MaskInterleave, false)
TW_BOTH(TW_MASK_ZIP, DeInterleave, MaskDeInterleave, true)
TW_BOTH(TW_MASK_RESIZE, Pack, MaskPack, true)
TW_BOTH(TW_MASK_RESIZE, UnPack, MaskUnPack, false)

// Lane by lane

#define TW_ZEROING MaskMergeMode mode = MaskMergeMode::ZEROING
#define TW_OF_REGISTER class = typename U::ActualT
#define TW_UNARY(Name, op)                                                                                   \
    template <class T = DefaultType, auto mode = MaskMergeMode::ZEROING, class U, TW_OF_REGISTER>            \
    void Name(U& dst, U& src, MaskReg& mask, TW_SITE) {                                                      \
        tw::reg::refined<U, mode>({#Name, site}, {tw::reg::Op::op, tw::reg::typed<T>(dst), src, {}, &mask}); \
    }
#define TW_BINARY(Name, op)                                                                               \
    template <class T = DefaultType, auto mode = MaskMergeMode::ZEROING, class U, TW_OF_REGISTER>         \
    void Name(U& dst, U& a, U& b, MaskReg& mask, TW_SITE) {                                               \
        tw::reg::refined<U, mode>({#Name, site}, {tw::reg::Op::op, tw::reg::typed<T>(dst), a, b, &mask}); \
    }
#define TW_WITH_SCALAR(Name, op)                                                                                     \
    template <class T = DefaultType, class S, TW_ZEROING, class U, TW_OF_REGISTER>                                   \
    void Name(U& dst, U& src, S value, MaskReg& mask, TW_SITE) {                                                     \
        const uint64_t scalar = tw::reg::scalar_for<U>(value);                                                       \
        tw::reg::refined<U, mode>({#Name, site}, {tw::reg::Op::op, tw::reg::typed<T>(dst), src, {}, &mask, scalar}); \
    }
#define TW_SHIFT(Name)                                                                                                 \
    template <class T = DefaultType, class C = DefaultType, TW_ZEROING, class U, class V, TW_OF_REGISTER>              \
    void Name(U& dst, U& src, V& counts, MaskReg& mask, TW_SITE) {                                                     \
        tw::reg::refined<U, mode>({#Name, site},                                                                       \
                                  {tw::reg::Op::Name, tw::reg::typed<T>(dst), src, tw::reg::typed<C>(counts), &mask}); \
    }                                                                                                                  \
    template <class T = DefaultType, class S, TW_ZEROING, class U, TW_OF_REGISTER>                                     \
    void Name##s(U& dst, U& src, S count, MaskReg& mask, TW_SITE) {                                                    \
        static_assert(tw::reg::is_same<S, int16_t>, "the count of a shift must be an int16_t");                        \
        tw::reg::refined<U, mode>({#Name "s", site},                                                                   \
                                  {tw::reg::Op::Name, tw::reg::typed<T>(dst), src, {}, &mask, uint64_t(count)});       \
    }
TW_UNARY(Abs, Abs)
TW_UNARY(Neg, Neg)
TW_UNARY(Not, Not)
TW_UNARY(Relu, Relu)
TW_UNARY(Exp, Exp)
TW_UNARY(Sqrt, Sqrt)
TW_BOTH(TW_UNARY, Ln, Log, Ln)
TW_UNARY(Log2, Log2)
TW_UNARY(Log10, Log10)
TW_BINARY(Add, Add)
TW_BINARY(Sub, Sub)
TW_BINARY(Mul, Mul)
TW_BINARY(Div, Div)
TW_BINARY(Max, Max)
TW_BINARY(Min, Min)
TW_BINARY(And, And)
TW_BINARY(Or, Or)
TW_BINARY(Xor, Xor)
TW_BINARY(Prelu, Prelu)
TW_BOTH(TW_BINARY, AbsSub, FusedAbsSub, AbsSub)
TW_BOTH(TW_BINARY, MulAddDst, Mula, MulAddDst)
TW_BOTH(TW_BINARY, MulDstAdd, FusedMulDstAdd, MulDstAdd)
TW_WITH_SCALAR(Adds, Add)
TW_WITH_SCALAR(Muls, Mul)
TW_WITH_SCALAR(Maxs, Max)
TW_WITH_SCALAR(Mins, Min)
TW_WITH_SCALAR(LeakyRelu, Prelu)
TW_WITH_SCALAR(Axpy, MulAddDst)
TW_SHIFT(ShiftLeft)
TW_SHIFT(ShiftRight)

#define TW_MOVE(Name, op)                                                                                       \
    template <class T = DefaultType, MaskMergeMode mode = MaskMergeMode::MERGING, class U, TW_OF_REGISTER>      \
    void Name(U& dst, U& src, const MaskReg& mask, TW_SITE) {                                                   \
        static_assert(mode == MaskMergeMode::MERGING, #Name " has only the mode MERGING");                      \
        tw::reg::arithmetic({#Name, site}, {tw::reg::Op::op, tw::reg::typed<T>(dst), src, {}, &mask, 0, true}); \
    }                                                                                                           \
    template <class T = DefaultType, class U, TW_OF_REGISTER>                                                   \
    void Name(U& dst, U& src, TW_SITE) {                                                                        \
        tw::reg::arithmetic({#Name, site}, {tw::reg::Op::op, tw::reg::typed<T>(dst), src, {}, nullptr});        \
    }
TW_BOTH(TW_MOVE, Move, Copy, Move)

template <class T = DefaultType, class S, class U, TW_OF_REGISTER>
void Duplicate(U& dst, S value, TW_SITE) {
    const uint64_t scalar = tw::reg::scalar_for<U>(value);
    tw::reg::arithmetic({"Duplicate", site}, {tw::reg::Op::Duplicate, tw::reg::typed<T>(dst), {}, {}, nullptr, scalar});
}
template <class T = DefaultType, TW_ZEROING, class S, class U, TW_OF_REGISTER>
void Duplicate(U& dst, S value, MaskReg& mask, TW_SITE) {
    const uint64_t scalar = tw::reg::scalar_for<U>(value);
    tw::reg::refined<U, mode>({"Duplicate", site},
                              {tw::reg::Op::Duplicate, tw::reg::typed<T>(dst), {}, {}, &mask, scalar});
}
template <class T = DefaultType, HighLowPart part = HighLowPart::LOWEST, TW_ZEROING, class U, TW_OF_REGISTER>
void Duplicate(U& dst, U& src, MaskReg& mask, TW_SITE) {
    static_assert(part == HighLowPart::LOWEST, "Duplicate spreads only the lowest element");
    tw::reg::refined<U, mode>({"Duplicate", site}, {tw::reg::Op::Spread, tw::reg::typed<T>(dst), src, {}, &mask});
}
template <class T = DefaultType, IndexOrder order = IndexOrder::INCREASE_ORDER, class S, class U>
void Arange(U& dst, S least, TW_SITE) {
    const auto op = order == IndexOrder::INCREASE_ORDER ? tw::reg::Op::Ascend : tw::reg::Op::Descend;
    tw::reg::arithmetic({"Arange", site}, {op, tw::reg::typed<T>(dst), {}, {}, nullptr, tw::reg::scalar_for<U>(least)});
}
template <class T = DefaultType, RoundMode rounding = RoundMode::CAST_NONE, TW_ZEROING, class U>
void Truncate(U& dst, U& src, MaskReg& mask, TW_SITE) {
    tw::reg::refined<U, mode>({"Truncate", site},
                              {tw::reg::Op::Truncate, tw::reg::typed<T>(dst), src, {}, &mask, 0, false, rounding});
}
template <class T = DefaultType, class U>
void Mull(U& low, U& high, U& a, U& b, MaskReg& mask, TW_SITE) {
    tw::reg::multiply_long({"Mull", site}, tw::reg::typed<T>(low), high, a, b, mask);
}

#define TW_CARRY_OUT(Name, subtracts)                                                                          \
    template <class T = DefaultType, class U>                                                                  \
    void Name(MaskReg& carry, U& dst, U& a, U& b, MaskReg& mask, TW_SITE) {                                    \
        tw::reg::add_with_carry({#Name, site}, carry, tw::reg::typed<T>(dst), a, b, nullptr, mask, subtracts); \
    }
#define TW_CARRY_IN(Name, subtracts)                                                                          \
    template <class T = DefaultType, class U>                                                                 \
    void Name(MaskReg& carry, U& dst, U& a, U& b, MaskReg& given, MaskReg& mask, TW_SITE) {                   \
        tw::reg::add_with_carry({#Name, site}, carry, tw::reg::typed<T>(dst), a, b, &given, mask, subtracts); \
    }
TW_BOTH(TW_CARRY_OUT, Add, AddCarryOut, false)
TW_BOTH(TW_CARRY_OUT, Sub, SubCarryOut, true)
TW_BOTH(TW_CARRY_IN, AddC, AddCarryOuts, false)
TW_BOTH(TW_CARRY_IN, SubC, SubCarryOuts, true)

template <class T = DefaultType, CMPMODE mode = CMPMODE::EQ, class U>
void Compare(MaskReg& dst, U& a, U& b, MaskReg& mask, TW_SITE) {
    tw::reg::compare({"Compare", site}, dst, mode, tw::reg::typed<T>(a), b, 0, mask);
}
#define TW_COMPARES(Name, ...)                                                                                       \
    template <class T = DefaultType, CMPMODE mode = CMPMODE::EQ, class U, class S>                                   \
    void Name(MaskReg& dst, U& src, S value, MaskReg& mask, TW_SITE) {                                               \
        tw::reg::compare({#Name, site}, dst, mode, tw::reg::typed<T>(src), {}, tw::reg::scalar_for<U>(value), mask); \
    }
TW_BOTH(TW_COMPARES, Compares, CompareScalar, )
template <class T = DefaultType, class U, TW_OF_REGISTER>
void Select(U& dst, U& a, U& b, MaskReg& choice, TW_SITE) {
    tw::reg::select({"Select", site}, tw::reg::typed<T>(dst), a, b, choice);
}

template <class To = DefaultType, class From = DefaultType, const CastTrait& trait = castTrait, class U, class V,
          TW_OF_REGISTER>
void Cast(U& dst, V& src, MaskReg& mask, TW_SITE) {
    tw::reg::cast({"Cast", site}, tw::reg::typed<To>(dst), tw::reg::typed<From>(src), trait, mask);
}
#define TW_MULS_CAST(Name, ...)                                                                                       \
    template <class To = DefaultType, class From = DefaultType, class S, RegLayout layout = RegLayout::ZERO, class U, \
              class V>                                                                                                \
    void Name(U& dst, V& src, S factor, MaskReg& mask, TW_SITE) {                                                     \
        tw::reg::multiply_and_cast({#Name, site}, tw::reg::typed<To>(dst), tw::reg::typed<From>(src), factor,         \
                                   int(layout), mask);                                                                \
    }
#define TW_EXP_SUB(Name, ...)                                                                                       \
    template <class To = DefaultType, class From = DefaultType, RegLayout layout = RegLayout::ZERO, TW_ZEROING,     \
              class U, class V, TW_OF_REGISTER>                                                                     \
    void Name(U& dst, V& a, V& b, MaskReg& mask, TW_SITE) {                                                         \
        static_assert(mode == MaskMergeMode::ZEROING, #Name " has only the mode ZEROING");                          \
        tw::reg::exp_of_difference({#Name, site}, tw::reg::typed<To>(dst), tw::reg::typed<From>(a), b, int(layout), \
                                   mask);                                                                           \
    }
TW_BOTH(TW_MULS_CAST, MulsCast, FusedMulsCast, )
TW_BOTH(TW_EXP_SUB, ExpSub, FusedExpSub, )

// Across lanes

#define TW_REDUCE(Name, span, type, ...)                                                                         \
    template <__VA_ARGS__ class To = DefaultType, class From = DefaultType, TW_ZEROING, class U, class V,        \
              TW_OF_REGISTER>                                                                                    \
    void Name(U& dst, V& src, const MaskReg& mask, TW_SITE) {                                                    \
        static_assert(mode == MaskMergeMode::ZEROING, #Name " has only the mode ZEROING");                       \
        tw::reg::reduce({#Name, site}, tw::Span::span, type, tw::reg::typed<To>(dst), tw::reg::typed<From>(src), \
                        mask);                                                                                   \
    }
#define TW_REDUCE_ALIKE(Name, span, type, ...)                                                   \
    template <__VA_ARGS__ class T, MaskMergeMode mode, class U, TW_OF_REGISTER>                  \
    void Name(U& dst, U& src, const MaskReg& mask, TW_SITE) {                                    \
        static_assert(mode == MaskMergeMode::ZEROING, #Name " has only the mode ZEROING");       \
        tw::reg::reduce({#Name, site}, tw::Span::span, type, tw::reg::typed<T>(dst), src, mask); \
    }
#define TW_OLDER_REDUCES(Name, type)                          \
    TW_REDUCE(Name, Repeat, ReduceType::type, )               \
    TW_REDUCE_ALIKE(Name, Repeat, ReduceType::type, )         \
    TW_REDUCE(Name##WithDataBlock, Block, ReduceType::type, ) \
    TW_REDUCE_ALIKE(Name##WithDataBlock, Block, ReduceType::type, )
TW_REDUCE(Reduce, Repeat, type, ReduceType type = ReduceType::SUM, )
TW_REDUCE(ReduceDataBlock, Block, type, ReduceType type = ReduceType::SUM, )
TW_REDUCE_ALIKE(ReduceDataBlock, Block, type, ReduceType type, )
TW_REDUCE(PairReduceElem, Pair, ReduceType::SUM, PairReduce = PairReduce::SUM, )
TW_REDUCE_ALIKE(PairReduceElem, Pair, ReduceType::SUM, PairReduce, )
TW_OLDER_REDUCES(ReduceSum, SUM)
TW_OLDER_REDUCES(ReduceMax, MAX)
TW_OLDER_REDUCES(ReduceMin, MIN)

#define TW_ZIP(Name, unzip)                                                                   \
    template <class T = DefaultType, class U, TW_OF_REGISTER>                                 \
    void Name(U& dst0, U& dst1, U& src0, U& src1, TW_SITE) {                                  \
        tw::reg::interleave({#Name, site}, tw::reg::typed<T>(dst0), dst1, src0, src1, unzip); \
    }
TW_ZIP(Interleave, false)
TW_ZIP(DeInterleave, true)
#define TW_RESIZE(Name, wider, narrower)                                                                         \
    template <class To = DefaultType, class From = DefaultType, HighLowPart part = HighLowPart::LOWEST, class U, \
              class V, TW_OF_REGISTER>                                                                           \
    void Name(U& dst, V& src, TW_SITE) {                                                                         \
        static_assert(sizeof(typename wider::ActualT) == 2 * sizeof(typename narrower::ActualT),                 \
                      #Name " goes between elements of which one is twice the size of the other");               \
        tw::reg::resize({#Name, site}, tw::reg::typed<To>(dst), tw::reg::typed<From>(src),                       \
                        part == HighLowPart::HIGHEST);                                                           \
    }
TW_RESIZE(Pack, V, U)
TW_RESIZE(UnPack, U, V)

template <class T = DefaultType, class I = DefaultType, class U, class V, TW_OF_REGISTER>
void Gather(U& dst, U& src, V& positions, TW_SITE) {
    tw::reg::permute({"Gather", site}, tw::reg::typed<T>(dst), src, tw::reg::typed<I>(positions));
}
#define TW_SQUEEZE(Name, ...)                                                                                  \
    template <class T = DefaultType, GatherMaskMode mode = GatherMaskMode::NO_STORE_REG, class U>              \
    void Name(U& dst, U& src, MaskReg& mask, TW_SITE) {                                                        \
        tw::reg::squeeze({#Name, site}, tw::reg::typed<T>(dst), src, mask, mode == GatherMaskMode::STORE_REG); \
    }
#define TW_UNSQUEEZE(Name, ...)                                             \
    template <class T = DefaultType, class U>                               \
    void Name(U& dst, MaskReg& mask, TW_SITE) {                             \
        tw::reg::count_active({#Name, site}, tw::reg::typed<T>(dst), mask); \
    }
TW_BOTH(TW_SQUEEZE, Squeeze, GatherMask, )
TW_BOTH(TW_UNSQUEEZE, Unsqueeze, PrefixSum, )
template <class From = DefaultType, class To = DefaultType, HistogramsBinType bin, HistogramsType type, class V,
          class U>
void Histograms(U& dst, V& src, MaskReg& mask, TW_SITE) {
    tw::reg::histogram({"Histograms", site}, tw::reg::typed<To>(dst), tw::reg::typed<From>(src), mask, int(bin),
                       type == HistogramsType::ACCUMULATE);
}

}  // namespace AscendC::Reg

template <class T, class U, TW_OF_REGISTER>
void asc_dump_reg(U& src, uint32_t label, uint32_t count, TW_SITE) {
    tw::reg::dump({"asc_dump_reg", site}, tw::reg::typed<T>(src), label, count);
}
template <class T, class U, TW_OF_REGISTER>
void asc_dump(U& src, uint32_t label, uint32_t count, TW_SITE) {
    asc_dump_reg<T>(src, label, count, site);
}
