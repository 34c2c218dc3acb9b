// Sorting. A sorted element is 8 bytes: its score, and then its index.
#pragma once

#include "movement.h"
#include "sync.h"
#include "vector.h"

namespace AscendC {

template <class T>
struct MrgSortSrcList {
    LocalTensor<T> src1, src2, src3, src4;

    MrgSortSrcList() = default;
    MrgSortSrcList(const LocalTensor<T>& a, const LocalTensor<T>& b, const LocalTensor<T>& c, const LocalTensor<T>& d)
        : src1(a), src2(b), src3(c), src4(d) {}
};
template <class T>
void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices,
            int32_t repeats, TW_SITE) {
    tw::sort32({"Sort32", site}, dst.ref(), scores.ref(), indices.ref(), repeats);
}
template <class T>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const MrgSort4Info& params, TW_SITE) {
    const tw::Ref lists[] = {src.src1.ref(), src.src2.ref(), src.src3.ref(), src.src4.ref()};
    tw::merge_sort({"MrgSort", site}, dst.ref(), lists, params);
}
inline void GetMrgSortResult(uint16_t& first, uint16_t& second, uint16_t& third, uint16_t& fourth, TW_SITE) {
    const uint64_t taken = tw::vector_result({"GetMrgSortResult", site}, tw::Result::Merged);
    first = taken, second = taken >> 16, third = taken >> 32, fourth = taken >> 48;
}

template <class T, bool isExhaustedSuspension = false>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const uint16_t lengths[4], uint32_t taken[4],
             uint16_t valid, int32_t repeats, TW_SITE) {
    MrgSort(dst, src, {lengths, isExhaustedSuspension, valid, uint8_t(repeats)}, site);
    const uint64_t counts = isExhaustedSuspension ? tw::vector_result({"MrgSort", site}, tw::Result::Merged) : 0;
    for (int i = 0; isExhaustedSuspension && i < 4; ++i) taken[i] = uint16_t(counts >> 16 * i);
}

template <class T>
constexpr uint32_t GetSortLen(uint32_t count) {
    return count * 8 / sizeof(T);
}
template <class T>
constexpr uint32_t GetSortOffset(uint32_t count) {
    return GetSortLen<T>(count);
}

// On this architecture scores need no packing before a sort.
template <class T>
void Concat(LocalTensor<T>& packed, const LocalTensor<T>& scores, const LocalTensor<T>&, int32_t) {
    packed = scores;
}

template <class T, bool isFullSort>
void Sort(const LocalTensor<T>& dst, const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices,
          const LocalTensor<T>& scratch, int32_t repeats, TW_SITE) {
    Sort32(dst, scores, indices, repeats, site);
    const uint32_t count = 32 * repeats;
    for (uint32_t run = 32; isFullSort && run < count; run *= 4) {
        PipeBarrier<PIPE_V>(site);
        DataCopy(scratch, dst, GetSortLen<T>(count), site);
        PipeBarrier<PIPE_V>(site);
        for (uint32_t first = 0; first < count; first += 4 * run) {
            const auto start = [&](uint32_t list) { return Std::min(first + list * run, count); };
            const auto at = [&](uint32_t list) { return scratch[GetSortOffset<T>(start(list))]; };
            uint16_t lengths[4];
            for (uint32_t list = 0; list < 4; ++list) lengths[list] = start(list + 1) - start(list);
            MrgSort(dst[GetSortOffset<T>(first)], {at(0), at(1), at(2), at(3)}, {lengths, false, 15, 1}, site);
        }
    }
}

template <class T>
void Extract(const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices, const LocalTensor<T>& sorted,
             int32_t repeats, TW_SITE) {
    const GatherMaskParams params(1, repeats, 8, 0);
    uint64_t kept;
    GatherMask(scores, sorted, sizeof(T) == 2 ? 3 : 1, false, 0, params, kept, site);
    PipeBarrier<PIPE_V>(site);
    GatherMask(indices, sorted.template ReinterpretCast<uint32_t>(), 2, false, 0, params, kept, site);
}

}  // namespace AscendC
