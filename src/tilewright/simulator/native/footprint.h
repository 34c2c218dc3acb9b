// The bytes that a whole launch or copy touches, by which work on different streams is compared.
#pragma once

#include <algorithm>

#include "history.h"

namespace tw {

class Footprint {
public:
    bool wanted = true;  // if not, whoever fills it may leave it empty

    // Flags are left out, since they are how running kernels synchronise.
    void add(Use use, uint64_t address, uint64_t bytes) {
        if (use >= kFlagRead || !bytes) return;
        std::vector<Range>& ranges = ranges_[use];
        if (!ranges.empty() && ranges.back().second == address) ranges.back().second += bytes;
        else ranges.emplace_back(address, address + bytes);
    }

    // Sorts and merges the ranges, which the comparisons need.
    void normalise() {
        for (std::vector<Range>& ranges : ranges_) {
            std::sort(ranges.begin(), ranges.end());
            std::vector<Range> merged;
            for (const Range& range : ranges) {
                if (merged.empty() || merged.back().second < range.first) merged.push_back(range);
                else merged.back().second = greater(merged.back().second, range.second);
            }
            ranges = std::move(merged);
        }
    }

    // An address at which the two would race if nothing ordered them, or 0.
    uint64_t first_clash(const Footprint& other) const {
        for (int own = 0; own < kFlagRead; ++own) {
            for (int theirs = 0; theirs < kFlagRead; ++theirs) {
                if (!clash(Use(own), Use(theirs))) continue;
                if (const uint64_t address = first_shared(ranges_[own], other.ranges_[theirs])) return address;
            }
        }
        return 0;
    }

    bool operator==(const Footprint& other) const { return std::equal(ranges_, ranges_ + kFlagRead, other.ranges_); }

private:
    using Range = std::pair<uint64_t, uint64_t>;

    static uint64_t first_shared(const std::vector<Range>& some, const std::vector<Range>& others) {
        for (auto a = some.begin(), b = others.begin(); a != some.end() && b != others.end();) {
            if (a->second <= b->first) ++a;
            else if (b->second <= a->first) ++b;
            else return greater(a->first, b->first);
        }
        return 0;
    }

    std::vector<Range> ranges_[kFlagRead];  // by Use
};

}  // namespace tw
