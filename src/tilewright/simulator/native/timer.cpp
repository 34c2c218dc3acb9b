// The scalar unit issues steps into one finite queue for each pipe, and each pipe takes its steps in order.
// A core's times follow from one another, so it is worked out as far ahead as they are known. Only copies to and from
// global memory depend on the other cores: they wait in one agenda, and are served in order of time.
#include "timer.h"

#include <algorithm>
#include <array>
#include <queue>
#include <tuple>

#include "global.h"
#include "timing.h"

namespace tw {
namespace {

constexpr uint32_t kTurn = 256;  // the instructions that a core's program issues before it gives way
constexpr uint32_t kHandOvers = 64, kRecentHandOvers = 8, kScalarLines = 256, kScalarLine = 64;
constexpr int kFlags = 2 * kPairedFlags, kGroupCores = Tally::kGroupCores;

// When a flag arrives, and the traced event that it announces.
struct Signal {
    double time;
    int32_t cause;
};

struct Range {
    uint64_t begin = ~uint64_t(0), end = 0;

    void add(const Access& access) { begin = lesser(begin, access.address), end = greater(end, access.end()); }
    bool meets(const Range& other) const { return begin < other.end && other.begin < end; }
};

// The instructions of one pipe that flip unit flags, and so hand part of L0C to the other pipe.
struct HandOvers {
    uint32_t issued = 0, started = 0;
    Range ranges[kRecentHandOvers];
    struct {
        double start, end;
        int32_t cause;
    } times[kHandOvers];
};

struct Queued {
    Step step;
    double issued;
};

struct PipeTimes {
    double free = 0, done = 0;  // when it can start another step, and when all that it has started is complete
    Fifo<Queued> queue;
    Fifo<double> left;  // when the steps that still count against the queue's depth left it
    Fifo<Transfer> transfers;
    bool in_agenda = false;
    int32_t last_event = -1;
};

struct Counting {
    uint64_t key, count, taken;
};

struct Block;

struct CoreTimes {
    Block* block = nullptr;
    int index = 0;  // 0 for the Cube core, and then the Vector cores
    Tally::Usage* usage = nullptr;
    bool traced = false, ended = false, runnable = false, unbounded = false;

    Fifo<Step> program;
    PipeTimes pipes[kPipes];
    uint32_t stirred = 0;  // the pipes that may be able to go on
    Fifo<Signal> events[kPipes][kPipes][8], flags[kFlags];
    Fifo<Counting> countings;
    HandOvers hand_overs[2];  // of the Cube, and of Fixpipe
    double l1_reading = 0;    // MTE1's use of L1 that has not yet been set against a copy into it

    // The state of the program's end, where instructions become steps.
    uint32_t turn = 0;
    Range vector_reads, vector_writes;
    std::vector<uint64_t> scalar_lines;
};

struct Block {
    int number, place = -1, running = 0;
    CoreTimes cores[kGroupCores] = {};
};

struct Appointment {
    double time;
    uint64_t order;
    CoreTimes* core;  // or null, when a place on the chip becomes free
    int pipe_or_place;

    bool operator<(const Appointment& other) const { return std::tie(time, order) > std::tie(other.time, other.order); }
};

struct Gathering {
    std::vector<Fifo<Signal>> by_sender;
    size_t present = 0;
};

class LaunchTimer final : public Timer {
public:
    LaunchTimer(Launch& launch, int room)
        : launch_(launch), c_(launch.session.timing), costs_(c_), memory_(c_), first_core_(!launch.cubes) {
        const int places = lesser(room, launch.blocks);
        tally_.cores.resize(places * kGroupCores);
        for (int place = 0; place < places; ++place) agenda_.push({0, appointments_++, nullptr, place});
        if (!c_.warm) return;
        for (const Extent& extent : launch.session.memory->extents()) memory_.lines_of(extent.begin, extent.end);
    }

    void issue(CoreState& state) override {
        CoreTimes& core = times_of(state);
        if (++core.turn % kTurn == 0) yield(state);
        note_progress(state);
        const Record& record = state.record;
        Step step = step_for(state);
        step.peer = record.peer, step.id = record.id, step.mode = record.mode;
        switch (record.kind) {
            case Kind::SetFlag: step.action = Action::Set; break;
            case Kind::WaitFlag: step.action = Action::Wait; break;
            case Kind::Barrier: step.action = record.pipe == PIPE_ALL ? Action::DrainAll : Action::Drain; break;
            case Kind::CrossSet: step.action = Action::CrossSet; break;
            case Kind::CrossWait: step.action = Action::CrossWait; break;
            case Kind::ClearUnitFlags: step.action = Action::Drain; break;
            case Kind::Scalar:
            case Kind::CleanCache: describe_scalar(state, core, step); break;
            default: describe_work(state, core, step);
        }
        core.program.push(step);
    }

    void count(CoreState& state, uint64_t key, uint64_t count, uint64_t taken) override {
        CoreTimes& core = times_of(state);
        Step step = step_for(state);
        step.action = count ? Action::Await : Action::Post;
        core.countings.push({key, count, taken});
        core.program.push(step);
    }

    void end(CoreState& state) override {
        times_of(state).program.push({Action::End});
        state.timed = nullptr;
    }

    bool scalars_are_zero() const override { return c_.scalars_are_zero; }

    bool advance(int& block, int& index) override {
        do {
            for (; !runnable_.empty(); runnable_.pop()->runnable = false) {
                CoreTimes& core = *runnable_.front();
                if (!run(core)) return block = core.block->number, index = core.index - first_core_, true;
            }
        } while (keep_appointment() || widen_queues());
        if (!blocks_.empty() && !launch_.session.options.compute) report_deadlock();
        return false;
    }

    void report() override {
        int block, core;
        advance(block, core);
        launch_.session.timings += *text("{\"version\":1,\"blocks\":%d,\"line\":%d,\"finished\":%s,", launch_.blocks,
                                         launch_.site.line, blocks_.empty() ? "true" : "false");
        launch_.session.timings += tally_.json(launch_.session, costs_, memory_.traffic()) + "}\n";
        launch_.session.device_us += tally_.time_us(c_);
    }

private:
    Block& block_numbered(int number) {
        std::unique_ptr<Block>& block = blocks_[number];
        if (block) return *block;
        block.reset(new Block{number});
        for (int i = 0; i < kGroupCores; ++i) block->cores[i].block = block.get(), block->cores[i].index = i;
        return *block;
    }

    CoreTimes& times_of(CoreState& state) {
        if (!state.timed) state.timed = &block_numbered(state.block).cores[state.is_cube ? 0 : 1 + state.sub_block];
        return *static_cast<CoreTimes*>(state.timed);
    }

    // From instructions to steps.

    Step step_for(CoreState& state) {
        Step step;
        step.pipe = state.record.pipe == PIPE_ALL ? PIPE_S : state.record.pipe;
        const Call call = state.record.call;
        auto& [known, number] = calls_[(call.site.line * 4 + uintptr_t(call.name)) % calls_.size()];
        if (known.name != call.name || known.site.line != call.site.line || known.site.file != call.site.file)
            known = call, number = state.number(call);
        step.site = Tally::site_of(number, state.is_cube, step.pipe);
        if (step.site >= tally_.sites.size()) tally_.sites.resize(step.site + 1);
        ++tally_.sites[step.site].count;
        return step;
    }

    // Tells whether the rows start inside a block.
    bool add_transfer(CoreState& state, CoreTimes& core, Step& step, const Access& access) {
        const Extent* extent = state.session().memory->holding(access);
        if (!extent) return check_bounds(state, access), false;
        Line* lines = memory_.lines_of(extent->begin, extent->end);
        if (!lines) fail(state, "out-of-memory", text("the host cannot keep track of %s in L2", extent->name.c_str()));
        core.pipes[step.pipe].transfers.push({lines, access.address - extent->begin, access.bytes, access.count,
                                              access.stride, access.writes, access.bypass_l2,
                                              state.record.atomic != Atomic::None, state.record.kind == Kind::Nd2Nz});
        step.action = Action::Transfer, ++step.count;
        tally_.sites[step.site].bytes += access.bytes * access.count;
        return ((access.address - extent->begin) | (access.count > 1 ? access.stride : 0)) % kBlock;
    }

    void describe_scalar(CoreState& state, CoreTimes& core, Step& step) {
        const Record& record = state.record;
        step.cycles = c_.scalar_cached_cycles;
        if (record.kind == Kind::CleanCache) return step.cycles = c_.l2_write_latency, core.scalar_lines.clear();
        for (const Access& access : record.accesses) {
            if (access.space != Space::GM) {
                step.cycles = c_.scalar_ub_cycles;
                step.drains_first = state.options.auto_sync;
                continue;
            }
            const Extent* extent = state.session().memory->holding(access);
            const uint64_t line = extent ? (access.address - extent->begin) / kScalarLine : 0;
            const uint64_t tag = extent ? extent->begin + line * kScalarLine : 0;
            const size_t way = extent ? extent - state.session().memory->extents().data() : 0;
            core.scalar_lines.resize(kScalarLines);
            uint64_t& cached = core.scalar_lines[(line + 37 * way) % kScalarLines];
            if (record.mode || cached != tag) add_transfer(state, core, step, access);
            cached = tag;
        }
    }

    void describe_work(CoreState& state, CoreTimes& core, Step& step) {
        const Record& record = state.record;
        bool misaligned = false;
        if (record.pipe != PIPE_V && record.pipe != PIPE_M && record.pipe != PIPE_MTE1) {
            for (const Access& access : record.accesses) {
                if (access.space == Space::GM) misaligned |= add_transfer(state, core, step, access);
            }
        }
        costs_.price(state, step, misaligned);
        if (core.traced && !tally_.truncated) step.footprint = tally_.footprint_of(record);
        if (record.pipe == PIPE_V && state.options.auto_sync) add_vector_barrier(core, record, step);
        if (record.mode && (record.kind == Kind::Mmad || record.kind == Kind::Fixpipe)) follow_l0c(core, record, step);
    }

    static void add_vector_barrier(CoreTimes& core, const Record& record, Step& step) {
        Range reads, writes;
        for (const Access& access : record.accesses) {
            Range own;
            own.add(access);
            step.drains_first |= own.meets(core.vector_writes) || (access.writes && own.meets(core.vector_reads));
            (access.writes ? writes : reads).add(access);
        }
        core.vector_reads = reads, core.vector_writes = writes;
    }

    static void follow_l0c(CoreTimes& core, const Record& record, Step& step) {
        Range range;
        for (const Access& access : record.accesses) {
            if (access.space == Space::L0C) range.add(access);
        }
        HandOvers &own = core.hand_overs[step.pipe == PIPE_FIX], &other = core.hand_overs[step.pipe != PIPE_FIX];
        for (uint32_t back = 0; back < lesser(other.issued, kRecentHandOvers) && !step.after; ++back) {
            if (other.ranges[(other.issued - back) % kRecentHandOvers].meets(range)) step.after = other.issued - back;
        }
        if (record.mode == 3) own.ranges[++own.issued % kRecentHandOvers] = range;
    }

    // From steps to times.

    void stir(CoreTimes& core, uint32_t pipes) {
        core.stirred |= pipes;
        if (core.runnable || !core.usage || core.ended) return;
        core.runnable = true;
        runnable_.push(&core);
    }

    // Takes the core as far as it can go. False if that is because its program has not been heard from.
    bool run(CoreTimes& core) {
        PipeTimes& scalar = core.pipes[PIPE_S];
        for (;;) {
            while (core.stirred) {
                const int pipe = __builtin_ctz(core.stirred);
                core.stirred &= core.stirred - 1;
                run_pipe(core, core.pipes[pipe]);
            }
            if (!scalar.queue.empty() && (run_pipe(core, scalar), !scalar.queue.empty())) return true;
            if (core.ended) return true;
            if (core.program.empty()) return false;
            if (!issue_next(core)) return true;
        }
    }

    bool issue_next(CoreTimes& core) {
        const Step& step = core.program.front();
        PipeTimes &scalar = core.pipes[PIPE_S], &pipe = core.pipes[step.pipe];
        scalar.free = scalar.done = greater(scalar.free, scalar.done);
        while (step.pipe != PIPE_S && pipe.queue.size() + pipe.left.size() >= depth_) {
            if (pipe.left.empty() && !core.unbounded) return false;
            if (pipe.left.empty()) break;
            const double room = pipe.left.pop();
            if (room <= scalar.free) continue;
            core.usage->waiting[PIPE_S] += room - scalar.free;
            scalar.free = room;
        }
        const bool works = step.action <= Action::Transfer;
        const double cost = !works ? c_.flag_issue_cycles : step.pipe == PIPE_S ? 0 : c_.issue_cycles;
        core.usage->busy[PIPE_S] += cost;
        if (core.traced) tally_.add_to_overview(core.index, PIPE_S, scalar.free, scalar.free + cost);
        scalar.done = scalar.free += cost;
        const Queued queued = {core.program.pop(), scalar.free};
        if (!pipe.queue.empty() || !take(core, pipe, queued)) pipe.queue.push(queued);
        return true;
    }

    void run_pipe(CoreTimes& core, PipeTimes& pipe) {
        while (!pipe.queue.empty() && !pipe.in_agenda && take(core, pipe, pipe.queue.front())) pipe.queue.pop();
    }

    // Times the step at the head of the pipe, unless it depends on a time that is not known yet.
    bool take(CoreTimes& core, PipeTimes& pipe, const Queued& queued) {
        const Step& step = queued.step;
        pipe.free = greater(pipe.free, queued.issued);
        switch (step.action) {
            case Action::Work:
            case Action::Transfer: return start_work(core, pipe, step);
            case Action::Set:
                core.events[step.pipe][step.peer][step.id].push(completion(pipe, c_.flag_latency));
                if (!core.pipes[step.peer].queue.empty()) core.stirred |= 1 << step.peer;
                break;
            case Action::Wait:
            case Action::CrossWait: {
                auto& signals =
                    step.action == Action::Wait ? core.events[step.peer][step.pipe][step.id] : core.flags[step.id];
                if (signals.empty()) return false;
                wait_for(core, pipe, step, signals.pop(), step.peer);
                break;
            }
            case Action::Drain: pipe.free = greater(pipe.free, pipe.done); break;
            case Action::DrainAll:
                if (!drain_all(core, step)) return false;
                break;
            case Action::CrossSet: send(core, step, completion(pipe, c_.cross_core_latency)); break;
            case Action::Post:
            case Action::Await:
                if (!use_counter(core, pipe, step)) return false;
                break;
            case Action::End: finish(core); break;
        }
        if (step.pipe != PIPE_S) pipe.left.push(pipe.free);
        return true;
    }

    static Signal completion(const PipeTimes& pipe, double latency) {
        return {greater(pipe.free, pipe.done) + latency, pipe.last_event};
    }

    void wait_for(CoreTimes& core, PipeTimes& pipe, const Step& step, Signal signal, int peer) {
        const double from = greater(pipe.free, pipe.done);
        pipe.free = greater(pipe.free, signal.time);
        if (signal.time <= from) return;
        Tally::Site& site = tally_.sites[step.site];
        site.waiting += signal.time - from, site.peer = peer;
        core.usage->waiting[step.pipe] += signal.time - from;
        if (core.traced) trace({from, signal.time, step.site, signal.cause, 0, uint8_t(core.index), true});
    }

    int32_t trace(const Tally::Event& event) {
        if (tally_.events.size() >= c_.trace_events) return tally_.truncated = true, -1;
        tally_.events.push_back(event);
        return tally_.events.size() - 1;
    }

    bool drain_all(CoreTimes& core, const Step& step) {
        int last = PIPE_S;
        for (int pipe = PIPE_S + 1; pipe < kPipes; ++pipe) {
            if (!core.pipes[pipe].queue.empty()) return false;
            if (completion(core.pipes[pipe], 0).time > completion(core.pipes[last], 0).time) last = pipe;
        }
        wait_for(core, core.pipes[PIPE_S], step, completion(core.pipes[last], 0), last);
        return true;
    }

    bool start_work(CoreTimes& core, PipeTimes& pipe, const Step& step) {
        if (step.drains_first && step.pipe == PIPE_S) {
            PipeTimes& vector = core.pipes[PIPE_V];
            if (!vector.queue.empty() && !core.unbounded) return false;
            wait_for(core, pipe, step, completion(vector, 0), PIPE_V);
        } else if (step.drains_first) {
            pipe.free = greater(pipe.free, pipe.done);
        }
        if (step.after) {
            const HandOvers& other = core.hand_overs[step.pipe != PIPE_FIX];
            if (other.started < step.after) return false;
            const auto& times = other.times[step.after % kHandOvers];
            wait_for(core, pipe, step, {times.start, times.cause}, step.pipe == PIPE_FIX ? PIPE_M : PIPE_FIX);
        }
        if (step.action == Action::Work) return complete(core, pipe, step, {0, 0, step.lost}), true;
        pipe.in_agenda = true;
        agenda_.push({pipe.free, appointments_++, &core, step.pipe});
        return false;
    }

    // Ends a step that starts when its pipe is free, and lasts at least as long as its transfers.
    void complete(CoreTimes& core, PipeTimes& pipe, const Step& step, Served served) {
        const double start = pipe.free, from = greater(start, pipe.done);
        double free = greater(start + step.cycles, served.free), held = 0;
        if (step.after) {
            // Under the unit flag one pipe follows the other through L0C, and cannot overtake it.
            held = greater(core.hand_overs[step.pipe != PIPE_FIX].times[step.after % kHandOvers].end - free, 0);
            free += held;
        }
        pipe.free = free, pipe.done = std::max({pipe.done, free + step.latency, served.done + held});
        if (step.pipe != PIPE_S) pipe.left.push(start);
        core.l1_reading += step.l1_reading;

        const double waiting = lesser(held, pipe.done - from), busy = pipe.done - from - waiting;
        Tally::Site& site = tally_.sites[step.site];
        site.busy += busy, site.lost += served.lost;
        core.usage->busy[step.pipe] += busy, core.usage->waiting[step.pipe] += waiting;
        if (core.traced) {
            tally_.add_to_overview(core.index, step.pipe, from + waiting, pipe.done);
            pipe.last_event = trace({from, pipe.done, step.site, -1, step.footprint, uint8_t(core.index), false});
        }
        if (step.mode != 3 || step.pipe == PIPE_S) return;
        HandOvers& own = core.hand_overs[step.pipe == PIPE_FIX];
        own.times[++own.started % kHandOvers] = {start + step.latency, free + step.latency, pipe.last_event};
        core.stirred |= 1 << PIPE_M | 1 << PIPE_FIX;
    }

    bool keep_appointment() {
        for (const int number : finished_) blocks_.erase(number);
        finished_.clear();
        if (agenda_.empty()) return false;
        const Appointment next = agenda_.top();
        agenda_.pop();
        now_ = greater(now_, next.time);
        if (!next.core) return start_block(next.pipe_or_place, next.time), true;

        CoreTimes& core = *next.core;
        PipeTimes& pipe = core.pipes[next.pipe_or_place];
        const Step step = pipe.queue.pop().step;
        Served all = {now_, now_, step.lost};
        const double l1_reading = step.pipe == PIPE_MTE2 ? core.l1_reading : 0;
        for (uint32_t part = 0; part < step.count; ++part) {
            const Served one =
                memory_.serve(pipe.transfers.pop(), now_, core.usage - tally_.cores.data(), l1_reading / step.count);
            all = {std::max({all.free, one.free, now_ + all.own + one.own}), greater(all.done, one.done + all.own),
                   all.lost + one.lost, all.own + one.own};
        }
        if (step.pipe == PIPE_MTE2) core.l1_reading = std::clamp(l1_reading - all.own, 0., all.own);
        pipe.in_agenda = false;
        complete(core, pipe, step, all);
        stir(core, 1 << step.pipe);
        return true;
    }

    // Only the depth of MTE1's queue is published, so a kernel that needs deeper ones to finish gets them.
    bool widen_queues() {
        for (auto& [number, block] : blocks_) {
            for (CoreTimes& core : block->cores) {
                if (!core.usage || core.ended || core.unbounded) continue;
                core.unbounded = true;
                stir(core, 1 << PIPE_S);
            }
        }
        return !runnable_.empty();
    }

    // A run without data keeps no order of its own, so this is where it finds that it is stuck.
    void report_deadlock() {
        Session& session = launch_.session;
        Block& block = *blocks_.begin()->second;
        std::string waits;
        for (CoreTimes& core : block.cores) {
            for (int pipe = 0; pipe < kPipes; ++pipe) {
                if (core.pipes[pipe].queue.empty()) continue;
                const Call call = session.call(Tally::call_of(core.pipes[pipe].queue.front().step.site));
                waits += *text("\n  On %s, %s", *session.core_name(block.number, core.index * kCoreLanes),
                               *session.where(call, "waits", pipe));
            }
        }
        session.report(kDeadlock, text("no core can go on.%s", waits.c_str()));
    }

    void start_block(int place, double time) {
        if (next_block_ == launch_.blocks) return;
        Block& block = block_numbered(next_block_++);
        block.place = place;
        for (int i = first_core_; i <= launch_.vectors; ++i, ++block.running) {
            CoreTimes& core = block.cores[i];
            core.usage = &tally_.cores[place * kGroupCores + i];
            core.usage->used = true, core.traced = !place && c_.trace_events;
            for (PipeTimes& pipe : core.pipes) pipe.free = pipe.done = time;
            stir(core, 0);
        }
    }

    void finish(CoreTimes& core) {
        Block& block = *core.block;
        core.ended = true, core.usage->end = core.pipes[PIPE_S].free;
        if (--block.running) return;
        double end = 0;
        for (const CoreTimes& each : block.cores) end = greater(end, each.usage ? each.usage->end : 0);
        agenda_.push({end + c_.block_switch_cycles, appointments_++, nullptr, block.place});
        finished_.push_back(block.number);
    }

    // A cross-core flag arrives when the last of its senders has set it. The modes are those of signals.cpp.
    void send(CoreTimes& core, const Step& step, Signal signal) {
        if (step.mode == 4) {
            CoreTimes& receiver = core.block->cores[core.index ? 0 : 1 + (step.id - kPairedFlags) / 16];
            receiver.flags[core.index ? step.id + 16 * (core.index - 1) : kPairedFlags + step.id % 16].push(signal);
            return stir(receiver, (1 << kPipes) - 1);
        }
        const bool everywhere = step.mode == 0, is_cube = !core.index, to_cube = (step.mode == 2) != is_cube;
        const int in_block = is_cube ? 1 : launch_.vectors, number = core.block->number;
        Gathering& gathering = gatherings_[{everywhere ? -1 : core.block->place, step.id, step.mode, is_cube}];
        gathering.by_sender.resize(in_block * (everywhere ? launch_.blocks : 1));
        Fifo<Signal>& own = gathering.by_sender[(everywhere ? number * in_block : 0) + core.index - !is_cube];
        gathering.present += own.empty();
        own.push(signal);
        if (gathering.present < gathering.by_sender.size()) return;
        for (Fifo<Signal>& pending : gathering.by_sender) {
            if (const Signal other = pending.pop(); other.time > signal.time) signal = other;
            gathering.present -= pending.empty();
        }
        const auto deliver = [&](Block& block) {
            for (int i = !to_cube; i <= (to_cube ? 0 : launch_.vectors); ++i) {
                block.cores[i].flags[step.id].push(signal);
                stir(block.cores[i], (1 << kPipes) - 1);
            }
        };
        if (!everywhere) return deliver(*core.block);
        for (auto& [each, block] : blocks_) deliver(*block);
    }

    bool use_counter(CoreTimes& core, PipeTimes& pipe, const Step& step) {
        const Counting& counting = core.countings.front();
        auto& [count, time] = counters_[counting.key];
        if (count < counting.count) return false;
        if (step.action == Action::Await) {
            count -= counting.taken;
            wait_for(core, pipe, step, {greater(time, pipe.free) + c_.l2_latency, -1}, PIPE_ALL);
        } else {
            ++count, time = greater(time, pipe.free += c_.l2_write_latency);
            for (auto& [number, block] : blocks_) {
                for (CoreTimes& other : block->cores) stir(other, 1 << PIPE_S);
            }
        }
        core.countings.pop();
        return true;
    }

    Launch& launch_;
    const Constants c_;
    Costs costs_;
    SharedMemory memory_;
    Tally tally_;
    const int first_core_;
    const uint32_t depth_ = c_.queue_depth;

    std::array<std::pair<Call, uint32_t>, 8192> calls_ = {};  // one table for all cores stays in the host's cache
    std::map<int, std::unique_ptr<Block>> blocks_;
    std::vector<int> finished_;
    int next_block_ = 0;
    Fifo<CoreTimes*> runnable_;
    std::priority_queue<Appointment> agenda_;
    uint64_t appointments_ = 0;
    double now_ = 0;
    std::map<std::tuple<int, int, int, bool>, Gathering> gatherings_;  // by place, id, mode and kind of sender
    std::map<uint64_t, std::pair<uint64_t, double>> counters_;
};

}  // namespace

std::unique_ptr<Timer> Timer::of(Launch& launch, int room) {
    return launch.session.timing.empty() ? nullptr : std::make_unique<LaunchTimer>(launch, room);
}

}  // namespace tw
