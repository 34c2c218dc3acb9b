// A core's times follow from one another, so it is worked out as far ahead as they are known. Only copies to and from
// global memory depend on the other cores: they wait in one queue of requests, and are served in order of time.
#include "timer.h"

#include "global.h"
#include "timer_parts.h"

namespace tw {
namespace {

constexpr uint32_t kTimeSlice = 256;  // the instructions that a core's program issues before it yields

class LaunchTimer final : public Timer {
public:
    LaunchTimer(Launch& launch, int room)
        : launch_(launch),
          constants_(launch.session.timing),
          costs_(constants_),
          memory_(constants_),
          chip_(launch, room, constants_, tally_),
          writer_(constants_, costs_, memory_, tally_),
          pipes_(constants_, chip_, memory_, tally_) {
        if (!constants_.warm) return;
        for (const Extent& extent : launch.session.memory->extents()) memory_.lines_of(extent.begin, extent.end);
    }

    void issue(CoreState& state) override {
        CoreTimes& core = chip_.times_of(state);
        if (++core.issued % kTimeSlice == 0) yield(state);
        note_progress(state);
        writer_.write_record(state, core);
    }

    void count(CoreState& state, uint64_t key, uint64_t count, uint64_t taken) override {
        writer_.write_counting(state, chip_.times_of(state), {key, count, taken});
    }

    void end(CoreState& state) override {
        chip_.times_of(state).program.push({Action::End});
        state.timed = nullptr;
    }

    bool scalars_are_zero() const override { return constants_.scalars_are_zero; }

    bool advance(int& block, int& index) override {
        do {
            for (; !chip_.runnable.empty(); chip_.runnable.pop()->runnable = false) {
                CoreTimes& core = *chip_.runnable.front();
                if (pipes_.run(core)) continue;
                block = core.block->number;
                index = core.index - !launch_.cubes;
                return true;
            }
        } while (serve_request() || chip_.widen_queues());
        if (!chip_.blocks.empty() && !launch_.session.options.compute) report_deadlock();
        return false;
    }

    void report() override {
        int block, core;
        advance(block, core);
        launch_.session.timings += *text("{\"version\":1,\"blocks\":%d,\"line\":%d,\"finished\":%s,", launch_.blocks,
                                         launch_.site.line, chip_.blocks.empty() ? "true" : "false");
        launch_.session.timings += tally_.json(launch_.session, costs_, memory_.traffic()) + "}\n";
        launch_.session.device_us += tally_.time_us(constants_);
    }

private:
    bool serve_request() {
        Request next = {};
        if (!chip_.next_request(next)) return false;
        now_ = greater(now_, next.time);
        if (next.core) pipes_.serve_copy(*next.core, next.core->pipes[next.pipe_or_place], now_);
        else chip_.start_block(next.pipe_or_place, next.time);
        return true;
    }

    // A run without data keeps no order of its own, so this is where it finds that it is stuck.
    void report_deadlock() {
        Session& session = launch_.session;
        Block& block = *chip_.blocks.begin()->second;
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

    Launch& launch_;
    const Constants constants_;
    Costs costs_;
    SharedMemory memory_;
    Tally tally_;
    TimedChip chip_;
    StepWriter writer_;
    PipeTimer pipes_;
    double now_ = 0;
};

}  // namespace

std::unique_ptr<Timer> Timer::of(Launch& launch, int room) {
    return launch.session.timing.empty() ? nullptr : std::make_unique<LaunchTimer>(launch, room);
}

}  // namespace tw
