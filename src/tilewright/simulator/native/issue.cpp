// The one way by which every instruction goes: into its pipe, past the checks, and to its body.
// An instruction runs at once unless its pipe is waiting for something; order is judged by clocks, not by when it ran.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "global.h"

namespace tw {
namespace {

// The scalar unit stalls when this many instructions are held up behind waits.
constexpr size_t kMostDeferred = 4096;

CoreState& owner_of(CoreState& core, const Access& access) {
    return access.owner < 0 ? core : state(*core.neighbours[access.owner]);
}

int user_of(const CoreState& core, const Record& record, const Access& access) {
    return access.owner < 0 ? int(record.pipe) : kPipes + core.sub_block;
}

int lane_of(const CoreState& owner, int user) {
    if (user < kPipes) return owner.first_lane + user;
    return owner.is_cube ? (1 + user - kPipes) * kCoreLanes + PIPE_MTE3 : int(PIPE_FIX);
}

bool is_fill(Call call) { return !std::strcmp(call.name, "Fill") || !std::strcmp(call.name, "InitConstValue"); }

// Two races that the vendor's own programs have on architecture 3510.
bool is_excused(CoreState& core, const Shadow::Conflict& earlier, bool both_from_other_cores) {
    const bool follows_fill =
        core.running->pipe == PIPE_MTE1 && !core.has().older_cube_paths && is_fill(core.session().call(earlier.call));
    if (follows_fill) return tolerate(core, "is not ordered after a Fill of L1, which the documents put on MTE2");
    return both_from_other_cores && earlier.user >= kPipes &&
           tolerate(core, "writes bytes of L1 that the other Vector core writes too");
}

[[noreturn]] void report_race(CoreState& core, const Record& record, const Access& access,
                              const Shadow::Conflict& earlier, int lane) {
    Session& session = core.session();
    const int pipe = lane % kCoreLanes;
    const Text elsewhere =
        lane - pipe == core.first_lane ? Text{} : text("on %s, ", *session.core_name(core.block, lane));
    session.report(kRace,
                   text("on %s, nothing orders two accesses to %s\n  %s%s\n  %s\n  %s", *core.name(),
                        *session.buffer(record.call.site, access.space, earlier.address), *elsewhere,
                        *session.where(session.call(earlier.call), earlier.wrote ? "writes it" : "reads it", pipe),
                        *session.where(record.call, access.writes ? "writes it" : "reads it", record.pipe),
                        *race_advice(core, core.block, lane, record.pipe)));
    abandon(core);
}

template <class Visit>
void each_taint_run(CoreState& core, const Access& access, const Visit& visit) {
    uint8_t* taint = owner_of(core, access).planes[int(Plane::Taint)][int(access.space)] + access.address;
    for (uint64_t run = 0; run < access.count; ++run) visit(taint + run * access.stride);
}

uint8_t* suspects(CoreState& core, const Access& access) {
    return owner_of(core, access).suspect[int(access.space)].data();
}

uint64_t suspect_count(const Access& access) { return ceil_div(access.end(), kRepeat) - access.address / kRepeat; }

bool is_clean(CoreState& core, const Access& access) {
    return !std::memchr(suspects(core, access) + access.address / kRepeat, 1, suspect_count(access));
}

void mark_suspect(CoreState& core, const Access& access) {
    std::memset(suspects(core, access) + access.address / kRepeat, 1, suspect_count(access));
}

void clear_taint(CoreState& core, const Access& access) {
    if (is_clean(core, access)) return;
    each_taint_run(core, access, [&](uint8_t* taint) { std::memset(taint, 0, access.bytes); });
    const uint8_t* plane = owner_of(core, access).planes[int(Plane::Taint)][int(access.space)];
    for (uint64_t run = 0, begin = access.address; run < access.count; ++run, begin += access.stride) {
        for (uint64_t part = begin / kRepeat; part * kRepeat < begin + access.bytes; ++part) {
            uint8_t& suspect = suspects(core, access)[part];
            suspect = suspect && worst(plane + part * kRepeat, kRepeat);
        }
    }
}

void find_source_taint(CoreState& core, const Record& record) {
    core.source_taint = 0;
    core.taint_origin = {record.call, Space::MAX, 0};
    for (const Access& access : record.accesses) {
        if (access.writes || core.source_taint == kPristine) continue;
        if (access.space == Space::GM) {
            if (core.session().memory->may_be_tainted(access)) core.source_taint = greater(core.source_taint, 1);
            continue;
        }
        if (is_clean(core, access)) continue;
        each_taint_run(core, access, [&](const uint8_t* taint) {
            if (core.source_taint == kPristine) return;
            core.source_taint = greater(core.source_taint, worst(taint, access.bytes));
            if (core.source_taint != kPristine) return;
            const auto* first = static_cast<const uint8_t*>(std::memchr(taint, kPristine, access.bytes));
            core.taint_origin = {record.call, access.space,
                                 uint64_t(first - core.planes[int(Plane::Taint)][int(access.space)])};
        });
    }
}

// Most instructions read nothing tainted, and then only their destination's taint has to be cleared.
void spread_taint(CoreState& core, const Record& record, Body body) {
    find_source_taint(core, record);
    const bool spreads = core.source_taint || record.spreads;
    if (spreads) body.run(body.closure, core, Plane::Taint);
    uint8_t label = 0;
    for (const Access& access : record.accesses) {
        if (!access.writes || access.space == Space::GM) continue;
        if (!spreads) {
            clear_taint(core, access);
            continue;
        }
        mark_suspect(core, access);
        const uint64_t bytes = access.bytes;
        each_taint_run(core, access, [&](uint8_t* taint) {
            if (worst(taint, bytes) != kPristine) return;
            const uint8_t named = label = label ? label : core.session().taint_for(core.taint_origin);
            for (uint64_t i = 0; i < bytes; ++i) taint[i] = taint[i] == kPristine ? named : taint[i];
        });
    }
}

void run(CoreState& core, const Record& record, Body body, const Clock& issued) {
    core.running = &record;
    const bool checks = core.options.checks;
    if (checks && record.pipe != PIPE_S && record.pipe != PIPE_ALL) core.clock(record.pipe).join(issued);
    synchronise_before(core, record);
    for (const Access& access : record.accesses) check_bounds(core, access);
    if (body.run && core.options.compute && core.session().computes(record.call.site)) {
        if (checks) {
            for (const Access& access : record.accesses) {
                if (access.space != Space::GM) check_races(core, record, access);
                else if (!access.writes) core.session().memory->note_read(core, access);
            }
            for (const Access& access : record.accesses) {
                if (access.space != Space::GM) note_access(core, record, access);
            }
            spread_taint(core, record, body);
        }
        body.run(body.closure, core, Plane::Data);
    }
    synchronise_after(core, record);
    core.running = &core.record;
    note_progress(core);
    if (core.session().stopped) abandon(core);
}

}  // namespace

void check_races(CoreState& core, const Record& record, const Access& access) {
    if (!core.options.looks_for(Check::Race)) return;
    Clock& clock = core.clock(record.pipe);
    CoreState& owner = owner_of(core, access);
    int excused = -1;
    for (Shadow::Conflict earlier;;) {
        uint32_t known[Shadow::kUsers];
        for (int user = 0; user < Shadow::kUsers; ++user)
            known[user] = user == excused ? UINT32_MAX : clock.local.of[lane_of(owner, user)];
        if (!owner.shadows[int(access.space)].find_conflict(access, user_of(core, record, access), known, earlier))
            return;
        const int lane = lane_of(owner, earlier.user), pipe = lane % kCoreLanes;
        const bool same_core = lane - pipe == core.first_lane;
        const bool gets_event = core.options.auto_sync && !core.is_cube && (pipe == PIPE_S || record.pipe == PIPE_S);
        if (gets_event && same_core) {
            clock.join(core.clock(pipe));
            core.seal(pipe, clock);
        } else if (record.pipe == PIPE_MTE1 && pipe == PIPE_MTE1 &&
                   tolerate(core, "overwrites an earlier load with no PipeBarrier<PIPE_MTE1> between")) {
            core.seal(PIPE_MTE1, clock);
        } else if (is_excused(core, earlier, &owner != &core && !same_core)) {
            excused = earlier.user;
        } else {
            report_race(core, record, access, earlier, lane);
        }
    }
}

void note_access(CoreState& core, const Record& record, const Access& access) {
    owner_of(core, access)
        .shadows[int(access.space)]
        .note(access, user_of(core, record, access), core.epochs[record.pipe], core.number(record.call));
}

Text race_advice(const CoreState& core, int earlier_block, int earlier_lane, int later) {
    const int earlier = earlier_lane % kCoreLanes, blocks_as_one = core.options.paired ? 2 : 1;
    const bool same_core = earlier_block == core.block && earlier_lane - earlier == core.first_lane;
    const bool same_block = earlier_block / blocks_as_one == core.block / blocks_as_one;
    const bool both_vectors = !core.is_cube && earlier_lane >= kCoreLanes;
    if (earlier == kCacheLane)
        return text("Publish the scalar write with DataCacheCleanAndInvalid, and then order the two.");
    if (!same_block) return text("Give each block bytes of its own, or order the blocks with SyncAll.");
    if (!same_core && both_vectors)
        return text(
            "Both Vector cores of a block run the kernel. Use the sub-block index (vid) to give each bytes of its own, "
            "or to leave the work to one of them.");
    if (!same_core)
        return text(
            "Order the two cores with CrossCoreSetFlag, on the pipe of the earlier access, and CrossCoreWaitFlag.");
    const char *from = name_of(earlier < kPipes ? pipe_t(earlier) : PIPE_S),
               *to = name_of(later < kPipes ? pipe_t(later) : PIPE_S);
    if (earlier == later) return text("Put PipeBarrier<PIPE_%s>() between them.", from);
    return text("Put SetFlag and WaitFlag<HardEvent::%s_%s> between them.", from, to);
}

void check_bounds(CoreState& core, const Access& access) {
    if (access.space == Space::GM) return core.session().memory->check_bounds(core, access);
    const int space = int(access.space);
    const uint64_t end = access.end(), capacity = core.capacities[space];
    const bool in_memory = access.address < end && end <= capacity;
    if (in_memory) owner_of(core, access).touched[space] = greater(owner_of(core, access).touched[space], end);
    if (in_memory && (!core.options.looks_for(Check::OutOfBounds) || end <= round_up(access.bound, kBlock))) return;
    Session& session = core.session();
    const Call call = core.running->call;
    if (in_memory && core.is_cube && tolerate(core, "reaches past the end of its tensor")) return;
    fail(core, kOutOfBounds,
         text("it %s bytes up to %llu, starting from %s, but %s ends at %llu", access.writes ? "writes" : "reads",
              (unsigned long long)end, *session.buffer(call.site, access.space, access.address),
              in_memory ? "the tensor" : name_of(access.space),
              (unsigned long long)(in_memory ? access.bound : capacity)));
}

bool tolerate(Core& core, const char* what) {
    Session& session = state(core).session();
    const Call call = state(core).running->call;
    if (!session.hosted) session.warn(text("%s %s\n  at %s", call.name, what, *session.where(call.site)));
    return !session.hosted;
}

void require_feature(Core& core, bool present, const char* what) {
    if (!present) refuse(core, "this chip (architecture %d) has no %s", core.arch, what);
}

void reach_over(Core& core, Ref& ref, int owner) {
    if (!core.neighbours[owner])
        refuse(core, "the kernel has no %s to receive this; mark it __mix__(1, 2)",
               owner ? "such Vector core" : "Cube core");
    ref.owner = owner;
}

void require_inside(Core& core, const Access& access) { check_bounds(state(core), access); }

void use_reserved_ub(Core& core) { state(core).reserved_ub_user = core.record.call; }

void Record::add(Ref ref, uint64_t offset, uint64_t bytes, uint64_t count, uint64_t stride, bool writes) {
    if (!bytes || !count) return;
    if (stride <= bytes) bytes += (count - 1) * stride, count = 1;
    const Access access = {ref.address + offset, bytes,    count, stride, ref.bound, ref.space, writes,
                           ref.bypass_l2,        ref.owner};
    Access* last = accesses.empty() ? nullptr : &accesses.back();
    const bool alike = last && count == 1 && last->space == ref.space && last->writes == writes &&
                       last->bound == ref.bound && last->owner == ref.owner;
    if (alike && last->count == 1 && last->end() == access.address) return void(last->bytes += bytes);
    // Evenly spaced runs in L1 are checked as one access.
    if (alike && ref.space == Space::L1 && last->bytes == bytes && last->end() < access.address) {
        if (last->count == 1) last->stride = access.address - last->address;
        if (access.address == last->address + last->count * last->stride) return void(++last->count);
    }
    accesses.push_back(access);
}

Registers& self() {
    static thread_local Registers host;
    return running_core ? *running_core : host;
}

Core& begin(Call call) {
    if (!running_core) {
        std::fprintf(stderr, "%s:%d: %s was called outside a kernel\n", call.site.file, call.site.line, call.name);
        std::abort();
    }
    Record& record = running_core->record;
    std::vector<Access> accesses = std::move(record.accesses);
    accesses.clear();
    record = {};
    record.call = call;
    record.accesses = std::move(accesses);
    return *running_core;
}

void publish_program_order(CoreState& core) {
    if (core.program_lane_used) core.seal(kProgramLane, core.clock(PIPE_S));
    core.program_lane_used = false;
}

void issue_body(Core& issuer, Body body) {
    CoreState& core = state(issuer);
    const Record& record = core.record;
    ++core.issued;
    if (core.launch->trial) return try_out(core);
    if (core.launch->timer) core.launch->timer->issue(core);
    if (core.launch->timer && !core.options.compute) {  // with no bodies to order, the timer's order is enough
        for (const Access& access : record.accesses) check_bounds(core, access);
        return;
    }
    if (record.pipe == PIPE_S || record.pipe == PIPE_ALL) {
        if (core.deferred || !can_start(core, record)) block(core, [&] { return can_start(core, record); });
        return run(core, record, body, core.clock(PIPE_S));
    }
    if (record.kind < Kind::Scalar) core.polls = 0;
    publish_program_order(core);
    if (core.deferred >= kMostDeferred) block(core, [&] { return core.deferred < kMostDeferred / 2; });
    Pipe& pipe = core.pipes[record.pipe];
    if (pipe.idle() && can_start(core, record)) {
        run(core, record, body, core.clock(PIPE_S));
    } else {
        Deferred& deferred = pipe.queue.emplace_back(
            Deferred{record, body, std::vector<uint64_t>(ceil_div(body.size, 8)), core.clock(PIPE_S)});
        if (body.size) deferred.body.closure = std::memcpy(deferred.closure.data(), body.closure, body.size);
        ++core.deferred;
    }
    drain(core);
}

void drain(CoreState& core) {
    for (size_t before = 0; core.deferred && core.deferred != before;) {
        before = core.deferred;
        for (Pipe& pipe : core.pipes) {
            for (; !pipe.idle() && can_start(core, pipe.queue[pipe.head].record); ++pipe.head, --core.deferred) {
                const Deferred& next = pipe.queue[pipe.head];
                run(core, next.record, next.body, next.issued);
            }
            if (pipe.head * 2 < pipe.queue.size()) continue;
            pipe.queue.erase(pipe.queue.begin(), pipe.queue.begin() + pipe.head);
            pipe.head = 0;
        }
    }
}

void await_result(Core& issuer, pipe_t pipe) {
    CoreState& core = state(issuer);
    if (core.launch->trial) core.launch->trial->uses[core.is_cube] = true, abandon(core);
    if (!core.options.compute && !(core.launch->timer && core.launch->timer->scalars_are_zero()))
        fail(core, "data-dependent", text("the scalar unit needs a value, and this run has no data"));
    if (!core.pipes[pipe].idle()) block(core, [&] { return core.pipes[pipe].idle(); });
}

void touch_indirectly(Core& reader, Ref ref, uint64_t offset, uint64_t bytes, bool writes) {
    CoreState& core = state(reader);
    const Access access = {
        ref.address + offset, bytes, 1, 0, core.capacities[int(ref.space)], ref.space, writes, false};
    check_bounds(core, access);
    if (!core.options.checks) return;
    check_races(core, *core.running, access);
    note_access(core, *core.running, access);
    if (writes) return mark_suspect(core, access);
    if (core.taint_origin.space == Space::MAX && worst(core.at(Plane::Taint, ref) + offset, bytes) == kPristine) {
        core.taint_origin.space = ref.space, core.taint_origin.address = access.address;
    }
}

bool computing(const Core& core) {
    const auto& own = static_cast<const CoreState&>(core);
    return own.options.compute && own.session().computes(core.record.call.site);
}

bool checking(const Core& core) { return static_cast<const CoreState&>(core).options.checks; }

bool tainted(const Core& core) { return checking(core) && static_cast<const CoreState&>(core).source_taint; }

void require_defined(Core& reader, Ref ref, uint64_t offset, uint64_t bytes, const char* use) {
    CoreState& core = state(reader);
    if (!tainted(core) || !core.options.looks_for(Check::Uninitialized)) return;
    const uint8_t taint = worst(core.at(Plane::Taint, ref) + offset, bytes);
    if (!taint) return;
    fail(core, kUninitialized,
         text("it takes %s from %s, which %s", use,
              *core.session().buffer(core.running->call.site, ref.space, ref.address + offset),
              *core.session().origin_of(taint)));
}

void fail(CoreState& core, const char* kind, const Text& cause) {
    const Call call = core.running->call;
    core.session().report(
        kind, text("%s on %s: %s\n  at %s", call.name, *core.name(), *cause, *core.session().where(call.site)));
    abandon(core);
}

void reject(Call call, const char* kind, const char* reason) {
    if (!running_core) std::fprintf(stderr, "%s\n", reason);
    fail(state(begin(call)), kind, text("%s", reason));
}

void refuse(Core& core, const char* format, ...) {
    Text cause;
    va_list values;
    va_start(values, format);
    std::vsnprintf(cause.chars, sizeof cause.chars, format, values);
    va_end(values);
    fail(state(core), kIllegal, cause);
}

void require_range(Core& core, const char* field, int64_t value, int64_t low, int64_t high) {
    if (value < low || value > high)
        refuse(core, "%s is %lld, but must be from %lld to %lld", field, (long long)value, (long long)low,
               (long long)high);
}

void require_type(Core& core, const char* operand, Type type, Types allowed) {
    if (!core.has().small_floats) allowed &= ~(kFloat8s | kFloat4s);
    if (allowed & types(type)) return;
    Text list = {};
    for (int each = 0; allowed >> each; ++each) {
        if (allowed >> each & 1)
            list = text("%s%s%s", *list, !**list ? "" : allowed >> (each + 1) ? ", " : " or ", name_of(Type(each)));
    }
    refuse(core, "%s is %s, but this chip takes %s", operand, name_of(type), *list);
}

void require_place(Core& core, const char* operand, Ref ref, Space space, uint64_t alignment) {
    if (ref.space != space) refuse(core, "%s is in %s, but must be in %s", operand, name_of(ref.space), name_of(space));
    if (space == Space::GM || ref.address % alignment == 0) return;
    refuse(core, "%s starts at %s, which is not aligned to %llu bytes", operand,
           *state(core).session().buffer(core.record.call.site, space, ref.address), (unsigned long long)alignment);
}

}  // namespace tw
