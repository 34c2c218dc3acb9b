#include "history.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace tw {

Touch::Touch(CoreState& core, bool writes) : call(core.number(core.running->call)), block(core.block) {
    const Record& record = *core.running;
    const bool is_flag = record.pipe == PIPE_S && record.mode;
    const int own = record.pipe != PIPE_S ? int(record.pipe) : writes && !is_flag ? kCacheLane : kProgramLane;
    core.program_lane_used |= own == kProgramLane;
    lane = core.first_lane + own;
    epoch = core.epochs[own];
    use = is_flag ? Use(kFlagRead + writes) : writes ? Use(kWrite + int(record.atomic)) : kRead;
}

bool History::List::has_rival_of(Use use) const {
    for (int held = 0; uses >> held; ++held) {
        if (uses >> held & 1 && clash(Use(held), use)) return true;
    }
    return false;
}

// Drops each access that a later one from the same source covers, as far as one pass over the sorted list finds them.
void History::List::compact() {
    const auto key = [](const Touch& t) { return std::make_tuple(t.source(), t.begin, ~t.end, ~t.epoch); };
    std::sort(touches.begin(), touches.end(), [&](const Touch& a, const Touch& b) { return key(a) < key(b); });
    size_t kept = 0;
    for (const Touch& touch : touches) {
        const Touch* last = kept ? &touches[kept - 1] : nullptr;
        const bool covered =
            last && last->source() == touch.source() && touch.end <= last->end && touch.epoch <= last->epoch;
        if (!covered) touches[kept++] = touch;
    }
    touches.erase(touches.begin() + kept, touches.end());
    compact_at = greater<uint32_t>(2 * kept, kRecent);
}

void History::add(const Touch& touch, const CoreState* core) {
    // Whatever would race with an access that this one covers and follows races with this one too.
    const auto superseded = [&](const Touch& other) {
        if (other.begin < touch.begin || touch.end < other.end) return false;
        if (other.source() == touch.source()) return other.epoch <= touch.epoch;
        return touch.use == kWrite && other.before(*core);
    };
    const auto adjoins = [&](const Touch& other) {
        return other.begin <= touch.end && touch.begin <= other.end && other.epoch == touch.epoch &&
               other.call == touch.call && other.source() == touch.source();
    };
    if (touch.use == kWrite) {
        for (List& list : lists_)
            list.touches.erase(std::remove_if(list.touches.begin(), list.touches.end(), superseded),
                               list.touches.end());
    }

    // Only the latest entries are searched here. `compact` deals with the rest, each time that the list doubles.
    List& list = list_for(touch.use);
    std::vector<Touch>& touches = list.touches;
    const size_t recent = touches.size() - lesser(touches.size(), kRecent);
    if (touch.use != kWrite)
        touches.erase(std::remove_if(touches.begin() + recent, touches.end(), superseded), touches.end());
    if (const auto at = std::find_if(touches.begin() + recent, touches.end(), adjoins); at != touches.end()) {
        at->begin = lesser(at->begin, touch.begin);
        at->end = greater(at->end, touch.end);
        return;
    }
    touches.push_back(touch);
    list.uses |= 1 << touch.use;
    if (touches.size() < list.compact_at) return;
    list.compact();
    grown_ = true;
}

void History::divide_if_crowded(int shift) {
    grown_ = false;
    const int inner = shift_of_cells(shift);
    size_t small = 0, all = 0;
    for (const List& list : lists_) {
        all += list.touches.size();
        for (const Touch& touch : list.touches) small += touch.end - touch.begin <= 1u << inner;
    }
    if (inner >= shift || small < kRecent || 2 * small < all) return;

    cells_.reset(new History[1 << (shift - inner)]);
    for (List& list : lists_) {
        for (Touch touch : std::exchange(list, {}).touches) {
            each_cell(shift, touch.begin, touch.end, [&](History& cell, uint32_t begin, uint32_t end) {
                touch.begin = begin;
                touch.end = end;
                cell.list_for(touch.use).touches.push_back(touch);
                cell.list_for(touch.use).uses |= 1 << touch.use;
            });
        }
    }
}

void History::publish(CoreState& core, uint32_t begin, uint32_t end) {
    std::vector<Touch>& touches = list_for(kWrite).touches;
    for (size_t i = 0; i < touches.size(); ++i) {
        const Touch dirty = touches[i];
        if (!dirty.on(core) || dirty.role() != kCacheLane || dirty.end <= begin || end <= dirty.begin) continue;
        Touch &clean = touches[i], left = dirty, right = dirty;
        clean.begin = left.end = greater(dirty.begin, begin);
        clean.end = right.begin = lesser(dirty.end, end);
        clean.lane = core.first_lane + kProgramLane;
        clean.epoch = core.epochs[kProgramLane];
        core.program_lane_used = true;
        if (left.begin < left.end) touches.push_back(left);
        if (right.begin < right.end) touches.push_back(right);
    }
}

void ReadLog::add(const Read& read) {
    Read* last = reads_.empty() ? nullptr : &reads_.back();
    const bool continues = last && last->count == 1 && read.count == 1 && read.address - last->address <= last->bytes &&
                           !std::memcmp(&last->touch, &read.touch, sizeof read.touch);
    if (continues) {
        last->bytes = greater(last->bytes, read.address + read.bytes - last->address);
        return;
    }
    reads_.push_back(read);
    if (reads_.size() < compact_at_) return;

    // Of one lane's reads of the same bytes, the latest stands for all.
    const auto key = [](const Read& r) {
        return std::make_tuple(r.touch.source(), r.address, r.bytes, r.count, r.stride);
    };
    std::sort(reads_.begin(), reads_.end(), [&](const Read& a, const Read& b) {
        return key(a) != key(b) ? key(a) < key(b) : a.touch.epoch > b.touch.epoch;
    });
    const auto same = [&](const Read& a, const Read& b) { return key(a) == key(b); };
    reads_.erase(std::unique(reads_.begin(), reads_.end(), same), reads_.end());
    compact_at_ = greater(2 * reads_.size(), kFirstCompaction);
}

std::vector<ReadLog::Read> ReadLog::take() {
    compact_at_ = kFirstCompaction;
    return std::exchange(reads_, {});
}

}  // namespace tw
