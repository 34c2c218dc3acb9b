// Order between cores: cross-core flags, and counters in global memory.
// A flag is gathered until every sender of its mode has set it, and then delivered to each receiver's counter.
#include <deque>
#include <map>
#include <tuple>

#include "machine.h"

namespace tw {
namespace {

constexpr size_t kCounterLimit = 15;
constexpr int kAllBlocks = -1;
enum Mode { kSameKind, kVectorPair, kCubeAndVectors, kCubeAndOneVector = 4 };

struct Signal {
    Clock clock;
    Call call = {};
    bool from_other_blocks = false;
};

struct Counter {
    std::deque<Signal> signals;
    uint64_t taken = 0;
    std::pair<int, uint32_t> taken_in[kCounterLimit] = {};  // the lanes and epochs of the last waits
};

struct Gathering {
    std::vector<std::deque<Signal>> by_sender;
};

struct Post {
    Clock clock;
    uint64_t count = 0;
};

// Who takes part when this core sets a flag. Cores of a block are numbered 0 for the Cube, 1 and 2 for the Vector
// cores.
struct Route {
    int first_block, blocks, first_core, cores;  // the receivers
    int scope, senders, sender;
    int id, channel;  // the flag's id to its receivers, and among its senders

    Route(const CoreState& core, const Record& record) : id(record.id), channel(record.id) {
        const int mode = record.mode;
        if (mode == kCubeAndOneVector) {
            first_block = scope = core.block, blocks = cores = senders = 1, sender = 0;
            first_core = core.is_cube ? 1 + (id - kPairedFlags) / 16 : 0;
            channel += 16 * core.sub_block, id = core.is_cube ? kPairedFlags + id % 16 : channel;
            return;
        }
        const bool everywhere = mode == kSameKind, to_cube = mode == kCubeAndVectors ? !core.is_cube : core.is_cube;
        first_block = everywhere ? 0 : core.block, blocks = everywhere ? core.blocks : 1;
        first_core = !to_cube, cores = to_cube ? 1 : core.launch->vectors;
        scope = everywhere ? kAllBlocks : core.block;
        senders = blocks * core.sub_blocks, sender = (core.block - first_block) * core.sub_blocks + core.sub_block;
    }
};

}  // namespace

class Signals {
public:
    std::mutex mutex;
    std::map<std::tuple<int, int, int>, Counter> counters;            // by block, core and id
    std::map<std::tuple<int, int, int, bool>, Gathering> gatherings;  // by scope, id, mode and whether Cube cores send
    std::map<uint64_t, Post> posts;

    Counter& counter(const CoreState& core, int id) { return counters[{core.block, core.first_lane / kCoreLanes, id}]; }
    Gathering& gathering(const CoreState& core, const Record& record, const Route& route) {
        Gathering& found = gatherings[{route.scope, route.channel, record.mode, core.is_cube}];
        found.by_sender.resize(route.senders);
        return found;
    }
};

Signals* new_signals() { return new Signals; }

void delete_signals(Signals* signals) { delete signals; }

bool has_room_for_signal(CoreState& core, const Record& record) {
    Signals& signals = *core.launch->signals;
    const Route route(core, record);
    // Blocks that are not on the chip together can never all set a flag.
    if (route.blocks > core.options.vector_cores) return false;
    std::lock_guard lock(signals.mutex);
    const size_t ahead = signals.gathering(core, record, route).by_sender[route.sender].size();
    for (int block = route.first_block; block < route.first_block + route.blocks; ++block) {
        for (int receiver = route.first_core; receiver < route.first_core + route.cores; ++receiver) {
            if (ahead + signals.counters[{block, receiver, route.id}].signals.size() >= kCounterLimit) return false;
        }
    }
    return true;
}

void send_signal(CoreState& core, const Record& record) {
    Signals& signals = *core.launch->signals;
    const Route route(core, record);
    const bool everywhere = route.scope == kAllBlocks;
    Signal own = {core.clock(record.pipe), record.call, everywhere};
    core.seal(record.pipe, own.clock);
    if (everywhere && core.options.checks) own.clock = own.clock.exported(core.block);

    std::unique_lock lock(signals.mutex);
    auto& senders = signals.gathering(core, record, route).by_sender;
    senders[route.sender].push_back(own);
    for (const auto& pending : senders) {
        if (pending.empty()) return;
    }
    for (auto& pending : senders) {
        own.clock.join(pending.front().clock);
        pending.pop_front();
    }
    for (int block = route.first_block; block < route.first_block + route.blocks; ++block) {
        for (int receiver = route.first_core; receiver < route.first_core + route.cores; ++receiver) {
            Counter& counter = signals.counters[{block, receiver, route.id}];
            const uint64_t number = counter.taken + counter.signals.size();
            const auto [lane, waited] = counter.taken_in[number % kCounterLimit];
            const uint32_t known = everywhere ? own.clock.known_of_block(block, lane) : own.clock.local.of[lane];
            if (core.options.looks_for(Check::Deadlock) && number >= kCounterLimit && known < waited) {
                core.session().report(
                    kDeadlock, text("%s on %s can take the counter of cross-core flag %d past its limit of 15, because "
                                    "nothing holds it back until %s has waited; send a flag back\n  at %s",
                                    record.call.name, *core.name(), record.id % kPairedFlags,
                                    *core.session().core_name(block, lane), *core.session().where(record.call.site)));
            }
            counter.signals.push_back(own);
        }
    }
    lock.unlock();
    if (everywhere) wake_all(*core.launch);
}

bool has_signal(CoreState& core, const Record& record) {
    Signals& signals = *core.launch->signals;
    std::lock_guard lock(signals.mutex);
    return !signals.counter(core, record.id).signals.empty();
}

void take_signal(CoreState& core, const Record& record) {
    Signals& signals = *core.launch->signals;
    std::unique_lock lock(signals.mutex);
    Counter& counter = signals.counter(core, record.id);
    const Signal signal = std::move(counter.signals.front());
    counter.signals.pop_front();
    const int lane = record.pipe == PIPE_S ? kProgramLane : record.pipe;
    counter.taken_in[counter.taken++ % kCounterLimit] = {core.first_lane + lane, core.epochs[lane]};
    lock.unlock();
    core.program_lane_used |= lane == kProgramLane;
    if (!signal.from_other_blocks) return core.clock(record.pipe).join(signal.clock);
    core.clock(record.pipe).import(signal.clock, core.block);
    wake_all(*core.launch);
}

Text missing_signal(CoreState& core, const Record& record) {
    if (record.kind == Kind::CrossSet) {
        if (record.mode == kSameKind) return text("for every block to use cross-core flag %d", record.id);
        return text("because the counter of cross-core flag %d is at its limit of 15", record.id % kPairedFlags);
    }
    Signals& signals = *core.launch->signals;
    std::lock_guard lock(signals.mutex);
    for (const auto& [key, gathering] : signals.gatherings) {
        const auto [scope, id, mode, from_cube] = key;
        size_t have = 0;
        for (const auto& pending : gathering.by_sender) have += !pending.empty();
        if (!have || id != record.id || (scope != kAllBlocks && scope != core.block)) continue;
        if ((mode == kCubeAndVectors) == (from_cube == core.is_cube)) continue;
        return text("for cross-core flag %d from %s, of which %zu of %zu have set it", id,
                    scope == kAllBlocks ? "the cores of every block" : "both Vector cores", have,
                    gathering.by_sender.size());
    }
    return text("for cross-core flag %d, which no core sets", record.id % kPairedFlags);
}

void check_signals_taken(Launch& launch, int block) {
    Signals& signals = *launch.signals;
    std::lock_guard lock(signals.mutex);
    const auto complain = [&](const std::deque<Signal>& left, int id) {
        if (left.empty() || !launch.session.options.looks_for(Check::Deadlock)) return;
        launch.session.report(kDeadlock,
                              text("cross-core flag %d is left set at exit (%zu more sets than waits), and would leak "
                                   "into the next kernel; wait for it before the kernel ends\n  at %s",
                                   id % kPairedFlags, left.size(), *launch.session.where(left.back().call.site)));
    };
    const auto mine = [&](const auto& entry) { return block == kAllBlocks || std::get<0>(entry.first) == block; };
    const auto first = signals.counters.lower_bound({block, 0, 0});
    auto last = first;
    for (; last != signals.counters.end() && mine(*last); ++last) {
        const auto [own_block, core, id] = last->first;
        const Counter& counter = last->second;
        // The vendor's own programs let one Vector core return early, and leave its flags untaken.
        const auto sibling = signals.counters.find({own_block, 3 - core, id});
        const bool sat_out = !counter.taken && sibling != signals.counters.end() && sibling->second.taken;
        if (sat_out && !launch.session.hosted)
            launch.session.warn(text("one Vector core never waits for cross-core flag %d", id % kPairedFlags));
        else complain(counter.signals, id);
    }
    signals.counters.erase(first, last);
    for (auto at = signals.gatherings.lower_bound({block, 0, 0, false}); at != signals.gatherings.end() && mine(*at);
         at = signals.gatherings.erase(at)) {
        for (const auto& pending : at->second.by_sender) complain(pending, std::get<1>(at->first));
    }
}

// Checks what setting and waiting share, and tells whether this core takes part.
static bool describe_flag(CoreState& core, Kind kind, int mode, pipe_t pipe, int id) {
    const bool paired = mode == kCubeAndOneVector;
    if (paired) require_feature(core, core.has().on_chip_transfers, "cross-core mode 4");
    else require_range(core, "the mode", mode, kSameKind, kCubeAndVectors);
    require_range(core, "the flag id", id, 0, paired && core.is_cube ? 16 * core.launch->vectors - 1 : 15);
    if (pipe == PIPE_ALL) refuse(core, "a cross-core flag cannot be on PIPE_ALL");
    Record& record = describe(core, kind, pipe, Type::U8, 0);
    record.id = id + paired * kPairedFlags, record.mode = mode;
    return !core.has().waits_by_pipe || has_pipe(core, pipe);
}

void cross_set(Call call, int mode, pipe_t pipe, int id) {
    CoreState& core = state(begin(call));
    if (mode >= kCubeAndVectors && !(core.launch->cubes && core.launch->vectors)) {
        refuse(core, "mode %d joins Cube and Vector cores, so the kernel must be __mix__(1, 1) or __mix__(1, 2)", mode);
    }
    if (!describe_flag(core, Kind::CrossSet, mode, pipe, id)) return;
    if (pipe == PIPE_S && mode != kCubeAndOneVector)
        refuse(core, "a cross-core flag of this mode cannot be set on PIPE_S");
    if (mode == kVectorPair && core.is_cube)
        refuse(core, "mode 1 joins the Vector cores, so a Cube core cannot set it");
    publish_program_order(core);
    issue_body(core, {});
}

void cross_wait(Call call, int mode, pipe_t pipe, int id) {
    CoreState& core = state(begin(call));
    if (describe_flag(core, Kind::CrossWait, mode, core.has().waits_by_pipe ? pipe : PIPE_S, id)) issue_body(core, {});
}

void sync_all(Call call, bool vectors_only) {
    constexpr int kCubes = 11, kVectorsReady = 12, kGo = 13, kVectors = 14;
    barrier(call, PIPE_ALL);
    const Launch& launch = *running_core->launch;
    const bool is_cube = running_core->is_cube, mixed = launch.cubes && launch.vectors && !vectors_only;
    if (is_cube && vectors_only && launch.vectors) return;
    if (mixed && !is_cube) {
        cross_set(call, kCubeAndVectors, PIPE_MTE3, kVectorsReady);
        return cross_wait(call, kSameKind, PIPE_S, kGo);
    }
    if (mixed) cross_wait(call, kSameKind, PIPE_S, kVectorsReady);
    cross_set(call, kSameKind, is_cube ? PIPE_FIX : PIPE_MTE3, is_cube ? kCubes : kVectors);
    cross_wait(call, kSameKind, PIPE_S, is_cube ? kCubes : kVectors);
    if (mixed) cross_set(call, kCubeAndVectors, PIPE_MTE3, kGo);
}

uint64_t release_at(CoreState& core, uint64_t key) {
    Signals& signals = *core.launch->signals;
    publish_program_order(core);
    std::lock_guard lock(signals.mutex);
    Post& entry = signals.posts[key];
    if (core.options.checks) entry.clock.join(core.clock(PIPE_S).exported(core.block));
    return ++entry.count;
}

void acquire_at(CoreState& core, uint64_t key) {
    Signals& signals = *core.launch->signals;
    std::lock_guard lock(signals.mutex);
    if (const auto at = signals.posts.find(key); at != signals.posts.end())
        core.clock(PIPE_S).import(at->second.clock, core.block);
}

uint64_t post(Call call, uint64_t key) {
    barrier(call, PIPE_ALL);
    if (Timer* timer = running_core->launch->timer) timer->count(*running_core, key, 0, 0);
    const uint64_t count = release_at(*running_core, key);
    wake_all(*running_core->launch);
    return count;
}

void await(Call call, uint64_t key, uint64_t count, uint64_t taken) {
    barrier(call, PIPE_ALL);
    CoreState& core = state(begin(call));
    if (core.launch->trial) return;
    if (core.launch->timer && count) core.launch->timer->count(core, key, count, taken);
    Signals& signals = *core.launch->signals;
    block(core, [&] {
        std::lock_guard lock(signals.mutex);
        uint64_t& posted = signals.posts[key].count;
        if (posted < count) return false;
        posted -= taken;
        return true;
    });
    acquire_at(core, key);
}

}  // namespace tw
