// add, compiled by Tilewright for Ascend910B3.
// Built for CANN: it takes device pointers, and queues its work on `stream`.
// Any thread may call it. Tensors are dense and row-major, and those that are written may not overlap others.
//   x: float32[N], read
//   y: float32[N], read
//   z: float32[N], written
//   N: a size in the shapes above
#ifndef TILEWRIGHT_ADD_H
#define TILEWRIGHT_ADD_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void* aclrtStream;

void call(uint8_t* x, uint8_t* y, uint8_t* z, int64_t N, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
