// The element-wise calls of the high-level API, as sequences of basic calls.
#pragma once

#include "framework.h"
#include "vector.h"
#if __NPU_ARCH__ == 3510
#include "vector_3510.h"
#endif

namespace tw {

// Runs each step once the Vector unit has finished the one before.
template <class... Steps>
void in_order(Site site, Steps... steps) {
    ((AscendC::PipeBarrier<PIPE_V>(site), steps()), ...);
    AscendC::PipeBarrier<PIPE_V>(site);
}

inline AscendC::LocalTensor<uint8_t> temporary(Site site) {
    AscendC::LocalTensor<uint8_t> scratch;
    AscendC::PopStackBuffer<uint8_t, AscendC::TPosition::LCM>(scratch, site);
    return scratch;
}

// dst = 1 + exp(-src)
template <class T>
void logistic_denominator(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src, int32_t count,
                          Site site) {
    in_order(
        site, [&] { Muls(dst, src, T(-1), count, site); }, [&] { Exp(dst, dst, count, site); },
        [&] { Adds(dst, dst, T(1), count, site); });
}

}  // namespace tw

namespace AscendC {

template <class T, bool isReuseSource = false>
void Silu(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count, TW_SITE) {
    if (dst.ref().address == src.ref().address)
        tw::reject({"Silu", site}, "illegal-instruction", "the result may not overlap the source");
    tw::logistic_denominator(dst, src, count, site);
    Div(dst, src, dst, count, site);
    PipeBarrier<PIPE_V>(site);
}

template <class T, bool isReuseSource = false>
void Sigmoid(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch, uint32_t count,
             TW_SITE) {
    const uint32_t room = scratch.GetSize() / ONE_BLK_SIZE * ONE_BLK_SIZE / sizeof(T), step = Std::min(room, count);
    if (!room) tw::reject({"Sigmoid", site}, "out-of-bounds", "its temporary has less than 32 bytes");
    const LocalTensor<T> ones = scratch.ReinterpretCast<T>();
    tw::logistic_denominator(dst, src, count, site);
    tw::in_order(site, [&] { Duplicate(ones, T(1), step, site); });
    for (uint32_t done = 0; done < count; done += step)
        Div(dst[done], ones, dst[done], Std::min(step, count - done), site);
    PipeBarrier<PIPE_V>(site);
}
template <class T, bool isReuseSource = false>
void Sigmoid(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& scratch, TW_SITE) {
    Sigmoid(dst, src, scratch, src.GetSize(), site);
}
template <class T, bool isReuseSource = false>
void Sigmoid(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count, TW_SITE) {
    Sigmoid(dst, src, tw::temporary(site), count, site);
}
template <class T, bool isReuseSource = false>
void Sigmoid(const LocalTensor<T>& dst, const LocalTensor<T>& src, TW_SITE) {
    Sigmoid(dst, src, src.GetSize(), site);
}

template <class T, bool isReuseSource = false>
void Log(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count, TW_SITE) {
    Ln(dst, src, count, site);
}
template <class T, bool isReuseSource = false>
void Log(const LocalTensor<T>& dst, const LocalTensor<T>& src, TW_SITE) {
    Ln(dst, src, src.GetSize(), site);
}

template <class T>
void Arange(const LocalTensor<T>& dst, T first, T step, int32_t count, TW_SITE) {
    tw::in_order(
        site, [&] { CreateVecIndex(dst, T(0), count, site); }, [&] { Muls(dst, dst, step, count, site); },
        [&] { Adds(dst, dst, first, count, site); });
}
template <class T>
void ArithProgression(const LocalTensor<T>& dst, T first, T step, int32_t count, TW_SITE) {
    Arange(dst, first, step, count, site);
}

}  // namespace AscendC
