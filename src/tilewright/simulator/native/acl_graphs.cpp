// ACL's calls that record work as a graph and replay it.
#include <cstdio>
#include <utility>

#include "device.h"

namespace tw {
namespace {

thread_local aclmdlRICaptureMode thread_mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;

std::shared_ptr<Graph> find_graph(Device& device, aclmdlRI handle) {
    const auto at = device.graphs.find(handle);
    return at == device.graphs.end() ? nullptr : at->second;
}

std::shared_ptr<Graph> new_graph(Device& device) {
    const auto graph = std::make_shared<Graph>();
    graph->handle = device.new_handle();
    return device.graphs[graph->handle] = graph;
}

void record_in(Stream& stream, const std::shared_ptr<Graph>& graph) {
    stream.graph = graph;
    stream.graph_lane = graph->recorded.add_lane();
}

void unbind_all(Device& device, const std::shared_ptr<Graph>& graph) {
    for (auto& entry : device.streams) {
        if (entry.second.graph == graph) entry.second.graph = nullptr;
    }
}

aclError graph_is_open(const char* call) {
    return acl_error(ACL_ERROR_RT_MODEL_CAPTURED, call, "the graph is still being captured or built");
}

aclError stream_is_not_bound(const char* call) {
    return acl_error(ACL_ERROR_RT_STREAM_MODEL, call, "the stream is not bound to this graph");
}

}  // namespace

bool capture_forbids_blocking(const Device& device) {
    if (thread_mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) return false;
    for (const auto& entry : device.streams) {
        if (!entry.second.capturing()) continue;
        const Graph& graph = *entry.second.graph;
        const bool is_own = graph.thread == std::this_thread::get_id();
        if (is_own && graph.mode != ACL_MODEL_RI_CAPTURE_MODE_RELAXED) return true;
        if (graph.mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL && thread_mode == graph.mode) return true;
    }
    return false;
}

}  // namespace tw

using namespace tw;

aclError aclmdlRICaptureBegin(aclrtStream handle, aclmdlRICaptureMode mode) {
    DeviceCall device;
    Stream* stream = device->stream(handle);
    if (!stream) return unknown_handle(__func__);
    if (stream == device->stream(nullptr) || stream->persistent)
        return acl_error(ACL_ERROR_RT_PARAM_INVALID, __func__, "neither the default nor a persistent stream captures");
    if (stream->graph) return acl_error(ACL_ERROR_RT_STREAM_CAPTURED, __func__, "the stream is capturing already");
    record_in(*stream, new_graph(*device));
    stream->graph->origin = handle;
    stream->graph->thread = std::this_thread::get_id();
    stream->graph->mode = mode;
    return ACL_SUCCESS;
}

aclError aclmdlRICaptureGetInfo(aclrtStream handle, aclmdlRICaptureStatus* status, aclmdlRI* graph) {
    if (!status && !graph) return null_argument(__func__);
    DeviceCall device;
    const Stream* stream = device->stream(handle);
    if (!stream) return unknown_handle(__func__);
    if (status) *status = stream->capturing() ? ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE : ACL_MODEL_RI_CAPTURE_STATUS_NONE;
    if (graph) *graph = stream->capturing() ? stream->graph->handle : nullptr;
    return ACL_SUCCESS;
}

aclError aclmdlRICaptureEnd(aclrtStream handle, aclmdlRI* result) {
    if (!result) return null_argument(__func__);
    *result = nullptr;
    DeviceCall device;
    Stream* stream = device->stream(handle);
    if (!stream) return unknown_handle(__func__);
    if (!stream->capturing()) return acl_error(ACL_ERROR_RT_STREAM_NOT_CAPTURED, __func__, "it is not capturing");
    const std::shared_ptr<Graph> graph = stream->graph;
    if (graph->origin != handle)
        return acl_error(ACL_ERROR_RT_STREAM_CAPTURE_UNMATCHED, __func__, "another stream began the capture");
    if (graph->thread != std::this_thread::get_id() && graph->mode != ACL_MODEL_RI_CAPTURE_MODE_RELAXED)
        return acl_error(ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD, __func__, "another thread began the capture");

    bool joined = true;
    for (const Progress& lane : graph->recorded.lanes) joined &= device->progress_of(*stream).covers(lane);
    graph->open = false;
    unbind_all(*device, graph);
    if (!joined) {
        device->graphs.erase(graph->handle);
        return acl_error(ACL_ERROR_RT_STREAM_UNJOINED, __func__, "it has not waited for a stream that joined it");
    }
    *result = graph->handle;
    return ACL_SUCCESS;
}

aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode* mode) {
    if (!mode) return null_argument(__func__);
    std::swap(*mode, thread_mode);
    return ACL_SUCCESS;
}

aclError aclmdlRIBuildBegin(aclmdlRI* result, uint32_t) {
    if (!result) return null_argument(__func__);
    DeviceCall device;
    *result = new_graph(*device)->handle;
    return ACL_SUCCESS;
}

aclError aclmdlRIBindStream(aclmdlRI graph_handle, aclrtStream stream_handle, uint32_t) {
    DeviceCall device;
    const auto graph = find_graph(*device, graph_handle);
    Stream* stream = device->stream(stream_handle);
    if (!graph || !stream) return unknown_handle(__func__);
    if (!stream->persistent || stream->graph)
        return acl_error(ACL_ERROR_RT_PARAM_INVALID, __func__, "it takes a persistent stream that is not yet bound");
    record_in(*stream, graph);
    return ACL_SUCCESS;
}

aclError aclmdlRIEndTask(aclmdlRI graph_handle, aclrtStream stream_handle) {
    DeviceCall device;
    const auto graph = find_graph(*device, graph_handle);
    const Stream* stream = device->stream(stream_handle);
    if (!graph || !stream) return unknown_handle(__func__);
    return stream->graph == graph ? ACL_SUCCESS : stream_is_not_bound(__func__);
}

aclError aclmdlRIBuildEnd(aclmdlRI handle, void*) {
    DeviceCall device;
    const auto graph = find_graph(*device, handle);
    if (!graph) return unknown_handle(__func__);
    if (graph->origin) return graph_is_open(__func__);
    graph->open = false;
    return ACL_SUCCESS;
}

aclError aclmdlRIUnbindStream(aclmdlRI graph_handle, aclrtStream stream_handle) {
    DeviceCall device;
    const auto graph = find_graph(*device, graph_handle);
    Stream* stream = device->stream(stream_handle);
    if (!graph || !stream) return unknown_handle(__func__);
    if (!stream->persistent || stream->graph != graph) return stream_is_not_bound(__func__);
    stream->graph = nullptr;
    return ACL_SUCCESS;
}

aclError aclmdlRIExecuteAsync(aclmdlRI graph_handle, aclrtStream stream_handle) {
    DeviceCall device;
    const auto graph = find_graph(*device, graph_handle);
    Stream* stream = device->stream(stream_handle);
    if (!graph || !stream) return unknown_handle(__func__);
    if (graph->open) return graph_is_open(__func__);
    if (stream->graph) return acl_error(ACL_ERROR_RT_STREAM_CAPTURED, __func__, "the stream is recording a graph");
    device->replay(*graph, *stream);
    return ACL_SUCCESS;
}

aclError aclmdlRIExecute(aclmdlRI graph, int32_t) {
    aclrtStream stream = nullptr;
    aclrtCreateStream(&stream);
    const aclError queued = aclmdlRIExecuteAsync(graph, stream), finished = aclrtDestroyStream(stream);
    return queued ? queued : finished;
}

// A Chrome trace with one track for each of the graph's streams. Each task takes one unit of time.
aclError aclmdlRIDebugJsonPrint(aclmdlRI handle, const char* path, uint32_t) {
    if (!path) return null_argument(__func__);
    DeviceCall device;
    const auto graph = find_graph(*device, handle);
    if (!graph) return unknown_handle(__func__);
    std::string json = "[";
    int time = 0;
    for (const Task& task : graph->recorded.tasks) {
        if (!task.work) continue;
        json += (time ? ",\n{\"name\":" : "{\"name\":") + json_string(task.work->name.c_str());
        json += *text(",\"ph\":\"X\",\"pid\":0,\"tid\":%zu,\"ts\":%d,\"dur\":1}", task.lane, time++);
    }
    std::FILE* file = std::fopen(path, "w");
    const bool written = file && std::fprintf(file, "%s]\n", json.c_str()) > 0;
    if (file && !std::fclose(file) && written) return ACL_SUCCESS;
    return acl_error(ACL_ERROR_RT_PARAM_INVALID, __func__, "the file cannot be written");
}

aclError aclmdlRIDestroy(aclmdlRI handle) {
    DeviceCall device;
    const auto graph = find_graph(*device, handle);
    if (!graph) return unknown_handle(__func__);
    if (graph->open && graph->origin) return graph_is_open(__func__);
    graph->open = false;
    unbind_all(*device, graph);
    for (const size_t lane : graph->device_lanes) device->return_lane(lane);
    device->graphs.erase(handle);
    return ACL_SUCCESS;
}
