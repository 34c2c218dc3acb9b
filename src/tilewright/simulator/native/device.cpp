#include "device.h"

#include <sys/mman.h>

#include <algorithm>

namespace tw {
namespace {

// A real stream holds about this many tasks, and then makes the host wait.
constexpr size_t kMostQueuedTasks = 2048;
// Beyond this, the oldest freed allocations give their pages back, and keep only their addresses.
constexpr uint64_t kMostPoisonedBytes = 256 << 20;

}  // namespace

void Progress::reach(size_t lane, uint64_t count) {
    if (lane >= counts.size()) counts.resize(lane + 1);
    counts[lane] = greater(counts[lane], count);
}

void Progress::join(const Progress& other) {
    for (size_t lane = other.counts.size(); lane--;) reach(lane, other.counts[lane]);
}

bool Progress::covers(const Progress& other) const {
    for (size_t lane = 0; lane < other.counts.size(); ++lane) {
        if (of(lane) < other.counts[lane]) return false;
    }
    return true;
}

size_t Queue::add_lane() {
    lanes.emplace_back();
    return lanes.size() - 1;
}

void Queue::push(size_t lane, std::shared_ptr<const Work> work) {
    lanes[lane].reach(lane, lanes[lane].of(lane) + 1);
    tasks.push_back({std::move(work), lane, lanes[lane]});
}

Allocator::~Allocator() {
    for (const auto& entry : allocations_) munmap(reinterpret_cast<void*>(entry.first), entry.second.bytes);
}

void* Allocator::allocate(uint64_t bytes, bool on_host) {
    void* pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pointer == MAP_FAILED) return nullptr;
    const auto begin = reinterpret_cast<uint64_t>(pointer);
    const Text name = text("allocation %d of %s", ++numbers_[on_host], on_host ? "aclrtMallocHost" : "aclrtMalloc");
    allocations_[begin] = {*name, begin, bytes, on_host, false};
    return pointer;
}

void Allocator::free(uint64_t begin) {
    const auto pages_of = [&](uint64_t address) { return round_up(allocations_.at(address).bytes, 4096); };
    allocations_.at(begin).freed = true;
    has_freed_device_memory |= !allocations_.at(begin).on_host;
    poisoned_.push_back(begin);
    poisoned_bytes_ += pages_of(begin);
    for (; poisoned_bytes_ > kMostPoisonedBytes; poisoned_.pop_front()) {
        const uint64_t oldest = poisoned_.front();
        poisoned_bytes_ -= pages_of(oldest);
        mmap(reinterpret_cast<void*>(oldest), pages_of(oldest), PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    }
    if (!poisoned_.empty()) poison(begin, allocations_.at(begin).bytes);
}

const Allocator::Allocation* Allocator::find(uint64_t address) const {
    const auto after = allocations_.upper_bound(address);
    if (after == allocations_.begin()) return nullptr;
    const Allocation& allocation = std::prev(after)->second;
    return address - allocation.begin < allocation.bytes ? &allocation : nullptr;
}

Device::Device(Session& owner) : session(owner) { streams[nullptr].lane = take_lane(); }

void* Device::new_handle() {
    static std::atomic<uintptr_t> handles{0};
    return reinterpret_cast<void*>(++handles << 4);
}

Stream* Device::stream(aclrtStream handle) {
    const auto at = streams.find(handle);
    return at != streams.end() ? &at->second : session.hosted ? &streams[nullptr] : nullptr;
}

size_t Device::take_lane() {
    if (free_lanes_.empty()) return queue_.add_lane();
    const size_t lane = free_lanes_.back();
    free_lanes_.pop_back();
    return lane;
}

Progress& Device::progress_of(Stream& stream) {
    return stream.graph ? stream.graph->recorded.lanes[stream.graph_lane] : queue_.lanes[stream.lane];
}

void Device::enqueue(Stream& stream, std::shared_ptr<const Work> work) {
    if (stream.graph) return stream.graph->recorded.push(stream.graph_lane, std::move(work));
    queue_.lanes[stream.lane].join(host_);
    queue_.push(stream.lane, std::move(work));
    limit_queue();
}

void Device::replay(Graph& graph, Stream& stream) {
    std::vector<size_t>& lanes = graph.device_lanes;
    while (lanes.size() < graph.recorded.lanes.size()) lanes.push_back(take_lane());
    Progress start = queue_.lanes[stream.lane];
    start.join(host_);
    for (const size_t lane : lanes) start.join(queue_.lanes[lane]);
    for (const size_t lane : lanes) queue_.lanes[lane] = start;

    for (const Task& task : graph.recorded.tasks) {
        for (size_t other = 0; other < lanes.size(); ++other) {
            if (other == task.lane) continue;
            queue_.lanes[lanes[task.lane]].reach(lanes[other], start.of(lanes[other]) + task.progress.of(other));
        }
        queue_.push(lanes[task.lane], task.work);
    }
    for (const size_t lane : lanes) queue_.lanes[stream.lane].join(queue_.lanes[lane]);
    limit_queue();
}

void Device::limit_queue() {
    while (queue_.tasks.size() > kMostQueuedTasks) {
        Task oldest = std::move(queue_.tasks.front());
        queue_.tasks.pop_front();
        run(std::move(oldest));
    }
}

Progress Device::everything() const {
    Progress all;
    for (const Progress& lane : queue_.lanes) all.join(lane);
    return all;
}

void Device::run_up_to(const Progress& progress) {
    std::deque<Task>& tasks = queue_.tasks;
    const auto later =
        std::stable_partition(tasks.begin(), tasks.end(), [&](const Task& task) { return task.within(progress); });
    std::vector<Task> due(std::make_move_iterator(tasks.begin()), std::make_move_iterator(later));
    tasks.erase(tasks.begin(), later);
    for (Task& task : due) run(std::move(task));
}

void Device::run(Task task) {
    if (!task.work || session.stopped) return;
    Footprint footprint;
    // Work on the one stream of a private session has nothing to race with.
    footprint.wanted = session.options.looks_for(Check::Race) && !(session.hosted && queue_.lanes.size() == 1);
    task.work->run(footprint);
    session.flush();
    if (!footprint.wanted) return;
    footprint.normalise();

    for (const Ran& other : ran_) {
        const uint64_t address = other.task.within(task.progress) ? 0 : other.footprint.first_clash(footprint);
        if (!address) continue;
        session.report(kRace, text("nothing orders two streams' accesses to %s\n  %s\n  %s\n  Order them with "
                                   "aclrtRecordEvent and aclrtStreamWaitEvent, or give each stream its own memory.",
                                   *place(address), other.task.work->name.c_str(), task.work->name.c_str()));
        return session.flush();
    }
    // A later task that touches the same bytes stands for an earlier one.
    const auto superseded = [&](const Ran& other) {
        return other.task.within(task.progress) && other.footprint == footprint;
    };
    ran_.erase(std::remove_if(ran_.begin(), ran_.end(), superseded), ran_.end());
    ran_.push_back({std::move(task), std::move(footprint)});
}

void Device::wait_for(Progress progress) {
    run_up_to(progress);
    host_.join(progress);
    const auto settled = [&](const Ran& ran) {
        return ran.task.within(host_) && std::all_of(queue_.tasks.begin(), queue_.tasks.end(),
                                                     [&](const Task& task) { return ran.task.within(task.progress); });
    };
    ran_.erase(std::remove_if(ran_.begin(), ran_.end(), settled), ran_.end());
}

void Device::wait_for_all() { wait_for(everything()); }

// Work that is still queued is reported as not ready, and runs, so that a loop of queries ends.
bool Device::poll(Progress progress) {
    const bool ready =
        std::none_of(queue_.tasks.begin(), queue_.tasks.end(), [&](const Task& task) { return task.within(progress); });
    if (ready) wait_for(progress);
    else run_up_to(progress);
    return ready;
}

void Device::check_host_access(const char* what, const Footprint& footprint) {
    run_up_to(everything());
    for (const Ran& other : ran_) {
        const uint64_t address = other.task.within(host_) ? 0 : other.footprint.first_clash(footprint);
        if (!address) continue;
        return session.report(kRace, text("%s touches %s while this may still be running:\n  %s\n  %s waits for no "
                                          "stream, so call aclrtSynchronizeStream first.",
                                          what, *place(address), other.task.work->name.c_str(), what));
    }
}

// Tasks that have not run yet meet the freed memory when they do.
void Device::check_free(const char* what, const Allocator::Allocation& allocation) {
    Footprint all;
    all.add(kWrite, allocation.begin, allocation.bytes);
    for (const Ran& other : ran_) {
        if (other.task.within(host_) || !other.footprint.first_clash(all)) continue;
        return session.report(kOutOfBounds, text("use after free: %s has freed %s while this may still be using it:\n  "
                                                 "%s\n  Call aclrtSynchronizeStream first.",
                                                 what, allocation.name.c_str(), other.task.work->name.c_str()));
    }
}

void Device::free(const char* what, const Allocator::Allocation& allocation) {
    check_free(what, allocation);
    if (!allocation.on_host) session.memory->remove(allocation.begin);
    allocator.free(allocation.begin);
}

Text Device::place(uint64_t address) const {
    const Allocator::Allocation* allocation = allocator.find(address);
    if (!allocation) return session.buffer({}, Space::GM, address);
    return text("byte %llu of %s", (unsigned long long)(address - allocation->begin), allocation->name.c_str());
}

}  // namespace tw
