// ACL's calls on the device as a whole, and its errors. Every device number and context means the one simulated chip.
#include <utility>

#include "device.h"

namespace tw {
namespace {

thread_local aclError last_error = ACL_SUCCESS;
thread_local char last_message[256];
thread_local bool has_message = false;

template <class T>
aclError give(const char* call, T* to, std::common_type_t<T> value) {
    if (!to) return null_argument(call);
    *to = value;
    return ACL_SUCCESS;
}

aclError finish_work() {
    DeviceCall device;
    device->wait_for_all();
    return device.status();
}

using Listeners = std::map<std::string, std::pair<aclrtDeviceStateCallback, void*>>;

// They belong to the process, and hear only of the device that it shares.
Listeners& listeners() {
    static auto* const all = new Listeners;
    return *all;
}

void tell_listeners(Device& device, aclrtDeviceState state) {
    if (device.session.hosted) return;
    for (const auto& entry : Listeners(listeners())) entry.second.first(0, state, entry.second.second);
}

}  // namespace

aclError acl_error(aclError code, const char* call, const char* reason) {
    std::snprintf(last_message, sizeof last_message, "%s: %s", call, reason);
    has_message = true;
    return last_error = code;
}

aclError null_argument(const char* call) { return acl_error(ACL_ERROR_INVALID_PARAM, call, "an argument is null"); }

aclError unknown_handle(const char* call) {
    return acl_error(ACL_ERROR_RT_INVALID_HANDLE, call, "the stream, event or graph does not exist, or was destroyed");
}

}  // namespace tw

using namespace tw;

aclError aclInit(const char*) { return ACL_SUCCESS; }

aclError aclFinalize() { return finish_work(); }

aclError aclrtSetDevice(int32_t number) {
    if (number < 0) return acl_error(ACL_ERROR_RT_INVALID_DEVICEID, __func__, "the device is negative");
    DeviceCall device;
    tell_listeners(*device, ACL_RT_DEVICE_STATE_SET_PRE);
    ++device->users;
    tell_listeners(*device, ACL_RT_DEVICE_STATE_SET_POST);
    return ACL_SUCCESS;
}

// The last user's reset frees all device memory.
aclError aclrtResetDevice(int32_t) {
    DeviceCall device;
    device->wait_for_all();
    if (device->session.hosted || !device->users || --device->users) return device.status();
    tell_listeners(*device, ACL_RT_DEVICE_STATE_RESET_PRE);
    const std::vector<Extent>& extents = device->session.memory->extents();
    while (!extents.empty()) device->free(__func__, *device->allocator.find(extents.back().begin));
    tell_listeners(*device, ACL_RT_DEVICE_STATE_RESET_POST);
    return device.status();
}

aclError aclrtRegDeviceStateCallback(const char* name, aclrtDeviceStateCallback callback, void* arguments) {
    if (!name) return null_argument(__func__);
    const auto lock = own_shared_device();
    if (callback) listeners()[name] = {callback, arguments};
    else listeners().erase(name);
    return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t* device) { return give(__func__, device, 0); }

aclError aclrtGetDeviceCount(uint32_t* count) { return give(__func__, count, 1); }

const char* aclrtGetSocName() { return session().options.soc_name; }

aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t* value) {
    const Options& chip = session().options;
    switch (attribute) {
        case ACL_DEV_ATTR_AICORE_CORE_NUM:
        case ACL_DEV_ATTR_CUBE_CORE_NUM: return give(__func__, value, chip.cube_cores);
        case ACL_DEV_ATTR_VECTOR_CORE_NUM: return give(__func__, value, chip.vector_cores);
        case ACL_DEV_ATTR_NPU_ARCH: return give(__func__, value, chip.arch);
    }
    return acl_error(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, __func__, "the simulator does not have this attribute");
}

aclError aclrtGetResInCurrentThread(aclrtDevResLimitType type, uint32_t* value) {
    return give(__func__, value, core_count(type == ACL_RT_DEV_RES_CUBE_CORE));
}

aclError aclrtGetDeviceResLimit(int32_t, aclrtDevResLimitType type, uint32_t* value) {
    return aclrtGetResInCurrentThread(type, value);
}

aclError aclrtCreateContext(aclrtContext* context, int32_t) {
    return give(__func__, context, session().device->context);
}

aclError aclrtGetCurrentContext(aclrtContext* context) { return give(__func__, context, session().device->context); }

aclError aclrtSetCurrentContext(aclrtContext context) { return context ? ACL_SUCCESS : null_argument(__func__); }

aclError aclrtDestroyContext(aclrtContext) { return finish_work(); }

aclError aclrtGetHardwareSyncAddr(void** address) { return give(__func__, address, &session()); }

aclError aclrtSynchronizeDevice() {
    DeviceCall device;
    for (const auto& entry : device->streams) {
        if (entry.second.capturing()) return acl_error(ACL_ERROR_RT_STREAM_CAPTURED, __func__, "a stream is capturing");
    }
    return finish_work();
}

aclError aclrtPeekAtLastError(aclrtLastErrLevel) {
    return session().stopped ? ACL_ERROR_RT_AICORE_EXCEPTION : last_error;
}

aclError aclrtGetLastError(aclrtLastErrLevel level) {
    const aclError error = aclrtPeekAtLastError(level);
    last_error = ACL_SUCCESS;
    return error;
}

const char* aclGetRecentErrMsg() { return std::exchange(has_message, false) ? last_message : nullptr; }

float aclFloat16ToFloat(aclFloat16 bits) { return from_bits<half>(bits); }

aclFloat16 aclFloatToFloat16(float value) { return half(value).bits; }
