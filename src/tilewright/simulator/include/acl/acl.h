// The part of the ACL runtime that host programs use. Device memory is host memory whose extent the simulator knows,
// and all work is done by the time that a call returns, so streams and events have nothing to order.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

typedef int aclError;
typedef void* aclrtStream;
typedef void* aclrtContext;
typedef void* aclrtEvent;
typedef uint16_t aclFloat16;

enum {
    ACL_SUCCESS = 0,
    ACL_ERROR_NONE = 0,
    ACL_ERROR_INVALID_PARAM = 100000,
    ACL_ERROR_BAD_ALLOC = 200000,
    ACL_ERROR_RT_AICORE_EXCEPTION = 507015
};
enum { ACL_EVENT_SYNC = 1 };
typedef enum { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY } aclrtMemMallocPolicy;
typedef enum {
    ACL_MEMCPY_HOST_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_DEVICE_TO_DEVICE
} aclrtMemcpyKind;
typedef enum { ACL_RT_THREAD_LEVEL } aclrtLastErrLevel;

// The core's symbols have names of their own, so that they cannot be confused with a real runtime in the same process.
#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
aclError tw_device_allocate(void** pointer, size_t bytes);
aclError tw_device_free(void* pointer);
aclError tw_device_copy(void* dst, size_t room, const void* src, size_t bytes);
aclError tw_device_set(void* dst, size_t room, int value, size_t bytes);
aclError tw_device_status(void);
float tw_half_to_float(aclFloat16 bits);
aclFloat16 tw_float_to_half(float value);
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

static inline aclError tw_new_handle(void** handle) {
    if (handle) *handle = handle;
    return handle ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

static inline float aclFloat16ToFloat(aclFloat16 bits) { return tw_half_to_float(bits); }
static inline aclFloat16 aclFloatToFloat16(float value) { return tw_float_to_half(value); }

static inline aclError aclInit(const char* config) { return ACL_SUCCESS; }
static inline aclError aclFinalize(void) { return ACL_SUCCESS; }
static inline aclError aclrtSetDevice(int32_t device) { return ACL_SUCCESS; }
static inline aclError aclrtResetDevice(int32_t device) { return ACL_SUCCESS; }
static inline aclError aclrtCreateContext(aclrtContext* context, int32_t device) { return tw_new_handle(context); }
static inline aclError aclrtDestroyContext(aclrtContext context) { return ACL_SUCCESS; }
static inline aclError aclrtCreateStream(aclrtStream* stream) { return tw_new_handle(stream); }
static inline aclError aclrtDestroyStream(aclrtStream stream) { return ACL_SUCCESS; }
static inline aclError aclrtGetHardwareSyncAddr(void** address) { return tw_new_handle(address); }
static inline aclError aclrtCreateEvent(aclrtEvent* event) { return tw_new_handle(event); }
static inline aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flag) { return tw_new_handle(event); }
static inline aclError aclrtDestroyEvent(aclrtEvent event) { return ACL_SUCCESS; }
static inline aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) { return ACL_SUCCESS; }
static inline aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) { return ACL_SUCCESS; }
static inline aclError aclrtSynchronizeStream(aclrtStream stream) { return tw_device_status(); }
static inline aclError aclrtSynchronizeDevice(void) { return tw_device_status(); }
static inline aclError aclrtGetLastError(aclrtLastErrLevel level) { return tw_device_status(); }
static inline const char* aclGetRecentErrMsg(void) { return NULL; }

static inline aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy policy) {
    return tw_device_allocate(pointer, bytes);
}
static inline aclError aclrtFree(void* pointer) { return tw_device_free(pointer); }
static inline aclError aclrtMallocHost(void** pointer, size_t bytes) {
    if (!pointer || !bytes) return ACL_ERROR_INVALID_PARAM;
    return (*pointer = __builtin_calloc(bytes, 1)) ? ACL_SUCCESS : ACL_ERROR_BAD_ALLOC;
}
static inline aclError aclrtFreeHost(void* pointer) {
    __builtin_free(pointer);
    return ACL_SUCCESS;
}
static inline aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind) {
    return tw_device_copy(dst, room, src, bytes);
}
static inline aclError aclrtMemcpyAsync(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind,
                                        aclrtStream stream) {
    return tw_device_copy(dst, room, src, bytes);
}
static inline aclError aclrtMemset(void* dst, size_t room, int32_t value, size_t bytes) {
    return tw_device_set(dst, room, value, bytes);
}
static inline aclError aclrtMemsetAsync(void* dst, size_t room, int32_t value, size_t bytes, aclrtStream stream) {
    return tw_device_set(dst, room, value, bytes);
}
