// @name@, compiled by Tilewright for @chip@.
// Built for @target@.
// Any thread may call it. Tensors are dense and row-major, and those that are written may not overlap others.
@notes@
#ifndef @guard@
#define @guard@

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void* aclrtStream;

void call(@parameters@);

#ifdef __cplusplus
}
#endif

#endif
