// Vector clocks. An access is stamped with its lane's current epoch, and a clock holds the last epoch of each lane
// that is known to be complete.
#pragma once

#include <memory>

#include "instruction.h"

namespace tw {

// Each core has a lane for each pipe and two for the scalar unit's use of global memory: what it does in program order,
// and what it has written only to its cache.
constexpr int kProgramLane = kPipes, kCacheLane = kPipes + 1, kCoreLanes = 10, kGroupLanes = 32;

struct Ticks {
    uint32_t of[kGroupLanes] = {};

    void join(const Ticks& other) {
        for (int lane = 0; lane < kGroupLanes; ++lane) of[lane] = greater(of[lane], other.of[lane]);
    }
};

// Most order stays within a block, so what is known of other blocks is shared between clocks and seldom changes.
class Clock {
public:
    Ticks local;

    void join(const Clock& other) {
        local.join(other.local);
        if (other.foreign_ && other.foreign_ != foreign_) join_foreign(other.foreign_);
    }
    uint32_t known_of_block(int block, int lane) const;
    // This clock of `block`, in a form that any block can join; and the way back.
    Clock exported(int block) const;
    void import(const Clock& exported, int block);

private:
    using Blocks = std::vector<std::pair<int, Ticks>>;
    void join_foreign(const std::shared_ptr<const Blocks>& other);
    const Ticks* find(int block) const;

    std::shared_ptr<const Blocks> foreign_;
};

// Who last read and wrote each part of one on-chip memory: each of its core's pipes, and after them the other cores'
// pipes, which are the Cube's Fixpipe in UB, and each Vector core's MTE3 in L1.
class Shadow {
public:
    static constexpr int kUsers = kPipes + 2;
    struct Conflict {
        int user;
        bool wrote;
        uint32_t call;
        uint64_t address;
    };

    void resize(uint64_t bytes, uint32_t cell_bytes);
    // An earlier access that clashes with this one and that `known`, the last complete epoch of each user, misses.
    bool find_conflict(const Access& access, int user, const uint32_t* known, Conflict& found) const;
    void note(const Access& access, int user, uint32_t epoch, uint32_t call);
    void clear(uint64_t bytes);

private:
    static constexpr int kStretches = 8, kLeastStretchCells = 16;

    // One entry a cell, for its latest epoch. A mask has a bit for each part, a thirty-second, of the cell.
    struct History {
        // Kernels touch the same few tiles over and over, so the latest long accesses are kept whole, and go into the
        // cells only when another meets them. They are apart from one another, and later than the cells beneath them.
        struct Stretch {
            uint32_t begin, end, epoch, call;
        };
        Stretch stretches[kStretches];
        int stretch_count = 0;
        uint32_t latest_in_cells = 0;

        std::vector<uint32_t> epochs, masks, calls;
        // One entry a part, for accesses of earlier epochs that the cell's latest does not cover. Made when needed.
        struct Part {
            uint32_t epoch, call;
        };
        std::vector<Part> earlier;
        bool has_earlier = false;
        uint32_t latest = 0;
    };
    uint32_t mask(uint64_t cell, uint64_t begin, uint64_t end) const;
    bool conflict_in_cell(const History& history, uint64_t cell, uint32_t parts, uint32_t complete,
                          Conflict& found) const;
    void note_in_cells(History& history, const Access& access, uint32_t epoch, uint32_t call) const;
    void keep_earlier(History& history, uint64_t cell, uint32_t parts) const;

    History histories_[kUsers][2];
    uint64_t cells_ = 0;
    int shift_ = 5;
};

}  // namespace tw
