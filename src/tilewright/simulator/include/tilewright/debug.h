// Printing and assertions inside a kernel.
#pragma once

#include "tensor.h"

namespace tw {

template <class T>
Printable printable(T* value) {
    return {Printable::Pointer, reinterpret_cast<uint64_t>(value)};
}
template <class T>
Printable printable(T value) {
    if constexpr (type_of<T> >= Type::F16) return {Printable::Real, to_bits(double(value))};
    else return {Printable::Integer, uint64_t(value)};
}
template <class T>
Printable printable(Element<T> value) {
    return printable(T(value));
}

}  // namespace tw

namespace AscendC {

template <class... Values>
void printf(const char* format, Values... values) {
    const tw::Printable list[] = {tw::printable(values)..., {}};
    tw::print(format, list, sizeof...(values));
}
template <class... Values>
void PRINTF(const char* format, Values... values) {
    AscendC::printf(format, values...);
}

template <class Tensor>
void DumpTensor(const Tensor& tensor, uint32_t label, uint32_t count, const ShapeInfo& shape = {}, TW_SITE) {
    tw::dump({"DumpTensor", site}, tensor.ref(), label, count, shape.shapeDim ? shape.shape[shape.shapeDim - 1] : 0);
}
template <class Tensor>
void DumpAccChkPoint(const Tensor& tensor, uint32_t label, uint32_t offset, uint32_t count, TW_SITE) {
    DumpTensor(tensor[offset], label, count, {}, site);
}

inline void Trap(TW_SITE) { tw::reject({"Trap", site}, "illegal-instruction", "the kernel stopped itself"); }

}  // namespace AscendC

#define ascendc_assert(condition, ...)                                                                           \
    do {                                                                                                         \
        if (!(condition)) {                                                                                      \
            ::AscendC::printf("" __VA_ARGS__);                                                                   \
            ::tw::reject({"ascendc_assert", ::tw::Site::here()}, "illegal-instruction", #condition " is false"); \
        }                                                                                                        \
    } while (false)
#ifndef assert
#define assert(...) ascendc_assert(__VA_ARGS__)
#endif
