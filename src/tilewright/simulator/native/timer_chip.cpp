// What the cores of a timed launch share: places on the chip, cross-core flags and counters.
#include "timer_parts.h"

namespace tw {

TimedChip::TimedChip(const Launch& timed, int room, const Constants& constants, Tally& tally)
    : launch(timed), constants_(constants), tally_(tally) {
    const int places = lesser(room, launch.blocks);
    tally_.cores.resize(places * kGroupCores);
    for (int place = 0; place < places; ++place) requests_.push({0, requests_made_++, nullptr, place});
}

Block& TimedChip::block_numbered(int number) {
    std::unique_ptr<Block>& block = blocks[number];
    if (block) return *block;
    block.reset(new Block{number});
    for (int i = 0; i < kGroupCores; ++i) block->cores[i].block = block.get(), block->cores[i].index = i;
    return *block;
}

CoreTimes& TimedChip::times_of(CoreState& state) {
    if (!state.timed) state.timed = &block_numbered(state.block).cores[state.is_cube ? 0 : 1 + state.sub_block];
    return *static_cast<CoreTimes*>(state.timed);
}

void TimedChip::start_block(int place, double time) {
    if (next_block_ == launch.blocks) return;
    Block& block = block_numbered(next_block_++);
    block.place = place;
    for (int i = !launch.cubes; i <= launch.vectors; ++i, ++block.running) {
        CoreTimes& core = block.cores[i];
        core.usage = &tally_.cores[place * kGroupCores + i];
        core.usage->used = true, core.traced = !place && constants_.trace_events;
        for (PipeTimes& pipe : core.pipes) pipe.free = pipe.done = time;
        wake(core, 0);
    }
}

void TimedChip::finish(CoreTimes& core) {
    Block& block = *core.block;
    core.ended = true, core.usage->end = core.pipes[PIPE_S].free;
    if (--block.running) return;
    double end = 0;
    for (const CoreTimes& each : block.cores) end = greater(end, each.usage ? each.usage->end : 0);
    requests_.push({end + constants_.block_switch_cycles, requests_made_++, nullptr, block.place});
    finished_.push_back(block.number);
}

// Only the depth of MTE1's queue is published, so a kernel that needs deeper ones to finish gets them.
bool TimedChip::widen_queues() {
    for (auto& entry : blocks) {
        for (CoreTimes& core : entry.second->cores) {
            if (!core.usage || core.ended || core.unbounded) continue;
            core.unbounded = true;
            wake(core, 1 << PIPE_S);
        }
    }
    return !runnable.empty();
}

bool TimedChip::next_request(Request& request) {
    for (const int number : finished_) blocks.erase(number);
    finished_.clear();
    if (requests_.empty()) return false;
    request = requests_.top();
    requests_.pop();
    return true;
}

// The modes are those of signals.cpp: 0 joins all cores of a kind, 1 a block's Vector cores, 2 its Cube core with its
// Vector cores, and 4 its Cube core with one Vector core.
void CrossCore::send(CoreTimes& core, const Step& step, Signal signal) {
    if (step.mode == 4) return send_to_one(core, step, signal);
    if (!gather(core, step, signal)) return;
    const bool is_cube = !core.index, to_cube = (step.mode == 2) != is_cube;
    const auto deliver = [&](Block& block) {
        for (int i = !to_cube; i <= (to_cube ? 0 : chip_.launch.vectors); ++i) {
            block.cores[i].flags[step.id].push(signal);
            chip_.wake(block.cores[i], kAllPipes);
        }
    };
    if (step.mode != 0) return deliver(*core.block);
    for (auto& entry : chip_.blocks) deliver(*entry.second);
}

// The Cube core has 16 ids for each Vector core.
void CrossCore::send_to_one(CoreTimes& core, const Step& step, Signal signal) {
    CoreTimes& receiver = core.block->cores[core.index ? 0 : 1 + (step.id - kPairedFlags) / 16];
    receiver.flags[core.index ? step.id + 16 * (core.index - 1) : kPairedFlags + step.id % 16].push(signal);
    chip_.wake(receiver, kAllPipes);
}

// A flag arrives when the last of its senders has set it. If all now have, this is true and `signal` is the last one's.
bool CrossCore::gather(CoreTimes& core, const Step& step, Signal& signal) {
    const bool everywhere = step.mode == 0, is_cube = !core.index;
    const int in_block = is_cube ? 1 : chip_.launch.vectors;
    Gathering& gathering =
        gatherings_[std::make_tuple(everywhere ? -1 : core.block->place, step.id, step.mode, is_cube)];
    gathering.by_sender.resize(in_block * (everywhere ? chip_.launch.blocks : 1));
    Fifo<Signal>& own = gathering.by_sender[(everywhere ? core.block->number * in_block : 0) + core.index - !is_cube];
    gathering.present += own.empty();
    own.push(signal);
    if (gathering.present < gathering.by_sender.size()) return false;
    for (Fifo<Signal>& pending : gathering.by_sender) {
        if (const Signal other = pending.pop(); other.time > signal.time) signal = other;
        gathering.present -= pending.empty();
    }
    return true;
}

void CrossCore::post(Counter& counter, double time) {
    ++counter.count;
    counter.time = greater(counter.time, time);
    for (auto& entry : chip_.blocks) {
        for (CoreTimes& core : entry.second->cores) chip_.wake(core, 1 << PIPE_S);
    }
}

}  // namespace tw
