// Names and parameter records that the vendor has replaced, but which programs still use.
#pragma once

#include "cube.h"
#include "movement.h"
#include "sync.h"

enum pad_t { PAD_NONE, PAD_MODE1, PAD_MODE2, PAD_MODE3, PAD_MODE4, PAD_MODE5, PAD_MODE6, PAD_MODE7, PAD_MODE8 };

namespace AscendC {

struct QuantParams {
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
};
// Fixpipe as strips of 16 columns. Lengths and gaps are in 32 bytes, but the source's gap is in 16 rows.
template <class T>
struct FixpipeParams {
    uint16_t cburstNum, burstLen, srcStride;
    uint32_t dstStride;
    QuantParams quantParams;
    struct {
        bool nz2ndEn = false;
        uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0, originalNSize = 0;
    } nz2ndParams;
    bool reluEn = false;
    uint8_t unitFlag = 0;

    FixpipeParams(uint16_t count = 1, uint16_t length = 1, uint16_t srcStride = 0, uint32_t dstStride = 0)
        : cburstNum(count), burstLen(length), srcStride(srcStride), dstStride(dstStride) {}
};
template <class Dst, class U>
void Fixpipe(const Dst& dst, const LocalTensor<U>& src, const LocalTensor<uint64_t>& scales, const FixpipeParams<U>& p,
             TW_SITE) {
    using T = typename Dst::PrimType;
    const auto& nd = p.nz2ndParams;
    const uint16_t rows = p.burstLen / 2, columns = nd.nz2ndEn ? nd.originalNSize : p.cburstNum * 16;
    const uint32_t step = p.dstStride + (nd.nz2ndEn ? 0 : p.burstLen * sizeof(T) / sizeof(U));
    const FixpipeParamsV220 params(columns, rows, AlignUp(rows, 16) + p.srcStride * 16, step, p.reluEn,
                                   p.quantParams.quantPre, p.quantParams.deqScalar, nd.ndNum, nd.srcNdStride,
                                   nd.dstNdStride, p.unitFlag);
    tw::drain<T>({"Fixpipe", site}, dst.ref(), src.ref(), scales.ref(), params, CO2Layout(nd.nz2ndEn));
}
template <class Dst, class U>
void Fixpipe(const Dst& dst, const LocalTensor<U>& src, const FixpipeParams<U>& params, TW_SITE) {
    Fixpipe(dst, src, LocalTensor<uint64_t>(), params, site);
}

enum class BlockMode : uint8_t { BLOCK_MODE_NORMAL, BLOCK_MODE_MATRIX, BLOCK_MODE_VECTOR };
enum class DeqScale : uint8_t { DEQ_NONE, DEQ, VDEQ, DEQ8, VDEQ8, DEQ16, VDEQ16 };
struct DataCopyEnhancedParams {
    BlockMode blockMode;
    DeqScale deqScale;
    uint64_t deqValue;
    uint8_t sidStoreMode;
    bool isRelu;
    pad_t padMode;
    uint64_t padValue, deqTensorAddr = 0;

    constexpr DataCopyEnhancedParams(BlockMode blockMode = {}, DeqScale deqScale = {}, uint64_t deqValue = 0,
                                     uint8_t sidStoreMode = 0, bool isRelu = false, pad_t padMode = {},
                                     uint64_t padValue = 0)
        : blockMode(blockMode),
          deqScale(deqScale),
          deqValue(deqValue),
          sidStoreMode(sidStoreMode),
          isRelu(isRelu),
          padMode(padMode),
          padValue(padValue) {}
};
// The extra parameters act only between L0C and UB, a path that DataCopy has on older chips.
template <class Dst, class Src>
void DataCopy(const Dst& dst, const Src& src, const DataCopyParams& params, const DataCopyEnhancedParams&, TW_SITE) {
    DataCopy(dst, src, params, site);
}

inline int64_t GetTaskRation() { return GetTaskRatio(); }
inline void WaitEvent(uint16_t id, TW_SITE) { CrossCoreWaitFlag(id, site); }
template <class T, bool setRelu = false>
void SetFixPipeConfigImpl(const LocalTensor<T>& data, bool clear_unit_flags = false, TW_SITE) {
    SetFixPipeConfig<T, setRelu>(data, clear_unit_flags, site);
}

}  // namespace AscendC
