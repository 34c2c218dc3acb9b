// A vector function: its registers, and how it becomes one instruction of the Vector pipe.
// It starts once that pipe has run all that was issued before it, so its own scalar code can read and write UB.
#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "registers.h"

namespace tw::reg {

// What timed launches have learnt of functions.
struct Known {
    struct Issued {
        Site site;
        std::vector<Access> accesses;
        uint32_t cycles, operations;
    };
    explicit Known(const std::string& settings) : rates(settings) {}

    Rates rates;
    std::unordered_map<size_t, uint32_t> cycles;  // by the hash of the steps
    std::unordered_map<std::string, Issued> calls;
    std::string calling;
};

namespace {

constexpr size_t kMostKnown = 1 << 16;
constexpr uint32_t kMostSteps = 1 << 24;
constexpr const char* kName = "A vector function";

Known& known_to(CoreState& core) {
    std::shared_ptr<Known>& known = core.session().vector_functions;
    if (!known) known = std::make_shared<Known>(core.session().timing);
    return *known;
}

// Leaves out what loads have read beyond the lanes that were used.
void trim_loads(Trace& trace) {
    for (auto each = trace.passages.rbegin(); each != trace.passages.rend(); ++each) {
        uint16_t& used = trace.used[each->source - 1];
        used = greater(used, lesser(trace.used[each->step - 1], each->bytes));
    }
    for (Touch& touch : trace.touches) {
        if (touch.by_use) touch.bytes = ceil_div(touch.bytes * trace.used[touch.step - 1], kBytes);
    }
}

// Adds a range to the runs of an access, if it continues them.
bool extend(Access& access, uint64_t address, uint64_t bytes) {
    if (access.count == 1 && access.address <= address && address <= access.end()) {
        access.bytes = greater(access.bytes, address + bytes - access.address);
        return true;
    }
    if (bytes != access.bytes || address <= access.end()) return false;
    if (access.count == 1) access.stride = address - access.address;
    return address == access.address + access.count * access.stride && ++access.count;
}

// The accesses of each line of the function, writes first.
const std::vector<std::pair<Call, Access>>& merged_touches(const Trace& trace, uint64_t capacity) {
    constexpr size_t kLookBack = 32;
    static thread_local std::vector<std::pair<Call, Access>> merged;
    merged.clear();
    for (const bool writes : {true, false}) {
        const size_t first = merged.size();
        for (const Touch& touch : trace.touches) {
            if (touch.writes != writes || !touch.bytes) continue;
            const auto continues = [&](std::pair<Call, Access>& earlier) {
                return earlier.first.site.line == touch.call.site.line &&
                       extend(earlier.second, touch.address, touch.bytes);
            };
            if (std::none_of(merged.rbegin(), merged.rbegin() + lesser(merged.size() - first, kLookBack), continues))
                merged.push_back({touch.call, {touch.address, touch.bytes, 1, 0, capacity, Space::UB, writes, false}});
        }
    }
    return merged;
}

void check_registers(CoreState& core, const Trace& trace) {
    const Pressure pressure = pressure_of(trace.steps);
    if (!pressure.spills) return;
    Session& session = core.session();
    session.warn(
        text("a vector function keeps %d vectors and %d masks at once, but there are registers for %d and %d, "
             "so the rest go through UB, which is slow\n  at %s",
             pressure.vectors, pressure.masks, kVectorRegisters, kMaskRegisters, *session.where(trace.site)));
}

uint32_t timed(CoreState& core, const std::vector<Step>& steps) {
    Known& known = known_to(core);
    if (known.cycles.size() >= kMostKnown) known.cycles.clear();
    const std::string_view bytes(reinterpret_cast<const char*>(steps.data()), steps.size() * sizeof(Step));
    const auto [entry, is_new] = known.cycles.try_emplace(std::hash<std::string_view>()(bytes));
    if (is_new) entry->second = cycles_of(steps, known.rates);
    return entry->second;
}

Record& describe_function(Site site, uint32_t cycles, uint32_t operations) {
    return describe(begin({kName, site}), Kind::VectorFunction, PIPE_V, Type::F32, cycles, operations);
}

void finish(CoreState& core, Trace& trace) {
    if (!trace.open_streams.empty()) {
        core.record.call = trace.open_streams[0].second;
        refuse(core, "its last bytes never reach UB, since no StoreUnAlignPost follows it");
    }
    trim_loads(trace);
    const auto& merged = merged_touches(trace, core.capacities[int(Space::UB)]);
    const uint32_t operations = std::count_if(trace.steps.begin(), trace.steps.end(),
                                              [](const Step& step) { return step.unit <= Unit::Reduce; });
    Record& record = describe_function(trace.site, core.launch->timer ? timed(core, trace.steps) : 0, operations);
    const bool checks = core.options.checks && trace.computes;
    for (const auto& [call, access] : merged) {
        record.call = call;
        record.accesses.push_back(access);
        check_bounds(core, access);
        if (checks) check_races(core, record, access);
    }
    if (checks) {
        for (const auto& [call, access] : merged) record.call = call, note_access(core, record, access);
        if (core.options.looks_for(Check::Race)) check_order(core, trace);
        check_registers(core, trace);
    }
    record.call = {kName, trace.site};
    if (!trace.computes && !trace.key.empty()) {
        Known& known = known_to(core);
        if (known.calls.size() >= kMostKnown) known.calls.clear();
        known.calls[trace.key] = {trace.site, record.accesses, record.m, record.n};
    }
    issue_body(core, {});
}

uint32_t bytes_under(Vector vector, const Mask* mask) {
    return mask ? round_up(mask->extent, step_in(vector)) : kBytes;
}

void summarise(Mask& mask) {
    uint64_t all = ~uint64_t(0);
    mask.extent = 0;
    for (uint32_t at = 0; at < kBytes; at += 8) {
        const auto word = tw::load<uint64_t>(mask.bytes + at);
        all &= word;
        if (word) mask.extent = at + 8 - __builtin_clzll(word) / 8;
    }
    const auto has = [=](uint64_t bits) { return (all & bits) == bits; };
    mask.full = has(0x0101010101010101) | has(0x0001000100010001) << 1 | has(0x100000001) << 2 | has(1) << 3;
}

}  // namespace

Trace& trace() {
    static thread_local Trace own;
    return own;
}

Function::Function(Site site) {
    if (running_core && running_core->function_depth) {
        runs_ = ++running_core->function_depth;
        return;
    }
    CoreState& core = state(begin({kName, site}));
    if (!(runs_ = !core.is_cube)) return;
    Trace& own = trace();
    own.key = core.launch->timer ? std::exchange(known_to(core).calling, {}) : "";
    if (!core.pipes[PIPE_V].idle()) {
        block(core, [&] { return core.pipes[PIPE_V].idle(); });
        own.key.clear();  // other cores have had the trace meanwhile
    }
    if (core.options.checks) {
        publish_program_order(core);
        core.clock(PIPE_V).join(core.clock(PIPE_S));
        if (core.options.auto_sync) core.seal(PIPE_V, core.clock(PIPE_V));
    }
    core.function_depth = 1;
    own.site = site, own.computes = core.options.compute && core.session().computes(site);
    own.steps.clear(), own.used.clear(), own.passages.clear();
    own.touches.clear(), own.fences.clear(), own.open_streams.clear();
}

Function::~Function() {
    if (runs_ && --running_core->function_depth == 0) finish(*running_core, trace());
}

bool loop_test(bool goes_on) {
    if (!running_core || !running_core->function_depth) return goes_on;
    Work({"A loop", trace().site}).takes(goes_on ? Unit::LoopTurn : Unit::LoopEnd);
    return goes_on;
}

bool repeat_function(const uint64_t* words, size_t count) {
    CoreState* core = running_core;
    if (!core || core->is_cube || !core->launch->timer || core->function_depth) return false;
    Known& known = known_to(*core);
    known.calling.assign(reinterpret_cast<const char*>(words), count * sizeof *words);
    const auto found = known.calls.find(known.calling);
    if (found == known.calls.end()) return false;
    known.calling.clear();
    const Known::Issued& issued = found->second;
    describe_function(issued.site, issued.cycles, issued.operations).accesses = issued.accesses;
    issue_body(*core, {});
    return true;
}

// A small number is an address on the chip, and anything else came from GetPhyAddr.
uint64_t offset_in_ub(const void* pointer) {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    return address >> 24 ? address - host_address({0, 0, Space::UB}) : address;
}

void barrier(Call call, AscendC::Reg::MemType from, AscendC::Reg::MemType to) {
    using AscendC::Reg::MemType;
    Work work(call);
    work.takes(Unit::Barrier);
    const auto covers = [](MemType type, bool writes) {
        return type == MemType::VEC_ALL || type == (writes ? MemType::VEC_STORE : MemType::VEC_LOAD);
    };
    Fence fence = {work.number, {}};
    for (const bool earlier : {false, true}) {
        for (const bool later : {false, true})
            fence.orders[earlier][later] = covers(from, earlier) && covers(to, later);
    }
    work.trace.fences.push_back(fence);
}

Work::Work(Call call)
    : core(running_core ? *running_core : state(begin(call))),
      trace(reg::trace()),
      call(call),
      number(trace.steps.size() + 1) {
    core.record.call = call;
    if (!core.function_depth) refuse(core, "it works on registers, so it must be in a __simd_vf__ function");
    if (number > kMostSteps) refuse(core, "the vector function has taken more than %u steps", kMostSteps);
    trace.steps.push_back({Unit::Simple, 1, 0, 0, {}});
    trace.used.push_back(0);
}

void Work::depend_on(const Register& source) {
    if (source.maker >= number) refuse(core, "a register does not outlive the vector function that wrote it");
    if (sources_ < 4) step().sources[sources_++] = source.maker;
}

Source Work::read(Vector vector, const Mask* mask) { return read_leading(vector, bytes_under(vector, mask)); }

Source Work::read_leading(Vector vector, uint32_t bytes) {
    if (!vector.at) return {};
    depend_on(*vector.at);
    for (const Register* part = vector.at; part != vector.at + vector.parts; ++part) {
        if (part->maker) trace.used[part->maker - 1] = greater<uint32_t>(trace.used[part->maker - 1], bytes);
    }
    if (!computes()) return {};
    if (vector.parts == 1 && vector.at->maker)
        return {vector.at->bytes, vector.at->tainted ? vector.at->taint : nullptr};
    Values& staged = staging_[staged_++];
    const uint32_t size = vector.parts == 1 ? 8 : 4;
    for (uint32_t part = 0; part < vector.parts; ++part) {
        Register source = vector.at[part];
        if (!source.maker) std::memset(source.bytes, kPoison, kBytes);
        if (!source.maker || !source.tainted)
            std::memset(source.taint, !source.maker && checking(core) ? undefined() : 0, kBytes);
        copy_lanes(staged.bytes + part * size, 8, source.bytes, size, size, kBytes / size);
        copy_lanes(staged.taint + part * size, 8, source.taint, size, size, kBytes / size);
    }
    return {staged.bytes, worst(staged.taint, bytes_in(vector)) ? staged.taint : nullptr};
}

Source Work::pass_on(Vector vector, const Mask* mask) {
    const Source source = read_leading(vector, 0);
    if (vector.at->maker) trace.passages.push_back({number, vector.at->maker, bytes_under(vector, mask)});
    return source;
}

const Mask& Work::read(const Mask& mask) {
    if (!mask.maker) fail(core, kUninitialized, text("its mask was never set"));
    depend_on(mask);
    return mask;
}

void Work::write(Vector dst, const Values& values) {
    step().vectors += dst.parts;
    for (uint32_t part = 0; part < dst.parts; ++part) {
        Register& to = dst.at[part];
        to.maker = number, to.tainted = values.tainted;
        if (!computes()) continue;
        if (dst.parts == 1) {
            std::memcpy(to.bytes, values.bytes, kBytes);
            if (to.tainted) std::memcpy(to.taint, values.taint, kBytes);
        } else {
            copy_lanes(to.bytes, 4, values.bytes + 4 * part, 8, 4, kBytes / 4);
            if (to.tainted) copy_lanes(to.taint, 4, values.taint + 4 * part, 8, 4, kBytes / 4);
        }
    }
}

void Work::write(Vector dst, Values& values, const Mask* mask, Source old) {
    const uint32_t size = size_of(dst.type), step = step_in(dst), lanes = lanes_in(dst);
    if (mask && computes() && !(mask->full & step)) {
        if (old.taint && !values.tainted) std::memset(values.taint, 0, kMostBytes), values.tainted = true;
        values.rearrange(values.tainted, [&](Plane plane) {
            const uint8_t* kept = old.bytes ? old.in(plane) : Source().in(Plane::Taint);
            with_size(size, [&](auto word) {
                using Word = decltype(word);
                auto* out = reinterpret_cast<Word*>(values.in(plane));
                for (uint32_t i = 0; i < lanes; ++i)
                    out[i] = mask->bytes[i * step] ? out[i] : tw::load<Word>(kept + i * sizeof word);
            });
        });
        values.tainted = values.tainted && worst(values.taint, bytes_in(dst));
    }
    for (uint32_t i = 0; mask && mask->tainted && i < lanes; ++i) values.mark(i * size, size, mask->taint[i * step]);
    write(dst, values);
}

void Work::write(Mask& dst, const Values& bits) {
    ++step().masks;
    dst.maker = number, dst.tainted = bits.tainted && worst(bits.taint, kBytes);
    std::memcpy(dst.bytes, bits.bytes, kBytes);
    if (dst.tainted) std::memcpy(dst.taint, bits.taint, kBytes);
    summarise(dst);
}

void dump(Call call, Vector src, uint32_t label, uint32_t count) {
    Work work(call);
    require_range(work.core, "the count", count, 0, lanes_in(src));
    const Source source = work.read(src);
    if (work.computes()) dump_values({0, 0, Space::MAX, src.type}, source.bytes, label, count, 0);
}

}  // namespace tw::reg
