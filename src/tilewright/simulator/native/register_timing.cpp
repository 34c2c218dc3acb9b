// How long a vector function takes. Its steps enter a window in order, and each leaves it for a free port as soon as
// its sources are ready, the oldest first.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <queue>

#include "register_trace.h"

namespace tw::reg {
namespace {

// What is taken in one cycle. UB serves two reads, or a read and a write.
struct Cycle {
    bool ports[2], slow[2], stores;
    uint8_t accesses;
};

class Schedule {
public:
    explicit Schedule(const Rates& rates) : rates_(rates) {}

    uint32_t run(const std::vector<Step>& steps) {
        ready_.assign(steps.size() + 1, 0);
        for (size_t at = 0; at < steps.size(); ++at) end_ = greater(end_, ready_[at + 1] = take(steps[at]));
        return greater(end_, uint32_t(now_));
    }

private:
    uint32_t take(const Step& step) {
        switch (step.unit) {
            case Unit::LoopTurn: return now_ = turned_ = greater(now_, turned_ + 1), 0;
            case Unit::LoopEnd: return now_ = looped_ = greater(now_, looped_ + rates_.loop_cycles), 0;
            case Unit::Barrier: return fence_ = end_ + rates_.barrier_cycles;
            case Unit::Routine: return routine(step, step.busy * rates_.routine_cycles);
            case Unit::Divide64: return routine(step, rates_.divide_cycles);
            case Unit::DividePairs: return routine(step, rates_.pair_divide_cycles);
            default: break;
        }
        now_ += 1 / rates_.dispatch;
        if (step.unit == Unit::Masks) return earliest(step) + 1;
        if (step.unit == Unit::Load) return access(step, false) + rates_.load_latency;
        if (waiting_.size() >= rates_.window) now_ = greater(now_, waiting_.top()), waiting_.pop();
        const uint32_t start = step.unit == Unit::Store ? access(step, true) : compute(step);
        waiting_.push(start);
        return start + latency(step);
    }

    uint32_t latency(const Step& step) const {
        switch (step.unit) {
            case Unit::Store: return 1;
            case Unit::Slow: return rates_.slow_latency + step.busy - 4;
            case Unit::Reduce: return rates_.reduce_latency;
            case Unit::Multiply: return rates_.multiply_latency + step.busy - 1;
            default: return rates_.simple_latency + step.busy - 1;
        }
    }

    uint32_t earliest(const Step& step) const {
        uint32_t time = now_;
        for (const uint32_t source : step.sources) time = greater(time, ready_[source]);
        return time;
    }

    // A routine keeps both ports to itself.
    uint32_t routine(const Step& step, double cycles) {
        now_ = greater(now_, routines_end_);
        routines_end_ = now_ += cycles;
        return greater(earliest(step), uint32_t(std::ceil(now_))) + rates_.simple_latency;
    }

    Cycle& cycle(uint32_t time) {
        if (time >= cycles_.size()) cycles_.resize(2 * time + 64);
        return cycles_[time];
    }

    // Gives the last cycle of the access.
    uint32_t access(const Step& step, bool stores) {
        uint32_t& free = stores ? store_free_ : load_free_;
        uint32_t time = greater(greater(earliest(step), fence_), free);
        const bool follows = time == free;
        for (int left = step.busy;; ++time) {
            Cycle& now = cycle(time);
            if (now.accesses == 2 || (stores && now.stores)) continue;
            ++now.accesses, now.stores |= stores;
            if (--left == 0) break;
        }
        if (!stores || follows) free = time;  // loads go in order
        return time;
    }

    // A slow instruction leaves its port to others after one cycle, but not the unit behind the port.
    uint32_t compute(const Step& step) {
        const bool slow = step.unit == Unit::Slow;
        const int ports = step.unit == Unit::Shuffle || step.unit == Unit::Reduce ? 1 : 2;
        for (uint32_t time = earliest(step);; ++time) {
            cycle(time + step.busy);
            for (int port = ports - 1; port >= 0; --port) {
                const auto held = [&](Cycle& each) -> bool& { return slow ? each.slow[port] : each.ports[port]; };
                Cycle *first = &cycles_[time], *end = first + step.busy;
                if (first->ports[port] || std::any_of(first, end, held)) continue;
                first->ports[port] = true;
                for (; first != end; ++first) held(*first) = true;
                return time;
            }
        }
    }

    const Rates& rates_;
    std::vector<uint32_t> ready_;
    std::vector<Cycle> cycles_;
    std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> waiting_;  // when each leaves the window
    double now_ = 0, turned_ = -1, looped_ = 0, routines_end_ = 0;
    uint32_t end_ = 0, fence_ = 0, load_free_ = 0, store_free_ = 0;
};

}  // namespace

Rates::Rates(const std::string& settings) {
    const std::string words = " " + settings;
#define TW_READ(name)                                                            \
    if (const size_t at = words.rfind(" register_" #name "="); at != words.npos) \
        name = std::atof(&words[at + sizeof(" register_" #name)]);
    TW_REGISTER_CONSTANTS(TW_READ)
#undef TW_READ
}

Pressure pressure_of(const std::vector<Step>& steps) {
    Pressure most;
    std::vector<bool> live(steps.size() + 1);
    int vectors = 0, masks = 0;
    for (size_t at = steps.size(); at > 0; --at) {
        const Step& step = steps[at - 1];
        if (live[at]) {
            most.spills += step.vectors ? vectors > kVectorRegisters : masks > kMaskRegisters;
            vectors -= step.vectors, masks -= step.masks;
        }
        for (const uint32_t source : step.sources) {
            if (!source || live[source]) continue;
            live[source] = true;
            vectors += steps[source - 1].vectors, masks += steps[source - 1].masks;
        }
        most.vectors = greater(most.vectors, vectors), most.masks = greater(most.masks, masks);
    }
    return most;
}

// A spilled value goes to UB and back, with a barrier between.
uint32_t cycles_of(const std::vector<Step>& steps, const Rates& rates) {
    return Schedule(rates).run(steps) + pressure_of(steps).spills * (rates.barrier_cycles + rates.load_latency);
}

}  // namespace tw::reg
