// ACL's calls that allocate, free, copy and set memory.
#include "device.h"

namespace tw {
namespace {

uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Whether the range lies within the memory that it starts in, if the simulator knows that memory.
bool fits(Device& device, const char* call, uint64_t address, uint64_t bytes) {
    Session& session = device.session;
    const Allocator::Allocation* allocation = device.allocator.find(address);
    const Extent* extent = session.memory->find(address);
    if (allocation && allocation->freed) {
        session.report(kOutOfBounds,
                       text("use after free: %s touches %s, which has been freed", call, allocation->name.c_str()));
        return false;
    }
    if (!extent && !allocation) return true;
    const uint64_t begin = extent ? extent->begin : allocation->begin;
    const uint64_t size = extent ? extent->end - begin : allocation->bytes;
    if (bytes <= begin + size - address) return true;
    session.report(kOutOfBounds, text("the host copies or sets %llu bytes from byte %llu of %s, which has %llu bytes",
                                      (unsigned long long)bytes, (unsigned long long)(address - begin),
                                      (extent ? extent->name : allocation->name).c_str(), (unsigned long long)size));
    return false;
}

// A copy, or with no source the setting of every byte to `value`.
struct HostTransfer {
    const char* call;
    uint64_t to, from, bytes;
    int value;

    bool is_valid(Device& device) const {
        return fits(device, call, to, bytes) && (!from || fits(device, call, from, bytes));
    }
    void add_to(Footprint& footprint) const {
        footprint.add(kWrite, to, bytes);
        if (from) footprint.add(kRead, from, bytes);
    }
    void run(Session& session) const {
        if (!session.options.compute) return;
        if (from) std::memmove(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
        else std::memset(reinterpret_cast<void*>(to), value, bytes);
        if (!session.options.checks) return;
        if (session.memory->find(to)) session.memory->copy_taint(to, from, bytes);
        else if (const Extent* source = session.memory->find(from))
            check_copy_to_host(session, *source, to, from, bytes);
    }
};

aclError transfer_now(const HostTransfer& transfer) {
    DeviceCall device;
    if (capture_forbids_blocking(*device))
        return acl_error(ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT, transfer.call, "a stream is capturing");
    if (!transfer.is_valid(*device)) return ACL_ERROR_INVALID_PARAM;
    Footprint footprint;
    transfer.add_to(footprint);
    device->check_host_access(transfer.call, footprint);
    transfer.run(device->session);
    return ACL_SUCCESS;
}

aclError transfer_later(const HostTransfer& transfer, aclrtStream handle) {
    DeviceCall call;
    Device& device = *call;
    Stream* stream = device.stream(handle);
    if (!stream) return unknown_handle(transfer.call);
    if (!transfer.is_valid(device)) return ACL_ERROR_INVALID_PARAM;

    // As in the real runtime, ordinary host memory makes the call wait for the stream and then copy at once.
    const auto is_pageable = [&](uint64_t address) {
        return address && !device.allocator.find(address) && !device.session.memory->find(address);
    };
    if (is_pageable(transfer.to) || is_pageable(transfer.from)) {
        if (stream->capturing())
            return acl_error(ACL_ERROR_RT_PARAM_INVALID, transfer.call, "a graph needs memory from aclrtMallocHost");
        const aclError error = aclrtSynchronizeStream(handle);
        return error ? error : transfer_now(transfer);
    }
    const auto run = [&device, transfer](Footprint& footprint) {
        transfer.add_to(footprint);
        if (transfer.is_valid(device)) transfer.run(device.session);
    };
    device.enqueue(*stream, std::make_shared<Work>(Work{transfer.call, run}));
    return ACL_SUCCESS;
}

aclError check_arguments(const char* call, bool has_pointers, size_t room, size_t bytes) {
    if (!has_pointers) return null_argument(call);
    return bytes > room ? acl_error(ACL_ERROR_INVALID_PARAM, call, "the count exceeds the destination's size") : 0;
}

aclError allocate(const char* call, void** pointer, size_t bytes, bool on_host) {
    if (!pointer || !bytes) return acl_error(ACL_ERROR_INVALID_PARAM, call, "the pointer is null or the size is 0");
    DeviceCall device;
    Session& session = device->session;
    *pointer = device->allocator.allocate(bytes, on_host);
    if (!*pointer) {
        if (session.hosted)
            session.report("out-of-memory", text("the host cannot allocate a workspace of %zu bytes", bytes));
        return acl_error(ACL_ERROR_BAD_ALLOC, call, "there is not enough memory");
    }
    if (on_host) return ACL_SUCCESS;
    Extent extent;
    extent.begin = address_of(*pointer);
    extent.end = extent.begin + bytes;
    extent.name = session.hosted ? "the workspace" : device->allocator.find(extent.begin)->name;
    // The vendor's examples count on memory being zero when a process first gets it. Once the process has freed some,
    // it may get that back.
    extent.zeroed = !session.hosted && !device->allocator.has_freed_device_memory;
    session.memory->add(extent);
    return ACL_SUCCESS;
}

aclError release(const char* call, void* pointer, bool on_host) {
    if (!pointer) return null_argument(call);
    DeviceCall device;
    const Allocator::Allocation* allocation = device->allocator.find(address_of(pointer));
    if (!allocation || allocation->begin != address_of(pointer) || allocation->on_host != on_host || allocation->freed)
        return acl_error(ACL_ERROR_INVALID_PARAM, call,
                         "the pointer is not the start of a live allocation of its kind");
    device->free(call, *allocation);
    return ACL_SUCCESS;
}

}  // namespace
}  // namespace tw

using namespace tw;

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy) {
    return allocate(__func__, pointer, bytes, false);
}

aclError aclrtMallocHost(void** pointer, size_t bytes) { return allocate(__func__, pointer, bytes, true); }

aclError aclrtFree(void* pointer) { return release(__func__, pointer, false); }

aclError aclrtFreeHost(void* pointer) { return release(__func__, pointer, true); }

aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind) {
    if (const aclError error = check_arguments(__func__, dst && src, room, bytes)) return error;
    return transfer_now({__func__, address_of(dst), address_of(src), bytes, 0});
}

aclError aclrtMemcpyAsync(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind, aclrtStream stream) {
    if (const aclError error = check_arguments(__func__, dst && src, room, bytes)) return error;
    return transfer_later({__func__, address_of(dst), address_of(src), bytes, 0}, stream);
}

aclError aclrtMemset(void* dst, size_t room, int32_t value, size_t bytes) {
    if (const aclError error = check_arguments(__func__, dst, room, bytes)) return error;
    return transfer_now({__func__, address_of(dst), 0, bytes, value});
}

aclError aclrtMemsetAsync(void* dst, size_t room, int32_t value, size_t bytes, aclrtStream stream) {
    if (const aclError error = check_arguments(__func__, dst, room, bytes)) return error;
    return transfer_later({__func__, address_of(dst), 0, bytes, value}, stream);
}
