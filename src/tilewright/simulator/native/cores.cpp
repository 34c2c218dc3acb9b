// A core's memories, and a pool that keeps them between blocks and launches, since fresh pages are slow to get.
#include <pthread.h>

#include "fiber.h"
#include "machine.h"

namespace tw {
namespace {

constexpr size_t kMostIdleCores = 32;
// With its reserved parts, as the vendor's own CPU debugger has it.
constexpr int64_t fixpipe_buffer_bytes(int64_t arch) { return (arch == 3510 ? 16 : 7) * 1024; }
constexpr uint64_t kTaintShift = 1088;

struct Pool {
    std::mutex mutex;
    std::vector<CoreState*> idle;
};

Pool& pool() {
    static Pool* const instance = [] {
        pthread_atfork([] { pool().mutex.lock(); }, [] { pool().mutex.unlock(); }, [] { pool().mutex.unlock(); });
        return new Pool;
    }();
    return *instance;
}
// The child of a fork would wait for ever for a static that another thread was making.
[[maybe_unused]] const Pool& made_before_any_fork = pool();

bool same_memories(const Options& a, const Options& b) {
    return a.arch == b.arch && a.ub_bytes == b.ub_bytes && a.l1_bytes == b.l1_bytes && a.l0a_bytes == b.l0a_bytes &&
           a.l0b_bytes == b.l0b_bytes && a.l0c_bytes == b.l0c_bytes && a.bias_table_bytes == b.bias_table_bytes;
}

CoreState* find_or_make(const Options& options, bool is_cube) {
    {
        std::lock_guard lock(pool().mutex);
        auto& idle = pool().idle;
        for (size_t i = idle.size(); i--;) {
            CoreState* core = idle[i];
            if (core->is_cube != is_cube || !same_memories(core->options, options)) continue;
            idle.erase(idle.begin() + i);
            return core;
        }
    }
    auto* core = new CoreState;
    core->fiber = new Fiber;
    const int64_t capacities[] = {0,
                                  options.ub_bytes,
                                  options.l1_bytes,
                                  options.l0a_bytes,
                                  options.l0b_bytes,
                                  options.l0c_bytes,
                                  options.bias_table_bytes,
                                  fixpipe_buffer_bytes(options.arch)};
    constexpr uint32_t cell_bytes[] = {32, 32, 32, 512, 512, 64, 32, 32};
    for (int space = 1; space < kSpaces; ++space) {
        core->capacities[space] = capacities[space];
        core->suspect[space].assign(ceil_div(capacities[space], kRepeat), 1);
        core->shadows[space].resize(capacities[space], cell_bytes[space]);
    }
    return core;
}

void allocate_plane(CoreState& core, Plane plane, int space) {
    Mapping& storage = core.storage[int(plane)][space];
    if (storage.bytes) return;
    static_assert(kPoison == kPristine);
    storage.map(core.capacities[space] + kHiddenBytes + kTaintShift);
    // The taint plane is shifted, so that a byte and its taint do not compete for one place in the host's caches.
    core.planes[int(plane)][space] = storage.bytes + (plane == Plane::Taint ? kTaintShift : 0);
    std::memset(core.planes[int(plane)][space], kPoison, core.capacities[space] + kHiddenBytes);
}

}  // namespace

void Mapping::map(size_t wanted) {
    constexpr uint64_t kAlignment = uint64_t(1) << 32;
    size = round_up(wanted, 1 << 16);
    // Where address space is rationed, alignment is given up.
    void* range = mmap(nullptr, size + kAlignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    uint8_t* start = nullptr;
    if (range != MAP_FAILED) {
        start = reinterpret_cast<uint8_t*>(round_up(reinterpret_cast<uint64_t>(range), kAlignment));
        const size_t before = start - static_cast<uint8_t*>(range);
        if (before) munmap(range, before);
        munmap(start + size, kAlignment - before);
    }
    void* mapped =
        mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (start ? MAP_FIXED : 0), -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    bytes = static_cast<uint8_t*>(mapped);
}

Mapping::~Mapping() {
    if (bytes) munmap(bytes, size);
}

CoreState* acquire_core(Launch& launch, Group& group, bool is_cube, int sub_block) {
    Options options = launch.session.options;
    if (launch.trial) options.compute = false, options.checks = 0;
    CoreState& core = *find_or_make(options, is_cube);
    static_cast<Registers&>(core) = {};
    core.arch = options.arch, core.is_cube = is_cube, core.block = group.block, core.blocks = launch.blocks;
    core.sub_block = sub_block, core.sub_blocks = is_cube ? 1 : launch.vectors;
    core.launch = &launch, core.group = &group, core.options = options;
    core.first_lane = is_cube ? 0 : (1 + sub_block) * kCoreLanes;
    core.finished = core.program_lane_used = false;
    core.running = &core.record;
    core.results = {};
    for (Core*& neighbour : core.neighbours) neighbour = nullptr;
    core.neighbours[core.first_lane / kCoreLanes] = &core;
    for (CoreState* other : group.cores) {
        other->neighbours[core.first_lane / kCoreLanes] = &core;
        core.neighbours[other->first_lane / kCoreLanes] = other;
    }
    core.timed = nullptr;
    core.operations = core.divisions = 0;
    core.reserved_ub_user = {};
    core.cleaned_line = core.polls = core.issued = core.watched_stores = core.deferred = 0;
    for (uint32_t& epoch : core.epochs) epoch = 1;
    for (auto& entry : core.numbered) entry.first.name = nullptr;
    core.unit_flags.resize(is_cube ? options.l0c_bytes / 1024 : 0);
    for (int space = 1; space < kSpaces && options.compute; ++space) {
        if (!runs_on(core, Space(space))) continue;
        allocate_plane(core, Plane::Data, space);
        if (options.checks) allocate_plane(core, Plane::Taint, space);
    }
    return &core;
}

void release_core(CoreState* core) {
    for (int space = 1; space < kSpaces; ++space) {
        if (!core->touched[space]) continue;
        for (auto& plane : core->planes) {
            if (!plane[space]) continue;
            std::memset(plane[space], kPoison, core->touched[space]);
            std::memset(plane[space] + core->capacities[space], kPoison,
                        Space(space) == Space::L0A || Space(space) == Space::L0B ? kHiddenBytes : kBlock);
        }
        core->shadows[space].clear(core->touched[space]);
        std::memset(core->suspect[space].data(), 1, ceil_div(core->touched[space], kRepeat));
        core->touched[space] = 0;
    }
    for (Pipe& pipe : core->pipes) pipe = {};
    for (auto& from : core->events) {
        for (auto& between : from) {
            for (Event& event : between) {
                if (event.setter.name || event.issued) event = {};
            }
        }
    }
    core->unit_flags.clear();
    core->cache.clear();
    core->output = {};

    std::unique_lock lock(pool().mutex);
    pool().idle.push_back(core);
    if (pool().idle.size() <= kMostIdleCores) return;
    CoreState* oldest = pool().idle.front();
    pool().idle.erase(pool().idle.begin());
    lock.unlock();
    delete oldest->fiber;
    delete oldest;
}

uint32_t CoreState::number(Call call) {
    const auto same = [&](Call other) {
        return other.name == call.name && other.site.line == call.site.line && other.site.file == call.site.file;
    };
    auto& entry = numbered[(call.site.line + reinterpret_cast<uintptr_t>(call.name)) % 256];
    if (same(entry.first)) return entry.second;
    std::lock_guard lock(session().mutex);
    std::vector<Call>& calls = session().calls;
    uint32_t found = 0;
    while (found < calls.size() && !same(calls[found])) ++found;
    if (found == calls.size()) calls.push_back(call);
    entry = {call, found};
    return found;
}

Text Session::core_name(int block, int lane) const {
    if (options.paired) return text("Vector core %d of block %d", block % 2, block / 2);
    if (lane < kCoreLanes) return text("the Cube core of block %d", block);
    return text("Vector core %d of block %d", lane / kCoreLanes - 1, block);
}

// During a trial it is not yet known which kind of core the kernel is for.
Text CoreState::name() const {
    return launch->trial ? text("a core of block %d", block) : session().core_name(block, first_lane);
}

}  // namespace tw
