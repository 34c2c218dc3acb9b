// ACL's calls on streams and events.
#include "device.h"

namespace tw {
namespace {

aclError stream_is_capturing(const char* call) {
    return acl_error(ACL_ERROR_RT_STREAM_CAPTURED, call, "the stream is capturing a graph");
}

aclError event_is_captured(const char* call) {
    return acl_error(ACL_ERROR_RT_EVENT_CAPTURED, call, "the event was recorded in a capture that has not ended");
}

aclError event_is_not_capturable(const char* call) {
    return acl_error(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, call, "a capture needs events from aclrtCreateEventExWithFlag");
}

StreamEvent* find_event(Device& device, aclrtEvent handle) {
    const auto at = device.events.find(handle);
    return at == device.events.end() ? nullptr : &at->second;
}

// What the host waits for when it waits for the event.
Progress awaited(const StreamEvent& event) { return event.recorded && !event.graph ? event.progress : Progress{}; }

aclError create_event(const char* call, aclrtEvent* handle, uint32_t flags, bool capturable) {
    if (!handle) return null_argument(call);
    DeviceCall device;
    StreamEvent& event = device->events[*handle = device->new_handle()];
    event.capturable = capturable;
    event.timed = flags & ACL_EVENT_TIME_LINE;
    return ACL_SUCCESS;
}

// Notes the modelled time when it runs. Launches are timed from the first such record onwards.
std::shared_ptr<Work> timestamp(Session& session, std::shared_ptr<double> time_us) {
    const auto run = [&session, time_us](Footprint&) {
        if (session.timing.empty()) session.timing = session.timing_for_events;
        *time_us = session.device_us;
    };
    return std::make_shared<Work>(Work{"aclrtRecordEvent", run});
}

// A stream that waits for an event of a capture joins that capture.
aclError wait_within_capture(Device& device, Stream& stream, StreamEvent& event) {
    const char* call = "aclrtStreamWaitEvent";
    if (&stream == device.stream(nullptr))
        return acl_error(ACL_ERROR_RT_STREAM_CAPTURE_IMPLICIT, call, "the default stream cannot join a capture");
    if (stream.graph && stream.graph != event.graph)
        return acl_error(ACL_ERROR_RT_CAPTURE_DEPENDENCY, call, "the event belongs to another graph");
    if (!stream.graph) {
        stream.graph = event.graph;
        stream.graph_lane = stream.graph->recorded.add_lane();
    }
    device.progress_of(stream).join(event.progress);
    device.enqueue(stream, nullptr);
    return ACL_SUCCESS;
}

}  // namespace
}  // namespace tw

using namespace tw;

aclError aclrtCreateStreamWithConfig(aclrtStream* handle, uint32_t, uint32_t flags) {
    if (!handle) return null_argument(__func__);
    DeviceCall device;
    Stream& stream = device->streams[*handle = device->new_handle()];
    stream.id = stream.lane = device->take_lane();  // as on a card, a destroyed stream's id is given out again
    stream.persistent = flags & ACL_STREAM_PERSISTENT;
    return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream* handle) { return aclrtCreateStreamWithConfig(handle, 0, 0); }

aclError aclrtDestroyStream(aclrtStream handle) {
    if (!handle) return null_argument(__func__);
    DeviceCall device;
    if (!device->streams.count(handle)) return unknown_handle(__func__);
    Stream& stream = *device->stream(handle);
    if (stream.capturing()) return stream_is_capturing(__func__);
    if (stream.graph) return acl_error(ACL_ERROR_RT_STREAM_MODEL, __func__, "the stream is bound to a graph");
    device->wait_for(device->progress_of(stream));
    device->return_lane(stream.lane);
    device->streams.erase(handle);
    return device.status();
}

aclError aclrtSynchronizeStream(aclrtStream handle) {
    DeviceCall device;
    Stream* stream = device->stream(handle);
    if (!stream) return unknown_handle(__func__);
    if (stream->capturing()) return stream_is_capturing(__func__);
    if (!stream->persistent) device->wait_for(device->progress_of(*stream));
    return device.status();
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream handle, int32_t) { return aclrtSynchronizeStream(handle); }

aclError aclrtStreamQuery(aclrtStream handle, aclrtStreamStatus* status) {
    if (!status) return null_argument(__func__);
    DeviceCall device;
    Stream* stream = device->stream(handle);
    if (!stream) return unknown_handle(__func__);
    if (stream->capturing()) return stream_is_capturing(__func__);
    const bool ready = stream->graph || device->poll(device->progress_of(*stream));
    *status = ready ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
    return device.status();
}

aclError aclrtStreamGetId(aclrtStream handle, int32_t* id) {
    if (!id) return null_argument(__func__);
    DeviceCall device;
    const Stream* stream = device->stream(handle);
    if (!stream) return unknown_handle(__func__);
    *id = stream->id;
    return ACL_SUCCESS;
}

aclError aclrtLaunchHostFunc(aclrtStream handle, aclrtHostFunc function, void* arguments) {
    if (!function) return null_argument(__func__);
    DeviceCall device;
    Stream* stream = device->stream(handle);
    if (!stream) return unknown_handle(__func__);
    device->enqueue(*stream, std::make_shared<Work>(Work{__func__, [=](Footprint&) { function(arguments); }}));
    return ACL_SUCCESS;
}

aclError aclrtCreateEvent(aclrtEvent* handle) {
    return create_event(__func__, handle, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE, false);
}

aclError aclrtCreateEventWithFlag(aclrtEvent* handle, uint32_t flags) {
    return create_event(__func__, handle, flags, false);
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* handle, uint32_t flags) {
    return create_event(__func__, handle, flags, true);
}

aclError aclrtDestroyEvent(aclrtEvent handle) {
    DeviceCall device;
    return device->events.erase(handle) ? ACL_SUCCESS : unknown_handle(__func__);
}

aclError aclrtRecordEvent(aclrtEvent event_handle, aclrtStream stream_handle) {
    DeviceCall device;
    StreamEvent* event = find_event(*device, event_handle);
    Stream* stream = device->stream(stream_handle);
    if (!event || !stream) return unknown_handle(__func__);
    if (stream->capturing() && !event->capturable) return event_is_not_capturable(__func__);
    event->time_us = event->timed && !stream->graph ? std::make_shared<double>() : nullptr;
    device->enqueue(*stream, event->time_us ? timestamp(device->session, event->time_us) : nullptr);
    event->recorded = true;
    event->graph = stream->graph;
    event->progress = device->progress_of(*stream);
    return ACL_SUCCESS;
}

aclError aclrtResetEvent(aclrtEvent event_handle, aclrtStream stream_handle) {
    DeviceCall device;
    StreamEvent* event = find_event(*device, event_handle);
    if (!event || !device->stream(stream_handle)) return unknown_handle(__func__);
    event->recorded = false;
    event->graph = nullptr;
    return ACL_SUCCESS;
}

aclError aclrtStreamWaitEvent(aclrtStream stream_handle, aclrtEvent event_handle) {
    DeviceCall device;
    StreamEvent* event = find_event(*device, event_handle);
    Stream* stream = device->stream(stream_handle);
    if (!event || !stream) return unknown_handle(__func__);
    if (event->capturing()) return wait_within_capture(*device, *stream, *event);
    if (stream->capturing() && !event->capturable) return event_is_not_capturable(__func__);
    if (stream->graph && event->recorded)
        return acl_error(ACL_ERROR_RT_CAPTURE_DEPENDENCY, __func__, "the event was recorded outside the graph");
    device->progress_of(*stream).join(awaited(*event));
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeEvent(aclrtEvent handle) {
    DeviceCall device;
    const StreamEvent* event = find_event(*device, handle);
    if (!event) return unknown_handle(__func__);
    if (event->capturing()) return event_is_captured(__func__);
    device->wait_for(awaited(*event));
    return device.status();
}

aclError aclrtQueryEventStatus(aclrtEvent handle, aclrtEventRecordedStatus* status) {
    if (!status) return null_argument(__func__);
    DeviceCall device;
    const StreamEvent* event = find_event(*device, handle);
    if (!event) return unknown_handle(__func__);
    if (event->capturing()) return event_is_captured(__func__);
    *status = device->poll(awaited(*event)) ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
    return device.status();
}

aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start_handle, aclrtEvent end_handle) {
    if (!milliseconds) return null_argument(__func__);
    DeviceCall device;
    const StreamEvent *start = find_event(*device, start_handle), *end = find_event(*device, end_handle);
    for (const StreamEvent* event : {start, end}) {
        if (!event) return unknown_handle(__func__);
        if (event->capturing()) return event_is_captured(__func__);
        if (!event->time_us || !device->knows(event->progress)) {
            return acl_error(ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID, __func__,
                             "both events must have ACL_EVENT_TIME_LINE, and have been recorded and waited for");
        }
    }
    *milliseconds = (*end->time_us - *start->time_us) / 1000;
    return ACL_SUCCESS;
}
