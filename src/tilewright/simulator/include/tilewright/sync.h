// Order between pipes, between cores and between launches.
#pragma once

#include "tensor.h"

namespace AscendC {

template <HardEvent event>
void SetFlag(int32_t id, TW_SITE) {
    tw::set_flag({"SetFlag", site}, event, id);
}
template <HardEvent event>
void WaitFlag(int32_t id, TW_SITE) {
    tw::wait_flag({"WaitFlag", site}, event, id);
}
template <pipe_t pipe>
void PipeBarrier(TW_SITE) {
    tw::barrier({"PipeBarrier", site}, pipe);
}
// The scalar unit's accesses that bypass its cache are simulated in order, so there is nothing to wait for.
template <MemDsbT>
void DataSyncBarrier() {}

template <pipe_t source, pipe_t destination>
struct TQueSync {
    void SetFlag(TEventID id, TW_SITE) { AscendC::SetFlag<HardEvent(source << 4 | destination)>(id, site); }
    void WaitFlag(TEventID id, TW_SITE) { AscendC::WaitFlag<HardEvent(source << 4 | destination)>(id, site); }
};

template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t id, TW_SITE) {
    tw::cross_set({"CrossCoreSetFlag", site}, mode, pipe, id);
}
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t id, TW_SITE) {
    tw::cross_wait({"CrossCoreWaitFlag", site}, pipe, id);
}
template <bool isAIVOnly = true>
void SyncAll(TW_SITE) {
    tw::sync_all({"SyncAll", site}, isAIVOnly);
}
inline void SetSyncBaseAddr(uint64_t) {}

// Launches are simulated one after another.
template <pipe_t = PIPE_MTE3, pipe_t = PIPE_FIX>
void SetNextTaskStart() {}
inline void WaitPreTaskEnd() {}

}  // namespace AscendC
