// TPipe and the buffers and queues that it hands out. Queues order their users with ordinary events.
#pragma once

#include "scalar.h"
#include "sync.h"

namespace tw {

// One buffer of a queue, and the events that are in flight for it.
struct QueueBuffer {
    uint32_t address = 0, bytes = 0;
    bool taken = false;
    int8_t filled_id = -1, freed_id = -1;
    AscendC::HardEvent filled = {}, freed = {};
};

struct SlotOwner {
    void InitBufHandle(const void*, uint32_t index, QueueBuffer* slots, uint32_t address, uint32_t bytes) {
        slots[index] = {address, bytes};
    }
};

// What a TPipe and a TBufPool have in common: they hand out buffers and pools from the bytes that `Owner` reserves.
template <class Owner, uint32_t most_buffers>
class BufferSource {
public:
    template <class Queue>
    bool InitBuffer(Queue& queue, uint8_t count, uint32_t bytes, TW_SITE) {
        if (used_slots_ + count > most_buffers) reject({"InitBuffer", site}, "illegal-instruction", Owner::kFull);
        queue.InitStartBufHandle(slots_ + used_slots_, count, bytes);
        for (int i = 0; i < count; ++i)
            slots_[used_slots_++] = {owner().reserve(Queue::position, bytes, site), AscendC::AlignUp(bytes, 32)};
        return true;
    }
    template <class Buffer>
    bool InitBuffer(Buffer& buffer, uint32_t bytes, TW_SITE) {
        return InitBuffer(buffer, 1, bytes, site);
    }
    template <class Pool>
    bool InitBufPool(Pool& pool, uint32_t bytes, TW_SITE) {
        return pool.place(owner().reserve(Pool::position, bytes, site), AscendC::AlignUp(bytes, 32));
    }
    template <class Pool, class Shared>
    bool InitBufPool(Pool& pool, uint32_t bytes, Shared& shared) {
        return pool.place(shared.start(), AscendC::AlignUp(bytes, 32));
    }

protected:
    QueueBuffer slots_[most_buffers];
    uint32_t used_slots_ = 0;

private:
    Owner& owner() { return static_cast<Owner&>(*this); }
};

// The event that tells a consumer in `to` that a producer in `from` is done.
constexpr AscendC::HardEvent filled_event(Space from, Space to) {
    using AscendC::HardEvent;
    if (from == Space::GM)
        return to == Space::UB ? HardEvent::MTE2_V : to == Space::L1 ? HardEvent::MTE2_MTE1 : HardEvent::MTE2_M;
    if (from == Space::UB)
        return to == Space::GM ? HardEvent::V_MTE3 : to == Space::L1 ? HardEvent::MTE3_MTE1 : HardEvent::MTE2_MTE3;
    if (from == Space::L1) return to == Space::FIXBUF ? HardEvent::MTE1_FIX : HardEvent::MTE1_M;
    return HardEvent::M_FIX;
}
constexpr AscendC::HardEvent reversed(AscendC::HardEvent event) {
    return AscendC::HardEvent((int(event) & 15) << 4 | int(event) >> 4);
}

}  // namespace tw

namespace AscendC {

class TPipe;
}
inline AscendC::TPipe* GetTPipePtr() { return static_cast<AscendC::TPipe*>(tw::self().pipe); }

namespace AscendC {

using ::GetTPipePtr;
using TBufHandle = tw::QueueBuffer*;

class TPipe : public tw::BufferSource<TPipe, 64> {
public:
    explicit TPipe(TW_SITE) : site_(site) { Init(site); }
    ~TPipe() {
        if (live_) Destroy(site_);
    }

    void Init(TW_SITE) {
        forget();
        live_ = true;
        tw::self().pipe = this;

        for (int i = 0; i < own_events(); ++i) {
            tw::set_flag({"TPipe", site}, HardEvent::M_MTE1, allocate(HardEvent::M_MTE1, site));
        }
    }
    void DestroyWithoutPipeAll(TW_SITE) {
        live_ = false;
        drain(slots_, used_slots_, site);
        for (int8_t id = 0; id < own_events(); ++id) {
            tw::wait_flag({"TPipe", site}, HardEvent::M_MTE1, id);
            release(HardEvent::M_MTE1, id);
        }
    }
    void Destroy(TW_SITE) {
        DestroyWithoutPipeAll(site);
        PipeBarrier<PIPE_ALL>(site);
    }
    void Reset(TW_SITE) {
        drain(slots_, used_slots_, site);
        InitSocState();
        forget();
    }

    template <HardEvent event>
    TEventID AllocEventID(TW_SITE) {
        return allocate(event, site);
    }
    template <HardEvent event>
    void ReleaseEventID(TEventID id) {
        release(event, id);
    }
    TEventID FetchEventID(HardEvent event) const { return __builtin_ctz(~unsigned(events_[int(event)])); }
    template <HardEvent event>
    TEventID FetchEventID() const {
        return FetchEventID(event);
    }

    // For queues, pools and temporaries.
    uint32_t reserved(Hardware memory) const { return next_[int(memory)]; }
    TEventID allocate(HardEvent event, tw::Site site) {
        const TEventID id = FetchEventID(event);
        if (id > 7) tw::reject({"AllocEventID", site}, "illegal-instruction", "all 8 ids of this event are in use");
        events_[int(event)] |= 1 << id;
        return id;
    }
    void release(HardEvent event, TEventID id) { events_[int(event)] &= ~(1 << (id & 7)); }
    void finish(tw::Call call, HardEvent event, int8_t& id) {
        if (id < 0) return;
        tw::wait_flag(call, event, id);
        release(event, id);
        id = -1;
    }
    void drain(tw::QueueBuffer* slots, int count, tw::Site site) {
        for (int i = 0; i < count; ++i) finish({"TPipe", site}, slots[i].freed, slots[i].freed_id);
    }

private:
    friend BufferSource;
    static constexpr const char* kFull = "a TPipe holds at most 64 buffers";

    // On a Cube core of 2201, the library keeps three events of its own set for as long as the pipe lives.
    static int own_events() { return tw::self().is_cube && tw::self().arch == 2201 ? 3 : 0; }
    uint32_t reserve(TPosition position, uint32_t bytes, tw::Site site) {
        const Hardware memory = GetPhyType(position);
        const uint32_t address = next_[int(memory)];
        if (uint64_t(address) + bytes > tw::capacity(memory)) {
            tw::reject({"InitBuffer", site}, "out-of-bounds",
                       "the buffers of this TPipe are together larger than their memory");
        }
        next_[int(memory)] += AlignUp(bytes, 32);
        return address;
    }
    void forget() {
        used_slots_ = 0;
        for (uint32_t& next : next_) next = 0;
        for (uint8_t& ids : events_) ids = 0;
    }

    uint32_t next_[int(Hardware::MAX) + 1];
    uint8_t events_[int(HardEvent::MAX)];
    bool live_;
    tw::Site site_;
};

template <TPosition where = TPosition::LCM>
class TBuf : public tw::SlotOwner {
public:
    static constexpr TPosition position = where;

    template <class T>
    LocalTensor<T> Get(TW_SITE) const {
        return Get<T>(slot_ ? tw::count_of<T>(slot_->bytes) : 0, site);
    }
    template <class T>
    LocalTensor<T> Get(uint32_t count, TW_SITE) const {
        return GetWithOffset<T>(count, 0, site);
    }
    template <class T>
    LocalTensor<T> GetWithOffset(uint32_t count, uint32_t offset, TW_SITE) const {
        if (!slot_) tw::reject({"TBuf", site}, "out-of-bounds", "InitBuffer was not called for this buffer");
        if (offset + tw::bytes_of<T>(count) > slot_->bytes) {
            tw::reject({"TBuf", site}, "out-of-bounds", "the tensor reaches past the length given to InitBuffer");
        }
        return {position, slot_->address + offset, count};
    }

    void InitStartBufHandle(TBufHandle slot, uint8_t, uint32_t) { slot_ = slot; }

private:
    const tw::QueueBuffer* slot_ = nullptr;
};

template <TPosition source, TPosition destination, int32_t depth, auto = 0>
class TQueBind : public tw::SlotOwner {
public:
    static constexpr TPosition position = GetPhyType(destination) == Hardware::GM ? source : destination;

    template <class T>
    LocalTensor<T> AllocTensor(TW_SITE) {
        for (int tried = 0; tried < count_; ++tried) {
            tw::QueueBuffer& slot = slots_[cursor_];
            cursor_ = (cursor_ + 1) % count_;
            if (slot.taken) continue;
            slot.taken = true;
            GetTPipePtr()->finish({"AllocTensor", site}, slot.freed, slot.freed_id);
            return tensor<T>(slot);
        }
        tw::reject({"AllocTensor", site}, "deadlock",
                   "the queue has no free buffer; call FreeTensor first, or give InitBuffer more buffers");
    }
    template <class T>
    void FreeTensor(const LocalTensor<T>& tensor, TW_SITE) {
        tw::QueueBuffer& slot = find({"FreeTensor", site}, tensor.ref());
        slot.taken = false;
        slot.freed = tw::reversed(filled);
        slot.freed_id = GetTPipePtr()->allocate(slot.freed, site);
        tw::set_flag({"FreeTensor", site}, slot.freed, slot.freed_id);
    }

    template <class T>
    bool EnQue(const LocalTensor<T>& tensor, TW_SITE) {
        return push(tensor.ref(), filled, site);
    }
    template <TPosition from, TPosition to, class T>
    bool EnQue(const LocalTensor<T>& tensor, TW_SITE) {
        return push(tensor.ref(), tw::filled_event(GetPhyType(from), GetPhyType(to)), site);
    }
    template <class T>
    LocalTensor<T> DeQue(TW_SITE) {
        if (!queued_) tw::reject({"DeQue", site}, "deadlock", "the queue is empty; call EnQue first");
        tw::QueueBuffer& slot = *ring_[head_];
        head_ = (head_ + 1) % room;
        --queued_;
        GetTPipePtr()->finish({"DeQue", site}, slot.filled, slot.filled_id);
        return tensor<T>(slot);
    }
    template <TPosition, TPosition, class T>
    LocalTensor<T> DeQue(TW_SITE) {
        return DeQue<T>(site);
    }

    // With a depth of 0, a tensor is allocated and dequeued in place.
    template <class T>
    void AllocTensor(LocalTensor<T>& tensor, TW_SITE) {
        tensor = AllocTensor<T>(site);
    }
    template <class T>
    void DeQue(LocalTensor<T>& tensor, TW_SITE) {
        tw::QueueBuffer& slot = find({"DeQue", site}, tensor.ref());
        GetTPipePtr()->finish({"DeQue", site}, slot.filled, slot.filled_id);
    }

    bool HasTensorInQue() const { return queued_; }
    int32_t GetTensorCountInQue() const { return queued_; }
    bool VacantInQue() const { return queued_ < depth; }
    bool HasIdleBuffer() const {
        for (int i = 0; i < count_; ++i) {
            if (!slots_[i].taken) return true;
        }
        return false;
    }
    void FreeAllEvent(TW_SITE) { GetTPipePtr()->drain(slots_, count_, site); }

    void InitStartBufHandle(TBufHandle slots, uint8_t count, uint32_t) {
        slots_ = slots, count_ = count, cursor_ = head_ = queued_ = 0;
    }

private:
    static constexpr HardEvent filled = tw::filled_event(GetPhyType(source), GetPhyType(destination));
    static constexpr int room = depth ? depth : 1;

    template <class T>
    static LocalTensor<T> tensor(const tw::QueueBuffer& slot) {
        return {position, slot.address, uint32_t(tw::count_of<T>(slot.bytes))};
    }
    tw::QueueBuffer& find(tw::Call call, tw::Ref tensor) {
        for (int i = 0; i < count_; ++i) {
            if (slots_[i].taken && tensor.address - slots_[i].address < slots_[i].bytes) return slots_[i];
        }
        tw::reject(call, "illegal-instruction", "the tensor was not allocated from this queue, or is already free");
    }
    bool push(tw::Ref tensor, HardEvent event, tw::Site site) {
        tw::QueueBuffer& slot = find({"EnQue", site}, tensor);
        if (depth) {
            if (queued_ == depth)
                tw::reject({"EnQue", site}, "illegal-instruction",
                           "the queue is full; call DeQue first, or make it deeper");
            ring_[(head_ + queued_++) % room] = &slot;
        }
        slot.filled = event;
        slot.filled_id = GetTPipePtr()->allocate(event, site);
        tw::set_flag({"EnQue", site}, event, slot.filled_id);
        return true;
    }

    tw::QueueBuffer* slots_ = nullptr;
    tw::QueueBuffer* ring_[room];
    int count_ = 0, cursor_ = 0, head_ = 0, queued_ = 0;
};

constexpr TPosition GetBufferSource(TPosition position) {
    if (position == TPosition::VECOUT || position == TPosition::VECCALC || position == TPosition::CO1) return position;
    return position == TPosition::VECIN || GetPhyType(position) == Hardware::L1 ? TPosition::GM : TPosition::A1;
}
constexpr TPosition GetBufferDestination(TPosition position) {
    return position == TPosition::VECOUT || position == TPosition::CO1 ? TPosition::GM : position;
}
template <TPosition position, int32_t depth, auto config = 0>
class TQue : public TQueBind<GetBufferSource(position), GetBufferDestination(position), depth, config> {};

// A part of a TPipe's memory, from which buffers are taken and then given back all at once.
template <TPosition where, uint32_t most_buffers = 4>
class TBufPool : public tw::BufferSource<TBufPool<where, most_buffers>, most_buffers> {
public:
    static constexpr TPosition position = where;

    void Reset(TW_SITE) {
        GetTPipePtr()->drain(this->slots_, this->used_slots_, site);
        this->used_slots_ = used_bytes_ = 0;
    }

    bool place(uint32_t start, uint32_t bytes) {
        start_ = start, bytes_ = bytes, this->used_slots_ = used_bytes_ = 0;
        return true;
    }
    uint32_t start() const { return start_; }

private:
    friend tw::BufferSource<TBufPool, most_buffers>;
    static constexpr const char* kFull = "the TBufPool was declared with fewer buffers";

    uint32_t reserve(TPosition, uint32_t bytes, tw::Site site) {
        const uint32_t address = start_ + used_bytes_;
        used_bytes_ += AlignUp(bytes, 32);
        if (used_bytes_ > bytes_)
            tw::reject({"InitBuffer", site}, "out-of-bounds", "the buffers are together larger than their TBufPool");
        return address;
    }

    uint32_t start_ = 0, bytes_ = 0, used_bytes_ = 0;
};

}  // namespace AscendC

// The members of a pool whose InitBuffer is the user's own.
#define EXTERN_IMPL_BUFPOOL(Pool, where, most_buffers)                               \
public:                                                                              \
    static constexpr AscendC::TPosition position = where;                            \
    void Init() { used_slots_ = 0, next_ = start_; }                                 \
    void Reset(TW_SITE) { GetTPipePtr()->drain(slots_, used_slots_, site), Init(); } \
    AscendC::TBufHandle GetBufHandle(uint8_t index) { return slots_ + index; }       \
    uint32_t GetCurAddr() const { return next_; }                                    \
    void SetCurAddr(uint32_t address) { next_ = address; }                           \
    uint8_t GetCurBufSize() const { return used_slots_; }                            \
    void SetCurBufSize(uint8_t count) { used_slots_ = count; }                       \
    bool place(uint32_t start, uint32_t) { return start_ = start, Init(), true; }    \
    uint32_t start() const { return start_; }                                        \
                                                                                     \
private:                                                                             \
    tw::QueueBuffer slots_[most_buffers];                                            \
    uint32_t start_ = 0, next_ = 0;                                                  \
    uint8_t used_slots_ = 0
