// Runs a launch. Each thread takes a block and runs its cores in turn until they finish or all wait; then it takes
// another, as long as the chip has cores for it. When every thread waits and nothing changes, that is a deadlock.
#include <algorithm>
#include <condition_variable>
#include <map>
#include <system_error>
#include <thread>

#include "fiber.h"
#include "global.h"

namespace tw {

thread_local CoreState* running_core = nullptr;
thread_local Launch* announcing = nullptr;

namespace {

constexpr size_t kMostOutputBytes = 64 << 20;

struct Schedule : Launch {
    explicit Schedule(const Launch& launch) : Launch(launch) {}

    std::atomic<uint64_t> generation{0};  // changes whenever a waiting group might be able to go on
    int room = 0;                         // how many groups the chip holds at once
    std::atomic<bool> progressed{false};

    std::mutex mutex;  // for the members below
    std::condition_variable changed;
    int next_block = 0, threads = 0, waiting = 0;
    std::vector<Group*> resident;
    std::map<int, std::string> outputs;
    size_t output_bytes = 0;

    void advance() {
        ++generation;
        waiting = 0;
        changed.notify_all();
    }
};

void run_core() {
    CoreState& core = *running_core;
    core.fiber->arrive();
    core.launch->kernels[core.is_cube](core.launch->arguments);
    finish_core(core);
    if (core.launch->timer) core.launch->timer->end(core);
    abandon(core);
}

}  // namespace

struct Worker {
    Schedule& schedule;
    std::vector<std::unique_ptr<Group>> groups = {};
    uint64_t progress = 0;

    void work() {
        while (!schedule.session.stopped) {
            const uint64_t generation = schedule.generation, before = progress;
            if (schedule.timer) follow(*schedule.timer);
            for (size_t i = 0; i < groups.size();) {
                if (run(*groups[i])) retire(i);
                else ++i;
            }
            if (progress != before) schedule.progressed = true;
            if (progress == before && !admit() && !wait(generation)) break;
        }
        while (!groups.empty()) retire(0);
        std::lock_guard lock(schedule.mutex);
        --schedule.threads;
        schedule.advance();
    }

private:
    // Runs the group as far as it goes, and tells whether it has finished.
    bool run(Group& group) {
        for (uint64_t before = ~progress; before != progress;) {
            before = progress;
            for (CoreState* core : group.cores) resume(*core);
        }
        return finished(group);
    }

    void resume(CoreState& core) {
        if (core.finished || schedule.session.stopped) return;
        running_core = &core;
        core.fiber->resume();
        running_core = nullptr;
    }

    static bool finished(const Group& group) {
        return std::all_of(group.cores.begin(), group.cores.end(), [](CoreState* core) { return core->finished; });
    }

    // Gives turns to the cores that the timer asks for, and to all the others when one of those has to wait.
    void follow(Timer& timer) {
        for (int block, core; !schedule.session.stopped && timer.advance(block, core);) {
            while (block >= schedule.next_block && admit()) continue;
            const uint64_t before = progress;
            for (size_t i = 0; i < groups.size(); ++i) {
                if (groups[i]->block != block) continue;
                resume(*groups[i]->cores[core]);
                if (finished(*groups[i])) retire(i);
                break;
            }
            if (progress != before) continue;
            for (const auto& group : groups) {
                for (CoreState* other : group->cores) resume(*other);
            }
            if (progress == before) return;
        }
    }

    bool admit() {
        std::unique_lock lock(schedule.mutex);
        // An equal share each keeps the threads evenly loaded when all blocks wait for one another.
        const size_t share = ceil_div(lesser(schedule.room, schedule.blocks), schedule.threads);
        if (schedule.next_block == schedule.blocks || int(schedule.resident.size()) == schedule.room ||
            groups.size() >= share)
            return false;
        Group& group = *groups.emplace_back(new Group{schedule.next_block++, this, {}});
        schedule.resident.push_back(&group);
        lock.unlock();
        if (schedule.cubes) group.cores.push_back(acquire_core(schedule, group, true, 0));
        for (int i = 0; i < schedule.vectors; ++i) group.cores.push_back(acquire_core(schedule, group, false, i));
        for (CoreState* core : group.cores) core->fiber->start(run_core);
        return true;
    }

    void retire(size_t index) {
        Group& group = *groups[index];
        if (!schedule.session.stopped) check_signals_taken(schedule, group.block);
        {
            std::lock_guard lock(schedule.mutex);
            for (CoreState* core : group.cores) {
                if (core->output.empty() || schedule.output_bytes > kMostOutputBytes) continue;
                schedule.outputs[group.block] += core->output;
                schedule.output_bytes += core->output.size();
            }
            schedule.resident.erase(std::find(schedule.resident.begin(), schedule.resident.end(), &group));
            schedule.advance();
        }
        for (CoreState* core : group.cores) release_core(core);
        groups.erase(groups.begin() + index);
    }

    // Sleeps until something changes, and tells whether there may be more to do.
    bool wait(uint64_t generation) {
        std::unique_lock lock(schedule.mutex);
        if (groups.empty() && schedule.next_block == schedule.blocks) return false;
        if (schedule.generation != generation) return true;
        if (++schedule.waiting < schedule.threads) {
            schedule.changed.wait(lock, [&] { return schedule.generation != generation; });
            return true;
        }
        // One more round lets cores that poll memory have another look.
        if (!schedule.progressed.exchange(false)) report_deadlock();
        schedule.advance();
        return true;
    }

    void report_deadlock() {
        std::vector<Group*> stuck = schedule.resident;
        std::sort(stuck.begin(), stuck.end(), [](Group* a, Group* b) { return a->block < b->block; });
        std::string waits;
        for (CoreState* core : stuck.front()->cores) waits += describe_waits(*core);
        const int blocks_as_one = schedule.session.options.paired ? 2 : 1;
        if (stuck.size() > size_t(blocks_as_one))
            waits += *text("\n  %zu more blocks wait as well.", (stuck.size() - 1) / blocks_as_one);
        if (schedule.next_block < schedule.blocks && waits.find("every block") != std::string::npos) {
            waits += *text("\n  The chip holds %d of the %d blocks at once, so they cannot all meet.",
                           schedule.room / blocks_as_one, schedule.blocks / blocks_as_one);
        }
        schedule.session.report(kDeadlock, text("no core can go on.%s", waits.c_str()));
    }
};

static void run_blocks(const Launch& launch) {
    Session& host = launch.session;
    Schedule schedule(launch);
    schedule.room = launch.cubes ? host.options.cube_cores : host.options.vector_cores;
    const std::unique_ptr<Signals, void (*)(Signals*)> signals(new_signals(), delete_signals);
    schedule.signals = signals.get();
    const std::unique_ptr<Timer> timer = launch.trial ? nullptr : Timer::of(schedule, schedule.room);
    schedule.timer = timer.get();

    std::vector<std::thread> threads;
    {
        std::lock_guard lock(schedule.mutex);
        try {
            while (!timer &&
                   int(threads.size()) + 1 < std::min<int64_t>({host.options.threads, launch.blocks, schedule.room})) {
                threads.emplace_back([&] { Worker{schedule}.work(); });
            }
        } catch (const std::system_error&) {
            // The threads that did start do all the work.
        }
        schedule.threads = threads.size() + 1;
    }
    Worker{schedule}.work();
    for (std::thread& thread : threads) thread.join();

    if (!host.stopped) check_signals_taken(schedule, -1);
    if (!host.stopped && timer) timer->report();
    for (const auto& entry : schedule.outputs) host.output += entry.second;
    if (schedule.output_bytes > kMostOutputBytes) host.output += "\n[the rest of this launch's output is dropped]\n";
}

void yield(CoreState& core) { core.fiber->suspend(); }

void note_progress(CoreState& core) { ++core.group->worker->progress; }

void wake_all(Launch& launch) {
    auto& schedule = static_cast<Schedule&>(launch);
    std::lock_guard lock(schedule.mutex);
    schedule.advance();
}

uint64_t generation_of(Launch& launch) { return static_cast<Schedule&>(launch).generation; }

void abandon(CoreState& core) {
    core.finished = true;
    note_progress(core);
    for (;;) yield(core);
}

bool announce(int cubes, int vectors) {
    if (running_core) return false;
    if (announcing) announcing->cubes = cubes, announcing->vectors = vectors;
    return true;
}

void try_out(CoreState& core) {
    constexpr int64_t kPatience = 1 << 16;
    const Record& record = core.record;
    auto& uses = core.launch->trial->uses;
    const bool signals = record.kind == Kind::CrossSet && record.mode >= 2;
    if (signals || record.kind < Kind::Scalar || (record.kind == Kind::Scalar && record.accesses[0].space == Space::UB))
        uses[core.is_cube] = true;
    if (signals) uses[!core.is_cube] = true;
    if (uses[core.is_cube] || ++core.polls > kPatience) abandon(core);
}

void run_launch(Launch launch, Footprint& footprint) {
    if (!launch.cubes && !launch.vectors) {
        Trial trial;
        launch.cubes = 1, launch.vectors = 2, launch.trial = &trial;
        run_blocks(launch);
        launch.cubes = trial.uses[1];
        launch.vectors = !trial.uses[1] ? 1 : 2 * trial.uses[0];
        launch.trial = nullptr;
    }
    run_blocks(launch);
    launch.session.memory->end_launch(footprint);
}

}  // namespace tw
