// The scalar unit's loads and stores, its cache, and printing.
// Stores go straight to memory, and the checker reports what the cache would have made of them.
#include <cstdio>
#include <utility>

#include "global.h"
#include "numeric.h"

namespace tw {
namespace {

constexpr uint64_t kCachedLines = 256, kMostPolls = 1 << 22;
constexpr int64_t kMostWatchedStores = 1 << 12;
constexpr size_t kMostOutputBytes = 1 << 20;

Record& describe_scalar(Core& core, Ref ref, bool writes, bool bypass_cache) {
    if (ref.space != Space::GM) require_place(core, "the tensor", ref, Space::UB, size_of(ref.type));
    Record& record = describe(core, Kind::Scalar, PIPE_S, ref.type, 1);
    record.mode = bypass_cache;
    record.add(ref, 0, size_of(ref.type), 1, 0, writes);
    return record;
}

CacheLine& slot_for(CoreState& core, uint64_t address) {
    core.cache.resize(kCachedLines);
    return core.cache[address / kCacheLine % kCachedLines];
}

// The cached copy of the bytes at `address`. Only bytes of the same argument are fetched with them.
uint8_t* through_cache(CoreState& core, uint64_t address) {
    CacheLine& line = slot_for(core, address);
    const uint64_t start = address / kCacheLine * kCacheLine;
    const Extent& extent = *core.session().memory->find(address);
    const uint64_t begin = greater(start, extent.begin), end = lesser(start + kCacheLine, extent.end);
    if (line.address != begin) {
        line.address = begin, line.filled = core.running->call.site;
        core.session().memory->read(line.bytes + (begin - start), begin, end - begin);
    }
    return line.bytes + (address - start);
}

// A core that keeps reading one place is waiting for another core, which must get its turn.
void poll(CoreState& core, uint64_t address, bool fresh) {
    core.polls = fresh || address == core.polled_address ? core.polls + 1 : 0;
    core.polled_address = address;
    if (core.polls < 1024 || (core.polls & (core.polls - 1))) return;
    const uint64_t generation = generation_of(*core.launch);
    block(core, [&] { return core.polls < kMostPolls && generation_of(*core.launch) != generation; });
}

double value_of(Type type, uint64_t bits) {
    float value;
    widen(type, &value, &bits, 1);
    return type == Type::F64 ? from_bits<double>(bits) : value;
}

void emit(const char* words) {
    if (!running_core) return void(std::fputs(words, stdout));
    std::string& output = running_core->output;
    if (output.size() >= kMostOutputBytes) return;
    output += words;
    if (output.size() >= kMostOutputBytes) output += "\n[the rest of this core's output is dropped]\n";
}

}  // namespace

void spend(uint32_t operations, uint32_t divisions) noexcept {
    if (CoreState* core = running_core) core->operations += operations, core->divisions += divisions;
}

uint64_t load_scalar(Call call, Ref from, bool bypass_cache) {
    CoreState& core = state(begin(call));
    if (from.space == Space::UB && core.is_cube) return 0;
    describe_scalar(core, from, false, bypass_cache);
    uint64_t bits = 0;
    if (core.launch->trial && from.space == Space::GM && core.session().options.compute) {
        try_out(core);
        check_bounds(core, core.record.accesses[0]);
        core.session().memory->read(reinterpret_cast<uint8_t*>(&bits), from.address, size_of(from.type));
        return bits;
    }
    await_result(core, PIPE_S);
    const bool refreshed = std::exchange(core.cleaned_line, 0) == from.address / kCacheLine;
    if (from.space == Space::GM) poll(core, from.address, bypass_cache || refreshed);
    // A program may wait for another core by cleaning a line and reading it, over and over.
    const bool polls = refreshed && !core.session().hosted;
    core.record.mode |= polls;
    issue(core, [from, bypass_cache, polls, result = &bits](Core& reader, Plane plane) {
        CoreState& core = state(reader);
        const uint32_t bytes = size_of(from.type);
        auto* value = reinterpret_cast<uint8_t*>(result);
        Session& session = core.session();
        if (from.space != Space::GM) {
            require_defined(core, from, 0, bytes, "a value for the scalar unit");
            return void(std::memcpy(value, core.data(from), bytes));
        }
        if (plane == Plane::Taint) {
            session.memory->load_taint(value, from.address, bytes);
            if (!*result || !core.options.looks_for(Check::Uninitialized)) return;
            fail(core, kUninitialized,
                 text("it takes a value for the scalar unit from %s, which %s", *session.memory->name(from.address),
                      *session.origin_of(worst(value, bytes))));
        }
        session.memory->read(value, from.address, bytes);
        if (bypass_cache || polls) acquire_at(core, from.address);
        if (bypass_cache) return;
        if (!core.options.looks_for(Check::Race) || from.address % bytes ||
            !std::memcmp(through_cache(core, from.address), value, bytes))
            return;
        fail(core, kRace,
             text("the scalar cache holds a stale copy of %s; call DataCacheCleanAndInvalid before reading it\n  the "
                  "line was cached at %s\n  and is read again",
                  *session.memory->name(from.address), *session.where(slot_for(core, from.address).filled)));
    });
    return bits;
}

void store_scalar(Call call, Ref to, uint64_t bits, bool bypass_cache) {
    CoreState& core = state(begin(call));
    if (to.space == Space::UB && core.is_cube) return;
    describe_scalar(core, to, true, bypass_cache);
    core.polls = 0;
    issue(core, [=](Core& writer, Plane) {
        CoreState& core = state(writer);
        const uint32_t bytes = size_of(to.type);
        if (to.space != Space::GM) return void(std::memcpy(core.data(to), &bits, bytes));
        if (bypass_cache ||
            (core.options.checks && !core.session().hosted && ++core.watched_stores < kMostWatchedStores))
            release_at(core, to.address);
        if (!bypass_cache && core.options.checks && to.address % bytes == 0)
            std::memcpy(through_cache(core, to.address), &bits, bytes);
        core.session().memory->store(core, to.address, reinterpret_cast<const uint8_t*>(&bits), nullptr, bytes);
        if (bypass_cache) wake_all(*core.launch);
    });
}

uint64_t update_scalar(Call call, Ref at, Update how, uint64_t bits, uint64_t expected) {
    CoreState& core = state(begin(call));
    require_feature(core, core.has().register_vectors, "scalar atomics");
    require_type(core, "the value", at.type, types(Type::I32, Type::U32, Type::F32, Type::I64, Type::U64));
    describe_scalar(core, at, true, true);
    poll(core, at.address, how == Update::CompareAndSwap);
    uint64_t old = 0;
    issue(core, [=, result = &old](Core& owner, Plane) {
        CoreState& core = state(owner);
        const uint32_t bytes = size_of(at.type);
        std::lock_guard lock(core.session().updating);
        core.session().memory->read(reinterpret_cast<uint8_t*>(result), at.address, bytes);
        const auto a = from_bits<float>(*result), b = from_bits<float>(bits);
        const bool less = at.type == Type::F32   ? a < b
                          : at.type == Type::U64 ? *result < bits
                                                 : load_integer(at.type, result, 0) < load_integer(at.type, &bits, 0);
        const bool replaces = how == Update::Max   ? less
                              : how == Update::Min ? !less
                                                   : how == Update::Exchange || *result == expected;
        const uint64_t value = how != Update::Add     ? (replaces ? bits : *result)
                               : at.type == Type::F32 ? to_bits(a + b)
                                                      : *result + bits;
        acquire_at(core, at.address), release_at(core, at.address);
        core.session().memory->store(core, at.address, reinterpret_cast<const uint8_t*>(&value), nullptr, bytes);
        if (value != *result) core.polls = 0, wake_all(*core.launch);
    });
    return old;
}

void clean_cache(Call call, Ref line, bool entire) {
    Core& core = begin(call);
    state(core).cleaned_line = line.address / kCacheLine;
    describe(core, Kind::CleanCache, PIPE_S, line.type, entire ? kCachedLines : 1);
    issue(core, [=](Core& owner, Plane) {
        CoreState& core = state(owner);
        if (!core.options.checks) return;
        if (entire) {
            core.cache.clear();
            return core.seal(kCacheLane, core.clock(PIPE_S));
        }
        CacheLine& cached = slot_for(core, line.address);
        if (cached.address / kCacheLine == line.address / kCacheLine) cached.address = 0;
        core.session().memory->publish_line(core, line.address / kCacheLine * kCacheLine);
    });
}

uint64_t host_address(Ref ref) {
    const bool exists = running_core && ref.space != Space::MAX;
    return (exists ? reinterpret_cast<uint64_t>(running_core->planes[0][int(ref.space)]) : 0) + ref.address;
}

int64_t cycle() { return running_core ? running_core->issued : 0; }

void print(const char* format, const Printable* values, size_t count) {
    if (running_core && (!running_core->options.compute || !running_core->session().computed_lines.empty())) return;
    while (*format) {
        const size_t plain = lesser(std::strcspn(format, "%"), sizeof(Text) - 1);
        if (plain || format[1] == '%') {
            emit(*text("%.*s", int(plain ? plain : 1), format));
            format += plain ? plain : 2;
            continue;
        }
        const int flags = 1 + std::strspn(format + 1, "-+ #0123456789.");
        const char* letter = format + flags + std::strspn(format + flags, "hlzjt");
        if (!*letter || !count) return emit(format);
        const Printable value = *values++;
        --count;
        const bool real = value.kind == Printable::Real, wide = std::strcspn(format + flags, "lzjt") == 0;
        const auto integer =
            real ? (long long)to_integer<int64_t>(from_bits<double>(value.bits)) : (long long)value.bits;
        const auto spec = [&](const char* length) { return text("%.*s%s%c", flags, format, length, *letter); };
        if (std::strchr("fFeEgGaA", *letter))
            emit(*text(*spec(""), real ? from_bits<double>(value.bits) : double(integer)));
        else if (std::strchr("di", *letter)) emit(*text(*spec("ll"), integer));
        else if (std::strchr("uxXo", *letter))
            emit(*text(*spec("ll"), wide || integer != int32_t(integer) ? integer : uint32_t(integer)));
        else if (*letter == 'c') emit(*text(*spec(""), int(integer)));
        else if (*letter == 's' && value.kind == Printable::Pointer && value.bits)
            emit(*text(*spec(""), reinterpret_cast<const char*>(value.bits)));
        else emit(*text("%#llx", integer));
        format = letter + 1;
    }
}

void dump(Call call, Ref tensor, uint32_t label, uint32_t count, uint32_t row_length) {
    CoreState& core = state(begin(call));
    if (tensor.space == Space::MAX) refuse(core, "the tensor was never allocated");
    if (!computing(core) || !count || (tensor.space != Space::GM && !runs_on(core, tensor.space))) return;
    const uint32_t bytes = size_of(tensor.type);
    check_bounds(core, {tensor.address, uint64_t(count) * bytes, 1, 0, tensor.bound, tensor.space, false, false});
    dump_values(tensor, reinterpret_cast<const uint8_t*>(host_address(tensor)), label, count, row_length);
}

void dump_values(Ref tensor, const uint8_t* from, uint32_t label, uint32_t count, uint32_t row_length) {
    const uint32_t bytes = size_of(tensor.type);
    emit(*text("DumpTensor: desc=%u, addr=%llx, data_type=%s, position=%s, dump_size=%u\n[", label,
               (unsigned long long)tensor.address, name_of(tensor.type),
               tensor.space == Space::MAX ? "REG" : name_of(tensor.space), count));
    const bool is_signed = types(tensor.type) & types(Type::I8, Type::I16, Type::I32, Type::I64);
    for (uint32_t i = 0; i < count; ++i) {
        uint64_t bits = 0;
        std::memcpy(&bits, from + uint64_t(i) * bytes, bytes);
        if (i) emit(row_length && i % row_length == 0 ? ",\n " : ", ");
        if (tensor.type >= Type::F16) emit(*text("%f", value_of(tensor.type, bits)));
        else if (is_signed) emit(*text("%lld", (long long)load_integer(tensor.type, &bits, 0)));
        else emit(*text("%llu", (unsigned long long)bits));
    }
    emit("]\n");
}

}  // namespace tw
