// From instructions to steps.
#include "global.h"
#include "timer_parts.h"

namespace tw {
namespace {

constexpr uint32_t kScalarLines = 256, kScalarLine = 64;

// The vendor's compiler puts a barrier before a vector instruction that depends on the one before it.
void add_vector_barrier(CoreTimes& core, const Record& record, Step& step) {
    Range reads, writes;
    for (const Access& access : record.accesses) {
        Range own;
        own.add(access);
        step.drains_first |= own.meets(core.vector_writes) || (access.writes && own.meets(core.vector_reads));
        (access.writes ? writes : reads).add(access);
    }
    core.vector_reads = reads, core.vector_writes = writes;
}

// Finds the step of the other pipe that last flipped the unit flags of this part of L0C.
void follow_l0c(CoreTimes& core, const Record& record, Step& step) {
    Range range;
    for (const Access& access : record.accesses) {
        if (access.space == Space::L0C) range.add(access);
    }
    UnitFlagSteps &own = core.unit_flags[step.pipe == PIPE_FIX], &other = core.unit_flags[step.pipe != PIPE_FIX];
    for (uint32_t back = 0; back < lesser(other.issued, kRecentUnitFlags) && !step.after; ++back) {
        if (other.ranges[(other.issued - back) % kRecentUnitFlags].meets(range)) step.after = other.issued - back;
    }
    if (record.mode == 3) own.ranges[++own.issued % kRecentUnitFlags] = range;
}

}  // namespace

void StepWriter::write_record(CoreState& state, CoreTimes& core) {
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

void StepWriter::write_counting(CoreState& state, CoreTimes& core, const Counting& counting) {
    Step step = step_for(state);
    step.action = counting.count ? Action::Await : Action::Post;
    core.countings.push(counting);
    core.program.push(step);
}

Step StepWriter::step_for(CoreState& state) {
    Step step;
    step.pipe = state.record.pipe == PIPE_ALL ? PIPE_S : state.record.pipe;
    const Call call = state.record.call;
    auto& [known, number] = calls_[(call.site.line * 4 + uintptr_t(call.name)) % calls_.size()];
    if (known.name != call.name || known.site.line != call.site.line || known.site.file != call.site.file)
        known = call, number = state.number(call);
    step.site = Tally::site_of(number, state.is_cube, step.pipe);
    if (step.site >= tally_.sites.size()) tally_.sites.resize(step.site + 1);
    Tally::Site& site = tally_.sites[step.site];
    ++site.count, site.operations += state.operations, site.divisions += state.divisions;
    step.arithmetic = state.operations * constants_.operation_cycles + state.divisions * constants_.division_cycles;
    state.operations = state.divisions = 0;
    return step;
}

// Tells whether the rows start inside a block.
bool StepWriter::add_transfer(CoreState& state, CoreTimes& core, Step& step, const Access& access) {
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

void StepWriter::describe_scalar(CoreState& state, CoreTimes& core, Step& step) {
    const Record& record = state.record;
    step.cycles = constants_.scalar_cached_cycles;
    if (record.kind == Kind::CleanCache) return step.cycles = constants_.l2_write_latency, core.scalar_lines.clear();
    for (const Access& access : record.accesses) {
        if (access.space != Space::GM) {
            step.cycles = constants_.scalar_ub_cycles;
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

void StepWriter::describe_work(CoreState& state, CoreTimes& core, Step& step) {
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

}  // namespace tw
