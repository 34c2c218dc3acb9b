// Order between pipes, between cores and between launches.
#pragma once

#include "scalar.h"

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
#if __NPU_ARCH__ == 3510
    static_assert(pipe != PIPE_S, "the scalar pipe has no barrier, and needs none");
#endif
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

// A lock waits for the pipe that held the mutex last, with an event.
using MutexID = uint8_t;
struct Mutex {
    template <pipe_t pipe>
    static void Lock(MutexID id, TW_SITE) {
        if (tw::self().arch < 3510 || id > 31)
            tw::reject({"Lock", site}, "illegal-instruction", "this chip has no such mutex");
        const int last = tw::self().unlocked_on[id] - 1;
        if (last < 0 || last == pipe) return;
        tw::set_flag({"Lock", site}, HardEvent(last << 4 | pipe), 7);
        tw::wait_flag({"Lock", site}, HardEvent(last << 4 | pipe), 7);
    }
    template <pipe_t pipe>
    static void Unlock(MutexID id) {
        tw::self().unlocked_on[id % 32] = pipe + 1;
    }
};
inline MutexID AllocMutexID() {
    const MutexID id = __builtin_ctzll(~uint64_t(tw::self().mutexes_taken));
    tw::self().mutexes_taken |= 1ull << id;
    return id;
}
inline void ReleaseMutexID(MutexID id) { tw::self().mutexes_taken &= ~(1u << id % 32); }

template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t id, TW_SITE) {
    tw::cross_set({"CrossCoreSetFlag", site}, mode, pipe, id);
}
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t id, TW_SITE) {
    tw::cross_wait({"CrossCoreWaitFlag", site}, mode, pipe, id);
}
template <bool isAIVOnly = true>
void SyncAll(TW_SITE) {
    tw::sync_all({"SyncAll", site}, isAIVOnly);
}
inline void SetSyncBaseAddr(uint64_t) {}

// These synchronise through a workspace in global memory. Counters kept under its addresses stand in for its contents.
template <bool isAIVOnly = true>
void SyncAll(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&, int32_t cores = 0, TW_SITE) {
    if (tw::self().is_cube) return;
    const uint64_t all = workspace.ref().address, round = tw::post({"SyncAll", site}, all + 1 + GetBlockIdx());
    tw::post({"SyncAll", site}, all);
    tw::await({"SyncAll", site}, all, round * (cores ? cores : GetBlockNum() * (isAIVOnly ? 1 : GetTaskRatio())), 0);
}

template <bool isAIVOnly = true>
void IBSet(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&, int32_t block, int32_t id, TW_SITE) {
    if (tw::self().is_cube) return;
    const uint64_t flag = workspace[(GetBlockNum() * (isAIVOnly ? 1 : 2) * id + block) * 8].ref().address;
    tw::await({"IBSet", site}, flag + 2, tw::post({"IBSet", site}, flag + 1) - 1, 0);
    tw::post({"IBSet", site}, flag);
}
template <bool isAIVOnly = true>
void IBWait(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&, int32_t block, int32_t id, TW_SITE) {
    if (tw::self().is_cube) return;
    const uint64_t flag = workspace[(GetBlockNum() * (isAIVOnly ? 1 : 2) * id + block) * 8].ref().address;
    tw::await({"IBWait", site}, flag, 1, 1);
    tw::post({"IBWait", site}, flag + 2);
}

inline void InitDetermineComputeWorkspace(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, TW_SITE) {
    PipeBarrier<PIPE_ALL>(site);
}
inline void WaitPreBlock(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&, TW_SITE) {
    if (tw::self().is_cube) return;
    const int64_t own = GetBlockIdx(), previous = (own ? own : GetBlockNum()) - 1;
    const uint64_t round = tw::post({"WaitPreBlock", site}, workspace[own * 8].ref().address + 1);
    tw::await({"WaitPreBlock", site}, workspace[previous * 8].ref().address, round - (own == 0), 0);
}
inline void NotifyNextBlock(const GlobalTensor<int32_t>& workspace, const LocalTensor<int32_t>&, TW_SITE) {
    if (!tw::self().is_cube) tw::post({"NotifyNextBlock", site}, workspace[GetBlockIdx() * 8].ref().address);
}

enum class PipeMode : uint8_t { SCALAR_MODE, MTE3_MODE };
template <PipeMode>
class GroupBarrier {
public:
    GroupBarrier(uint8_t* workspace, uint32_t arrivers, uint32_t waiters)
        : arrived_(reinterpret_cast<uint64_t>(workspace)), arrivers_(arrivers), waiters_(waiters) {}

    void Arrive(uint32_t, TW_SITE) {
        if (tw::self().is_cube) return;
        tw::await({"Arrive", site}, arrived_ + 1, arrivals_++ * waiters_, 0);
        tw::post({"Arrive", site}, arrived_);
    }
    void Wait(uint32_t, TW_SITE) {
        if (tw::self().is_cube) return;
        tw::await({"Wait", site}, arrived_, ++waits_ * arrivers_, 0);
        tw::post({"Wait", site}, arrived_ + 1);
    }
    uint64_t GetWorkspaceLen() const { return Std::max(arrivers_, waiters_) * 512; }

private:
    uint64_t arrived_, arrivers_, waiters_, arrivals_ = 0, waits_ = 0;
};

// Launches are simulated one after another.
template <pipe_t = PIPE_MTE3, pipe_t = PIPE_FIX>
void SetNextTaskStart() {}
inline void WaitPreTaskEnd() {}

}  // namespace AscendC

// The device compiler's built-in forms.
inline void pipe_barrier(pipe_t pipe, TW_SITE) { tw::barrier({"pipe_barrier", site}, pipe); }
inline void set_flag(pipe_t from, pipe_t to, int32_t id, TW_SITE) {
    tw::set_flag({"set_flag", site}, AscendC::HardEvent(from << 4 | to), id);
}
inline void wait_flag(pipe_t from, pipe_t to, int32_t id, TW_SITE) {
    tw::wait_flag({"wait_flag", site}, AscendC::HardEvent(from << 4 | to), id);
}
