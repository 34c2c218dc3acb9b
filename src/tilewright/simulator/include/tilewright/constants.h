// Sizes and codes that the vendor's headers define and its documents do not, but which programs use.
#pragma once

#include "params.h"

namespace AscendC {

constexpr uint64_t FULL_MASK = ~0ull;
constexpr int32_t FULL_MASK_LEN = 128, HALF_MASK_LEN = 64, ONE_BYTE_BIT_SIZE = 8;
constexpr uint8_t HALF_DEFAULT_REPEAT_STRIDE = 4, ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
constexpr int32_t DEFAULT_C0_SIZE = 32, DEFAULT_BLOCK_SIZE = 256, CUBE_MAX_SIZE = 256, BYTE_PER_FRACTAL = 512;
constexpr uint8_t B8_BYTE_SIZE = 1, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4, B64_BYTE_SIZE = 8;
constexpr uint8_t B16_DATA_NUM_PER_BLOCK = 16, B32_DATA_NUM_PER_BLOCK = 8, MRG_SORT_ELEMENT_LEN = 4;
constexpr int32_t B16_DATA_NUM_PER_REPEAT = 128, B32_DATA_NUM_PER_REPEAT = 64;
constexpr uint32_t ONE_BLK_HALF_NUM = 16, ONE_BLK_FLOAT_NUM = 8, BRCB_BROADCAST_NUMBER = 8;
constexpr uint32_t ONE_REPEAT_HALF_SIZE = 128, ONE_REPEAT_FLOAT_SIZE = 64, HALF_REPEAT_SIZE = 128,
                   FLOAT_REPEAT_SIZE = 64;
constexpr uint32_t F32_INF = 0x7f800000, F32_NEG_INF = 0xff800000, F32_NAN = 0x7fc00000;

constexpr uint32_t TOTAL_L0A_SIZE = 64 << 10, TOTAL_L0B_SIZE = 64 << 10, TMP_UB_SIZE = 8 << 10, CACHE_LINE_SIZE = 64;
#if __NPU_ARCH__ == 3510
constexpr uint32_t TOTAL_UB_SIZE = 248 << 10, TMP_UB_OFFSET = 248 << 10, TOTAL_L0C_SIZE = 256 << 10,
                   ONE_BLOCK_SIZE = 32;
#else
constexpr uint32_t TOTAL_UB_SIZE = 192 << 10, TMP_UB_OFFSET = 184 << 10, TOTAL_L0C_SIZE = 128 << 10;
#endif
constexpr int32_t TOTAL_VEC_LOCAL_SIZE = TMP_UB_OFFSET;
constexpr size_t RESERVED_WORKSPACE = 16 << 20;

// The framework's codes for element types.
enum {
    DT_FLOAT,
    DT_FLOAT16,
    DT_INT8,
    DT_INT32,
    DT_UINT8,
    DT_INT16 = 6,
    DT_UINT16,
    DT_UINT32,
    DT_INT64,
    DT_UINT64,
    DT_DOUBLE,
    DT_BOOL,
    DT_BF16 = 27,
    DT_INT4 = 29,
    DT_HIFLOAT8 = 34,
    DT_FLOAT8_E5M2,
    DT_FLOAT8_E4M3FN,
    DT_FLOAT8_E8M0,
    DT_FLOAT4_E2M1 = 40,
    DT_FLOAT4_E1M2
};

}  // namespace AscendC
