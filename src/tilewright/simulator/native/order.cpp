#include "order.h"

#include <algorithm>

namespace tw {

const Ticks* Clock::find(int block) const {
    if (!foreign_) return nullptr;
    const auto at =
        std::partition_point(foreign_->begin(), foreign_->end(), [&](auto& entry) { return entry.first < block; });
    return at != foreign_->end() && at->first == block ? &at->second : nullptr;
}

uint32_t Clock::known_of_block(int block, int lane) const {
    const Ticks* ticks = find(block);
    return ticks ? ticks->of[lane] : 0;
}

Clock Clock::exported(int block) const {
    Clock clock;
    clock.foreign_ = foreign_;
    clock.join_foreign(std::make_shared<const Blocks>(1, std::pair(block, local)));
    return clock;
}

void Clock::import(const Clock& exported, int block) {
    join(exported);
    if (const Ticks* own = exported.find(block)) local.join(*own);
}

void Clock::join_foreign(const std::shared_ptr<const Blocks>& other) {
    if (!foreign_) {
        foreign_ = other;
        return;
    }
    Blocks joined;
    joined.reserve(greater(foreign_->size(), other->size()));
    for (auto a = foreign_->begin(), b = other->begin(); a != foreign_->end() || b != other->end();) {
        const bool from_a = b == other->end() || (a != foreign_->end() && a->first <= b->first);
        joined.push_back(from_a ? *a++ : *b++);
        if (b != other->end() && b->first == joined.back().first) joined.back().second.join(b++->second);
    }
    // Keeping an existing list where it says the same lets later joins stop at comparing pointers.
    const auto same = [&](const Blocks& blocks) {
        return blocks.size() == joined.size() &&
               !std::memcmp(blocks.data(), joined.data(), joined.size() * sizeof joined[0]);
    };
    if (same(*other)) foreign_ = other;
    else if (!same(*foreign_)) foreign_ = std::make_shared<const Blocks>(std::move(joined));
}

void Shadow::resize(uint64_t bytes, uint32_t cell_bytes) {
    shift_ = __builtin_ctz(cell_bytes);
    cells_ = ceil_div(bytes, cell_bytes);
}

uint32_t Shadow::mask(uint64_t cell, uint64_t begin, uint64_t end) const {
    const uint64_t start = cell << shift_, unit = 1 << (shift_ - 5);
    const uint64_t first = (greater(begin, start) - start) >> (shift_ - 5);
    const uint64_t last = (lesser(end - start, 32 * unit) + unit - 1) >> (shift_ - 5);
    return uint32_t((1ull << last) - (1ull << first));
}

// Sets only the call and the address of `found`.
bool Shadow::conflict_in_cell(const History& history, uint64_t cell, uint32_t parts, uint32_t complete,
                              Conflict& found) const {
    for (; parts; parts &= parts - 1) {
        const int bit = __builtin_ctz(parts);
        const uint64_t part = cell * 32 + bit;
        if (history.masks[cell] >> bit & 1) found.call = history.calls[cell];
        else if (history.has_earlier && history.earlier[part].epoch > complete) found.call = history.earlier[part].call;
        else continue;
        found.address = part << (shift_ - 5);
        return true;
    }
    return false;
}

void Shadow::keep_earlier(History& history, uint64_t cell, uint32_t parts) const {
    history.earlier.resize(cells_ * 32);
    history.has_earlier = true;
    for (; parts; parts &= parts - 1)
        history.earlier[cell * 32 + __builtin_ctz(parts)] = {history.epochs[cell], history.calls[cell]};
}

constexpr uint64_t kNowhere = ~uint64_t(0);

// The first byte of the access that lies in the range.
static uint64_t first_within(const Access& access, uint64_t begin, uint64_t end) {
    if (access.end() <= begin || end <= access.address) return kNowhere;
    const uint64_t first_end = access.address + access.bytes;
    const uint64_t run = begin < first_end ? 0 : (begin - first_end) / access.stride + 1;
    const uint64_t met = greater(access.address + run * access.stride, begin);
    return met < end ? met : kNowhere;
}

bool Shadow::find_conflict(const Access& access, int user, const uint32_t* known, Conflict& found) const {
    for (int other = 0; other < kUsers; ++other) {
        for (int wrote = !access.writes; wrote < 2; ++wrote) {
            const History& history = histories_[other][wrote];
            if (history.latest <= known[other] || (other == PIPE_S && user == PIPE_S)) continue;
            const uint32_t *epochs = history.epochs.data(), complete = known[other];
            for (int i = 0; i < history.stretch_count; ++i) {
                const History::Stretch& stretch = history.stretches[i];
                const uint64_t met =
                    stretch.epoch > complete ? first_within(access, stretch.begin, stretch.end) : kNowhere;
                if (met != kNowhere) return found = {other, bool(wrote), stretch.call, met}, true;
            }
            if (history.latest_in_cells <= complete) continue;
            for (uint64_t run = 0, begin = access.address; run < access.count; ++run, begin += access.stride) {
                const uint64_t end = begin + access.bytes, first = begin >> shift_, last = (end - 1) >> shift_;
                uint32_t newest = 0;
                for (uint64_t cell = first; cell <= last; ++cell) newest = greater(newest, epochs[cell]);
                for (uint64_t cell = first; newest > complete && cell <= last; ++cell) {
                    if (epochs[cell] <= complete ||
                        !conflict_in_cell(history, cell, mask(cell, begin, end), complete, found))
                        continue;
                    found.user = other;
                    found.wrote = wrote;
                    return true;
                }
            }
        }
    }
    return false;
}

void Shadow::note(const Access& access, int user, uint32_t epoch, uint32_t call) {
    History& history = histories_[user][access.writes];
    history.latest = epoch;
    const uint64_t begin = access.address, end = access.end();
    const bool is_stretch =
        access.count == 1 && access.bytes >> shift_ >= kLeastStretchCells && !((begin | end) & ((1 << shift_) - 1));
    int kept = 0;
    for (int i = 0; i < history.stretch_count; ++i) {
        const History::Stretch old = history.stretches[i];
        if (is_stretch && begin <= old.begin && old.end <= end) continue;
        const bool has_room = !is_stretch || kept < kStretches - 1;
        if (has_room && (end <= old.begin || old.end <= begin)) history.stretches[kept++] = old;
        else
            note_in_cells(history, {old.begin, old.end - old.begin, 1, 0, 0, access.space, false, false}, old.epoch,
                          old.call);
    }
    if (is_stretch) history.stretches[kept++] = {uint32_t(begin), uint32_t(end), epoch, call};
    else note_in_cells(history, access, epoch, call);
    history.stretch_count = kept;
}

void Shadow::note_in_cells(History& history, const Access& access, uint32_t epoch, uint32_t call) const {
    if (history.epochs.empty()) history.epochs = history.masks = history.calls = std::vector<uint32_t>(cells_);
    history.latest_in_cells = greater(history.latest_in_cells, epoch);
    uint32_t *epochs = history.epochs.data(), *masks = history.masks.data(), *calls = history.calls.data();
    const auto note_part = [&](uint64_t cell, uint64_t begin, uint64_t end) {
        const uint32_t parts = mask(cell, begin, end), others = epochs[cell] ? masks[cell] & ~parts : 0;
        if (others && epochs[cell] != epoch) keep_earlier(history, cell, others);
        masks[cell] = epochs[cell] == epoch ? others | parts : parts;
        epochs[cell] = epoch, calls[cell] = call;
    };
    for (uint64_t run = 0, begin = access.address; run < access.count; ++run, begin += access.stride) {
        const uint64_t end = begin + access.bytes, first = (begin + (1 << shift_) - 1) >> shift_, last = end >> shift_;
        if (first << shift_ != begin) note_part(first - 1, begin, end);
        if (last << shift_ != end) note_part(last, begin, end);
        for (uint64_t cell = first; cell < last; ++cell) epochs[cell] = epoch, masks[cell] = ~0u, calls[cell] = call;
    }
}

void Shadow::clear(uint64_t bytes) {
    for (auto& of_pipe : histories_) {
        for (History& history : of_pipe) {
            const uint64_t cells = ceil_div(bytes, 1 << shift_);
            if (history.latest_in_cells) std::fill_n(history.epochs.begin(), cells, 0);
            if (history.has_earlier) std::fill_n(history.earlier.begin(), cells * 32, History::Part{});
            history.has_earlier = false;
            history.latest = history.latest_in_cells = history.stretch_count = 0;
        }
    }
}

}  // namespace tw
