// Loading the Cube's operands, multiplying them, and moving the result out.
#pragma once

#include "tensor.h"

namespace AscendC {

template <class T>
void Fill(const LocalTensor<T>& dst, const InitConstValueParams<T>& params, TW_SITE) {
    tw::fill({"Fill", site}, dst.ref(), params.repeatTimes, params.blockNum, params.dstGap,
             tw::to_bits(params.initValue));
}
template <class T>
void InitConstValue(const LocalTensor<T>& dst, const InitConstValueParams<T>& params, TW_SITE) {
    tw::fill({"InitConstValue", site}, dst.ref(), params.repeatTimes, params.blockNum, params.dstGap,
             tw::to_bits(params.initValue));
}

template <class T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& params, TW_SITE) {
    tw::load_2d({"LoadData", site}, dst.ref(), src.ref(), params);
}
template <class T>
void LoadData(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const LoadData2DParams& params, TW_SITE) {
    tw::load_2d({"LoadData", site}, dst.ref(), src.ref(), params);
}
template <class T, class Source>
void LoadData(const LocalTensor<T>& dst, const Source& src, const LoadData2DParamsV2& params, TW_SITE) {
    tw::load_grid({"LoadData", site}, dst.ref(), src.ref(), params);
}
template <class T, class U = T>
void LoadData(const LocalTensor<U>& dst, const LocalTensor<T>& src, const LocalTensor<fp8_e8m0_t>& scales,
              const LoadData2DParamsV2& params, const LoadData2DMxParams& of_scales, TW_SITE) {
    tw::load_grid({"LoadData", site}, dst.ref(), src.ref(), params, scales.ref(), of_scales);
}
template <class T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LoadData2dTransposeParams& params, TW_SITE) {
    tw::load_transposed({"LoadDataWithTranspose", site}, dst.ref(), src.ref(), params);
}
template <class T, class U>
void LoadDataWithSparse(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& index,
                        const LoadData2DParams& params, TW_SITE) {
    tw::load_sparse({"LoadDataWithSparse", site}, dst.ref(), src.ref(), index.ref(), params);
}

inline void SetFmatrix(uint16_t height, uint16_t width, const uint8_t pads[4], FmatrixMode mode) {
    tw::self().feature_maps[int(mode)] = {height, width, {pads[0], pads[1], pads[2], pads[3]}};
}
inline void Load3DSetFMatrixCal(uint16_t height, uint16_t width, const uint8_t pads[4]) {
    SetFmatrix(height, width, pads, FmatrixMode::FMATRIX_LEFT);
}
template <class T>
void SetLoadDataPaddingValue(T value) {
    tw::self().load_pad = tw::to_bits(value);
}
inline void SetLoadDataRepeatWithStride(const LoadDataRepeatParamWithStride& params) {
    tw::self().load_repeat = params;
}
inline void SetLoadDataRepeat(const LoadDataRepeatParam& p) {
    SetLoadDataRepeatWithStride({p.repeatStride, p.repeatTime, p.repeatMode, 0});
}
inline void SetLoadDataBoundary(uint32_t boundary) { tw::self().load_boundary = boundary; }

// Sets the registers that the parameters carry, and packs the rest.
template <bool setsMatrix, bool setsPadding, class T>
LoadData3DParamsV2Pro ApplyLoadData3DParams(const LoadData3DParamsV2<T>& p) {
    if (setsMatrix) SetFmatrix(p.l1H, p.l1W, p.padList, FmatrixMode::FMATRIX_LEFT);
    if (setsPadding) SetLoadDataPaddingValue(p.padValue);
    const uint16_t window[] = {p.kExtension, p.mExtension, p.kStartPt, p.mStartPt};
    const uint8_t filter[8] = {p.strideW, p.strideH, p.filterW, p.filterH, p.dilationFilterW, p.dilationFilterH};
    return {p.channelSize, p.enTranspose, p.enSmallK,          p.filterSizeW,
            p.filterSizeH, p.fMatrixCtrl, tw::to_bits(window), tw::to_bits(filter)};
}
template <class T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2Pro& params, TW_SITE) {
    tw::load_3d({"LoadData", site}, dst.ref(), src.ref(), params, tw::self().load_repeat.dstStride);
}
template <class T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<T>& params, TW_SITE) {
    tw::load_3d({"LoadData", site}, dst.ref(), src.ref(),
                ApplyLoadData3DParams<config.isSetFMatrix, config.isSetPadding>(params), false);
}
template <class T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG>
void LoadDataWithStride(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<T>& params,
                        TW_SITE) {
    tw::load_3d({"LoadDataWithStride", site}, dst.ref(), src.ref(),
                ApplyLoadData3DParams<config.isSetFMatrix, config.isSetPadding>(params), true);
}

// clang-format off
template <class T> inline constexpr tw::Multiply kMultiplyOf = tw::Multiply::Dense;
template <> inline constexpr tw::Multiply kMultiplyOf<mx_fp8_e4m3_t> = tw::Multiply::Scaled;
template <> inline constexpr tw::Multiply kMultiplyOf<mx_fp8_e5m2_t> = tw::Multiply::Scaled;
template <> inline constexpr tw::Multiply kMultiplyOf<fp4x2_e2m1_t> = tw::Multiply::Scaled;
template <> inline constexpr tw::Multiply kMultiplyOf<fp4x2_e1m2_t> = tw::Multiply::Scaled;
// clang-format on

#define TW_MMAD(Name, How)                                                                                           \
    template <class T, class U, class S>                                                                             \
    void Name(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b, const MmadParams& params,   \
              TW_SITE) {                                                                                             \
        tw::mmad({#Name, site}, c.ref(), a.ref(), b.ref(), {}, params, How);                                         \
    }                                                                                                                \
    template <class T, class U, class S, class V>                                                                    \
    void Name(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b, const LocalTensor<V>& bias, \
              const MmadParams& params, TW_SITE) {                                                                   \
        tw::mmad({#Name, site}, c.ref(), a.ref(), b.ref(), bias.ref(), params, How);                                 \
    }
TW_MMAD(Mmad, kMultiplyOf<U>)
TW_MMAD(MmadWithSparse, tw::Multiply::Sparse)
TW_MMAD(MmadMx, tw::Multiply::Scaled)
#undef TW_MMAD

inline void SetHF32Mode(bool enabled) { tw::self().hf32 = enabled; }
inline void SetHF32Mode(HF32Mode mode) { SetHF32Mode(mode == HF32Mode::ENABLE); }
inline void SetHF32TransMode(bool ties_to_zero) { tw::self().hf32_ties_to_zero = ties_to_zero; }
inline void SetHF32TransMode(HF32TransMode mode) { SetHF32TransMode(mode == HF32TransMode::NEAREST_ZERO); }
// The order in which Mmad visits fractals changes no value.
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}
inline void SetMMLayoutTransform(bool) {}

inline void SetFixpipePreQuantFlag(uint64_t config) { tw::self().fixpipe_quant = config; }
inline void SetFixpipeNz2ndFlag(uint16_t count, uint16_t src_stride, uint32_t dst_stride) {
    tw::self().nd_matrices = {count, src_stride, dst_stride};
}
template <class T, bool setRelu = false>
void SetFixPipeConfig(const LocalTensor<T>& data, bool clear_unit_flags = false, TW_SITE) {
    if (!setRelu) tw::self().fixpipe_scales = data.ref();
    if (clear_unit_flags) tw::clear_unit_flags({"SetFixPipeConfig", site});
}
template <class T>
void SetFixPipeConfig(const LocalTensor<T>&, const LocalTensor<T>& scales, bool clear_unit_flags = false, TW_SITE) {
    SetFixPipeConfig(scales, clear_unit_flags, site);
}

}  // namespace AscendC

namespace tw {

// The bytes in a unit of srcNdStride.
inline uint64_t matrix_unit() { return self().arch == 2201 ? 1024 : 64; }

template <class T>
void drain(Call call, Ref dst, Ref src, Ref scales, const AscendC::FixpipeParamsV220& p, AscendC::CO2Layout layout) {
    const uint64_t unit = layout == AscendC::CO2Layout::NZ ? 32 : sizeof(T);
    fixpipe(call, dst, src, scales, p,
            {layout, p.dstStride * unit, p.ndNum, p.srcNdStride * matrix_unit(), p.dstNdStride});
}
template <class T, AscendC::CO2Layout layout>
void drain(Call call, Ref dst, Ref src, Ref scales, const AscendC::FixpipeParamsArch3510<layout>& p,
           AscendC::CO2Layout) {
    Placement to = {layout, p.dstStride * sizeof(T), 1, 0, 0, 1, p.dualDstCtl, p.subBlockId};
    if constexpr (layout == AscendC::CO2Layout::ROW_MAJOR) {
        to.matrices = p.params.ndNum, to.src_matrix_bytes = p.params.srcNdStride * 64,
        to.dst_matrix_elements = p.params.dstNdStride;
    } else if constexpr (layout == AscendC::CO2Layout::COLUMN_MAJOR) {
        to.matrices = p.params.dnNum, to.src_matrix_bytes = p.params.srcNzMatrixStride * 64,
        to.dst_matrix_elements = p.params.dstDnMatrixStride;
        to.src_row_stride = p.params.srcNzC0Stride;
    }
    fixpipe(call, dst, src, scales,
            {p.nSize, p.mSize, p.srcStride, p.dstStride, p.reluEn, p.quantPre, p.deqScalar, 1, 0, 0, p.unitFlag,
             p.isChannelSplit},
            to);
}

// DataCopy out of L0C takes the rest of its parameters from registers.
template <class T>
void drain(Call call, Ref dst, Ref src, const AscendC::DataCopyCO12DstParams& p) {
    const Registers& r = self();

    fixpipe(call, dst, src, r.fixpipe_scales,
            {p.nSize, p.mSize, p.srcStride, p.dstStride, p.reluPre != 0, p.quantPre, r.fixpipe_quant, 1, 0, 0,
             p.unitFlag, p.channelSplit},
            {AscendC::CO2Layout(p.nz2ndEn), p.dstStride * (p.nz2ndEn ? sizeof(T) : 32), r.nd_matrices.ndNum,
             r.nd_matrices.srcNdStride * matrix_unit(), r.nd_matrices.dstNdStride});
}

}  // namespace tw

namespace AscendC {

#define TW_FIXPIPE(Dst, Params)                                                                     \
    template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>                        \
    void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& src, const Params& params, TW_SITE) {     \
        tw::drain<T>({"Fixpipe", site}, dst.ref(), src.ref(), {}, params, config.format);           \
    }                                                                                               \
    template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>                        \
    void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& src, const LocalTensor<uint64_t>& scales, \
                 const Params& params, TW_SITE) {                                                   \
        tw::drain<T>({"Fixpipe", site}, dst.ref(), src.ref(), scales.ref(), params, config.format); \
    }
TW_FIXPIPE(GlobalTensor, FixpipeParamsV220)
TW_FIXPIPE(LocalTensor, FixpipeParamsV220)
#if __NPU_ARCH__ == 3510
TW_FIXPIPE(GlobalTensor, FixpipeParamsArch3510<config.format>)
TW_FIXPIPE(LocalTensor, FixpipeParamsArch3510<config.format>)
#endif
#undef TW_FIXPIPE

template <class T, class U>
void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyCO12DstParams& params, TW_SITE) {
    tw::drain<T>({"DataCopy", site}, dst.ref(), src.ref(), params);
}
template <class T, class U>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyCO12DstParams& params, TW_SITE) {
    tw::drain<T>({"DataCopy", site}, dst.ref(), src.ref(), params);
}

}  // namespace AscendC
