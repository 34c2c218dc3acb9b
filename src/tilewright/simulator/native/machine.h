// The simulated machine: a session holds memory and findings, a launch holds groups, and a group is the cores of one
// block.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "options.h"
#include "order.h"
#include "timer.h"

namespace tw {

// Messages are built without the heap, since a finding abandons the stack that it was found on.
struct Text {
    char chars[2048];
    const char* operator*() const { return chars; }
};
Text text(const char* format, ...) TW_FORMAT(1);
std::string json_string(const char* words);

constexpr const char *kRace = "race", *kDeadlock = "deadlock", *kOutOfBounds = "out-of-bounds",
                     *kUninitialized = "uninitialized", *kIllegal = "illegal-instruction";

class Device;
class Footprint;
class GlobalMemory;
class Signals;
struct Fiber;
struct Group;
struct Launch;
struct Worker;
namespace reg {
struct Known;
}

// Where never-written bytes were first read.
struct Origin {
    Call call;
    Space space;
    uint64_t address;
};

// One call from Python, or the whole life of a stand-alone program.
struct Session {
    Session(const std::string& settings, bool hosted);
    ~Session();

    Options options;
    const bool hosted;  // Python words the source positions and shows the findings
    std::unique_ptr<GlobalMemory> memory;
    std::unique_ptr<Device> device;
    std::atomic<bool> stopped{false};
    std::atomic<bool> divided_by_zero{false};  // set in a signal handler, which may neither lock nor allocate
    std::mutex updating;                       // makes scalar atomics atomic
    std::string timing, timings;       // the timer's settings, if launches are timed; and a line of JSON for each
    std::string timing_for_events;     // the settings to use once a program asks for the time
    double device_us = 0;              // the modelled time of all the timed launches so far
    std::vector<bool> computed_lines;  // unless it is empty, calls on other lines of the source touch no memory
    std::shared_ptr<reg::Known> vector_functions;  // their times

    bool computes(Site site) const {
        return computed_lines.empty() || (size_t(site.line) < computed_lines.size() && computed_lines[site.line]);
    }

    std::mutex mutex;  // for the members below
    std::string kind, finding, warnings, output;
    std::vector<Call> calls;
    std::vector<Origin> origins;

    void report(const char* kind, const Text& message);
    void warn(const Text& message);
    Call call(uint32_t number);
    Text core_name(int block, int lane) const;
    Text where(Site site) const;
    Text where(Call call, const char* verb, int lane) const;
    Text buffer(Site site, Space space, uint64_t address) const;
    uint8_t taint_for(const Origin& origin);
    Text origin_of(uint8_t taint);
    // Shows a stand-alone program's output, and ends it if there is a finding.
    void flush();
};
Session& session();
// Held while a stand-alone program's thread uses the one session that they all share.
std::unique_lock<std::recursive_mutex> own_shared_device();

struct Deferred {
    Record record;
    Body body;
    std::vector<uint64_t> closure;
    Clock issued;
};

struct Pipe {
    Clock clock;
    std::vector<Deferred> queue;  // from the instruction that has to wait onwards
    size_t head = 0;

    bool idle() const { return head == queue.size(); }
};

struct Event {
    int issued = 0;  // sets less waits, in program order
    int set = 0;
    Call setter = {};
    Clock clock;
};

// The unit flag of one fractal of L0C, and the clock of the instruction that last flipped it.
struct UnitFlag {
    bool full = false;
    std::shared_ptr<const Clock> clock;
};

struct CacheLine {
    uint64_t address = 0;
    Site filled;
    uint8_t bytes[64];
};

// One plane of an on-chip memory. The low 32 bits of a byte's host address are its address on the chip, since kernels
// turn GetPhyAddr into both.
struct Mapping {
    uint8_t* bytes = nullptr;
    size_t size = 0;

    Mapping() = default;
    Mapping(const Mapping&) = delete;
    ~Mapping();
    void map(size_t wanted);
};

struct CoreState : Core {
    Launch* launch = nullptr;
    Group* group = nullptr;
    Options options = {};
    int first_lane = 0;
    Fiber* fiber = nullptr;
    bool finished = false;
    const Record* running = &record;

    Pipe pipes[kPipes];
    size_t deferred = 0;
    Event events[kPipes][kPipes][8];
    std::vector<UnitFlag> unit_flags;
    Call unit_flag_setter = {};
    uint32_t epochs[kCoreLanes];
    bool program_lane_used = false;

    Mapping storage[2][kSpaces];
    uint64_t touched[kSpaces] = {};
    Shadow shadows[kSpaces];
    std::vector<uint8_t> suspect[kSpaces];  // for each kRepeat bytes: 0 if none of them is tainted
    Call reserved_ub_user = {};
    uint8_t source_taint = 0;
    Origin taint_origin = {};
    std::pair<Call, uint32_t> numbered[256] = {};
    uint64_t last_copied[16] = {};  // the global address of the latest copy, by its line of source
    std::vector<CacheLine> cache;
    uint64_t cleaned_line = 0;  // if cleaning it was the scalar unit's last access
    uint64_t polled_address = 0, polls = 0;
    void* timed = nullptr;  // the timer's record of this core
    int64_t issued = 0, watched_stores = 0;
    uint64_t operations = 0, divisions = 0;  // the scalar unit's, since the timer last took an instruction
    std::string output;

    Clock& clock(int pipe) { return pipes[pipe].clock; }
    // Ends the lane's epoch, and makes `clock` know that everything in it is complete.
    void seal(int lane, Clock& clock) { clock.local.of[first_lane + lane] = epochs[lane]++; }
    Session& session() const;
    uint32_t number(Call call);
    Text name() const;
};
inline CoreState& state(Core& core) { return static_cast<CoreState&>(core); }

struct Group {
    int block;
    Worker* worker;
    std::vector<CoreState*> cores;  // the Cube core, if there is one, comes first
};

// A run that executes nothing, to find which kinds of core a kernel uses when it does not say.
struct Trial {
    std::atomic<bool> uses[2] = {};  // Vector cores, and Cube cores
};

struct Launch {
    Session& session;
    Site site;
    int blocks, cubes, vectors;
    Entry kernels[2];  // for Vector cores, and for Cube cores
    void* arguments;
    Trial* trial = nullptr;
    Signals* signals = nullptr;
    Timer* timer = nullptr;
};
inline Session& CoreState::session() const { return launch->session; }

// scheduler.cpp
void run_launch(Launch launch, Footprint& footprint);
// While this is set, calling a kernel only states its kinds of core here.
extern thread_local Launch* announcing;
extern thread_local CoreState* running_core;
void yield(CoreState& core);
void note_progress(CoreState& core);
void wake_all(Launch& launch);
// Changes whenever a waiting core might be able to go on.
uint64_t generation_of(Launch& launch);
[[noreturn]] void abandon(CoreState& core);

// Ends the core's part in a trial once it has shown what it is used for.
void try_out(CoreState& core);

// cores.cpp
CoreState* acquire_core(Launch& launch, Group& group, bool is_cube, int sub_block);
void release_core(CoreState* core);

// issue.cpp
void drain(CoreState& core);
void publish_program_order(CoreState& core);
void check_bounds(CoreState& core, const Access& access);
// An access on chip is first checked against the earlier ones, and then noted for the later ones.
void check_races(CoreState& core, const Record& record, const Access& access);
void note_access(CoreState& core, const Record& record, const Access& access);
// Reports the running instruction, and does not return.
[[noreturn]] void fail(CoreState& core, const char* kind, const Text& cause);
// How to order an earlier access, on that lane of that block, before one on the core's own lane `later_role`.
Text race_advice(const CoreState& core, int earlier_block, int earlier_lane, int later_role);

// Holds the scalar unit until `ready()`, while the core's pipes and the other cores go on.
template <class Ready>
void block(CoreState& core, const Ready& ready) {
    for (drain(core); !ready(); drain(core)) yield(core);
    note_progress(core);
}

// scalar.cpp
// Prints elements of that place, which is a register if it has no space.
void dump_values(Ref place, const uint8_t* from, uint32_t label, uint32_t count, uint32_t row_length);

// events.cpp
bool has_pipe(const Core& core, pipe_t pipe);
bool can_start(CoreState& core, const Record& record);
void synchronise_before(CoreState& core, const Record& record);
void synchronise_after(CoreState& core, const Record& record);
void finish_core(CoreState& core);
std::string describe_waits(CoreState& core);

// signals.cpp
Signals* new_signals();
void delete_signals(Signals* signals);
bool has_room_for_signal(CoreState& core, const Record& record);
void send_signal(CoreState& core, const Record& record);
bool has_signal(CoreState& core, const Record& record);
void take_signal(CoreState& core, const Record& record);
Text missing_signal(CoreState& core, const Record& record);
void check_signals_taken(Launch& launch, int block);
uint64_t release_at(CoreState& core, uint64_t key);
void acquire_at(CoreState& core, uint64_t key);

}  // namespace tw
