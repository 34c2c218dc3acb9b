// The ACL calls of the stand-in card, all of which CANN 8.5 has. Each goes to the method of that name in runtime.py.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

typedef int aclError;
typedef void *aclrtStream, *aclrtContext, *aclmdlRI;
static const int ACL_SUCCESS = 0, ACL_ERROR_BAD_ALLOC = 200000;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL };
enum aclrtDevAttr { ACL_DEV_ATTR_AICORE_CORE_NUM = 101, ACL_DEV_ATTR_VECTOR_CORE_NUM = 201 };
enum aclrtDeviceState { ACL_RT_DEVICE_STATE_RESET_PRE = 2, ACL_RT_DEVICE_STATE_RESET_POST };
enum aclmdlRICaptureMode { ACL_MODEL_RI_CAPTURE_MODE_GLOBAL, ACL_MODEL_RI_CAPTURE_MODE_RELAXED = 2 };
enum aclmdlRICaptureStatus { ACL_MODEL_RI_CAPTURE_STATUS_NONE, ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE };
typedef void (*aclrtDeviceStateCallback)(int32_t device, aclrtDeviceState state, void* args);

// The variable holds the address of a Python callback while a test has the card.
template <class... Arguments>
int64_t card_call(const char* name, Arguments... arguments) {
    const char* address = getenv("STAND_IN_CARD");
    const uint64_t words[4] = {uint64_t(arguments)...};
    typedef int64_t (*Callback)(const char*, const uint64_t*);
    return address ? Callback(strtoull(address, nullptr, 10))(name, words) : -1;
}

// clang-format off
inline const char* aclrtGetSocName() { return (const char*)card_call("aclrtGetSocName"); }
inline aclError aclrtGetDevice(int32_t* device) { return card_call(__func__, device); }
inline aclError aclrtGetDeviceInfo(uint32_t device, aclrtDevAttr what, int64_t* value) {
    return card_call(__func__, device, what, value);
}
inline aclError aclrtGetCurrentContext(aclrtContext* context) { return card_call(__func__, context); }
inline aclError aclrtGetLastError(aclrtLastErrLevel) { return card_call(__func__); }
inline aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy) {
    return card_call(__func__, pointer, bytes);
}
inline aclError aclrtFree(void* pointer) { return card_call(__func__, pointer); }
inline aclError aclrtSynchronizeStream(aclrtStream stream) { return card_call(__func__, stream); }
inline aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus* status, aclmdlRI* graph) {
    return card_call(__func__, stream, status, graph);
}
inline aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode* mode) { return card_call(__func__, mode); }
inline aclError aclrtRegDeviceStateCallback(const char* name, aclrtDeviceStateCallback callback, void* args) {
    return card_call(__func__, name, callback, args);
}
