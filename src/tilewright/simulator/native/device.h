// The device as the host sees it: streams of queued work, events, graphs and allocations.
// Work runs only when the host asks about it. Order between streams and the host is judged by vector clocks, as order
// between pipes is, so a missing wait is found whichever piece of work happened to run first.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <thread>

#include "acl/acl.h"
#include "global.h"

namespace tw {

// A vector clock: how many tasks of each lane are known to be complete. A lane is a stream, or a branch of a graph.
struct Progress {
    std::vector<uint64_t> counts;

    uint64_t of(size_t lane) const { return lane < counts.size() ? counts[lane] : 0; }
    void reach(size_t lane, uint64_t count);
    void join(const Progress& other);
    bool covers(const Progress& other) const;
};

// A launch, a copy or the like. `run` does it, and adds the bytes that it touches to the footprint.
struct Work {
    std::string name;
    std::function<void(Footprint&)> run;
};

struct Task {
    std::shared_ptr<const Work> work;  // null for a marker, which only takes a place in the order
    size_t lane;
    Progress progress;  // what is complete once this task is

    bool within(const Progress& known) const { return progress.of(lane) <= known.of(lane); }
};

// Tasks in the order in which they were queued, which is one order in which they can run.
struct Queue {
    std::vector<Progress> lanes;  // what the next task of each lane follows
    std::deque<Task> tasks;

    size_t add_lane();
    void push(size_t lane, std::shared_ptr<const Work> work);
};

struct Graph {
    aclmdlRI handle = nullptr;
    Queue recorded;
    bool open = true;  // still being captured or built
    // For a capture: the stream and the thread that began it.
    aclrtStream origin = nullptr;
    std::thread::id thread;
    aclmdlRICaptureMode mode = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
    std::vector<size_t> device_lanes;  // on which its own lanes are replayed
};

struct Stream {
    int32_t id = 0;
    size_t lane = 0;
    bool persistent = false;
    // While this is set, the stream's work is recorded in one lane of the graph, and does not run.
    std::shared_ptr<Graph> graph;
    size_t graph_lane = 0;

    bool capturing() const { return graph && !persistent; }
};

struct StreamEvent {
    bool capturable = false, timed = false;
    // Of its latest record, which is in `graph` if that is set.
    bool recorded = false;
    std::shared_ptr<Graph> graph;
    Progress progress;
    std::shared_ptr<double> time_us;

    bool capturing() const { return graph && graph->open; }
};

// Memory from aclrtMalloc and aclrtMallocHost. A freed address is never given out again, so every later use is found.
class Allocator {
public:
    struct Allocation {
        std::string name;
        uint64_t begin, bytes;
        bool on_host, freed;
    };

    ~Allocator();
    void* allocate(uint64_t bytes, bool on_host);
    void free(uint64_t begin);
    const Allocation* find(uint64_t address) const;

    bool has_freed_device_memory = false;

private:
    std::map<uint64_t, Allocation> allocations_;
    int numbers_[2] = {};
    std::deque<uint64_t> poisoned_;  // the freed ones that still hold their pages, oldest first
    uint64_t poisoned_bytes_ = 0;
};

class Device {
public:
    explicit Device(Session& session);

    // Null if there is no such stream. A private session takes any stream of its caller's for its default one.
    Stream* stream(aclrtStream handle);
    // No two handles are ever the same, in any session.
    static void* new_handle();
    size_t take_lane();
    void return_lane(size_t lane) { free_lanes_.push_back(lane); }
    // What the stream's next task follows, in the graph if it is recording one.
    Progress& progress_of(Stream& stream);

    void enqueue(Stream& stream, std::shared_ptr<const Work> work);
    void replay(Graph& graph, Stream& stream);
    // Runs the tasks up to that point, and lets the host know that they are complete.
    void wait_for(Progress progress);
    void wait_for_all();
    // Whether the host knows that those tasks are complete; and whether they have run, which the host then knows.
    bool knows(const Progress& progress) const { return host_.covers(progress); }
    bool poll(Progress progress);

    // Checks an access by the host, named `what`, against all the work that it has not waited for.
    void check_host_access(const char* what, const Footprint& footprint);
    // Frees at once, whatever is queued.
    void free(const char* what, const Allocator::Allocation& allocation);

    Session& session;
    aclrtContext context = new_handle();
    int users = 0;  // the calls of aclrtSetDevice that no aclrtResetDevice has answered
    Allocator allocator;
    std::map<aclrtStream, Stream> streams;
    std::map<aclrtEvent, StreamEvent> events;
    std::map<aclmdlRI, std::shared_ptr<Graph>> graphs;

private:
    // A task that has run, but that something may still be unordered with.
    struct Ran {
        Task task;
        Footprint footprint;
    };

    void run_up_to(const Progress& progress);
    void run(Task task);
    void limit_queue();
    void check_free(const char* what, const Allocator::Allocation& allocation);
    Progress everything() const;
    Text place(uint64_t address) const;

    Queue queue_;
    std::vector<size_t> free_lanes_;
    std::vector<Ran> ran_;
    Progress host_;
};

// The calling thread's device, held for the length of one ACL call.
class DeviceCall {
public:
    DeviceCall() : session_(session()) {
        if (!session_.hosted) lock_ = own_shared_device();
    }
    ~DeviceCall() { session_.flush(); }
    Device* operator->() const { return session_.device.get(); }
    Device& operator*() const { return *session_.device; }
    // What a call that waits returns.
    aclError status() const { return session_.stopped ? ACL_ERROR_RT_AICORE_EXCEPTION : ACL_SUCCESS; }

private:
    Session& session_;
    std::unique_lock<std::recursive_mutex> lock_;
};

// acl_device.cpp: keeps the error for aclrtGetLastError and aclGetRecentErrMsg, and gives its code back.
aclError acl_error(aclError code, const char* call, const char* reason);
aclError null_argument(const char* call);
aclError unknown_handle(const char* call);

// acl_graphs.cpp: whether a capture under way forbids this thread to copy or set memory synchronously.
bool capture_forbids_blocking(const Device& device);

}  // namespace tw
