// The reductions and the running softmax of the high-level API, as sequences of basic calls.
#pragma once

#include "high_level_math.h"
#include "kernel_tiling/kernel_tiling.h"

namespace tw {

// `count` rows of `length` elements, which start `stride` elements apart.
struct Rows {
    uint32_t count, stride, length;
};

// Gives one value for each row. With no `scratch`, each row is its own.
template <class T>
void reduce_rows(Call call, AscendC::ReduceType type, const AscendC::LocalTensor<T>& dst,
                 const AscendC::LocalTensor<T>& src, Rows rows, const AscendC::LocalTensor<T>* scratch) {
    const bool fits = rows.length * sizeof(T) <= AscendC::ONE_REPEAT_BYTE_SIZE;
    const uint32_t step = fits ? AscendC::MAX_REPEAT_TIMES : 1;
    for (uint32_t row = 0; row < rows.count; row += step) {
        const Ref to = dst[row].ref(), from = src[row * rows.stride].ref();
        barrier(call, PIPE_V);
        if (fits) {
            reduce(call, Span::Repeat, type, Mask(uint64_t(rows.length)).over(min(step, rows.count - row)), to, 1,
                   {from, 1, int32_t(rows.stride * sizeof(T) / 32)}, AscendC::ReduceOrder::ORDER_ONLY_VALUE);
        } else {
            reduce_all(call, type, first(rows.length), to, {from}, scratch ? scratch->ref() : from, false);
        }
    }
    barrier(call, PIPE_V);
}

// Gives one value for each column.
template <class T>
void reduce_columns(Call call, VectorOp op, const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src,
                    Rows rows) {
    for (uint32_t row = 0; row < rows.count; ++row) {
        const Ref next = src[row * rows.stride].ref();
        barrier(call, PIPE_V);
        elementwise(call,
                    {row ? op : VectorOp::Max, first(rows.length), {dst.ref()}, {row ? dst.ref() : next}, {next}});
    }
    barrier(call, PIPE_V);
}

template <class T>
Rows padded_rows(Call call, const uint32_t shape[], bool padded) {
    const uint32_t stride = AscendC::AlignUp(shape[1], 32 / sizeof(T));
    if (!padded && stride != shape[1])
        reject(call, "illegal-instruction", "the simulator needs each row padded to a multiple of 32 bytes");
    return {shape[0], stride, shape[1]};
}

}  // namespace tw

namespace AscendC {

struct SumParams {
    uint32_t outter = 1, inner, n;
};
template <class T, int32_t reduceDim = -1, bool isReuseSource = false, bool isBasicBlock = false>
void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch, const SumParams& p,
         TW_SITE) {
    const LocalTensor<T> work = scratch.ReinterpretCast<T>();
    tw::reduce_rows({"Sum", site}, ReduceType::SUM, dst, src, {p.outter, p.inner, p.n}, &work);
}
template <class T, int32_t reduceDim = -1, bool isReuseSource = false, bool isBasicBlock = false>
void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const SumParams& params, TW_SITE) {
    Sum(dst, src, tw::temporary(site), params, site);
}

// R is the axis that is reduced, and A the one that stays.
namespace Pattern::Reduce {
struct AR {
    static constexpr bool by_row = true;
};
struct RA {
    static constexpr bool by_row = false;
};
}  // namespace Pattern::Reduce

#define TW_REDUCE(Name, Type, Op)                                                                                   \
    template <class T, class Axes, bool isReuseSource = false>                                                      \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch,            \
              const uint32_t shape[], bool padded, TW_SITE) {                                                       \
        const tw::Rows rows = tw::padded_rows<T>({#Name, site}, shape, padded);                                     \
        const LocalTensor<T> work = scratch.ReinterpretCast<T>();                                                   \
        if (!Axes::by_row) return tw::reduce_columns({#Name, site}, tw::VectorOp::Op, dst, src, rows);              \
        tw::reduce_rows({#Name, site}, ReduceType::Type, dst, src, rows, isReuseSource ? nullptr : &work);          \
    }                                                                                                               \
    template <class T, class Axes, bool isReuseSource = false>                                                      \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t shape[], bool padded, TW_SITE) { \
        Name<T, Axes, isReuseSource>(dst, src, tw::temporary(site), shape, padded, site);                           \
    }
TW_REDUCE(ReduceSum, SUM, Add)
TW_REDUCE(ReduceMax, MAX, Max)
TW_REDUCE(ReduceMin, MIN, Min)
#undef TW_REDUCE

enum class SoftmaxMode { SOFTMAX_NORMAL, SOFTMAX_OUTPUT_WITHOUT_BRC };
struct SoftmaxConfig {
    bool isCheckTiling = true;
    uint32_t oriSrcM = 0, oriSrcK = 0;
    SoftmaxMode mode = SoftmaxMode::SOFTMAX_NORMAL;
};
constexpr SoftmaxConfig SOFTMAX_DEFAULT_CFG = {};
struct SoftMaxShapeInfo {
    uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0;
};
// The simulator's softmax splits its work for itself, so it needs only the shape.
constexpr SoftMaxTiling SoftMaxFlashV2TilingFunc(const SoftMaxShapeInfo& shape, uint32_t, uint32_t, uint32_t,
                                                 bool = false, bool = false, bool = false, bool = false) {
    return {shape.srcM, shape.srcK, shape.srcM * shape.srcK};
}

// dst = exp(src - peak), where `peak` and `sum` are each row's largest value and total. An update goes on from the old
// ones, and gives in `fade` the factor exp(old_peak - peak). Those five fill a block for each row, unless the mode is
// SOFTMAX_OUTPUT_WITHOUT_BRC.
template <class T, bool isUpdate = false, bool isReuseSource = false, bool isBasicBlock = false,
          bool isDataFormatNZ = false, const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG>
void SoftmaxFlashV2(const LocalTensor<T>& dst, const LocalTensor<T>& sum, const LocalTensor<T>& peak,
                    const LocalTensor<T>& src, const LocalTensor<T>& fade, const LocalTensor<T>& old_sum,
                    const LocalTensor<T>& old_peak, const LocalTensor<uint8_t>& scratch, const SoftMaxTiling& tiling,
                    const SoftMaxShapeInfo& given = {}, TW_SITE) {
    static_assert(IsSameType<T, float>::value && !isDataFormatNZ, "the simulator's SoftmaxFlashV2 takes rows of float");
    const tw::Call call = {"SoftmaxFlashV2", site};
    const SoftMaxShapeInfo shape =
        given.srcM ? given : SoftMaxShapeInfo{tiling.srcM, tiling.srcK, tiling.srcM, tiling.srcK};
    constexpr uint32_t group = 8, width = config.mode == SoftmaxMode::SOFTMAX_NORMAL ? 8 : 1;
    const LocalTensor<T> narrow = scratch.ReinterpretCast<T>(), wide = narrow[group], work = wide[group * 8];
    const LocalTensor<T>& fresh = width == 1 ? narrow : wide;
    const auto widen = [&] { Brcb(wide, narrow, 1, {}, site); };

    for (uint32_t row = 0; row < shape.srcM; row += group) {
        const tw::Rows rows = {min(group, shape.srcM - row), shape.srcK,
                               config.oriSrcK ? config.oriSrcK : shape.oriSrcK};
        const uint32_t at = row * width, count = rows.count * width, start = row * shape.srcK;

        tw::reduce_rows(call, ReduceType::MAX, narrow, src[start], rows, &work);
        if (width > 1) tw::in_order(site, widen);
        if (isUpdate) {
            tw::in_order(
                site, [&] { Max(fresh, fresh, old_peak[at], count, site); },
                [&] { Sub(fade[at], old_peak[at], fresh, count, site); },
                [&] { Exp(fade[at], fade[at], count, site); });
        }
        Muls(peak[at], fresh, 1.f, count, site);
        if (width == 1) tw::in_order(site, widen);

        for (uint32_t i = 0; i < rows.count; ++i) {
            const uint32_t own = start + i * shape.srcK;
            tw::elementwise(call, {tw::VectorOp::Sub,
                                   tw::first(shape.srcK),
                                   {dst[own].ref()},
                                   {src[own].ref()},
                                   {wide[i * 8].ref(), 0, 0}});
        }
        tw::in_order(site, [&] { Exp(dst[start], dst[start], rows.count * shape.srcK, site); });

        tw::reduce_rows(call, ReduceType::SUM, narrow, dst[start], rows, &work);
        if (width > 1) tw::in_order(site, widen);
        if (isUpdate) tw::in_order(site, [&] { MulAddDst(fresh, fade[at], old_sum[at], count, site); });
        tw::in_order(site, [&] { Muls(sum[at], fresh, 1.f, count, site); });
    }
}
template <class T, bool isUpdate = false, bool isReuseSource = false, bool isBasicBlock = false,
          bool isDataFormatNZ = false, const SoftmaxConfig& config = SOFTMAX_DEFAULT_CFG>
void SoftmaxFlashV2(const LocalTensor<T>& dst, const LocalTensor<T>& sum, const LocalTensor<T>& peak,
                    const LocalTensor<T>& src, const LocalTensor<T>& fade, const LocalTensor<T>& old_sum,
                    const LocalTensor<T>& old_peak, const SoftMaxTiling& tiling, const SoftMaxShapeInfo& shape = {},
                    TW_SITE) {
    SoftmaxFlashV2<T, isUpdate, isReuseSource, isBasicBlock, isDataFormatNZ, config>(
        dst, sum, peak, src, fade, old_sum, old_peak, tw::temporary(site), tiling, shape, site);
}

}  // namespace AscendC
