// The parts of a launch's timer. StepWriter turns instructions into steps, PipeTimer moves one core's steps through its
// pipes, CrossCore carries flags between cores, and TimedChip holds the cores and decides whose turn it is.
#pragma once

#include <array>
#include <queue>
#include <tuple>

#include "machine.h"
#include "timing.h"

namespace tw {

constexpr uint32_t kUnitFlagTimes = 64, kRecentUnitFlags = 8, kAllPipes = (1 << kPipes) - 1;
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

// The steps of one pipe that flip unit flags, which lets the other pipe go on with that part of L0C.
struct UnitFlagSteps {
    uint32_t issued = 0, started = 0;
    Range ranges[kRecentUnitFlags];
    struct {
        double start, end;
        int32_t cause;
    } times[kUnitFlagTimes];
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
    bool awaits_memory = false;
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
    uint32_t awake = 0;  // the pipes that may be able to go on
    Fifo<Signal> events[kPipes][kPipes][8], flags[kFlags];
    Fifo<Counting> countings;
    UnitFlagSteps unit_flags[2];  // of the Cube, and of Fixpipe
    double l1_reading = 0;        // MTE1's use of L1 that has not yet been set against a copy into it

    // What StepWriter remembers of the core's program.
    uint32_t issued = 0;
    Range vector_reads, vector_writes;
    std::vector<uint64_t> scalar_lines;
};

struct Block {
    int number, place = -1, running = 0;
    CoreTimes cores[kGroupCores] = {};
};

// Something that needs a resource which the cores share, and so is served in order of time: a pipe's copy to or from
// global memory, or the start of a block.
struct Request {
    double time;
    uint64_t order;
    CoreTimes* core;  // or null, when a place on the chip becomes free
    int pipe_or_place;

    bool operator<(const Request& other) const { return std::tie(time, order) > std::tie(other.time, other.order); }
};

// The blocks that are on the chip or on their way to it. A place is where one block's cores run.
class TimedChip {
public:
    TimedChip(const Launch& launch, int room, const Constants& constants, Tally& tally);

    CoreTimes& times_of(CoreState& state);
    // Notes that those pipes of the core may be able to go on.
    void wake(CoreTimes& core, uint32_t pipes) {
        core.awake |= pipes;
        if (core.runnable || !core.usage || core.ended) return;
        core.runnable = true;
        runnable.push(&core);
    }
    void request_memory(CoreTimes& core, int pipe) {
        requests_.push({core.pipes[pipe].free, requests_made_++, &core, pipe});
    }
    // Takes the earliest request, if there is one.
    bool next_request(Request& request);
    void start_block(int place, double time);
    void finish(CoreTimes& core);
    // Tells whether any core can now go on.
    bool widen_queues();

    const Launch& launch;
    std::map<int, std::unique_ptr<Block>> blocks;
    Fifo<CoreTimes*> runnable;

private:
    Block& block_numbered(int number);

    const Constants& constants_;
    Tally& tally_;
    std::vector<int> finished_;
    int next_block_ = 0;
    std::priority_queue<Request> requests_;
    uint64_t requests_made_ = 0;
};

class StepWriter {
public:
    StepWriter(const Constants& constants, Costs& costs, SharedMemory& memory, Tally& tally)
        : constants_(constants), costs_(costs), memory_(memory), tally_(tally) {}

    // Each adds a step to the core's program: for its current record, or for its use of a counter in global memory.
    void write_record(CoreState& state, CoreTimes& core);
    void write_counting(CoreState& state, CoreTimes& core, const Counting& counting);

private:
    Step step_for(CoreState& state);
    bool add_transfer(CoreState& state, CoreTimes& core, Step& step, const Access& access);
    void describe_scalar(CoreState& state, CoreTimes& core, Step& step);
    void describe_work(CoreState& state, CoreTimes& core, Step& step);

    const Constants& constants_;
    Costs& costs_;
    SharedMemory& memory_;
    Tally& tally_;
    std::array<std::pair<Call, uint32_t>, 8192> calls_ = {};  // one table for all cores stays in the host's cache
};

class CrossCore {
public:
    explicit CrossCore(TimedChip& chip) : chip_(chip) {}

    struct Counter {
        uint64_t count = 0;
        double time = 0;  // of the latest addition
    };

    void send(CoreTimes& core, const Step& step, Signal signal);
    Counter& counter(uint64_t key) { return counters_[key]; }
    void post(Counter& counter, double time);

private:
    struct Gathering {
        std::vector<Fifo<Signal>> by_sender;
        size_t present = 0;
    };

    void send_to_one(CoreTimes& core, const Step& step, Signal signal);
    bool gather(CoreTimes& core, const Step& step, Signal& signal);

    TimedChip& chip_;
    std::map<std::tuple<int, int, int, bool>, Gathering> gatherings_;  // by place, id, mode and kind of sender
    std::map<uint64_t, Counter> counters_;
};

class PipeTimer {
public:
    PipeTimer(const Constants& constants, TimedChip& chip, SharedMemory& memory, Tally& tally)
        : constants_(constants), chip_(chip), memory_(memory), tally_(tally), cross_core_(chip) {}

    // Takes the core as far as it can go. False if it stops because more of its program is needed.
    bool run(CoreTimes& core);
    // Times the copy at the head of the pipe, which reaches global memory at `now`.
    void serve_copy(CoreTimes& core, PipeTimes& pipe, double now);

private:
    bool issue_next(CoreTimes& core);
    void run_pipe(CoreTimes& core, PipeTimes& pipe);
    bool take(CoreTimes& core, PipeTimes& pipe, const Queued& queued);
    void wait_for(CoreTimes& core, PipeTimes& pipe, const Step& step, Signal signal, int peer);
    int32_t trace(const Tally::Event& event);
    bool drain_all(CoreTimes& core, const Step& step);
    bool start_work(CoreTimes& core, PipeTimes& pipe, const Step& step);
    void complete(CoreTimes& core, PipeTimes& pipe, const Step& step, Served served);
    bool use_counter(CoreTimes& core, PipeTimes& pipe, const Step& step);

    const Constants& constants_;
    TimedChip& chip_;
    SharedMemory& memory_;
    Tally& tally_;
    CrossCore cross_core_;
    const uint32_t depth_ = constants_.queue_depth;
};

}  // namespace tw
