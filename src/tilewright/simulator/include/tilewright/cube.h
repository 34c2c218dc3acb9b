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
    Fill(dst, params, site);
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
void LoadData(const LocalTensor<T>&, const Source&, const LoadData2DParamsV2&, TW_SITE) {
    tw::reject({"LoadData", site}, "illegal-instruction", "this chip has no LoadData2DParamsV2; use LoadData2DParams");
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
inline void SetLoadDataRepeat(const LoadDataRepeatParam& params) { tw::self().load_repeat = params; }
inline void SetLoadDataBoundary(uint32_t boundary) { tw::self().load_boundary = boundary; }

template <class T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2Pro& params, TW_SITE) {
    tw::load_3d({"LoadData", site}, dst.ref(), src.ref(), params);
}
template <class T, const IsResetLoad3dConfig& config = IS_RESER_LOAD3D_DEFAULT_CONFIG>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData3DParamsV2<T>& p, TW_SITE) {
    if (config.isSetFMatrix) SetFmatrix(p.l1H, p.l1W, p.padList, FmatrixMode::FMATRIX_LEFT);
    if (config.isSetPadding) SetLoadDataPaddingValue(p.padValue);
    const uint16_t window[] = {p.kExtension, p.mExtension, p.kStartPt, p.mStartPt};
    const uint8_t filter[8] = {p.strideW, p.strideH, p.filterW, p.filterH, p.dilationFilterW, p.dilationFilterH};
    tw::load_3d({"LoadData", site}, dst.ref(), src.ref(),
                {p.channelSize, p.enTranspose, p.enSmallK, p.filterSizeW, p.filterSizeH, p.fMatrixCtrl,
                 tw::to_bits(window), tw::to_bits(filter)});
}

template <class T, class U, class S>
void Mmad(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b, const MmadParams& params,
          TW_SITE) {
    tw::mmad({"Mmad", site}, c.ref(), a.ref(), b.ref(), {}, params, false);
}
template <class T, class U, class S, class V>
void Mmad(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<S>& b, const LocalTensor<V>& bias,
          const MmadParams& params, TW_SITE) {
    tw::mmad({"Mmad", site}, c.ref(), a.ref(), b.ref(), bias.ref(), params, false);
}
template <class T, class U>
void MmadWithSparse(const LocalTensor<T>& c, const LocalTensor<U>& a, const LocalTensor<U>& b, const MmadParams& params,
                    TW_SITE) {
    tw::mmad({"MmadWithSparse", site}, c.ref(), a.ref(), b.ref(), {}, params, true);
}

inline void SetHF32Mode(bool enabled) { tw::self().hf32 = enabled; }
inline void SetHF32Mode(HF32Mode mode) { SetHF32Mode(mode == HF32Mode::ENABLE); }
inline void SetHF32TransMode(bool ties_to_zero) { tw::self().hf32_ties_to_zero = ties_to_zero; }
inline void SetHF32TransMode(HF32TransMode mode) { SetHF32TransMode(mode == HF32TransMode::NEAREST_ZERO); }
// The order in which Mmad visits fractals changes no value.
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}
inline void SetMMLayoutTransform(bool) {}

inline void SetFixpipePreQuantFlag(uint64_t config) { tw::self().fixpipe_quant = config; }
inline void SetFixpipeNz2ndFlag(uint16_t count, uint16_t src_stride, uint16_t dst_stride) {
    tw::Registers& registers = tw::self();
    registers.nd_count = count, registers.nd_src_stride = src_stride, registers.nd_dst_stride = dst_stride;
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

#define TW_FIXPIPE(Dst)                                                                                          \
    template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>                                     \
    void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& params, TW_SITE) {       \
        tw::fixpipe({"Fixpipe", site}, dst.ref(), src.ref(), {}, params, config.format == CO2Layout::ROW_MAJOR); \
    }                                                                                                            \
    template <class T, class U, const FixpipeConfig& config = CFG_ROW_MAJOR>                                     \
    void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& src, const LocalTensor<uint64_t>& scales,              \
                 const FixpipeParamsV220& params, TW_SITE) {                                                     \
        tw::fixpipe({"Fixpipe", site}, dst.ref(), src.ref(), scales.ref(), params,                               \
                    config.format == CO2Layout::ROW_MAJOR);                                                      \
    }                                                                                                            \
    template <class T, class U>                                                                                  \
    void DataCopy(const Dst<T>& dst, const LocalTensor<U>& src, const DataCopyCO12DstParams& p, TW_SITE) {       \
        const tw::Registers& r = tw::self();                                                                     \
        tw::fixpipe({"DataCopy", site}, dst.ref(), src.ref(), r.fixpipe_scales,                                  \
                    {p.nSize, p.mSize, p.srcStride, p.dstStride, p.reluPre != 0, p.quantPre, r.fixpipe_quant,    \
                     r.nd_count, r.nd_src_stride, r.nd_dst_stride, p.unitFlag, p.channelSplit},                  \
                    p.nz2ndEn);                                                                                  \
    }
TW_FIXPIPE(GlobalTensor)
TW_FIXPIPE(LocalTensor)
#undef TW_FIXPIPE

}  // namespace AscendC
