// Accesses are kept as byte ranges in the pages that they touch. Reads of memory that nothing has written in this
// launch cannot race yet, so they are only logged, and indexed if a write comes.
#include "global.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "device.h"
#include "numeric.h"

namespace tw {
namespace {

// Pages grow until a region has at most this many.
constexpr size_t kMostPages = 1 << 13;
constexpr size_t kLocks = 64;

// A range of a page that holds no defined value.
struct Stain {
    uint32_t begin, end, call;
    uint8_t taint;
};

bool may_be_polling(const Touch& a, const Touch& b) {
    return (a.use == kFlagRead && b.is_scalar()) || (b.use == kFlagRead && a.is_scalar());
}

void add_logged_reads(std::vector<ReadLog::Read> reads, Footprint& footprint) {
    const auto key = [](const ReadLog::Read& r) {
        return std::tie(r.address, r.bytes, r.count, r.stride, r.touch.use);
    };
    std::sort(reads.begin(), reads.end(), [&](const auto& a, const auto& b) { return key(a) < key(b); });
    for (size_t i = 0; i < reads.size(); ++i) {
        const ReadLog::Read& read = reads[i];
        if (i && key(read) == key(reads[i - 1])) continue;
        for (uint64_t run = 0; run < read.count; ++run)
            footprint.add(read.touch.use, read.address + run * read.stride, read.bytes);
    }
}

}  // namespace

void poison(uint64_t address, uint64_t bytes) { std::memset(reinterpret_cast<void*>(address), kPoison, bytes); }

bool holds_only(uint8_t value, uint64_t begin, uint64_t end) {
    return std::all_of(reinterpret_cast<uint8_t*>(begin), reinterpret_cast<uint8_t*>(end),
                       [=](uint8_t byte) { return byte == value; });
}

uint64_t Extent::element_bytes() const {
    uint64_t bytes = end - begin;
    for (const int64_t size : shape) bytes /= greater<int64_t>(size, 1);
    return shape.empty() || !bytes ? 1 : bytes;
}

struct GlobalMemory::Page {
    History history;
    std::vector<Stain> stains;  // in order of address
    bool stained = false;       // until then, the page is as its region began
};

struct GlobalMemory::Region {
    uint64_t begin, end, base;  // pages count from `base`, so that none splits a cache line
    int shift = 12;
    bool initialized, writable;
    std::atomic<bool> tainted, indexed{false};
    std::mutex mutex;  // for opening it, and for the log
    ReadLog log;
    std::vector<Page> pages;
    struct Lock : std::mutex {
        char padding[64];  // keeps neighbours out of one line of the host's cache
    } locks[kLocks];

    Region(uint64_t begin, uint64_t end, bool initialized, bool writable)
        : begin(begin),
          end(end),
          base(begin / kCacheLine * kCacheLine),
          initialized(initialized),
          writable(writable),
          tainted(!initialized) {
        while ((end - base) >> shift > kMostPages) ++shift;
    }
    void make_pages() { pages.resize(((end - base) >> shift) + 1); }

    // Visits each page's share of the range, with its lock held.
    template <class Visit>
    void each_part(uint64_t address, uint64_t bytes, const Visit& visit) {
        for (const uint64_t stop = address + bytes; address < stop;) {
            const uint64_t number = (address - base) >> shift, start = base + (number << shift);
            const uint64_t next = lesser(start + (uint64_t(1) << shift), stop);
            std::lock_guard lock(locks[number % kLocks]);
            visit(pages[number], start, uint32_t(address - start), uint32_t(next - start));
            address = next;
        }
    }
    std::vector<Stain>& stains(Page& page) const {
        if (!page.stained && !initialized) page.stains = {{0, uint32_t(1) << shift, 0, kPristine}};
        page.stained = true;
        return page.stains;
    }
};

GlobalMemory::GlobalMemory(Session& session) : session_(session) {}

GlobalMemory::~GlobalMemory() = default;

void GlobalMemory::add(const Extent& extent) {
    extents_.push_back(extent);
    if (extent.begin == extent.end) return;
    // Where the checker follows every undefined byte to the caller, it is enough to poison those that get there.
    const bool followed = session_.hosted && session_.options.looks_for(Check::Uninitialized);
    if (!extent.initialized && !extent.zeroed && !followed && session_.options.compute)
        poison(extent.begin, extent.end - extent.begin);
    Extent all = extent;
    for (size_t i = regions_.size(); i--;) {
        const Region& other = *regions_[i];
        if (other.end <= extent.begin || extent.end <= other.begin) continue;
        all.begin = lesser(all.begin, other.begin), all.end = greater(all.end, other.end);
        all.initialized |= other.initialized, all.writable |= other.writable;
        regions_.erase(regions_.begin() + i);
    }
    regions_.push_back(std::make_unique<Region>(all.begin, all.end, all.initialized, all.writable));
}

void GlobalMemory::remove(uint64_t begin) {
    extents_.erase(std::find_if(extents_.begin(), extents_.end(), [&](auto& extent) { return extent.begin == begin; }));
    regions_.erase(
        std::find_if(regions_.begin(), regions_.end(), [&](auto& region) { return region->begin == begin; }));
}

const Extent* GlobalMemory::find(uint64_t address) const {
    for (const Extent& extent : extents_) {
        if (extent.begin <= address && address < extent.end) return &extent;
    }
    return nullptr;
}

const Extent* GlobalMemory::holding(const Access& access) const {
    const uint64_t end = access.end();
    for (const Extent& extent : extents_) {
        if (extent.begin <= access.address && access.address < end && end <= extent.end) return &extent;
    }
    return nullptr;
}

GlobalMemory::Region* GlobalMemory::region_at(uint64_t address) const {
    for (const auto& region : regions_) {
        if (region->begin <= address && address < region->end) return region.get();
    }
    return nullptr;
}

Text GlobalMemory::name(uint64_t address) const {
    const Extent& extent = *find(address);
    return text("byte %llu of %s", (unsigned long long)(address - extent.begin), extent.name.c_str());
}

void GlobalMemory::check_bounds(CoreState& core, const Access& access) const {
    const uint64_t end = access.end();
    // A pointer may leave its argument before it is made a tensor, and then only the address tells which is meant.
    const uint64_t origin = find(access.bound) ? access.bound : access.address;
    const Extent* meant = nullptr;
    for (const Extent& extent : extents_) {
        if (origin < extent.begin || origin >= extent.end) continue;
        if (!meant || extent.begin == origin) meant = &extent;
        const bool inside = extent.begin <= access.address && access.address < end && end <= extent.end;
        if (inside && (extent.writable || !access.writes)) return;
    }
    report_out_of_bounds(core, access, origin, meant);
}

// `meant` is the extent that the tensor's `origin` lies in, if any.
void GlobalMemory::report_out_of_bounds(CoreState& core, const Access& access, uint64_t origin,
                                        const Extent* meant) const {
    const char* verb = access.writes ? "writes" : "reads";
    if (const auto* allocation = session_.device->allocator.find(origin); allocation && allocation->freed) {
        fail(core, kOutOfBounds,
             text("use after free: it %s %s, which has been freed. aclrtFree waits for no stream, and a graph needs "
                  "its memory for as long as it is replayed",
                  verb, allocation->name.c_str()));
    }
    for (const Extent& extent : extents_) {
        if (!meant && origin - extent.end < 1 << 20) meant = &extent;
    }
    if (!meant)
        fail(core, kOutOfBounds,
             text("it %s at address %#llx, which is in no argument and no aclrtMalloc allocation", verb,
                  (unsigned long long)access.address));
    const auto first = (long long)(access.address - meant->begin), last = (long long)(access.end() - meant->begin),
               size = (long long)(meant->end - meant->begin);
    if (first >= 0 && last <= size)
        fail(core, kOutOfBounds, text("it writes to %s, which is read-only", meant->name.c_str()));
    fail(core, kOutOfBounds,
         text("it %s bytes %lld to %lld of %s, which has %lld bytes", verb, first, last, meant->name.c_str(), size));
}

void GlobalMemory::open(Region& region) {
    if (region.indexed) return;
    std::lock_guard lock(region.mutex);
    if (region.indexed) return;
    region.make_pages();
    for (const ReadLog::Read& read : region.log.take()) {
        for (uint64_t run = 0; run < read.count; ++run)
            note_run(region, nullptr, read.touch, read.address + run * read.stride, read.bytes);
    }
    region.indexed = true;
}

void GlobalMemory::note_read(CoreState& core, const Access& access) {
    Region& region = *region_at(access.address);
    if (!region.writable || !core.options.looks_for(Check::Race)) return;
    const Touch touch(core, false);
    if (!region.indexed) {
        std::lock_guard lock(region.mutex);
        if (!region.indexed) return region.log.add({touch, access.address, access.bytes, access.count, access.stride});
    }
    for (uint64_t run = 0; run < access.count; ++run)
        note_run(region, &core, touch, access.address + run * access.stride, access.bytes);
}

void GlobalMemory::note_run(Region& region, CoreState* core, Touch touch, uint64_t address, uint64_t bytes) {
    region.each_part(address, bytes, [&](Page& page, uint64_t base, uint32_t begin, uint32_t end) {
        touch.begin = begin, touch.end = end;
        note(region, page, base, core, touch, nullptr);
    });
}

// Checks an access to one page, unless it comes from the log and so has no core, and remembers it.
void GlobalMemory::note(Region& region, Page& page, uint64_t base, CoreState* core, Touch touch, const uint8_t* data) {
    const uint32_t first = touch.begin;
    page.history.each_cell(region.shift, touch.begin, touch.end, [&](History& cell, uint32_t begin, uint32_t end) {
        touch.begin = begin, touch.end = end;
        if (core) check(cell, base, *core, touch, data ? data + (begin - first) : nullptr);
        cell.add(touch, core);
    });
}

void GlobalMemory::check(const History& cell, uint64_t base, CoreState& core, const Touch& touch, const uint8_t* data) {
    // A cached scalar write goes to memory as a whole line.
    const bool cached = touch.role() == kCacheLane;
    const uint32_t low = cached ? touch.begin / kCacheLine * kCacheLine : touch.begin;
    const uint32_t high = cached ? round_up(touch.end, kCacheLine) : touch.end;
    bool repeats_a_store = false;
    cell.each_rival(touch.use, [&](const Touch& other) {
        if (other.end <= low || high <= other.begin || !clash(other.use, touch.use)) return;
        const uint32_t begin = greater(other.begin, touch.begin), end = lesser(other.end, touch.end);
        const bool only_shares_line = begin >= end, stored_elsewhere = other.use == kWrite && !other.on(core);
        if (only_shares_line && !(stored_elsewhere && other.is_scalar())) return;
        if (other.before(core) || session_.stopped) return;
        if (may_be_polling(touch, other) &&
            tolerate(core, "races with another core's scalar access, and is taken for polling"))
            return;

        const bool equal =
            !only_shares_line && stored_elsewhere && touch.use == kWrite &&
            !std::memcmp(reinterpret_cast<void*>(base + begin), data + (begin - touch.begin), end - begin);
        if (equal) repeats_a_store = true;
        else report_race(core, other, touch, base + (only_shares_line ? touch.begin : begin), only_shares_line);
    });
    if (repeats_a_store) {
        session_.warn(text("two cores store the same values to %s, with nothing to order them\n  at %s",
                           find(base + touch.begin)->name.c_str(), *session_.where(core.running->call.site)));
    }
}

void GlobalMemory::report_race(CoreState& core, const Touch& earlier, const Touch& later, uint64_t address,
                               bool only_shares_line) {
    const auto verb = [](Use use) {
        return only_reads(use) ? "reads it" : use == kWrite || use == kFlagWrite ? "writes it" : "updates it";
    };
    const Text both = text("on %s, %s\n  on %s, %s", *session_.core_name(earlier.block, earlier.lane),
                           *session_.where(session_.call(earlier.call), verb(earlier.use), earlier.role()),
                           *core.name(), *session_.where(core.running->call, verb(later.use), later.role()));
    if (only_shares_line) {
        return session_.report(kRace,
                               text("two cores write scalars to the 64-byte cache line of %s, and one can undo the "
                                    "other\n  %s\n  Give each core whole lines, or write with DataCopyPad.",
                                    *name(address), *both));
    }
    session_.report(kRace, text("nothing orders two accesses to %s\n  %s\n  %s", *name(address), *both,
                                *race_advice(core, earlier.block, earlier.lane, later.role())));
}

void GlobalMemory::stain(Region& region, Page& page, uint32_t begin, uint32_t end, const uint8_t* taint, uint8_t label,
                         uint32_t call) {
    if (taint && !worst(taint, end - begin)) taint = nullptr;
    std::vector<Stain>& stains = region.stains(page);
    auto at =
        std::partition_point(stains.begin(), stains.end(), [&](const Stain& stain) { return stain.end <= begin; });
    if (at != stains.end() && at->begin < begin) {
        Stain rest = *at;
        rest.begin = at->end = begin;
        at = stains.insert(at + 1, rest);
    }
    at = stains.erase(at, std::partition_point(at, stains.end(), [&](const Stain& stain) { return stain.end <= end; }));
    if (at != stains.end()) at->begin = greater(at->begin, end);
    if (!taint) return;
    region.tainted = true;
    for (uint32_t from = 0, to; from < end - begin; from = to) {
        for (to = from + 1; to < end - begin && taint[to] == taint[from];) ++to;
        if (taint[from])
            at =
                stains.insert(at, {begin + from, begin + to, call, taint[from] == kPristine ? label : taint[from]}) + 1;
    }
}

// A core's tiles lie too far apart for the host to prefetch, so each copy fetches what its line is likely to move next.
static int64_t likely_stride(CoreState& core, uint64_t address) {
    uint64_t& last = core.last_copied[core.running->call.site.line % std::size(core.last_copied)];
    return address - std::exchange(last, address);
}

static void copy_and_prefetch(void* to, const void* from, uint64_t bytes, uint64_t next) {
    constexpr uint64_t kStep = 256, kHostLine = 64, kLeast = 1024;
    uint64_t done = 0;
    for (; bytes >= kLeast && done + kStep <= bytes; done += kStep) {
        for (uint64_t at = 0; at < kStep; at += kHostLine)
            __builtin_prefetch(reinterpret_cast<void*>(next + done + at), 0, 2);
        std::memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, kStep);
    }
    std::memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, bytes - done);
}

// The C library can write long runs without first reading their lines, which a prefetch would do.
static void copy_out(void* to, const void* from, uint64_t bytes, uint64_t next) {
    constexpr uint64_t kLong = 4096;
    if (bytes >= kLong) std::memcpy(to, from, bytes);
    else copy_and_prefetch(to, from, bytes, next);
}

// An atomic update of never-written bytes gives undefined values. The vendor's programs count on fresh memory being
// zero.
void GlobalMemory::update_unwritten(Region& region, Page& page, uint64_t base, CoreState& core, const Touch& touch) {
    for (const Stain& old : std::vector<Stain>(region.stains(page))) {
        const uint32_t from = greater(old.begin, touch.begin), to = lesser(old.end, touch.end);
        if (from >= to || old.taint != kPristine) continue;
        if (tolerate(core, "updates memory that was never set, which need not be zero on a card")) {
            if (holds_only(kPoison, base + from, base + to))
                std::memset(reinterpret_cast<void*>(base + from), 0, to - from);
            stain(region, page, from, to, nullptr, 0, 0);
            continue;
        }
        const std::vector<uint8_t> undefined(to - from,
                                             session_.taint_for({core.running->call, Space::GM, base + from}));
        stain(region, page, from, to, undefined.data(), 0, touch.call);
    }
}

void GlobalMemory::store(CoreState& core, uint64_t address, const uint8_t* data, const uint8_t* taint, uint64_t bytes) {
    const Record& record = *core.running;
    Region& region = *region_at(address);
    open(region);
    const bool checks = core.options.checks, updates = record.atomic != Atomic::None;
    Touch touch(core, true);
    const int64_t stride = likely_stride(core, address);
    const uint8_t label = taint && worst(taint, bytes) == kPristine ? session_.taint_for(core.taint_origin) : 0;
    region.each_part(address, bytes, [&](Page& page, uint64_t base, uint32_t begin, uint32_t end) {
        const uint64_t done = base + begin - address;
        auto* target = reinterpret_cast<uint8_t*>(base + begin);
        touch.begin = begin, touch.end = end;
        if (core.options.looks_for(Check::Race)) note(region, page, base, &core, touch, data + done);
        if (checks && (taint || region.tainted)) {
            const bool keeps_taint = updates && !(taint && worst(taint + done, end - begin));
            if (keeps_taint) update_unwritten(region, page, base, core, touch);
            else stain(region, page, begin, end, taint ? taint + done : nullptr, label, touch.call);
        }
        if (updates) apply_atomic(record.atomic, record.atomic_type, target, data + done, end - begin);
        else copy_out(target, data + done, end - begin, base + begin + stride);
    });
}

void GlobalMemory::read(uint8_t* to, uint64_t address, uint64_t bytes) {
    Region& region = *region_at(address);
    std::lock_guard lock(region.locks[((address - region.base) >> region.shift) % kLocks]);
    std::memcpy(to, reinterpret_cast<void*>(address), bytes);
}

void GlobalMemory::publish_line(CoreState& core, uint64_t line) {
    for (const auto& region : regions_) {
        if (!region->indexed || line + kCacheLine <= region->begin || region->end <= line) continue;
        region->each_part(line, kCacheLine, [&](Page& page, uint64_t, uint32_t begin, uint32_t end) {
            page.history.each_cell(region->shift, begin, end,
                                   [&](History& cell, uint32_t from, uint32_t to) { cell.publish(core, from, to); });
        });
    }
}

bool GlobalMemory::may_be_tainted(const Access& access) const { return region_at(access.address)->tainted; }

void GlobalMemory::load_taint(uint8_t* to, uint64_t address, uint64_t bytes) {
    Region* region = region_at(address);
    std::memset(to, 0, bytes);
    if (!region || !region->tainted) return;
    open(*region);
    region->each_part(address, bytes, [&](Page& page, uint64_t base, uint32_t begin, uint32_t end) {
        for (const Stain& stain : region->stains(page)) {
            const uint32_t from = greater(stain.begin, begin), until = lesser(stain.end, end);
            if (from < until) std::memset(to + (base + from - address), stain.taint, until - from);
        }
    });
}

void GlobalMemory::clear_taint(uint64_t address, uint64_t bytes) {
    Region* region = region_at(address);
    if (!region || !region->tainted) return;
    open(*region);
    region->each_part(address, bytes, [&](Page& page, uint64_t, uint32_t begin, uint32_t end) {
        stain(*region, page, begin, end, nullptr, 0, 0);
    });
    if (bytes == region->end - region->begin) region->tainted = false;
}

void GlobalMemory::copy_taint(uint64_t to, uint64_t from, uint64_t bytes) {
    Region *target = region_at(to), *source = region_at(from);
    if (!source || !source->tainted) return clear_taint(to, bytes);
    open(*target);
    std::vector<uint8_t> taint(lesser(bytes, 1 << 20));
    for (uint64_t done = 0; done < bytes; done += taint.size()) {
        const uint64_t part = lesser(bytes - done, taint.size());
        load_taint(taint.data(), from + done, part);
        // The copy is as good as never written wherever its source held no value.
        for (uint8_t& each : taint) each = each ? kPristine : 0;
        target->each_part(to + done, part, [&](Page& page, uint64_t base, uint32_t begin, uint32_t end) {
            stain(*target, page, begin, end, taint.data() + (base + begin - to - done), kPristine, 0);
        });
    }
}

std::vector<UndefinedRun> GlobalMemory::undefined_in(uint64_t begin, uint64_t end) {
    std::vector<UndefinedRun> runs;
    Region* region = region_at(begin);
    if (!region || !region->tainted) return runs;
    const auto add = [&](const UndefinedRun& run) {
        UndefinedRun* last = runs.empty() ? nullptr : &runs.back();
        const bool continues = last && last->end == run.begin && last->taint == run.taint && last->call == run.call;
        if (continues) last->end = run.end;
        else if (run.begin < run.end) runs.push_back(run);
    };
    region->make_pages();
    region->each_part(begin, end - begin, [&](Page& page, uint64_t base, uint32_t low, uint32_t high) {
        for (const Stain& stain : region->stains(page)) {
            if (stain.end <= low || high <= stain.begin) continue;
            add({base + greater(stain.begin, low), base + lesser(stain.end, high), stain.call, stain.taint});
        }
    });
    return runs;
}

void GlobalMemory::end_launch(Footprint& footprint) {
    for (const auto& region : regions_) {
        std::vector<ReadLog::Read> reads = region->log.take();
        if (footprint.wanted) add_logged_reads(std::move(reads), footprint);
        if (!region->indexed.exchange(false)) continue;
        uint64_t base = region->base;
        for (Page& page : region->pages) {
            if (footprint.wanted) {
                page.history.each_cell(region->shift, 0, 1u << region->shift, [&](History& cell, uint32_t, uint32_t) {
                    cell.each_rival(kWrite, [&](const Touch& touch) {
                        footprint.add(touch.use, base + touch.begin, touch.end - touch.begin);
                    });
                });
            }
            page.history = History();
            base += uint64_t(1) << region->shift;
        }
    }
}

void load_global(Core& reader, Plane plane, uint8_t* to, uint64_t address, uint64_t bytes) {
    CoreState& core = state(reader);
    if (plane == Plane::Data)
        return copy_and_prefetch(to, reinterpret_cast<void*>(address), bytes, address + likely_stride(core, address));
    core.session().memory->load_taint(to, address, bytes);
    if (core.taint_origin.space != Space::MAX) return;
    if (const void* first = std::memchr(to, kPristine, bytes)) {
        core.taint_origin.space = Space::GM,
        core.taint_origin.address = address + (static_cast<const uint8_t*>(first) - to);
    }
}

void store_global(Core& writer, uint64_t address, const uint8_t* data, const uint8_t* taint, uint64_t bytes) {
    CoreState& core = state(writer);
    if (core.options.checks || core.running->atomic != Atomic::None)
        core.session().memory->store(core, address, data, taint, bytes);
    else copy_out(reinterpret_cast<void*>(address), data, bytes, address + likely_stride(core, address));
}

}  // namespace tw
