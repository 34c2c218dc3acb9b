// From steps to times. The scalar unit issues steps into one finite queue for each pipe, and each pipe takes its steps
// in order.
#include <algorithm>

#include "timer_parts.h"

namespace tw {

static Signal completion(const PipeTimes& pipe, double latency) {
    return {greater(pipe.free, pipe.done) + latency, pipe.last_event};
}

bool PipeTimer::run(CoreTimes& core) {
    PipeTimes& scalar = core.pipes[PIPE_S];
    for (;;) {
        while (core.awake) {
            const int pipe = __builtin_ctz(core.awake);
            core.awake &= core.awake - 1;
            run_pipe(core, core.pipes[pipe]);
        }
        if (!scalar.queue.empty() && (run_pipe(core, scalar), !scalar.queue.empty())) return true;
        if (core.ended) return true;
        if (core.program.empty()) return false;
        if (!issue_next(core)) return true;
    }
}

bool PipeTimer::issue_next(CoreTimes& core) {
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
    const double issue = !works ? constants_.flag_issue_cycles : step.pipe == PIPE_S ? 0 : constants_.issue_cycles;
    const double cost = step.arithmetic + issue;
    if (step.action != Action::End) tally_.sites[step.site].issuing += cost;
    core.usage->busy[PIPE_S] += cost;
    if (core.traced) tally_.add_to_overview(core.index, PIPE_S, scalar.free, scalar.free + cost);
    scalar.done = scalar.free += cost;
    const Queued queued = {core.program.pop(), scalar.free};
    if (!pipe.queue.empty() || !take(core, pipe, queued)) pipe.queue.push(queued);
    return true;
}

void PipeTimer::run_pipe(CoreTimes& core, PipeTimes& pipe) {
    while (!pipe.queue.empty() && !pipe.awaits_memory && take(core, pipe, pipe.queue.front())) pipe.queue.pop();
}

// Times the step at the head of the pipe, unless it depends on a time that is not known yet.
bool PipeTimer::take(CoreTimes& core, PipeTimes& pipe, const Queued& queued) {
    const Step& step = queued.step;
    pipe.free = greater(pipe.free, queued.issued);
    switch (step.action) {
        case Action::Work:
        case Action::Transfer: return start_work(core, pipe, step);
        case Action::Set:
            core.events[step.pipe][step.peer][step.id].push(completion(pipe, constants_.flag_latency));
            if (!core.pipes[step.peer].queue.empty()) core.awake |= 1 << step.peer;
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
        case Action::CrossSet: cross_core_.send(core, step, completion(pipe, constants_.cross_core_latency)); break;
        case Action::Post:
        case Action::Await:
            if (!use_counter(core, pipe, step)) return false;
            break;
        case Action::End: chip_.finish(core); break;
    }
    if (step.pipe != PIPE_S) pipe.left.push(pipe.free);
    return true;
}

void PipeTimer::wait_for(CoreTimes& core, PipeTimes& pipe, const Step& step, Signal signal, int peer) {
    const double from = greater(pipe.free, pipe.done);
    pipe.free = greater(pipe.free, signal.time);
    if (signal.time <= from) return;
    Tally::Site& site = tally_.sites[step.site];
    site.waiting += signal.time - from, site.peer = peer;
    core.usage->waiting[step.pipe] += signal.time - from;
    if (core.traced) trace({from, signal.time, step.site, signal.cause, 0, uint8_t(core.index), true});
}

int32_t PipeTimer::trace(const Tally::Event& event) {
    if (tally_.events.size() >= constants_.trace_events) return tally_.truncated = true, -1;
    tally_.events.push_back(event);
    return tally_.events.size() - 1;
}

bool PipeTimer::drain_all(CoreTimes& core, const Step& step) {
    int last = PIPE_S;
    for (int pipe = PIPE_S + 1; pipe < kPipes; ++pipe) {
        if (!core.pipes[pipe].queue.empty()) return false;
        if (completion(core.pipes[pipe], 0).time > completion(core.pipes[last], 0).time) last = pipe;
    }
    wait_for(core, core.pipes[PIPE_S], step, completion(core.pipes[last], 0), last);
    return true;
}

bool PipeTimer::start_work(CoreTimes& core, PipeTimes& pipe, const Step& step) {
    if (step.drains_first && step.pipe == PIPE_S) {
        PipeTimes& vector = core.pipes[PIPE_V];
        if (!vector.queue.empty() && !core.unbounded) return false;
        wait_for(core, pipe, step, completion(vector, 0), PIPE_V);
    } else if (step.drains_first) {
        pipe.free = greater(pipe.free, pipe.done);
    }
    if (step.after) {
        const UnitFlagSteps& other = core.unit_flags[step.pipe != PIPE_FIX];
        if (other.started < step.after) return false;
        const auto& times = other.times[step.after % kUnitFlagTimes];
        wait_for(core, pipe, step, {times.start, times.cause}, step.pipe == PIPE_FIX ? PIPE_M : PIPE_FIX);
    }
    if (step.action == Action::Work) return complete(core, pipe, step, {0, 0, step.lost}), true;
    pipe.awaits_memory = true;
    chip_.request_memory(core, step.pipe);
    return false;
}

// Ends a step that starts when its pipe is free, and lasts at least as long as its transfers.
void PipeTimer::complete(CoreTimes& core, PipeTimes& pipe, const Step& step, Served served) {
    const double start = pipe.free, from = greater(start, pipe.done);
    double free = greater(start + step.cycles, served.free), held = 0;
    if (step.after) {
        // Under the unit flag one pipe follows the other through L0C, and cannot overtake it.
        held = greater(core.unit_flags[step.pipe != PIPE_FIX].times[step.after % kUnitFlagTimes].end - free, 0);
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
    UnitFlagSteps& own = core.unit_flags[step.pipe == PIPE_FIX];
    own.times[++own.started % kUnitFlagTimes] = {start + step.latency, free + step.latency, pipe.last_event};
    core.awake |= 1 << PIPE_M | 1 << PIPE_FIX;
}

void PipeTimer::serve_copy(CoreTimes& core, PipeTimes& pipe, double now) {
    const Step step = pipe.queue.pop().step;
    Served all = {now, now, step.lost};
    const double l1_reading = step.pipe == PIPE_MTE2 ? core.l1_reading : 0;
    for (uint32_t part = 0; part < step.count; ++part) {
        const Served one =
            memory_.serve(pipe.transfers.pop(), now, core.usage - tally_.cores.data(), l1_reading / step.count);
        all = {std::max({all.free, one.free, now + all.own + one.own}), greater(all.done, one.done + all.own),
               all.lost + one.lost, all.own + one.own};
    }
    if (step.pipe == PIPE_MTE2) core.l1_reading = std::clamp(l1_reading - all.own, 0., all.own);
    pipe.awaits_memory = false;
    complete(core, pipe, step, all);
    chip_.wake(core, 1 << step.pipe);
}

bool PipeTimer::use_counter(CoreTimes& core, PipeTimes& pipe, const Step& step) {
    const Counting& counting = core.countings.front();
    CrossCore::Counter& counter = cross_core_.counter(counting.key);
    if (counter.count < counting.count) return false;
    if (step.action == Action::Await) {
        counter.count -= counting.taken;
        wait_for(core, pipe, step, {greater(counter.time, pipe.free) + constants_.l2_latency, -1}, PIPE_ALL);
    } else {
        pipe.free += constants_.l2_write_latency;
        cross_core_.post(counter, pipe.free);
    }
    core.countings.pop();
    return true;
}

}  // namespace tw
