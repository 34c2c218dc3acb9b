// The Vector unit's calls, each in its element-count form and its mask-and-repeat form.
#pragma once

#include "tensor.h"

namespace tw {

// A mask argument: a number of leading lanes, or an array of bits.
struct Mask {
    Lanes::Form form;
    uint64_t low, high = 0;

    Mask(uint64_t leading) : form(Lanes::Prefix), low(leading) {}
    template <class T>
    Mask(const T* bits) : form(Lanes::Bits), low(bits[0]), high(bits[1]) {}
    Lanes over(int64_t repeats, bool set = true) const { return {set ? form : Lanes::Register, low, high, repeats}; }
};

inline Lanes first(int64_t count, bool set = true) {
    return {set ? Lanes::Count : Lanes::Register, uint64_t(count), 0, 1};
}

inline Elementwise unary(VectorOp op, Lanes lanes, Ref dst, Ref src, const AscendC::UnaryRepeatParams& p,
                         uint64_t scalar = 0, uint8_t mode = 0, Ref selector = {}) {
    return {op,   lanes,   {dst, p.dstBlkStride, p.dstRepStride}, {src, p.srcBlkStride, p.srcRepStride}, {}, scalar,
            mode, selector};
}
inline Elementwise binary(VectorOp op, Lanes lanes, Ref dst, Ref a, Ref b, const AscendC::BinaryRepeatParams& p,
                          uint64_t scalar = 0, uint8_t mode = 0, Ref selector = {}) {
    return {op,
            lanes,
            {dst, p.dstBlkStride, p.dstRepStride},
            {a, p.src0BlkStride, p.src0RepStride},
            {b, p.src1BlkStride, p.src1RepStride},
            scalar,
            mode,
            selector};
}

}  // namespace tw

namespace AscendC {

inline void SetMaskCount() { tw::self().mask_counts = true; }
inline void SetMaskNorm() { tw::self().mask_counts = false; }
template <class T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) {
    tw::self().mask[0] = low, tw::self().mask[1] = high;
}
template <class T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(int32_t length) {
    if (mode == MaskMode::COUNTER) return SetVectorMask<T>(0, length);
    SetVectorMask<T>(tw::ones(length - 64), tw::ones(length));
}
inline void ResetMask() { SetVectorMask<half>(~0ull, ~0ull); }
inline void SetDeqScale(half scale) { tw::self().dequant_scale = scale; }

// `Types` lists the template's type parameters, and `S` is the one that the sources have.
#define TW_SAME class T
#define TW_MIXED class T, class U
#define TW_BINARY(Name, Op, Types, S)                                                                                  \
    template <Types, bool isSetMask = true>                                                                            \
    void Name(const LocalTensor<T>& dst, const LocalTensor<S>& a, const LocalTensor<S>& b, tw::Mask mask,              \
              uint8_t repeats, const BinaryRepeatParams& params, TW_SITE) {                                            \
        tw::elementwise({#Name, site}, tw::binary(tw::VectorOp::Op, mask.over(repeats, isSetMask), dst.ref(), a.ref(), \
                                                  b.ref(), params));                                                   \
    }                                                                                                                  \
    template <Types>                                                                                                   \
    void Name(const LocalTensor<T>& dst, const LocalTensor<S>& a, const LocalTensor<S>& b, int32_t count, TW_SITE) {   \
        tw::elementwise({#Name, site}, {tw::VectorOp::Op, tw::first(count), {dst.ref()}, {a.ref()}, {b.ref()}});       \
    }
TW_BINARY(Add, Add, TW_SAME, T)
TW_BINARY(Sub, Sub, TW_SAME, T)
TW_BINARY(Mul, Mul, TW_SAME, T)
#if __NPU_ARCH__ != 3510  // which has a form with a config
TW_BINARY(Div, Div, TW_SAME, T)
#endif
TW_BINARY(Max, Max, TW_SAME, T)
TW_BINARY(Min, Min, TW_SAME, T)
TW_BINARY(And, And, TW_SAME, T)
TW_BINARY(Or, Or, TW_SAME, T)
TW_BINARY(AddRelu, AddRelu, TW_SAME, T)
TW_BINARY(SubRelu, SubRelu, TW_SAME, T)
TW_BINARY(FusedMulAdd, FusedMulAdd, TW_SAME, T)
TW_BINARY(MulAddRelu, MulAddRelu, TW_SAME, T)
TW_BINARY(FusedMulAddRelu, MulAddRelu, TW_SAME, T)
TW_BINARY(MulAddDst, MulAddDst, TW_MIXED, U)
TW_BINARY(AddReluCast, AddReluCast, TW_MIXED, U)
TW_BINARY(SubReluCast, SubReluCast, TW_MIXED, U)
TW_BINARY(MulCast, MulCast, TW_MIXED, U)
TW_BINARY(AddDeqRelu, AddDeqRelu, TW_MIXED, U)
#undef TW_BINARY

#define TW_WITH_SCALAR(Name, Types, S)                                                                               \
    template <Types, bool isSetMask = true>                                                                          \
    void Name(const LocalTensor<T>& dst, const LocalTensor<S>& src, const S& scalar, tw::Mask mask, uint8_t repeats, \
              const UnaryRepeatParams& params, bool rounds = false, TW_SITE) {                                       \
        tw::elementwise({#Name, site}, tw::unary(tw::VectorOp::Name, mask.over(repeats, isSetMask), dst.ref(),       \
                                                 src.ref(), params, tw::to_bits(scalar), rounds));                   \
    }                                                                                                                \
    template <Types, bool isSetMask = true>                                                                          \
    void Name(const LocalTensor<T>& dst, const LocalTensor<S>& src, const S& scalar, int32_t count, TW_SITE) {       \
        tw::elementwise(                                                                                             \
            {#Name, site},                                                                                           \
            {tw::VectorOp::Name, tw::first(count, isSetMask), {dst.ref()}, {src.ref()}, {}, tw::to_bits(scalar)});   \
    }
TW_WITH_SCALAR(Adds, TW_SAME, T)
TW_WITH_SCALAR(Muls, TW_SAME, T)
TW_WITH_SCALAR(Maxs, TW_SAME, T)
TW_WITH_SCALAR(Mins, TW_SAME, T)
TW_WITH_SCALAR(Subs, TW_SAME, T)
TW_WITH_SCALAR(Divs, TW_SAME, T)
TW_WITH_SCALAR(Ands, TW_SAME, T)
TW_WITH_SCALAR(Ors, TW_SAME, T)
TW_WITH_SCALAR(LeakyRelu, TW_SAME, T)
TW_WITH_SCALAR(ShiftLeft, TW_SAME, T)
TW_WITH_SCALAR(ShiftRight, TW_SAME, T)
TW_WITH_SCALAR(Axpy, TW_MIXED, U)
#undef TW_WITH_SCALAR
#undef TW_SAME
#undef TW_MIXED

#define TW_UNARY(Name)                                                                                               \
    template <class T, bool isSetMask = true>                                                                        \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, tw::Mask mask, uint8_t repeats,                  \
              const UnaryRepeatParams& params, TW_SITE) {                                                            \
        tw::elementwise({#Name, site},                                                                               \
                        tw::unary(tw::VectorOp::Name, mask.over(repeats, isSetMask), dst.ref(), src.ref(), params)); \
    }                                                                                                                \
    template <class T>                                                                                               \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count, TW_SITE) {                        \
        tw::elementwise({#Name, site}, {tw::VectorOp::Name, tw::first(count), {dst.ref()}, {src.ref()}, {}});        \
    }
TW_UNARY(Relu)
TW_UNARY(Abs)
TW_UNARY(Reciprocal)
TW_UNARY(Rsqrt)
TW_UNARY(Not)
TW_UNARY(Neg)
#if __NPU_ARCH__ != 3510  // which has forms with a config
TW_UNARY(Exp)
TW_UNARY(Ln)
TW_UNARY(Sqrt)
#endif
#undef TW_UNARY

template <class T, class U, bool isSetMask = true>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, tw::Mask mask, uint8_t repeats,
          const UnaryRepeatParams& params, TW_SITE) {
    tw::elementwise({"Cast", site}, tw::unary(tw::VectorOp::Cast, mask.over(repeats, isSetMask), dst.ref(), src.ref(),
                                              params, 0, uint8_t(mode)));
}
template <class T, class U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, uint32_t count, TW_SITE) {
    tw::elementwise({"Cast", site},
                    {tw::VectorOp::Cast, tw::first(count), {dst.ref()}, {src.ref()}, {}, 0, uint8_t(mode)});
}

template <class T, bool isSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, tw::Mask mask, uint8_t repeats,
          const CopyRepeatParams& p, TW_SITE) {
    tw::copy_masked({"Copy", site}, mask.over(repeats, isSetMask), {dst.ref(), p.dstStride, p.dstRepeatSize},
                    {src.ref(), p.srcStride, p.srcRepeatSize});
}

#define TW_GENERATOR(Name, Op)                                                                                         \
    template <class T, bool isSetMask = true>                                                                          \
    void Name(const LocalTensor<T>& dst, const T& value, tw::Mask mask, uint8_t repeats, uint16_t block_stride,        \
              uint8_t repeat_stride, TW_SITE) {                                                                        \
        tw::elementwise({#Name, site}, {tw::VectorOp::Op,                                                              \
                                        mask.over(repeats, isSetMask),                                                 \
                                        {dst.ref(), block_stride, repeat_stride},                                      \
                                        {},                                                                            \
                                        {},                                                                            \
                                        tw::to_bits(value)});                                                          \
    }                                                                                                                  \
    template <class T>                                                                                                 \
    void Name(const LocalTensor<T>& dst, const T& value, int32_t count, TW_SITE) {                                     \
        tw::elementwise({#Name, site}, {tw::VectorOp::Op, tw::first(count), {dst.ref()}, {}, {}, tw::to_bits(value)}); \
    }
TW_GENERATOR(Duplicate, Duplicate)
TW_GENERATOR(CreateVecIndex, Index)
#undef TW_GENERATOR

template <class T, class U, bool isSetMask = true>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode, tw::Mask mask,
             uint8_t repeats, const BinaryRepeatParams& params, TW_SITE) {
    tw::elementwise({"Compare", site}, tw::binary(tw::VectorOp::Compare, mask.over(repeats, isSetMask), dst.ref(),
                                                  a.ref(), b.ref(), params, 0, uint8_t(mode)));
}
template <class T, bool isSetMask = true>
void Compare(const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode, tw::Mask mask,
             const BinaryRepeatParams& params, TW_SITE) {
    tw::elementwise({"Compare", site}, tw::binary(tw::VectorOp::Compare, mask.over(1, isSetMask),
                                                  tw::compare_register(), a.ref(), b.ref(), params, 0, uint8_t(mode)));
}
template <class T, class U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode, uint32_t count,
             TW_SITE) {
    tw::elementwise({"Compare", site},
                    {tw::VectorOp::Compare, tw::first(count), {dst.ref()}, {a.ref()}, {b.ref()}, 0, uint8_t(mode)});
}
#define TW_COMPARES(Name)                                                                                            \
    template <class T, class U, bool isSetMask = true>                                                               \
    void Name(const LocalTensor<U>& dst, const LocalTensor<T>& a, T b, CMPMODE mode, tw::Mask mask, uint8_t repeats, \
              const UnaryRepeatParams& params, TW_SITE) {                                                            \
        tw::elementwise({#Name, site}, tw::unary(tw::VectorOp::Compares, mask.over(repeats, isSetMask), dst.ref(),   \
                                                 a.ref(), params, tw::to_bits(b), uint8_t(mode)));                   \
    }                                                                                                                \
    template <class T, class U>                                                                                      \
    void Name(const LocalTensor<U>& dst, const LocalTensor<T>& a, T b, CMPMODE mode, uint32_t count, TW_SITE) {      \
        tw::elementwise(                                                                                             \
            {#Name, site},                                                                                           \
            {tw::VectorOp::Compares, tw::first(count), {dst.ref()}, {a.ref()}, {}, tw::to_bits(b), uint8_t(mode)});  \
    }
TW_COMPARES(Compares)
TW_COMPARES(CompareScalar)
#undef TW_COMPARES
template <class T>
void GetCmpMask(const LocalTensor<T>& dst, TW_SITE) {
    tw::move_compare_register({"GetCmpMask", site}, dst.ref(), tw::compare_register());
}
template <class T>
void SetCmpMask(const LocalTensor<T>& src, TW_SITE) {
    tw::move_compare_register({"SetCmpMask", site}, tw::compare_register(), src.ref());
}

template <class T, class U, bool = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selector, const LocalTensor<T>& a, const LocalTensor<T>& b,
            SELMODE mode, tw::Mask mask, uint8_t repeats, const BinaryRepeatParams& params, TW_SITE) {
    tw::elementwise({"Select", site}, tw::binary(tw::VectorOp::Select, mask.over(repeats), dst.ref(), a.ref(), b.ref(),
                                                 params, 0, uint8_t(mode), selector.ref()));
}
template <class T, class U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selector, const LocalTensor<T>& a, const LocalTensor<T>& b,
            SELMODE mode, uint32_t count, TW_SITE) {
    tw::elementwise(
        {"Select", site},
        {tw::VectorOp::Select, tw::first(count), {dst.ref()}, {a.ref()}, {b.ref()}, 0, uint8_t(mode), selector.ref()});
}
template <class T, class U, bool = true>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selector, const LocalTensor<T>& a, T b, SELMODE mode,
            tw::Mask mask, uint8_t repeats, const BinaryRepeatParams& params, TW_SITE) {
    tw::elementwise({"Select", site}, tw::binary(tw::VectorOp::Selects, mask.over(repeats), dst.ref(), a.ref(), {},
                                                 params, tw::to_bits(b), uint8_t(mode), selector.ref()));
}
template <class T, class U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selector, const LocalTensor<T>& a, T b, SELMODE mode,
            uint32_t count, TW_SITE) {
    tw::elementwise({"Select", site}, {tw::VectorOp::Selects,
                                       tw::first(count),
                                       {dst.ref()},
                                       {a.ref()},
                                       {},
                                       tw::to_bits(b),
                                       uint8_t(mode),
                                       selector.ref()});
}
// The forms without a mask take their selector (or its address, or the scalar) from what SetCmpMask loaded.
template <class T, SELMODE mode>
void Select(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, uint8_t repeats,
            const BinaryRepeatParams& params, TW_SITE) {
    tw::elementwise({"Select", site}, tw::binary(tw::VectorOp::Select, tw::Mask(0).over(repeats, false), dst.ref(),
                                                 a.ref(), b.ref(), params, 0, uint8_t(mode), tw::compare_register()));
}
template <class T, class U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selector, const LocalTensor<T>& a, uint8_t repeats,
            const BinaryRepeatParams& params, TW_SITE) {
    tw::elementwise({"Select", site}, tw::binary(tw::VectorOp::Selects, tw::Mask(0).over(repeats, false), dst.ref(),
                                                 a.ref(), tw::compare_register(), params, 0,
                                                 uint8_t(SELMODE::VSEL_TENSOR_SCALAR_MODE), selector.ref()));
}

#define TW_REDUCE(Name, Reach)                                                                                 \
    template <ReduceType type, class T, class U, bool isSetMask = true>                                        \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& src, tw::Mask mask, int32_t repeats,            \
              int32_t dst_stride, int32_t block_stride, int32_t repeat_stride,                                 \
              ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, TW_SITE) {                                   \
        tw::reduce({#Name, site}, tw::Span::Reach, type, mask.over(repeats, isSetMask), dst.ref(), dst_stride, \
                   {src.ref(), block_stride, repeat_stride}, order);                                           \
    }
TW_REDUCE(ReducePairElem, Pair)
TW_REDUCE(ReduceDataBlock, Block)
TW_REDUCE(ReduceRepeat, Repeat)
#undef TW_REDUCE

// The names that CANN 8.5 has. The block and pair forms take the repeat count before the mask, and only the whole
// forms of the extremes take an order.
#define TW_OLD_REDUCE(Name, Reach, Type, Order, ...)                                                           \
    template <class T, bool isSetMask = true>                                                                  \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, __VA_ARGS__, TW_SITE) {                    \
        tw::reduce({#Name, site}, tw::Span::Reach, ReduceType::Type, mask.over(repeats, isSetMask), dst.ref(), \
                   dst_stride, {src.ref(), block_stride, repeat_stride}, Order);                               \
    }
#define TW_STRIDES int32_t dst_stride, int32_t block_stride, int32_t repeat_stride
#define TW_DEFAULT_ORDER ReduceOrder::ORDER_VALUE_INDEX
TW_OLD_REDUCE(WholeReduceSum, Repeat, SUM, TW_DEFAULT_ORDER, tw::Mask mask, int32_t repeats, TW_STRIDES)
TW_OLD_REDUCE(WholeReduceMax, Repeat, MAX, order, tw::Mask mask, int32_t repeats, TW_STRIDES,
              ReduceOrder order = TW_DEFAULT_ORDER)
TW_OLD_REDUCE(WholeReduceMin, Repeat, MIN, order, tw::Mask mask, int32_t repeats, TW_STRIDES,
              ReduceOrder order = TW_DEFAULT_ORDER)
TW_OLD_REDUCE(BlockReduceSum, Block, SUM, TW_DEFAULT_ORDER, int32_t repeats, tw::Mask mask, TW_STRIDES)
TW_OLD_REDUCE(BlockReduceMax, Block, MAX, TW_DEFAULT_ORDER, int32_t repeats, tw::Mask mask, TW_STRIDES)
TW_OLD_REDUCE(BlockReduceMin, Block, MIN, TW_DEFAULT_ORDER, int32_t repeats, tw::Mask mask, TW_STRIDES)
TW_OLD_REDUCE(PairReduceSum, Pair, SUM, TW_DEFAULT_ORDER, int32_t repeats, tw::Mask mask, TW_STRIDES)
#undef TW_DEFAULT_ORDER
#undef TW_STRIDES
#undef TW_OLD_REDUCE
template <class T, bool isSetMask = true>
void RepeatReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats, int32_t mask, int32_t,
                     int32_t block_stride, int32_t dst_stride, int32_t repeat_stride, TW_SITE) {
    WholeReduceSum<T, isSetMask>(dst, src, mask, repeats, dst_stride, block_stride, repeat_stride, site);
}

#define TW_REDUCE_ALL(Name, Type)                                                                                     \
    template <class T>                                                                                                \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, tw::Mask mask,     \
              int32_t repeats, int32_t repeat_stride, bool with_index = false, TW_SITE) {                             \
        tw::reduce_all({#Name, site}, ReduceType::Type, mask.over(repeats), dst.ref(), {src.ref(), 1, repeat_stride}, \
                       scratch.ref(), with_index);                                                                    \
    }                                                                                                                 \
    template <class T, bool isSetMask = true>                                                                         \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, int32_t count,     \
              bool with_index = false, TW_SITE) {                                                                     \
        tw::reduce_all({#Name, site}, ReduceType::Type, tw::first(count, isSetMask), dst.ref(), {src.ref()},          \
                       scratch.ref(), with_index);                                                                    \
    }
TW_REDUCE_ALL(ReduceSum, SUM)
TW_REDUCE_ALL(ReduceMax, MAX)
TW_REDUCE_ALL(ReduceMin, MIN)
#undef TW_REDUCE_ALL

template <class T>
T GetReduceRepeatSumSpr(TW_SITE) {
    return tw::from_bits<T>(tw::vector_result({"GetReduceRepeatSumSpr", site}, tw::Result::Sum));
}
template <class T>
T GetAccVal(TW_SITE) {
    return GetReduceRepeatSumSpr<T>(site);
}
template <class T>
void GetReduceRepeatMaxMinSpr(T& value, T& index, TW_SITE) {
    value = tw::from_bits<T>(tw::vector_result({"GetReduceRepeatMaxMinSpr", site}, tw::Result::Extreme));
    index = tw::from_bits<T>(tw::vector_result({"GetReduceRepeatMaxMinSpr", site}, tw::Result::ExtremeIndex));
}
template <class T>
void GetReduceMaxMinCount(T& value, T& index, TW_SITE) {
    GetReduceRepeatMaxMinSpr(value, index, site);
}

template <class T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t repeats, const BrcbRepeatParams& p, TW_SITE) {
    tw::broadcast_blocks({"Brcb", site}, {dst.ref(), p.dstBlkStride, p.dstRepStride}, src.ref(), repeats);
}
template <class T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
            tw::Mask mask, uint8_t repeats, uint16_t repeat_stride, TW_SITE) {
    tw::gather({"Gather", site}, mask.over(repeats), {dst.ref(), 1, repeat_stride}, src.ref(), offsets.ref(), base);
}
template <class T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
            uint32_t count, TW_SITE) {
    tw::gather({"Gather", site}, tw::first(count), {dst.ref()}, src.ref(), offsets.ref(), base);
}
template <class T>
void Gatherb(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets,
             uint8_t repeats, const GatherRepeatParams& p, TW_SITE) {
    tw::gather_blocks({"Gatherb", site}, {dst.ref(), p.dstBlkStride, p.dstRepStride}, src.ref(), offsets.ref(),
                      repeats);
}
template <class T, class U>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& pattern, bool counted,
                uint32_t count, const GatherMaskParams& params, uint64_t& kept, TW_SITE) {
    kept = tw::gather_mask({"GatherMask", site}, dst.ref(), src.ref(), pattern.ref(), 0, counted, count, params);
}
template <class T>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern, bool counted, uint32_t count,
                const GatherMaskParams& params, uint64_t& kept, TW_SITE) {
    kept = tw::gather_mask({"GatherMask", site}, dst.ref(), src.ref(), {}, pattern, counted, count, params);
}

template <class T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, TW_SITE) {
    tw::transpose({"Transpose", site}, dst.ref(), src.ref(), {});
}
template <class T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>&,
               const TransposeParamsExt& params, TW_SITE) {
    tw::transpose({"Transpose", site}, dst.ref(), src.ref(), params);
}
template <class T>
void TransDataTo5HD(const uint64_t dst[16], const uint64_t src[16], const TransDataTo5HDParams& params, TW_SITE) {
    tw::transpose_blocks({"TransDataTo5HD", site}, tw::type_of<T>, dst, src, params);
}
template <class T>
void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16],
                    const TransDataTo5HDParams& params, TW_SITE) {
    uint64_t to[16], from[16];
    for (int i = 0; i < 16; ++i) to[i] = dst[i].GetPhyAddr(), from[i] = src[i].GetPhyAddr();
    TransDataTo5HD<T>(to, from, params, site);
}
template <class T>
void TransDataTo5HD(const LocalTensor<uint64_t>& dst, const LocalTensor<uint64_t>& src,
                    const TransDataTo5HDParams& params, TW_SITE) {
    uint64_t to[16], from[16];
    for (int i = 0; i < 16; ++i) to[i] = dst.GetValue(i, site), from[i] = src.GetValue(i, site);
    TransDataTo5HD<T>(to, from, params, site);
}

}  // namespace AscendC
