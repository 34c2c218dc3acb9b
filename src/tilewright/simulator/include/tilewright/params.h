// The API's enumerations and parameter records. Their names, types and argument orders are the vendor's.
// A field that the architectures give different widths has the wider one, and the core checks its range.
#pragma once

#include "numbers.h"
#include "pipes.h"

// clang-format off
// From DEQF16 on, each mode with one scale is followed by its form with a scale for each column.
enum QuantMode_t {
    NoQuant, F322F16, F322BF16, DEQF16, VDEQF16, QF322B8_PRE, VQF322B8_PRE, REQ8, VREQ8,
    QF322FP8_PRE, VQF322FP8_PRE, QF322HIF8_PRE, VQF322HIF8_PRE, QS322BF16_PRE, VQS322BF16_PRE,
    QF322F16_PRE, VQF322F16_PRE, QF322BF16_PRE, VQF322BF16_PRE, QF322F32_PRE, VQF322F32_PRE
};
// clang-format on

namespace AscendC {

using ::QuantMode_t;
using TEventID = int8_t;

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
constexpr uint16_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256;
constexpr int32_t BLOCK_CUBE = 16, DEFAULT_BLK_NUM = 8, PAD_SIZE = 4, NCHW_CONV_ADDR_LIST_SIZE = 16, K_MAX_DIM = 8;
constexpr uint8_t DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8, MAX_REPEAT_TIMES = 255;
constexpr uint64_t MASK_PLACEHOLDER = 0, MASK_PLACEHOLDER_LIST[2] = {0, 0};

// clang-format off
enum class TPosition : int32_t {
    GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, LCM = VECCALC, SPM, SHM = SPM, TSCM, C2PIPE2GM, MAX
};
// An event's value holds its source pipe in the high digit and its destination pipe in the low one.
enum class HardEvent : uint8_t {
    S_V = 0x01, S_MTE2 = 0x04, S_MTE3 = 0x05,
    V_S = 0x10, V_V = 0x11, V_M = 0x12, V_MTE1 = 0x13, V_MTE2 = 0x14, V_MTE3 = 0x15,
    M_S = 0x20, M_V = 0x21, M_MTE1 = 0x23, M_MTE2 = 0x24, M_FIX = 0x26,
    MTE1_V = 0x31, MTE1_M = 0x32, MTE1_MTE2 = 0x34, MTE1_MTE3 = 0x35, MTE1_FIX = 0x36,
    MTE2_S = 0x40, MTE2_V = 0x41, MTE2_M = 0x42, MTE2_MTE1 = 0x43, MTE2_MTE3 = 0x45, MTE2_FIX = 0x46,
    MTE3_S = 0x50, MTE3_V = 0x51, MTE3_MTE1 = 0x53, MTE3_MTE2 = 0x54,
    FIX_S = 0x60, FIX_M = 0x62, FIX_MTE1 = 0x63, FIX_MTE2 = 0x64, FIX_MTE3 = 0x65, FIX_FIX = 0x66,
    MAX
};
// clang-format on
using QuePosition = TPosition;
enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF, MAX };
enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class MaskMode : uint8_t { NORMAL, COUNTER };
enum class ReduceType : uint8_t { SUM, MAX, MIN };
enum class ReduceOrder : uint8_t { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class CacheMode : uint8_t { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL, CACHE_MODE_LAST, CACHE_MODE_PERSISTENT = 4 };
enum class CacheRwMode : uint8_t { READ = 1, WRITE, RW };
enum class CacheLine : uint8_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst : uint8_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class MemDsbT : uint8_t { ALL, DDR, UB, SEQ };
enum class DataFormat : uint8_t { ND, NZ, NCHW, NC1HWC0, NHWC };
enum class CO2Layout : uint8_t { NZ, ROW_MAJOR, COLUMN_MAJOR };
enum class FmatrixMode : uint8_t { FMATRIX_LEFT, FMATRIX_RIGHT };
enum class PaddingMode : uint8_t { Normal, Compact };
enum class DataCopyMVType : uint8_t { UB_TO_OUT, OUT_TO_UB };
enum class HF32Mode : uint8_t { ENABLE, DISABLE };
enum class HF32TransMode : uint8_t { NEAREST_ZERO, NEAREST_EVEN };
enum class TransposeType : uint8_t { TRANSPOSE_ND2ND_B16, TRANSPOSE_NCHW2NHWC, TRANSPOSE_NHWC2NCHW };

struct UnaryRepeatParams {
    uint16_t dstBlkStride = 1;
    uint16_t srcBlkStride = 1;
    uint8_t dstRepStride = 8;
    uint8_t srcRepStride = 8;

    constexpr UnaryRepeatParams() {}
    constexpr UnaryRepeatParams(uint16_t dstBlkStride, uint16_t srcBlkStride, uint8_t dstRepStride,
                                uint8_t srcRepStride)
        : dstBlkStride(dstBlkStride),
          srcBlkStride(srcBlkStride),
          dstRepStride(dstRepStride),
          srcRepStride(srcRepStride) {}
};

struct BinaryRepeatParams {
    uint8_t dstBlkStride = 1;
    uint8_t src0BlkStride = 1;
    uint8_t src1BlkStride = 1;
    uint8_t dstRepStride = 8;
    uint8_t src0RepStride = 8;
    uint8_t src1RepStride = 8;

    constexpr BinaryRepeatParams() {}
    constexpr BinaryRepeatParams(uint8_t dstBlkStride, uint8_t src0BlkStride, uint8_t src1BlkStride,
                                 uint8_t dstRepStride, uint8_t src0RepStride, uint8_t src1RepStride)
        : dstBlkStride(dstBlkStride),
          src0BlkStride(src0BlkStride),
          src1BlkStride(src1BlkStride),
          dstRepStride(dstRepStride),
          src0RepStride(src0RepStride),
          src1RepStride(src1RepStride) {}
};

struct BrcbRepeatParams {
    uint16_t dstBlkStride = 1;
    uint16_t dstRepStride = 8;

    constexpr BrcbRepeatParams() {}
    constexpr BrcbRepeatParams(uint16_t dstBlkStride, uint16_t dstRepStride)
        : dstBlkStride(dstBlkStride), dstRepStride(dstRepStride) {}
};

struct GatherRepeatParams {
    uint8_t dstBlkStride = 1;
    uint8_t dstRepStride = 8;

    constexpr GatherRepeatParams() {}
    constexpr GatherRepeatParams(uint8_t dstBlkStride, uint8_t dstRepStride)
        : dstBlkStride(dstBlkStride), dstRepStride(dstRepStride) {}
};

struct CopyRepeatParams {
    uint16_t dstStride = 0;
    uint16_t srcStride = 0;
    uint16_t dstRepeatSize = 8;
    uint16_t srcRepeatSize = 8;

    constexpr CopyRepeatParams() {}
    constexpr CopyRepeatParams(uint16_t dstStride, uint16_t srcStride, uint16_t dstRepeatSize, uint16_t srcRepeatSize)
        : dstStride(dstStride), srcStride(srcStride), dstRepeatSize(dstRepeatSize), srcRepeatSize(srcRepeatSize) {}
};

struct GatherMaskParams {
    uint8_t src0BlockStride = 1;
    uint16_t repeatTimes = 0;
    uint16_t src0RepeatStride = 8;
    uint8_t src1RepeatStride = 8;

    constexpr GatherMaskParams() {}
    constexpr GatherMaskParams(uint8_t src0BlockStride, uint16_t repeatTimes, uint16_t src0RepeatStride,
                               uint8_t src1RepeatStride)
        : src0BlockStride(src0BlockStride),
          repeatTimes(repeatTimes),
          src0RepeatStride(src0RepeatStride),
          src1RepeatStride(src1RepeatStride) {}
};

struct TransDataTo5HDParams {
    bool dstHighHalf = false;
    bool srcHighHalf = false;
    uint8_t repeatTimes = 1;
    uint16_t dstRepStride = 0;
    uint16_t srcRepStride = 0;

    constexpr TransDataTo5HDParams() {}
    constexpr TransDataTo5HDParams(bool dstHighHalf, bool srcHighHalf, uint8_t repeatTimes, uint16_t dstRepStride,
                                   uint16_t srcRepStride)
        : dstHighHalf(dstHighHalf),
          srcHighHalf(srcHighHalf),
          repeatTimes(repeatTimes),
          dstRepStride(dstRepStride),
          srcRepStride(srcRepStride) {}
};

struct TransposeParamsExt {
    uint16_t nSize = 0;
    uint16_t cSize = 0;
    uint16_t hSize = 0;
    uint16_t wSize = 0;
    TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;

    constexpr TransposeParamsExt() {}
    constexpr TransposeParamsExt(uint16_t nSize, uint16_t cSize, uint16_t hSize, uint16_t wSize,
                                 TransposeType transposeType)
        : nSize(nSize), cSize(cSize), hSize(hSize), wSize(wSize), transposeType(transposeType) {}
};

struct MrgSort4Info {
    bool ifExhaustedSuspension = false;
    uint16_t validBit = 0;
    uint8_t repeatTimes = 1;
    uint16_t elementLengths[4] = {};

    constexpr MrgSort4Info() {}
    constexpr MrgSort4Info(const uint16_t lengths[4], bool ifExhaustedSuspension, uint16_t validBit,
                           uint8_t repeatTimes)
        : ifExhaustedSuspension(ifExhaustedSuspension),
          validBit(validBit),
          repeatTimes(repeatTimes),
          elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]} {}
};

struct DataCopyParams {
    uint16_t blockCount = 1;
    uint16_t blockLen = 0;
    union {
        uint16_t srcStride = 0;
        uint16_t srcGap;
    };
    union {
        uint16_t dstStride = 0;
        uint16_t dstGap;
    };

    constexpr DataCopyParams() {}
    constexpr DataCopyParams(uint16_t blockCount, uint16_t blockLen, uint16_t srcStride, uint16_t dstStride)
        : blockCount(blockCount), blockLen(blockLen), srcStride(srcStride), dstStride(dstStride) {}
};

struct DataCopyExtParams {
    uint16_t blockCount = 1;
    uint32_t blockLen = 0;
    int64_t srcStride = 0;
    int64_t dstStride = 0;
    uint32_t rsv = 0;

    constexpr DataCopyExtParams() {}
    constexpr DataCopyExtParams(uint16_t blockCount, uint32_t blockLen, int64_t srcStride, int64_t dstStride,
                                uint32_t rsv)
        : blockCount(blockCount), blockLen(blockLen), srcStride(srcStride), dstStride(dstStride), rsv(rsv) {}
};

struct DataCopyPadParams {
    bool isPad = false;
    uint8_t leftPadding = 0;
    uint8_t rightPadding = 0;
    uint64_t paddingValue = 0;

    constexpr DataCopyPadParams() {}
    constexpr DataCopyPadParams(bool isPad, uint8_t leftPadding, uint8_t rightPadding, uint64_t paddingValue)
        : isPad(isPad), leftPadding(leftPadding), rightPadding(rightPadding), paddingValue(paddingValue) {}
};

template <class T>
struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0;
    uint8_t rightPadding = 0;
    T paddingValue = {};

    constexpr DataCopyPadExtParams() {}
    constexpr DataCopyPadExtParams(bool isPad, uint8_t leftPadding, uint8_t rightPadding, T paddingValue)
        : isPad(isPad), leftPadding(leftPadding), rightPadding(rightPadding), paddingValue(paddingValue) {}
};

struct SliceInfo {
    uint32_t startIndex = 0;
    uint32_t endIndex = 31;
    uint32_t stride = 0;
    uint32_t burstLen = 32;
    uint32_t shapeValue = 0;

    constexpr SliceInfo() {}
    constexpr SliceInfo(uint32_t startIndex, uint32_t endIndex, uint32_t stride, uint32_t burstLen, uint32_t shapeValue)
        : startIndex(startIndex), endIndex(endIndex), stride(stride), burstLen(burstLen), shapeValue(shapeValue) {}
};

struct Nd2NzParams {
    uint16_t ndNum = 0;
    uint16_t nValue = 0;
    uint32_t dValue = 0;
    uint64_t srcNdMatrixStride = 0;
    uint64_t srcDValue = 0;
    uint16_t dstNzC0Stride = 0;
    uint16_t dstNzNStride = 0;
    uint32_t dstNzMatrixStride = 0;

    constexpr Nd2NzParams() {}
    constexpr Nd2NzParams(uint16_t ndNum, uint16_t nValue, uint32_t dValue, uint64_t srcNdMatrixStride,
                          uint64_t srcDValue, uint16_t dstNzC0Stride, uint16_t dstNzNStride, uint32_t dstNzMatrixStride)
        : ndNum(ndNum),
          nValue(nValue),
          dValue(dValue),
          srcNdMatrixStride(srcNdMatrixStride),
          srcDValue(srcDValue),
          dstNzC0Stride(dstNzC0Stride),
          dstNzNStride(dstNzNStride),
          dstNzMatrixStride(dstNzMatrixStride) {}
};

struct Dn2NzParams {
    uint16_t dnNum = 0;
    uint16_t nValue = 0;
    uint32_t dValue = 0;
    uint64_t srcDnMatrixStride = 0;
    uint64_t srcDValue = 0;
    uint16_t dstNzC0Stride = 0;
    uint16_t dstNzNStride = 0;
    uint32_t dstNzMatrixStride = 0;

    constexpr Dn2NzParams() {}
    constexpr Dn2NzParams(uint16_t dnNum, uint16_t nValue, uint32_t dValue, uint64_t srcDnMatrixStride,
                          uint64_t srcDValue, uint16_t dstNzC0Stride, uint16_t dstNzNStride, uint32_t dstNzMatrixStride)
        : dnNum(dnNum),
          nValue(nValue),
          dValue(dValue),
          srcDnMatrixStride(srcDnMatrixStride),
          srcDValue(srcDValue),
          dstNzC0Stride(dstNzC0Stride),
          dstNzNStride(dstNzNStride),
          dstNzMatrixStride(dstNzMatrixStride) {}
};

struct LoopModeParams {
    uint32_t loop1Size = 0;
    uint32_t loop2Size = 0;
    uint64_t loop1SrcStride = 0;
    uint64_t loop1DstStride = 0;
    uint64_t loop2SrcStride = 0;
    uint64_t loop2DstStride = 0;

    constexpr LoopModeParams() {}
    constexpr LoopModeParams(uint32_t loop1Size, uint32_t loop2Size, uint64_t loop1SrcStride, uint64_t loop1DstStride,
                             uint64_t loop2SrcStride, uint64_t loop2DstStride)
        : loop1Size(loop1Size),
          loop2Size(loop2Size),
          loop1SrcStride(loop1SrcStride),
          loop1DstStride(loop1DstStride),
          loop2SrcStride(loop2SrcStride),
          loop2DstStride(loop2DstStride) {}
};

struct Nz2NdParamsFull {
    uint16_t ndNum = 1;
    uint16_t nValue = 0;
    uint16_t dValue = 0;
    uint16_t srcNdMatrixStride = 1;
    uint16_t srcNStride = 0;
    uint16_t dstDStride = 0;
    uint16_t dstNdMatrixStride = 1;

    constexpr Nz2NdParamsFull() {}
    constexpr Nz2NdParamsFull(uint16_t ndNum, uint16_t nValue, uint16_t dValue, uint16_t srcNdMatrixStride,
                              uint16_t srcNStride, uint16_t dstDStride, uint16_t dstNdMatrixStride)
        : ndNum(ndNum),
          nValue(nValue),
          dValue(dValue),
          srcNdMatrixStride(srcNdMatrixStride),
          srcNStride(srcNStride),
          dstDStride(dstDStride),
          dstNdMatrixStride(dstNdMatrixStride) {}
};

template <class T>
struct InitConstValueParams {
    uint16_t repeatTimes = 0;
    uint16_t blockNum = 0;
    uint16_t dstGap = 0;
    T initValue = {};

    constexpr InitConstValueParams() {}
    constexpr InitConstValueParams(uint16_t repeatTimes, uint16_t blockNum, uint16_t dstGap, T initValue)
        : repeatTimes(repeatTimes), blockNum(blockNum), dstGap(dstGap), initValue(initValue) {}
    constexpr InitConstValueParams(uint16_t repeatTimes, T initValue)
        : repeatTimes(repeatTimes), initValue(initValue) {}
};

struct LoadData2DParams {
    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0;
    uint8_t sid = 0;
    uint16_t dstGap = 0;
    bool ifTranspose = false;
    uint8_t addrMode = 0;

    constexpr LoadData2DParams() {}
    constexpr LoadData2DParams(uint16_t startIndex, uint8_t repeatTimes, uint16_t srcStride, uint8_t sid,
                               uint16_t dstGap, bool ifTranspose, uint8_t addrMode)
        : startIndex(startIndex),
          repeatTimes(repeatTimes),
          srcStride(srcStride),
          sid(sid),
          dstGap(dstGap),
          ifTranspose(ifTranspose),
          addrMode(addrMode) {}
};

using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
    uint16_t startIndex = 0;
    uint8_t repeatTimes = 0;
    uint16_t srcStride = 0;
    uint16_t dstGap = 0;
    uint16_t dstFracGap = 0;
    uint8_t addrMode = 0;

    constexpr LoadData2dTransposeParams() {}
    constexpr LoadData2dTransposeParams(uint16_t startIndex, uint8_t repeatTimes, uint16_t srcStride, uint16_t dstGap,
                                        uint16_t dstFracGap)
        : startIndex(startIndex),
          repeatTimes(repeatTimes),
          srcStride(srcStride),
          dstGap(dstGap),
          dstFracGap(dstFracGap) {}
    constexpr LoadData2dTransposeParams(uint16_t startIndex, uint8_t repeatTimes, uint16_t srcStride, uint16_t dstGap,
                                        uint16_t dstFracGap, uint8_t addrMode)
        : startIndex(startIndex),
          repeatTimes(repeatTimes),
          srcStride(srcStride),
          dstGap(dstGap),
          dstFracGap(dstFracGap),
          addrMode(addrMode) {}
};

template <class T>
struct LoadData3DParamsV2 {
    uint16_t l1H = 0;
    uint16_t l1W = 0;
    uint16_t channelSize = 0;
    uint16_t kExtension = 0;
    uint16_t mExtension = 0;
    uint16_t kStartPt = 0;
    uint16_t mStartPt = 0;
    uint8_t strideW = 1;
    uint8_t strideH = 1;
    uint8_t filterW = 1;
    uint8_t filterH = 1;
    uint8_t dilationFilterW = 1;
    uint8_t dilationFilterH = 1;
    bool enTranspose = false;
    bool enSmallK = false;
    T padValue = {};
    bool filterSizeW = false;
    bool filterSizeH = false;
    bool fMatrixCtrl = false;
    uint8_t padList[4] = {};

    constexpr LoadData3DParamsV2() {}
    constexpr LoadData3DParamsV2(const uint8_t pads[4], uint16_t l1H, uint16_t l1W, uint16_t channelSize,
                                 uint16_t kExtension, uint16_t mExtension, uint16_t kStartPt, uint16_t mStartPt,
                                 uint8_t strideW, uint8_t strideH, uint8_t filterW, uint8_t filterH,
                                 uint8_t dilationFilterW, uint8_t dilationFilterH, bool enTranspose, bool enSmallK,
                                 T padValue)
        : l1H(l1H),
          l1W(l1W),
          channelSize(channelSize),
          kExtension(kExtension),
          mExtension(mExtension),
          kStartPt(kStartPt),
          mStartPt(mStartPt),
          strideW(strideW),
          strideH(strideH),
          filterW(filterW),
          filterH(filterH),
          dilationFilterW(dilationFilterW),
          dilationFilterH(dilationFilterH),
          enTranspose(enTranspose),
          enSmallK(enSmallK),
          padValue(padValue),
          padList{pads[0], pads[1], pads[2], pads[3]} {}
    constexpr LoadData3DParamsV2(const uint8_t pads[4], uint16_t l1H, uint16_t l1W, uint16_t channelSize,
                                 uint16_t kExtension, uint16_t mExtension, uint16_t kStartPt, uint16_t mStartPt,
                                 uint8_t strideW, uint8_t strideH, uint8_t filterW, uint8_t filterH,
                                 uint8_t dilationFilterW, uint8_t dilationFilterH, bool enTranspose, bool enSmallK,
                                 T padValue, bool filterSizeW, bool filterSizeH, bool fMatrixCtrl)
        : LoadData3DParamsV2(pads, l1H, l1W, channelSize, kExtension, mExtension, kStartPt, mStartPt, strideW, strideH,
                             filterW, filterH, dilationFilterW, dilationFilterH, enTranspose, enSmallK, padValue) {
        this->filterSizeW = filterSizeW, this->filterSizeH = filterSizeH, this->fMatrixCtrl = fMatrixCtrl;
    }
};

struct LoadData3DParamsV2Pro {
    uint16_t channelSize = 0;
    bool enTranspose = false;
    bool enSmallK = false;
    bool filterSizeW = false;
    bool filterSizeH = false;
    bool fMatrixCtrl = false;
    uint64_t extConfig = 0;
    uint64_t filterConfig = 0x10101010101;

    constexpr LoadData3DParamsV2Pro() {}
    constexpr LoadData3DParamsV2Pro(uint16_t channelSize, bool enTranspose, bool enSmallK, bool filterSizeW,
                                    bool filterSizeH, bool fMatrixCtrl, uint64_t extConfig, uint64_t filterConfig)
        : channelSize(channelSize),
          enTranspose(enTranspose),
          enSmallK(enSmallK),
          filterSizeW(filterSizeW),
          filterSizeH(filterSizeH),
          fMatrixCtrl(fMatrixCtrl),
          extConfig(extConfig),
          filterConfig(filterConfig) {}
};

struct LoadDataRepeatParam {
    uint16_t repeatStride = 0;
    uint8_t repeatTime = 1;
    uint8_t repeatMode = 0;

    constexpr LoadDataRepeatParam() {}
    constexpr LoadDataRepeatParam(uint16_t repeatStride, uint8_t repeatTime, uint8_t repeatMode)
        : repeatStride(repeatStride), repeatTime(repeatTime), repeatMode(repeatMode) {}
};

struct MmadParams {
    uint16_t m = 0;
    uint16_t n = 0;
    uint16_t k = 0;
    bool isBias = false;
    int32_t fmOffset = 0;
    bool enSsparse = false;
    bool enWinogradA = false;
    bool enWinogradB = false;
    uint8_t unitFlag = 0;
    bool cmatrixSource = false;
    bool cmatrixInitVal = true;
    bool kDirectionAlign = false;
    bool disableGemv = false;

    constexpr MmadParams() {}
    constexpr MmadParams(uint16_t m, uint16_t n, uint16_t k, bool isBias, int32_t fmOffset, bool enSsparse,
                         bool enWinogradA, bool enWinogradB)
        : m(m),
          n(n),
          k(k),
          isBias(isBias),
          fmOffset(fmOffset),
          enSsparse(enSsparse),
          enWinogradA(enWinogradA),
          enWinogradB(enWinogradB) {}
    constexpr MmadParams(uint16_t m, uint16_t n, uint16_t k, uint8_t unitFlag, bool cmatrixSource, bool cmatrixInitVal)
        : m(m), n(n), k(k), unitFlag(unitFlag), cmatrixSource(cmatrixSource), cmatrixInitVal(cmatrixInitVal) {}
};

struct FixpipeParamsV220 {
    uint16_t nSize = 0;
    uint16_t mSize = 0;
    uint16_t srcStride = 0;
    uint32_t dstStride = 0;
    bool reluEn = false;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    uint16_t ndNum = 1;
    uint16_t srcNdStride = 0;
    uint16_t dstNdStride = 0;
    uint8_t unitFlag = 0;
    bool isChannelSplit = false;

    constexpr FixpipeParamsV220() {}
    constexpr FixpipeParamsV220(uint16_t nSize, uint16_t mSize, uint16_t srcStride, uint32_t dstStride, bool reluEn)
        : nSize(nSize), mSize(mSize), srcStride(srcStride), dstStride(dstStride), reluEn(reluEn) {}
    constexpr FixpipeParamsV220(uint16_t nSize, uint16_t mSize, uint16_t srcStride, uint32_t dstStride, bool reluEn,
                                QuantMode_t quantPre, uint64_t deqScalar, uint16_t ndNum, uint16_t srcNdStride,
                                uint16_t dstNdStride, uint8_t unitFlag)
        : nSize(nSize),
          mSize(mSize),
          srcStride(srcStride),
          dstStride(dstStride),
          reluEn(reluEn),
          quantPre(quantPre),
          deqScalar(deqScalar),
          ndNum(ndNum),
          srcNdStride(srcNdStride),
          dstNdStride(dstNdStride),
          unitFlag(unitFlag) {}
    constexpr FixpipeParamsV220(uint16_t nSize, uint16_t mSize, uint16_t srcStride, uint32_t dstStride, bool reluEn,
                                QuantMode_t quantPre, uint64_t deqScalar, uint16_t ndNum, uint16_t srcNdStride,
                                uint16_t dstNdStride, uint8_t unitFlag, bool isChannelSplit)
        : nSize(nSize),
          mSize(mSize),
          srcStride(srcStride),
          dstStride(dstStride),
          reluEn(reluEn),
          quantPre(quantPre),
          deqScalar(deqScalar),
          ndNum(ndNum),
          srcNdStride(srcNdStride),
          dstNdStride(dstNdStride),
          unitFlag(unitFlag),
          isChannelSplit(isChannelSplit) {}
};

struct DataCopyCO12DstParams {
    uint16_t nSize = 0;
    uint16_t mSize = 0;
    uint32_t dstStride = 0;
    uint16_t srcStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint8_t reluPre = 0;
    bool channelSplit = false;
    bool nz2ndEn = false;
    uint8_t sid = 0;
    uint8_t unitFlag = 0;

    constexpr DataCopyCO12DstParams() {}
    constexpr DataCopyCO12DstParams(uint16_t nSize, uint16_t mSize, uint32_t dstStride, uint16_t srcStride,
                                    QuantMode_t quantPre, uint8_t reluPre, bool channelSplit, bool nz2ndEn)
        : nSize(nSize),
          mSize(mSize),
          dstStride(dstStride),
          srcStride(srcStride),
          quantPre(quantPre),
          reluPre(reluPre),
          channelSplit(channelSplit),
          nz2ndEn(nz2ndEn) {}
};

struct LoadData2DParamsV2 {
    uint32_t mStartPosition = 0;
    uint32_t kStartPosition = 0;
    uint16_t mStep = 0;
    uint16_t kStep = 0;
    int32_t srcStride = 0;
    uint16_t dstStride = 0;
    bool ifTranspose = false;
    uint8_t sid = 0;

    constexpr LoadData2DParamsV2() {}
    constexpr LoadData2DParamsV2(uint32_t mStartPosition, uint32_t kStartPosition, uint16_t mStep, uint16_t kStep,
                                 int32_t srcStride, uint16_t dstStride, bool ifTranspose, uint8_t sid)
        : mStartPosition(mStartPosition),
          kStartPosition(kStartPosition),
          mStep(mStep),
          kStep(kStep),
          srcStride(srcStride),
          dstStride(dstStride),
          ifTranspose(ifTranspose),
          sid(sid) {}
};

struct LoadData2DMxParams {
    uint16_t xStartPosition = 0;
    uint16_t yStartPosition = 0;
    uint8_t xStep = 0;
    uint8_t yStep = 0;
    uint16_t srcStride = 0;
    uint16_t dstStride = 0;

    constexpr LoadData2DMxParams() {}
    constexpr LoadData2DMxParams(uint16_t xStartPosition, uint16_t yStartPosition, uint8_t xStep, uint8_t yStep,
                                 uint16_t srcStride, uint16_t dstStride)
        : xStartPosition(xStartPosition),
          yStartPosition(yStartPosition),
          xStep(xStep),
          yStep(yStep),
          srcStride(srcStride),
          dstStride(dstStride) {}
};

struct LoadDataRepeatParamWithStride {
    uint16_t repeatStride = 0;
    uint8_t repeatTime = 1;
    uint8_t repeatMode = 0;
    uint16_t dstStride = 0;

    constexpr LoadDataRepeatParamWithStride() {}
    constexpr LoadDataRepeatParamWithStride(uint16_t repeatStride, uint8_t repeatTime, uint8_t repeatMode,
                                            uint16_t dstStride)
        : repeatStride(repeatStride), repeatTime(repeatTime), repeatMode(repeatMode), dstStride(dstStride) {}
};

struct Nz2NdParams {
    uint16_t ndNum = 1;
    uint16_t srcNdStride = 0;
    uint32_t dstNdStride = 0;

    constexpr Nz2NdParams() {}
    constexpr Nz2NdParams(uint16_t ndNum, uint16_t srcNdStride, uint32_t dstNdStride)
        : ndNum(ndNum), srcNdStride(srcNdStride), dstNdStride(dstNdStride) {}
};

struct Nz2DnParams {
    uint16_t dnNum = 1;
    uint16_t srcNzMatrixStride = 0;
    uint32_t dstDnMatrixStride = 0;
    uint16_t srcNzC0Stride = 0;

    constexpr Nz2DnParams() {}
    constexpr Nz2DnParams(uint16_t dnNum, uint16_t srcNzMatrixStride, uint32_t dstDnMatrixStride,
                          uint16_t srcNzC0Stride)
        : dnNum(dnNum),
          srcNzMatrixStride(srcNzMatrixStride),
          dstDnMatrixStride(dstDnMatrixStride),
          srcNzC0Stride(srcNzC0Stride) {}
};

template <CO2Layout format>
struct TransformParams {
    using PARAMS = uint8_t;
};
template <>
struct TransformParams<CO2Layout::ROW_MAJOR> {
    using PARAMS = Nz2NdParams;
};
template <>
struct TransformParams<CO2Layout::COLUMN_MAJOR> {
    using PARAMS = Nz2DnParams;
};

template <CO2Layout format = CO2Layout::ROW_MAJOR>
struct FixpipeParamsArch3510 {
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    bool reluEn = false, subBlockId = false, isChannelSplit = false;
    uint8_t unitFlag = 0, dualDstCtl = 0;
    typename TransformParams<format>::PARAMS params = {};

    constexpr FixpipeParamsArch3510() {}
    constexpr FixpipeParamsArch3510(uint16_t nSize, uint16_t mSize, uint16_t srcStride, uint32_t dstStride)
        : nSize(nSize), mSize(mSize), srcStride(srcStride), dstStride(dstStride) {}
};
template <CO2Layout format = CO2Layout::ROW_MAJOR>
struct FixpipeParamsC310 : FixpipeParamsArch3510<format> {
    constexpr FixpipeParamsC310() {}
    constexpr FixpipeParamsC310(uint16_t nSize, uint16_t mSize, uint16_t srcStride, uint32_t dstStride)
        : FixpipeParamsArch3510<format>(nSize, mSize, srcStride, dstStride) {}
};

struct FixpipeConfig {
    CO2Layout format;
    bool isToUB = false;
};
constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ}, CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR},
                        CFG_COLUMN_MAJOR = {CO2Layout::COLUMN_MAJOR};

struct IsResetLoad3dConfig {
    bool isSetFMatrix = true;
    bool isSetPadding = true;
};
constexpr IsResetLoad3dConfig IS_RESER_LOAD3D_DEFAULT_CONFIG = {true, true};

}  // namespace AscendC
