// The part of the ACL runtime that host programs use. Device memory is host memory whose extent the simulator knows.
// Streams are asynchronous: queued work runs no sooner than the host waits for it.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

typedef int aclError;
typedef void* aclrtStream;
typedef void* aclrtContext;
typedef void* aclrtEvent;
typedef void* aclmdlRI;
typedef uint16_t aclFloat16;
typedef void (*aclrtHostFunc)(void* arguments);

enum {
    ACL_SUCCESS = 0,
    ACL_ERROR_NONE = 0,
    ACL_ERROR_INVALID_PARAM = 100000,
    ACL_ERROR_RT_PARAM_INVALID = 107000,
    ACL_ERROR_RT_INVALID_DEVICEID = 107001,
    ACL_ERROR_RT_STREAM_MODEL = 107005,
    ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID = 107006,
    ACL_ERROR_RT_INVALID_HANDLE = 107017,
    ACL_ERROR_RT_CAPTURE_DEPENDENCY = 107024,
    ACL_ERROR_RT_STREAM_UNJOINED = 107025,
    ACL_ERROR_RT_MODEL_CAPTURED = 107026,
    ACL_ERROR_RT_STREAM_CAPTURED = 107027,
    ACL_ERROR_RT_EVENT_CAPTURED = 107028,
    ACL_ERROR_RT_STREAM_NOT_CAPTURED = 107029,
    ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT = 107030,
    ACL_ERROR_RT_STREAM_CAPTURE_IMPLICIT = 107031,
    ACL_ERROR_RT_STREAM_CAPTURE_UNMATCHED = 107036,
    ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD = 107038,
    ACL_ERROR_BAD_ALLOC = 200000,
    ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207000,
    ACL_ERROR_RT_MEMORY_ALLOCATION = 207001,
    ACL_ERROR_RT_AICORE_EXCEPTION = 507015
};
enum { ACL_EVENT_SYNC = 1, ACL_EVENT_CAPTURE_STREAM_PROGRESS = 2, ACL_EVENT_TIME_LINE = 8 };
enum { ACL_STREAM_FAST_LAUNCH = 1, ACL_STREAM_FAST_SYNC = 2, ACL_STREAM_PERSISTENT = 4 };
enum { ACL_MODEL_STREAM_FLAG_HEAD = 0, ACL_MODEL_STREAM_FLAG_DEFAULT = 0x7fffffff };
typedef enum { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY } aclrtMemMallocPolicy;
typedef enum {
    ACL_MEMCPY_HOST_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_DEVICE_TO_DEVICE,
    ACL_MEMCPY_DEFAULT
} aclrtMemcpyKind;
typedef enum { ACL_RT_THREAD_LEVEL } aclrtLastErrLevel;
typedef enum {
    ACL_DEV_ATTR_AICORE_CORE_NUM = 101,
    ACL_DEV_ATTR_CUBE_CORE_NUM = 102,
    ACL_DEV_ATTR_VECTOR_CORE_NUM = 201,
    ACL_DEV_ATTR_NPU_ARCH = 601
} aclrtDevAttr;
typedef enum {
    ACL_RT_DEVICE_STATE_SET_PRE,
    ACL_RT_DEVICE_STATE_SET_POST,
    ACL_RT_DEVICE_STATE_RESET_PRE,
    ACL_RT_DEVICE_STATE_RESET_POST
} aclrtDeviceState;
typedef void (*aclrtDeviceStateCallback)(int32_t device, aclrtDeviceState state, void* arguments);
typedef enum { ACL_RT_DEV_RES_CUBE_CORE, ACL_RT_DEV_RES_VECTOR_CORE } aclrtDevResLimitType;
typedef enum { ACL_STREAM_STATUS_COMPLETE, ACL_STREAM_STATUS_NOT_READY } aclrtStreamStatus;
typedef enum { ACL_EVENT_RECORDED_STATUS_NOT_READY, ACL_EVENT_RECORDED_STATUS_COMPLETE } aclrtEventRecordedStatus;
typedef enum {
    ACL_MODEL_RI_CAPTURE_MODE_GLOBAL,
    ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
    ACL_MODEL_RI_CAPTURE_MODE_RELAXED
} aclmdlRICaptureMode;
typedef enum {
    ACL_MODEL_RI_CAPTURE_STATUS_NONE,
    ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE,
    ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED
} aclmdlRICaptureStatus;

// The linker sees each name with `tw_` before it, so that none is confused with a real runtime in the same process.
#define TW_QUOTE(text) #text
#define TW_SYMBOL(prefix, name) __asm__(TW_QUOTE(prefix) "tw_" #name)
#define TW_ACL(Result, name, ...) Result name(__VA_ARGS__) TW_SYMBOL(__USER_LABEL_PREFIX__, name)

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// The device.
TW_ACL(aclError, aclInit, const char* config);
TW_ACL(aclError, aclFinalize, void);
TW_ACL(aclError, aclrtSetDevice, int32_t device);
TW_ACL(aclError, aclrtResetDevice, int32_t device);
TW_ACL(aclError, aclrtRegDeviceStateCallback, const char* name, aclrtDeviceStateCallback callback, void* arguments);
TW_ACL(aclError, aclrtGetDevice, int32_t* device);
TW_ACL(aclError, aclrtGetDeviceCount, uint32_t* count);
TW_ACL(const char*, aclrtGetSocName, void);
TW_ACL(aclError, aclrtGetDeviceInfo, uint32_t device, aclrtDevAttr attribute, int64_t* value);
TW_ACL(aclError, aclrtGetDeviceResLimit, int32_t device, aclrtDevResLimitType type, uint32_t* value);
TW_ACL(aclError, aclrtGetResInCurrentThread, aclrtDevResLimitType type, uint32_t* value);
TW_ACL(aclError, aclrtCreateContext, aclrtContext* context, int32_t device);
TW_ACL(aclError, aclrtGetCurrentContext, aclrtContext* context);
TW_ACL(aclError, aclrtSetCurrentContext, aclrtContext context);
TW_ACL(aclError, aclrtDestroyContext, aclrtContext context);
TW_ACL(aclError, aclrtGetHardwareSyncAddr, void** address);
TW_ACL(aclError, aclrtSynchronizeDevice, void);
TW_ACL(aclError, aclrtGetLastError, aclrtLastErrLevel level);
TW_ACL(aclError, aclrtPeekAtLastError, aclrtLastErrLevel level);
TW_ACL(const char*, aclGetRecentErrMsg, void);
TW_ACL(float, aclFloat16ToFloat, aclFloat16 bits);
TW_ACL(aclFloat16, aclFloatToFloat16, float value);

// Memory. The calls without a stream take effect at once, and wait for no stream.
TW_ACL(aclError, aclrtMalloc, void** pointer, size_t bytes, aclrtMemMallocPolicy policy);
TW_ACL(aclError, aclrtFree, void* pointer);
TW_ACL(aclError, aclrtMallocHost, void** pointer, size_t bytes);
TW_ACL(aclError, aclrtFreeHost, void* pointer);
TW_ACL(aclError, aclrtMemcpy, void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind);
TW_ACL(aclError, aclrtMemcpyAsync, void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind,
       aclrtStream stream);
TW_ACL(aclError, aclrtMemset, void* dst, size_t room, int32_t value, size_t bytes);
TW_ACL(aclError, aclrtMemsetAsync, void* dst, size_t room, int32_t value, size_t bytes, aclrtStream stream);

// Streams and events.
TW_ACL(aclError, aclrtCreateStream, aclrtStream* stream);
TW_ACL(aclError, aclrtCreateStreamWithConfig, aclrtStream* stream, uint32_t priority, uint32_t flags);
TW_ACL(aclError, aclrtDestroyStream, aclrtStream stream);
TW_ACL(aclError, aclrtSynchronizeStream, aclrtStream stream);
TW_ACL(aclError, aclrtSynchronizeStreamWithTimeout, aclrtStream stream, int32_t timeout);
TW_ACL(aclError, aclrtStreamQuery, aclrtStream stream, aclrtStreamStatus* status);
TW_ACL(aclError, aclrtStreamGetId, aclrtStream stream, int32_t* id);
TW_ACL(aclError, aclrtLaunchHostFunc, aclrtStream stream, aclrtHostFunc function, void* arguments);
TW_ACL(aclError, aclrtCreateEvent, aclrtEvent* event);
TW_ACL(aclError, aclrtCreateEventWithFlag, aclrtEvent* event, uint32_t flags);
TW_ACL(aclError, aclrtCreateEventExWithFlag, aclrtEvent* event, uint32_t flags);
TW_ACL(aclError, aclrtDestroyEvent, aclrtEvent event);
TW_ACL(aclError, aclrtRecordEvent, aclrtEvent event, aclrtStream stream);
TW_ACL(aclError, aclrtResetEvent, aclrtEvent event, aclrtStream stream);
TW_ACL(aclError, aclrtStreamWaitEvent, aclrtStream stream, aclrtEvent event);
TW_ACL(aclError, aclrtSynchronizeEvent, aclrtEvent event);
TW_ACL(aclError, aclrtQueryEventStatus, aclrtEvent event, aclrtEventRecordedStatus* status);
TW_ACL(aclError, aclrtEventElapsedTime, float* milliseconds, aclrtEvent start, aclrtEvent end);

// Graphs, which are either captured from ordinary streams or built on persistent ones.
TW_ACL(aclError, aclmdlRICaptureBegin, aclrtStream stream, aclmdlRICaptureMode mode);
TW_ACL(aclError, aclmdlRICaptureGetInfo, aclrtStream stream, aclmdlRICaptureStatus* status, aclmdlRI* graph);
TW_ACL(aclError, aclmdlRICaptureEnd, aclrtStream stream, aclmdlRI* graph);
TW_ACL(aclError, aclmdlRICaptureThreadExchangeMode, aclmdlRICaptureMode* mode);
TW_ACL(aclError, aclmdlRIBuildBegin, aclmdlRI* graph, uint32_t flags);
TW_ACL(aclError, aclmdlRIBindStream, aclmdlRI graph, aclrtStream stream, uint32_t flags);
TW_ACL(aclError, aclmdlRIEndTask, aclmdlRI graph, aclrtStream stream);
TW_ACL(aclError, aclmdlRIBuildEnd, aclmdlRI graph, void* reserved);
TW_ACL(aclError, aclmdlRIUnbindStream, aclmdlRI graph, aclrtStream stream);
TW_ACL(aclError, aclmdlRIExecuteAsync, aclmdlRI graph, aclrtStream stream);
TW_ACL(aclError, aclmdlRIExecute, aclmdlRI graph, int32_t timeout);
TW_ACL(aclError, aclmdlRIDebugJsonPrint, aclmdlRI graph, const char* path, uint32_t flags);
TW_ACL(aclError, aclmdlRIDestroy, aclmdlRI graph);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#undef TW_ACL
#undef TW_SYMBOL
#undef TW_QUOTE
