// Who has touched which bytes of global memory during a launch. An access is dropped only when a later one is sure to
// race with everything that it would race with, so no race is ever forgotten.
#pragma once

#include "machine.h"

namespace tw {

constexpr uint64_t kCacheLine = 64;

// Accesses of the same kind do not clash, except for plain writes. A flag bypasses the scalar cache to synchronise.
enum Use : uint8_t { kRead, kWrite, kAdd, kMax, kMin, kFlagRead, kFlagWrite, kUses };

inline bool only_reads(Use use) { return use == kRead || use == kFlagRead; }

inline bool clash(Use a, Use b) {
    if (a >= kFlagRead && b >= kFlagRead) return false;
    return a == kWrite || b == kWrite || (a != b && !(only_reads(a) && only_reads(b)));
}

// One access to a range of bytes, which are counted from the start of their page.
struct Touch {
    uint32_t begin = 0, end = 0, epoch, call;
    uint16_t block;
    uint8_t lane;
    Use use;

    // The access that the core's running instruction makes.
    Touch(CoreState& core, bool writes);

    int role() const { return lane % kCoreLanes; }
    bool is_scalar() const { return role() >= kProgramLane; }
    bool on(const CoreState& core) const { return block == core.block && lane - role() == core.first_lane; }
    // The same for two accesses of one kind that one lane makes.
    uint32_t source() const { return uint32_t(block) << 16 | lane << 8 | use; }

    // Whether it is known to be complete when the core's running instruction starts.
    bool before(const CoreState& core) const {
        const pipe_t pipe = core.running->pipe;
        if (on(core) && pipe == PIPE_S && (is_scalar() || (core.options.auto_sync && !core.is_cube))) return true;
        const Clock& clock = core.pipes[pipe].clock;
        return epoch <= (block == core.block ? clock.local.of[lane] : clock.known_of_block(block, lane));
    }
};

// The accesses to one aligned power of two of bytes. Where small ones crowd it, it divides into cells, down to one
// cache line each, so that an access is compared only with those near it.
class History {
public:
    // Calls `visit(cell, begin, end)` for each undivided cell's share of the range. This one has 2^`shift` bytes.
    template <class Visit>
    void each_cell(int shift, uint32_t begin, uint32_t end, const Visit& visit) {
        if (!cells_) {
            visit(*this, begin, end);
            if (grown_) divide_if_crowded(shift);
            return;
        }
        const int inner = shift_of_cells(shift);
        for (uint32_t next; begin < end; begin = next) {
            next = lesser(((begin >> inner) + 1) << inner, end);
            cells_[(begin >> inner) % (1 << (shift - inner))].each_cell(inner, begin, next, visit);
        }
    }

    // The rest is for undivided cells.

    // Visits at least the accesses that clash with this use.
    template <class Visit>
    void each_rival(Use use, const Visit& visit) const {
        for (const List& list : lists_) {
            if (!list.has_rival_of(use)) continue;
            for (const Touch& touch : list.touches) visit(touch);
        }
    }
    // `core` is the one that makes the access now, or null for a read that was made earlier.
    void add(const Touch& touch, const CoreState* core);
    // Makes the core's cached scalar writes to the range into ordinary ones, in program order.
    void publish(CoreState& core, uint32_t begin, uint32_t end);

private:
    static constexpr uint32_t kRecent = 32;

    struct List {
        std::vector<Touch> touches;
        uint32_t compact_at = kRecent;
        uint8_t uses = 0;  // a bit for each Use that it has held

        bool has_rival_of(Use use) const;
        void compact();
    };

    static int shift_of_cells(int shift) { return greater(shift - 3, __builtin_ctz(kCacheLine)); }
    List& list_for(Use use) { return lists_[only_reads(use) ? 0 : use == kWrite ? 1 : 2]; }
    void divide_if_crowded(int shift);

    // Reads, plain writes and the rest are kept apart, so that many reads or atomics are not compared with one another.
    List lists_[3];
    std::unique_ptr<History[]> cells_;
    bool grown_ = false;
};

// Reads of memory that nothing has written in this launch. They cannot race yet, so they are only logged.
class ReadLog {
public:
    struct Read {
        Touch touch;
        uint64_t address, bytes, count, stride;
    };

    void add(const Read& read);
    std::vector<Read> take();

private:
    static constexpr size_t kFirstCompaction = 1 << 14;

    std::vector<Read> reads_;
    size_t compact_at_ = kFirstCompaction;
};

}  // namespace tw
