// What an operator project's kernels use around their arithmetic: declarations for the build, the workspace, and
// temporaries.
#pragma once

#include "constants.h"
#include "movement.h"
#include "queues.h"

// These tell the vendor's build which structure the host sends. They generate no code.
#define REGISTER_TILING_DEFAULT(Tiling) static_assert(sizeof(Tiling) > 0)
#define REGISTER_TILING_FOR_TILINGKEY(condition, Tiling) static_assert(sizeof(Tiling) > 0)
#define REGISTER_NONE_TILING
// A build for a card leaves these checks out.
#define ASCENDC_ASSERT(condition, ...)
#ifndef ASSERT
#define ASSERT(...)
#endif

// A program may define the variable in which the runtime leaves the offset of uncached addresses.
struct OpSystemRunCfg {
    uint64_t l2Cacheoffset;
};

namespace AscendC {

// The start of a workspace belongs to the vendor's libraries.
inline uint8_t* GetUserWorkspace(uint8_t* workspace) { return workspace + RESERVED_WORKSPACE; }

// All of the memory that the TPipe has not handed out. Nothing is reserved, so each call gives the same bytes.
template <class T, TPosition position>
bool PopStackBuffer(LocalTensor<T>& tensor, TW_SITE) {
    if (!GetTPipePtr()) tw::reject({"PopStackBuffer", site}, "illegal-instruction", "a temporary needs a TPipe");
    constexpr Hardware memory = GetPhyType(position);
    const uint32_t start = GetTPipePtr()->reserved(memory);
    const uint32_t end = memory == Hardware::UB ? TMP_UB_OFFSET : tw::capacity(memory);
    tensor = LocalTensor<T>(position, start, start < end ? tw::count_of<T>(end - start) : 0);
    return start < end;
}

#define TW_FILL(Name)                                                                                  \
    template <class T>                                                                                 \
    void Name(GlobalTensor<T>& dst, uint64_t count, T value, TW_SITE) {                                \
        if (!tw::self().is_cube) tw::fill_global({#Name, site}, dst.ref(), count, tw::to_bits(value)); \
    }
TW_FILL(Fill)
TW_FILL(InitGlobalMemory)
#undef TW_FILL

}  // namespace AscendC
