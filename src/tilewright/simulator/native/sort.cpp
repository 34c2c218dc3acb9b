// Sorting by score, largest first. A sorted element is 8 bytes: its score, and then its index.
#include "numeric.h"

namespace tw {
namespace {

constexpr uint64_t kElement = 8;

// An integer key that sorts as the score does, with NaN as the largest.
int64_t rank(Type type, const uint8_t* score) {
    const float value = type == Type::F16 ? float(load<half>(score)) : load<float>(score);
    const int32_t magnitude = bit_cast<int32_t>(value) & INT32_MAX;
    return value != value ? INT32_MAX : value < 0 ? -magnitude : magnitude;
}

}  // namespace

void sort32(Call call, Ref dst, Ref scores, Ref indices, int32_t repeats) {
    Core& core = begin(call);
    if (core.is_cube) return;
    require_type(core, "src0", scores.type, kFloats);
    require_place(core, "dst", dst, Space::UB, kBlock);
    require_place(core, "src0", scores, Space::UB, kBlock);
    require_place(core, "src1", indices, Space::UB, kBlock);
    require_range(core, "repeatTime", repeats, 0, 255);
    if (!repeats) return;
    const uint64_t width = size_of(scores.type), count = 32 * repeats;
    Record& record = describe(core, Kind::Sort, PIPE_V, scores.type, repeats, 32);
    record.writes(dst, 0, count * kElement);
    record.reads(scores, 0, count * width);
    record.reads(indices, 0, count * 4);
    issue(core, [=](Core& core, Plane plane) {
        for (uint64_t first = 0; first < count; first += 32) {
            int64_t ranks[32];
            uint8_t sorted[32 * kElement] = {};
            for (int i = 0; i < 32; ++i) ranks[i] = rank(scores.type, core.data(scores) + (first + i) * width) * 32 - i;
            for (int i = 0; i < 32; ++i) {
                uint64_t place = 0;
                for (int other = 0; other < 32; ++other) place += ranks[other] > ranks[i];
                std::memcpy(sorted + place * kElement, core.at(plane, scores) + (first + i) * width, width);
                std::memcpy(sorted + place * kElement + 4, core.at(plane, indices) + (first + i) * 4, 4);
            }
            // One undefined score makes the whole order undefined.
            const uint8_t taint = plane == Plane::Taint ? worst(core.at(plane, scores) + first * width, 32 * width) : 0;
            if (taint) std::memset(sorted, taint, sizeof sorted);
            std::memcpy(core.at(plane, dst) + first * kElement, sorted, sizeof sorted);
        }
    });
}

void merge_sort(Call call, Ref dst, const Ref* given, const AscendC::MrgSort4Info& params) {
    Core& core = begin(call);
    if (core.is_cube || !params.repeatTimes) return;
    require_type(core, "dst", dst.type, kFloats);
    require_place(core, "dst", dst, Space::UB, kBlock);
    if (params.validBit != 3 && params.validBit != 7 && params.validBit != 15)
        refuse(core, "validBit is %u, but must be 3, 7 or 15", params.validBit);
    const int count = __builtin_popcount(params.validBit);
    const bool stops = params.ifExhaustedSuspension;
    const uint64_t repeats = count == 4 && !stops ? params.repeatTimes : 1;
    Ref lists[4];
    uint64_t lengths[4] = {}, total = 0;
    for (int i = 0; i < count; ++i) {
        require_range(core, "a list's length", params.elementLengths[i], 0, 4095);
        require_place(core, "a source list", given[i], Space::UB, kElement);
        lists[i] = given[i], total += lengths[i] = params.elementLengths[i];
    }
    if (!total) return;
    Record& record = describe(core, Kind::Sort, PIPE_V, dst.type, repeats, total);
    record.writes(dst, 0, repeats * total * kElement);
    for (int i = 0; i < count; ++i) {
        record.reads(lists[i], 0, lengths[i] * kElement, repeats, total * kElement);
        const uint64_t end = lists[i].address + ((repeats - 1) * total + lengths[i]) * kElement;
        if (lengths[i] && lists[i].address < record.accesses[0].end() && dst.address < end)
            refuse(core, "dst overlaps source list %d", i + 1);
    }
    record.spreads = stops;
    issue(core, [=](Core& core, Plane plane) {
        uint64_t taken[4] = {};
        for (uint64_t start = 0; start < repeats * total; start += total) {
            std::memset(taken, 0, sizeof taken);
            for (uint64_t done = 0; done < total; ++done) {
                int best = -1;
                int64_t highest = INT64_MIN;
                for (int i = 0; i < count; ++i) {
                    const int64_t own = taken[i] < lengths[i]
                                            ? rank(dst.type, core.data(lists[i]) + (start + taken[i]) * kElement)
                                            : INT64_MIN;
                    if (own > highest) best = i, highest = own;
                }
                move(core, plane, dst, (start + done) * kElement, lists[best], (start + taken[best]) * kElement,
                     kElement);
                if (++taken[best] == lengths[best] && stops) break;
            }
        }
        core.results.merged = taken[0] | taken[1] << 16 | taken[2] << 32 | taken[3] << 48;
    });
}

}  // namespace tw
