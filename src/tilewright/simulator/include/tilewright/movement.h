// DataCopy and DataCopyPad, and the registers that change what they do.
#pragma once

#include "tensor.h"

namespace AscendC {

#define TW_COPY(Dst, Src)                                                                             \
    template <class T>                                                                                \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count, TW_SITE) {                    \
        tw::copy_count({"DataCopy", site}, dst.ref(), src.ref(), count);                              \
    }                                                                                                 \
    template <class T, class U>                                                                       \
    void DataCopy(const Dst<T>& dst, const Src<U>& src, const DataCopyParams& params, TW_SITE) {      \
        tw::copy_blocks({"DataCopy", site}, dst.ref(), src.ref(), params);                            \
    }                                                                                                 \
    template <class T>                                                                                \
    void DataCopy(const Dst<T>& dst, const Src<T>& src, const SliceInfo to[], const SliceInfo from[], \
                  uint32_t rank = 1, TW_SITE) {                                                       \
        tw::copy_slices({"DataCopy", site}, dst.ref(), src.ref(), to, from, rank);                    \
    }
TW_COPY(LocalTensor, GlobalTensor)
TW_COPY(GlobalTensor, LocalTensor)
TW_COPY(LocalTensor, LocalTensor)
#undef TW_COPY

template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& params, TW_SITE) {
    tw::copy_nd2nz({"DataCopy", site}, dst.ref(), src.ref(), params);
}
template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Dn2NzParams& params, TW_SITE) {
    tw::copy_dn2nz({"DataCopy", site}, dst.ref(), src.ref(), params);
}
template <class T>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const Nz2NdParamsFull& params, TW_SITE) {
    tw::copy_nz2nd({"DataCopy", site}, dst.ref(), src.ref(), params);
}

template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& params,
                 const DataCopyPadExtParams<T>& pad, TW_SITE) {
    tw::copy_padded(
        {"DataCopyPad", site}, dst.ref(), src.ref(), params,
        {pad.isPad, pad.leftPadding, pad.rightPadding, tw::to_bits(pad.paddingValue), mode == PaddingMode::Compact});
}
template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& params,
                 const DataCopyPadParams& pad, TW_SITE) {
    tw::copy_padded({"DataCopyPad", site}, dst.ref(), src.ref(),
                    {params.blockCount, params.blockLen, params.srcStride, params.dstStride, 0},
                    {pad.isPad, pad.leftPadding, pad.rightPadding, pad.paddingValue, mode == PaddingMode::Compact});
}
template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& params, TW_SITE) {
    tw::copy_padded({"DataCopyPad", site}, dst.ref(), src.ref(), params,
                    {false, 0, 0, 0, mode == PaddingMode::Compact});
}
template <class T, PaddingMode mode = PaddingMode::Normal>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params, TW_SITE) {
    DataCopyPad<T, mode>(
        dst, src, DataCopyExtParams(params.blockCount, params.blockLen, params.srcStride, params.dstStride, 0), site);
}

struct NdDmaConfig {
    static constexpr uint16_t unsetPad = 0xffff;
    bool isNearestValueMode = false;
    uint16_t loopLpSize = unsetPad, loopRpSize = unsetPad;
    bool ascOptimize = false;
};
constexpr NdDmaConfig kDefaultNdDmaConfig = {};
template <uint8_t rank>
struct NdDmaLoopInfo {
    static_assert(rank >= 1 && rank <= 5, "a copy has 1 to 5 dimensions");
    uint64_t loopSrcStride[rank] = {};
    uint32_t loopDstStride[rank] = {}, loopSize[rank] = {};
    uint8_t loopLpSize[rank] = {}, loopRpSize[rank] = {};
};
template <class T, uint8_t rank>
struct NdDmaParams {
    NdDmaLoopInfo<rank> loopInfo;
    T constantValue;
};
template <class T, uint8_t rank, const NdDmaConfig& config = kDefaultNdDmaConfig>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const NdDmaParams<T, rank>& params, TW_SITE) {
    const NdDmaLoopInfo<rank>& loops = params.loopInfo;
    const auto pad = [](uint16_t common, uint8_t own) -> uint64_t {
        return common == NdDmaConfig::unsetPad ? own : common;
    };
    tw::Axis axes[rank];
    for (int i = 0; i < rank; ++i) {
        axes[i] = {loops.loopSrcStride[i], loops.loopDstStride[i], loops.loopSize[i],
                   pad(config.loopLpSize, loops.loopLpSize[i]), pad(config.loopRpSize, loops.loopRpSize[i])};
    }
    tw::copy_axes({"DataCopy", site}, dst.ref(), src.ref(), axes, rank, config.isNearestValueMode,
                  tw::to_bits(params.constantValue));
}
// The cache of these copies is not simulated.
inline void NdDmaDci() {}

inline void SetLoopModePara(const LoopModeParams& loops, DataCopyMVType way) {
    tw::self().copy_loops[int(way)] = loops;
}
inline void ResetLoopModePara(DataCopyMVType way) { SetLoopModePara({}, way); }

template <class T, TPosition = TPosition::MAX>
void SetPadValue(T value) {
    tw::self().has_copy_pad = true;
    tw::self().copy_pad = tw::to_bits(value);
}

template <class T>
void InitOutput(GlobalTensor<T> dst, uint32_t count, T value = 0, TW_SITE) {
    tw::fill_global({"InitOutput", site}, dst.ref(), count, tw::to_bits(value));
}

template <class T>
void SetAtomicType() {
    tw::self().atomic_type = tw::type_of<T>;
}
#define TW_ATOMIC(Op)                       \
    template <class T>                      \
    void SetAtomic##Op() {                  \
        tw::self().atomic = tw::Atomic::Op; \
        SetAtomicType<T>();                 \
    }
TW_ATOMIC(Add)
TW_ATOMIC(Max)
TW_ATOMIC(Min)
#undef TW_ATOMIC
inline void DisableDmaAtomic() { tw::self().atomic = tw::Atomic::None; }
inline void SetAtomicNone() { DisableDmaAtomic(); }

}  // namespace AscendC
