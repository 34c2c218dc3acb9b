// Order within a core: events, barriers and the unit flags of L0C.
#include "machine.h"

namespace tw {
namespace {

constexpr uint64_t kReservedUbBytes = 8192;

Event& event_of(CoreState& core, const Record& record) {
    return record.kind == Kind::SetFlag ? core.events[record.pipe][record.peer][record.id]
                                        : core.events[record.peer][record.pipe][record.id];
}

bool uses_unit_flags(const Record& record) {
    return (record.kind == Kind::Mmad || record.kind == Kind::Fixpipe) && record.mode;
}

template <class Visit>
void each_unit_flag(CoreState& core, const Record& record, const Visit& visit) {
    for (const Access& access : record.accesses) {
        if (access.space != Space::L0C || access.writes != (record.kind == Kind::Mmad)) continue;
        for (uint64_t run = 0, begin = access.address; run < access.count; ++run, begin += access.stride) {
            const uint64_t last = lesser(ceil_div(begin + access.bytes, 1024), core.unit_flags.size());
            for (uint64_t unit = begin / 1024; unit < last; ++unit) visit(core.unit_flags[unit]);
        }
    }
}

// The hardware itself orders Mmads on one accumulator unless they are small, and loads of the Fixpipe buffer.
bool orders_itself(const Record& record) {
    if (record.kind == Kind::Copy) return record.pipe == PIPE_FIX;
    return record.kind == Kind::Mmad && ceil_div(record.m, 16) * ceil_div(record.n, 16) >= 10;
}

void issue_flag(Call call, Kind kind, AscendC::HardEvent event, int32_t id) {
    CoreState& core = state(begin(call));
    const auto from = pipe_t(int(event) >> 4), to = pipe_t(int(event) & 15);
    if (from >= PIPE_ALL || to >= PIPE_ALL) refuse(core, "there is no such event");
    require_range(core, "the event id", id, 0, 7);
    if (!has_pipe(core, from) || !has_pipe(core, to)) return;
    const bool sets = kind == Kind::SetFlag;
    Record& record = describe(core, kind, sets ? from : to, Type::U8, 0);
    record.peer = sets ? to : from, record.id = id;
    Event& flag = event_of(core, record);
    flag.issued += sets ? 1 : -1;
    if (flag.issued > 1 && core.options.looks_for(Check::Deadlock)) {
        fail(core, kDeadlock,
             text("event %s_%s %d is set twice with no wait between, which can hang the core; wait for it first, or "
                  "use another id\n  first set by %s at %s\n  and again",
                  name_of(from), name_of(to), id, flag.setter.name, *core.session().where(flag.setter.site)));
    }
    if (sets) flag.setter = call;
    issue_body(core, {});
}

Text describe_wait(CoreState& core, const Record& record) {
    switch (record.kind) {
        case Kind::WaitFlag:
            return text("for event %s_%s %d, which is not set", name_of(record.peer), name_of(record.pipe), record.id);
        case Kind::CrossSet:
        case Kind::CrossWait: return missing_signal(core, record);
        case Kind::Mmad: return text("for a Fixpipe with unitFlag 3 to drain its part of L0C");
        case Kind::Fixpipe: return text("for an Mmad with unitFlag 3 to fill its part of L0C");
        case Kind::Scalar: return text("for another core to change global memory");
        default: return text("for its other pipes");
    }
}

}  // namespace

bool has_pipe(const Core& core, pipe_t pipe) {
    if (pipe == PIPE_V) return !core.is_cube;
    return core.is_cube || (pipe != PIPE_M && pipe != PIPE_MTE1 && pipe != PIPE_FIX);
}

void set_flag(Call call, AscendC::HardEvent event, int32_t id) { issue_flag(call, Kind::SetFlag, event, id); }

void wait_flag(Call call, AscendC::HardEvent event, int32_t id) { issue_flag(call, Kind::WaitFlag, event, id); }

void barrier(Call call, pipe_t pipe) {
    Core& core = begin(call);
    if (pipe == PIPE_S) refuse(core, "the scalar pipe has no barrier, and needs none");
    if (!has_pipe(core, pipe)) return;
    describe(core, Kind::Barrier, pipe, Type::U8, 0);
    issue_body(core, {});
}

void pass_through_scalar_unit(Call call) {
    int id = 7;
    while (id && running_core->events[PIPE_V][PIPE_S][id].issued) --id;
    set_flag(call, AscendC::HardEvent::V_S, id);
    wait_flag(call, AscendC::HardEvent::V_S, id);
}

void clear_unit_flags(Call call) {
    Core& core = begin(call);
    if (!core.is_cube) return;
    describe(core, Kind::ClearUnitFlags, PIPE_FIX, Type::U8, 0);
    issue_body(core, {});
}

bool can_start(CoreState& core, const Record& record) {
    switch (record.kind) {
        case Kind::WaitFlag: return event_of(core, record).set;
        case Kind::Barrier: return record.pipe != PIPE_ALL || !core.deferred;
        case Kind::CrossSet: return has_room_for_signal(core, record);
        case Kind::CrossWait: return has_signal(core, record);
        default: break;
    }
    bool ready = true;
    if (uses_unit_flags(record))
        each_unit_flag(core, record, [&](UnitFlag& flag) { ready &= flag.full == (record.kind == Kind::Fixpipe); });
    return ready;
}

void synchronise_before(CoreState& core, const Record& record) {
    if (!core.options.checks) return;
    if (orders_itself(record) || (record.pipe == PIPE_V && core.options.auto_sync))
        core.seal(record.pipe, core.clock(record.pipe));
    if (!uses_unit_flags(record)) return;
    const Clock* joined = nullptr;
    each_unit_flag(core, record, [&](UnitFlag& flag) {
        if (flag.clock && flag.clock.get() != joined) core.clock(record.pipe).join(*(joined = flag.clock.get()));
    });
}

void synchronise_after(CoreState& core, const Record& record) {
    const bool checks = core.options.checks;
    switch (record.kind) {
        case Kind::SetFlag: {
            Event& event = event_of(core, record);
            ++event.set;
            if (checks) core.seal(record.pipe, event.clock = core.clock(record.pipe));
            return;
        }
        case Kind::WaitFlag: {
            Event& event = event_of(core, record);
            --event.set;
            if (checks) core.clock(record.pipe).join(event.clock);
            return;
        }
        case Kind::Barrier:
            if (record.pipe != PIPE_ALL) return core.seal(record.pipe, core.clock(record.pipe));
            for (int pipe = 0; checks && pipe < kPipes; ++pipe) {
                core.clock(PIPE_S).join(core.clock(pipe));
                core.seal(pipe, core.clock(PIPE_S));
            }
            return;
        case Kind::CrossSet: return send_signal(core, record);
        case Kind::CrossWait: return take_signal(core, record);
        case Kind::ClearUnitFlags:
            for (UnitFlag& flag : core.unit_flags) flag.full = false;
            return;
        default: break;
    }
    if (orders_itself(record)) core.seal(record.pipe, core.clock(record.pipe));
    if (!uses_unit_flags(record) || record.mode != 3) return;
    const auto clock = std::make_shared<Clock>(core.clock(record.pipe));
    core.seal(record.pipe, *clock);
    each_unit_flag(core, record, [&](UnitFlag& flag) { flag = {record.kind == Kind::Mmad, clock}; });
    if (record.kind == Kind::Mmad) core.unit_flag_setter = record.call;
}

static void check_reserved_ub(CoreState& core) {
    const uint64_t used = core.touched[int(Space::UB)], usable = core.capacities[int(Space::UB)] - kReservedUbBytes;
    if (core.reserved_ub_user.name && !core.has().register_vectors && used > usable) {
        begin(core.reserved_ub_user);
        fail(core, kOutOfBounds,
             text("it keeps temporaries in the top 8 KiB of UB, from byte %llu, but the kernel uses UB up to byte %llu",
                  (unsigned long long)usable, (unsigned long long)used));
    }
}

static void check_flags_are_clear(CoreState& core) {
    for (int from = 0; from < kPipes; ++from) {
        for (int to = 0; to < kPipes; ++to) {
            for (int id = 0; id < 8; ++id) {
                if (!core.events[from][to][id].set) continue;
                begin(core.events[from][to][id].setter);
                fail(core, kDeadlock,
                     text("event %s_%s %d is left set at exit, and would leak into the next kernel; wait for it before "
                          "the kernel ends",
                          name_of(pipe_t(from)), name_of(pipe_t(to)), id));
            }
        }
    }
    for (const UnitFlag& flag : core.unit_flags) {
        if (!flag.full) continue;
        begin(core.unit_flag_setter);
        fail(core, kDeadlock,
             text("unit flags of L0C are left set at exit; drain all that was computed with a Fixpipe whose unitFlag "
                  "is 3"));
    }
}

void finish_core(CoreState& core) {
    describe(begin({"the kernel's end", core.launch->site}), Kind::Barrier, PIPE_ALL, Type::U8, 0);
    issue_body(core, {});
    if (core.options.looks_for(Check::OutOfBounds)) check_reserved_ub(core);
    if (core.options.looks_for(Check::Deadlock)) check_flags_are_clear(core);
}

std::string describe_waits(CoreState& core) {
    if (core.finished) return *text("\n  %s has finished.", *core.name());
    std::string lines;
    const auto add = [&](const Record& record, int pipe) {
        lines += *text("\n  On %s, %s", *core.name(),
                       *core.session().where(record.call, *text("waits %s,", *describe_wait(core, record)), pipe));
    };
    for (int pipe = 0; pipe < kPipes; ++pipe) {
        if (!core.pipes[pipe].idle()) add(core.pipes[pipe].queue[core.pipes[pipe].head].record, pipe);
    }
    const Kind kind = core.record.kind;
    if (lines.empty() || (core.record.pipe == PIPE_S && (kind == Kind::CrossWait || kind == Kind::WaitFlag)))
        add(core.record, PIPE_S);
    return lines;
}

}  // namespace tw
