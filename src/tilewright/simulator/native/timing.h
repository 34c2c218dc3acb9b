// The timing model's data. `costs.cpp` prices an instruction, the parts in `timer_parts.h` move it through queues and
// flags, `l2.cpp` serves those that touch global memory, and `tally.cpp` writes down where the time went.
// All times are in core cycles.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "instruction.h"

namespace tw {

// chips/timing.csv explains the constants, and simulator/timer.py supplies them with the chip's figures and settings.
// clang-format off
#define TW_CONSTANTS(X) \
    X(clock_mhz) X(launch_us) X(launch_us_per_core) \
    X(cube_cores) X(l2_bytes) X(hbm_rate) X(l2_read_rate) X(l2_write_rate) \
    X(ub_bank_bytes) X(ub_bank_groups) X(warm) X(dirty) X(steady) X(trace_events) X(scalars_are_zero) \
    X(queue_depth) X(issue_cycles) X(flag_issue_cycles) X(flag_latency) X(cross_core_latency) X(block_switch_cycles) \
    X(operation_cycles) X(division_cycles) X(scalar_ub_cycles) X(scalar_cached_cycles) \
    X(mmad_gap) X(mmad_latency) X(mmad_fp32_cycles) \
    X(l0a_rate) X(l0b_rate) X(table_rate) X(ub_to_l1_rate) X(load_gap) X(load_2d_latency) X(load_3d_latency) \
    X(fixpipe_elements) X(fixpipe_rate) X(fixpipe_latency) \
    X(vector_gap) X(vector_latency) X(slow_elements) X(multiply_add_cycles) X(reduce_cycles) X(gather_elements) \
    X(gather_block_cycles) X(gather_mask_cycles) X(sort_elements) X(read_write_conflict) \
    X(ub_shared_ports) X(misaligned_refetches) X(misaligned_fixpipe_rate) \
    X(copy_gap) X(requests_in_flight) X(line_bytes) X(least_nd2nz_request) X(least_l2_request) X(least_hbm_request) \
    X(l2_latency) X(l2_write_latency) X(hbm_latency) X(hbm_loaded_latency) X(hbm_scale) X(hbm_write_cost) \
    X(l2_total_read_rate) X(l2_total_rate) \
    X(shared_l2_cost) X(shared_hbm_cost) X(shared_line_window) X(l1_port_conflict)
// clang-format on

struct Constants {
#define TW_FIELD(name) double name = 0;
    TW_CONSTANTS(TW_FIELD)
#undef TW_FIELD
    // From words of the form `name=value`, of which later ones win.
    explicit Constants(const std::string& settings);
};

template <class T>
class Fifo {
public:
    bool empty() const { return head_ == tail_; }
    uint32_t size() const { return tail_ - head_; }
    T& front() { return items_[head_ & (room_ - 1)]; }
    T pop() { return items_[head_++ & (room_ - 1)]; }
    void push(const T& item) {
        if (size() == room_) grow();
        items_[tail_++ & (room_ - 1)] = item;
    }

private:
    __attribute__((noinline)) void grow() {
        const uint32_t count = size(), room = greater(room_ * 2, 4);
        std::unique_ptr<T[]> items(new T[room]);
        for (uint32_t i = 0; i < count; ++i) items[i] = pop();
        items_ = std::move(items), room_ = room, head_ = 0, tail_ = count;
    }

    std::unique_ptr<T[]> items_;
    uint32_t room_ = 0, head_ = 0, tail_ = 0;
};

enum class Action : uint8_t { Work, Transfer, Set, Wait, Drain, DrainAll, CrossSet, CrossWait, Post, Await, End };

// An instruction, reduced to what its time depends on.
struct Step {
    Action action = Action::Work;
    uint8_t pipe = PIPE_S, peer = PIPE_ALL, id = 0, mode = 0;
    bool drains_first = false;  // behind a barrier that the vendor's compiler would add
    uint16_t footprint = 0;
    uint32_t site = 0;
    uint32_t count = 0;    // Transfer: its parts
    uint32_t after = 0;    // the other pipe's unit-flag step that it follows, counted from 1
    float arithmetic = 0;  // the scalar unit's cycles since the step before
    float cycles = 0;      // for which it holds its pipe
    float l1_reading = 0;  // the cycles for which it needs L1's port
    float latency = 0;     // from then until its results can be used
    float lost = 0;        // the part of `cycles` that is due to bank conflicts or misalignment
};

struct Line;

// `count` runs of `bytes` bytes in one allocation, whose lines are `lines`.
struct Transfer {
    Line* lines;
    uint64_t offset, bytes, count, stride;
    bool writes, bypasses, atomic, to_fractals;
};

struct Served {
    double free, done;  // when the pipe can start another copy, and when this one is complete
    double lost;        // to short or misaligned rows
    double own = 0;     // how long it would hold the pipe if no other core used the memory
};

struct Traffic {
    double read = 0, written = 0, hbm_read = 0, hbm_written = 0, shared = 0;  // bytes
    double hbm_busy = 0, l2_busy = 0;                                         // cycles
};

// L2 and HBM, which all cores share. Transfers must come in order of time.
class SharedMemory {
public:
    explicit SharedMemory(const Constants& constants);
    ~SharedMemory();

    // The lines of the allocation at that address. With a warm L2 they start out in it.
    Line* lines_of(uint64_t begin, uint64_t end);
    // A copy into L1 loses some of the `l1_reading` cycles in which MTE1 reads L1 beside it.
    Served serve(const Transfer& transfer, double now, int core, double l1_reading);
    Traffic traffic() const;

private:
    struct Lookup;
    Lookup look_up(Transfer transfer, double now, int core);
    bool allocate(Line& line);

    const Constants& constants_;
    const int line_shift_;
    const size_t capacity_;
    std::map<std::pair<uint64_t, uint64_t>, Line*> allocations_;
    std::vector<Line*> resident_;
    size_t hand_ = 0;
    double hbm_free_ = 0, read_free_ = 0, write_free_ = 0, l2_free_ = 0;
    double hbm_load_ = 0, hbm_load_at_ = 0, read_busy_ = 0, write_busy_ = 0;
    Traffic traffic_;
};

// What an instruction costs by itself. Remembers the bank conflicts that it has worked out.
class Costs {
public:
    explicit Costs(const Constants& constants) : constants_(constants) {}

    // Fills in the step's cycles and latency. `misaligned` is whether rows in global memory start inside a block.
    void price(const Core& core, Step& step, bool misaligned);

    double cube_cycles = 0, cube_operations = 0, vector_operations = 0;  // at peak rate, and two a multiply-add

private:
    void price_mmad(const Core& core, Step& step);
    void price_vector(const Record& record, Step& step);
    double repeat_cycles(const Record& record) const;
    float conflicts(const Record& record);

    struct Known {
        VectorOperand operands[Record::kOperands];
        uint32_t repeats;
        float factor;
    };
    const Constants& constants_;
    std::vector<Known> known_ = std::vector<Known>(4096);
};

struct Session;

// Where the time went: by source line, by pipe, and for the first block's cores instruction by instruction.
struct Tally {
    static constexpr int kBins = 512, kGroupCores = 3;

    struct Site {
        double count = 0, busy = 0, waiting = 0, lost = 0, bytes = 0;
        double issuing = 0, operations = 0, divisions = 0;  // the scalar unit's cycles for it, and its work before it
        uint8_t peer = PIPE_ALL;
    };
    struct Usage {
        double busy[kPipes] = {}, waiting[kPipes] = {}, end = 0;
        bool used = false;
    };
    struct Event {
        double start, end;
        uint32_t site;
        int32_t cause;  // of a wait: the event that ended it, or -1
        uint16_t footprint;
        uint8_t core;
        bool waits;
    };

    // A site is a call, the kind of core that makes it, and a pipe.
    static uint32_t site_of(uint32_t call, bool is_cube, int pipe) { return call << 4 | is_cube << 3 | pipe; }
    static uint32_t call_of(uint32_t site) { return site >> 4; }
    uint16_t footprint_of(const Record& record);
    void add_to_overview(int core, int pipe, double start, double end);
    // From the launch until the last core is done, as profile/launch.py reckons it.
    double time_us(const Constants& constants) const;
    std::string json(Session& session, const Costs& costs, const Traffic& traffic) const;

    std::vector<Site> sites;
    std::vector<Usage> cores;  // kGroupCores for each place on the chip: the Cube core, then the Vector cores
    std::vector<Event> events;
    bool truncated = false;
    std::map<std::vector<uint64_t>, uint16_t> footprints;
    double bin_cycles = 8;
    float overview[kGroupCores][kPipes][kBins] = {};
};

}  // namespace tw
