// Many programs include this header, and open its namespace, without using the high-level Matmul. The simulator does
// not have that class, so a program that does use it fails by its name.
#pragma once

#include "kernel_operator.h"
#include "kernel_tiling/kernel_tiling.h"
#include "tilewright/standard.h"

namespace AscendC {
template <class T>
constexpr T CeilAlign(T value, T unit) {
    return Std::ceil_align(value, unit);
}
constexpr uint16_t CeilAlign(uint16_t value, uint16_t unit) { return Std::ceil_align(value, unit); }
}  // namespace AscendC
namespace matmul = AscendC;

enum class CubeFormat { ND, NZ, ZN, ZZ, NN, ND_ALIGN, SCALAR, VECTOR, ROW_MAJOR = ND, COLUMN_MAJOR = 8 };
