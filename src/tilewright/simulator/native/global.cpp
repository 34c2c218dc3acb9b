// Accesses are kept as byte ranges in the pages that they touch. Reads of memory that nothing has written in this
// launch cannot race yet, so they are only logged, and indexed if a write comes. Both stores are bounded: past the
// bound the oldest entries go, which can hide a race but never invents one.
#include "global.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "numeric.h"

namespace tw {
namespace {

constexpr int64_t kMostTouches = 2 << 20, kMostLoggedReads = 1 << 19;
constexpr size_t kMostTouchesInPage = 512, kMostPages = 1 << 15, kLocks = 64;
constexpr uint64_t kLine = 64;

// Accesses of the same kind do not clash, except for plain writes. A flag bypasses the scalar cache to synchronise.
enum Use : uint8_t { kRead, kWrite, kAdd, kMax, kMin, kFlagRead, kFlagWrite };

bool only_reads(Use use) { return use == kRead || use == kFlagRead; }

bool clash(Use a, Use b) {
    if (a >= kFlagRead && b >= kFlagRead) return false;
    return a == kWrite || b == kWrite || (a != b && !(only_reads(a) && only_reads(b)));
}

struct Stain {
    uint32_t begin, end, call;
    uint8_t taint;
};

}  // namespace

struct GlobalMemory::Touch {
    uint32_t begin, end, epoch, call;
    uint16_t block;
    uint8_t lane;
    Use use;

    Touch(CoreState& core, bool writes) : begin(0), end(0), call(core.number(core.running->call)), block(core.block) {
        const Record& record = *core.running;
        const bool is_flag = record.pipe == PIPE_S && record.mode;
        const int own = record.pipe != PIPE_S ? record.pipe : writes && !is_flag ? kCacheLane : kProgramLane;
        core.program_lane_used |= own == kProgramLane;
        lane = core.first_lane + own, epoch = core.epochs[own];
        use = is_flag ? Use(kFlagRead + writes) : writes ? Use(kWrite + int(record.atomic)) : kRead;
    }
    int role() const { return lane % kCoreLanes; }
    bool is_scalar() const { return role() >= kProgramLane; }
    bool on(const CoreState& core) const { return block == core.block && lane - role() == core.first_lane; }

    bool before(const CoreState& core) const {
        const pipe_t pipe = core.running->pipe;
        if (on(core) && pipe == PIPE_S && (is_scalar() || (core.options.auto_sync && !core.is_cube))) return true;
        const Clock& clock = core.pipes[pipe].clock;
        return epoch <= (block == core.block ? clock.local.of[lane] : clock.known_of_block(block, lane));
    }
};

struct GlobalMemory::Page {
    std::vector<Touch> touches;
    std::vector<Stain> stains;  // in order of address
    bool stained = false;       // until then, the page is as its region began
};

struct GlobalMemory::Read {
    Touch touch;
    uint64_t address, bytes, count, stride;
};

struct GlobalMemory::Region {
    uint64_t begin, end, base;  // pages count from `base`, so that none splits a cache line
    int shift = 12;
    bool initialized, writable;
    std::atomic<bool> tainted, indexed{false};
    std::mutex mutex;  // for opening it, and for the log
    std::vector<Read> log;
    size_t oldest = 0;
    std::vector<Page> pages;
    struct alignas(64) Lock : std::mutex {
    } locks[kLocks];

    Region(uint64_t begin, uint64_t end, bool initialized, bool writable)
        : begin(begin),
          end(end),
          base(begin / kLine * kLine),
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

GlobalMemory::~GlobalMemory() {
    for (const Extent& extent : extents_) {
        if (extent.owned) std::free(reinterpret_cast<void*>(extent.begin));
    }
}

void GlobalMemory::add(const Extent& extent) {
    extents_.push_back(extent);
    if (extent.begin == extent.end) return;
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

bool GlobalMemory::remove(uint64_t begin) {
    const auto at = std::find_if(extents_.begin(), extents_.end(),
                                 [&](auto& extent) { return extent.owned && extent.begin == begin; });
    if (at == extents_.end()) return false;
    extents_.erase(at);
    regions_.erase(
        std::find_if(regions_.begin(), regions_.end(), [&](auto& region) { return region->begin == begin; }));
    std::free(reinterpret_cast<void*>(begin));
    return true;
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
    for (const Extent& extent : extents_) {
        if (!meant && origin - extent.end < 1 << 20) meant = &extent;
    }
    const char* verb = access.writes ? "writes" : "reads";
    if (!meant)
        fail(core, kOutOfBounds,
             text("it %s at address %#llx, which is in no argument and no aclrtMalloc allocation", verb,
                  (unsigned long long)access.address));
    const auto first = (long long)(access.address - meant->begin), last = (long long)(end - meant->begin),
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
    for (const Read& read : region.log) {
        for (uint64_t run = 0; run < read.count; ++run)
            index(region, nullptr, read.touch, read.address + run * read.stride, read.bytes);
    }
    logged_ -= region.log.size();
    region.log = {};
    region.indexed = true;
}

void GlobalMemory::note_read(CoreState& core, const Access& access) {
    Region& region = *region_at(access.address);
    if (!region.writable) return;
    const Touch touch(core, false);
    if (!region.indexed) {
        std::lock_guard lock(region.mutex);
        if (!region.indexed) {
            Read* last = region.log.empty() ? nullptr : &region.log.back();
            const Read read = {touch, access.address, access.bytes, access.count, access.stride};
            if (last && last->count == 1 && read.count == 1 && !std::memcmp(&last->touch, &touch, sizeof touch) &&
                read.address - last->address <= last->bytes) {
                last->bytes = greater(last->bytes, read.address + read.bytes - last->address);
            } else if (!last || logged_ < kMostLoggedReads) {
                region.log.push_back(read), ++logged_;
            } else {
                region.log[region.oldest++ % region.log.size()] = read;
            }
            return;
        }
    }
    for (uint64_t run = 0; run < access.count; ++run)
        index(region, &core, touch, access.address + run * access.stride, access.bytes);
}

void GlobalMemory::index(Region& region, CoreState* core, Touch touch, uint64_t address, uint64_t bytes) {
    region.each_part(address, bytes, [&](Page& page, uint64_t base, uint32_t begin, uint32_t end) {
        touch.begin = begin, touch.end = end;
        if (core) check(region, page, base, *core, touch, nullptr);
        remember(page, touch, core);
    });
}

void GlobalMemory::check(Region& region, Page& page, uint64_t base, CoreState& core, const Touch& touch,
                         const uint8_t* data) {
    const bool cached = touch.role() == kCacheLane;
    const uint32_t low = cached ? touch.begin / kLine * kLine : touch.begin,
                   high = cached ? round_up(touch.end, kLine) : touch.end;
    for (const Touch& other : page.touches) {
        if (other.end <= low || high <= other.begin || !clash(other.use, touch.use)) continue;
        const uint32_t begin = greater(other.begin, touch.begin), end = lesser(other.end, touch.end);
        const bool only_shares_line = begin >= end, elsewhere = !other.on(core);
        if (only_shares_line && !(elsewhere && other.is_scalar() && other.use == kWrite)) continue;
        if (other.before(core) || session_.stopped) continue;
        const bool polled =
            (touch.use == kFlagRead && other.is_scalar()) || (other.use == kFlagRead && touch.is_scalar());
        if (polled && tolerate(core, "races with another core's scalar access, and is taken for polling")) continue;

        const auto verb = [](Use use) {
            return only_reads(use) ? "reads it" : use == kWrite || use == kFlagWrite ? "writes it" : "updates it";
        };
        const Text place = name(greater(base + (only_shares_line ? touch.begin : begin), region.begin));
        const Text both = text("on %s, %s\n  on %s, %s", *core_name(other.block, other.lane),
                               *session_.where(session_.call(other.call), verb(other.use), other.role()), *core.name(),
                               *session_.where(core.running->call, verb(touch.use), touch.role()));
        if (only_shares_line) {
            session_.report(kRace, text("two cores write scalars to the 64-byte cache line of %s, and one can undo the "
                                        "other\n  %s\n  Give each core whole lines, or write with DataCopyPad.",
                                        *place, *both));
        } else if (elsewhere && other.use == kWrite && touch.use == kWrite &&
                   !std::memcmp(reinterpret_cast<void*>(base + begin), data + (begin - touch.begin), end - begin)) {
            session_.warn(text("two cores store the same values to %s, with nothing to order them\n  at %s",
                               find(base + begin)->name.c_str(), *session_.where(core.running->call.site)));
        } else {
            session_.report(kRace,
                            text("nothing orders two accesses to %s\n  %s\n  %s", *place, *both,
                                 *race_advice(other.role(), touch.role(), !elsewhere, other.block == core.block)));
        }
    }
}

void GlobalMemory::remember(Page& page, const Touch& touch, const CoreState* core) {
    std::vector<Touch>& touches = page.touches;
    const size_t count = touches.size();
    // Whatever would race with an access that this one covers and follows races with this one too.
    const auto superseded = [&](const Touch& other) {
        if (other.begin < touch.begin || touch.end < other.end) return false;
        if (other.block == touch.block && other.lane == touch.lane && other.use == touch.use)
            return other.epoch <= touch.epoch;
        return touch.use == kWrite && other.before(*core);
    };
    touches.erase(std::remove_if(touches.begin(), touches.end(), superseded), touches.end());
    const auto adjoins = [&](const Touch& other) {
        return other.begin <= touch.end && touch.begin <= other.end && other.epoch == touch.epoch &&
               other.call == touch.call && other.block == touch.block && other.lane == touch.lane &&
               other.use == touch.use;
    };
    if (const auto at = std::find_if(touches.begin(), touches.end(), adjoins); at != touches.end()) {
        at->begin = lesser(at->begin, touch.begin), at->end = greater(at->end, touch.end);
    } else {
        if (touches.size() >= kMostTouchesInPage ||
            (touches.size() >= 4 && touches_.load(std::memory_order_relaxed) > kMostTouches)) {
            const auto read =
                std::find_if(touches.begin(), touches.end(), [](const Touch& other) { return only_reads(other.use); });
            touches.erase(read == touches.end() ? touches.begin() : read);
        }
        touches.push_back(touch);
    }
    // Counting in eights keeps the threads from fighting over the total.
    if (const int64_t change = int64_t(touches.size() / 8) - int64_t(count / 8)) touches_ += change * 8;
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

void GlobalMemory::store(CoreState& core, uint64_t address, const uint8_t* data, const uint8_t* taint, uint64_t bytes) {
    const Record& record = *core.running;
    Region& region = *region_at(address);
    open(region);
    const bool checks = core.options.check, updates = record.atomic != Atomic::None;
    Touch touch(core, true);
    const int64_t stride = likely_stride(core, address);
    const uint8_t label = taint && worst(taint, bytes) == kPristine ? session_.taint_for(core.taint_origin) : 0;
    region.each_part(address, bytes, [&](Page& page, uint64_t base, uint32_t begin, uint32_t end) {
        const uint64_t done = base + begin - address;
        auto* target = reinterpret_cast<uint8_t*>(base + begin);
        if (checks) {
            touch.begin = begin, touch.end = end;
            check(region, page, base, core, touch, data + done);
            remember(page, touch, &core);
            if (!updates || (taint && worst(taint + done, end - begin))) {
                if (taint || region.tainted)
                    stain(region, page, begin, end, taint ? taint + done : nullptr, label, touch.call);
            } else if (region.tainted) {
                // Updating never-written bytes gives undefined values.
                for (const Stain& old : std::vector<Stain>(region.stains(page))) {
                    const uint32_t from = greater(old.begin, begin), to = lesser(old.end, end);
                    if (from >= to || old.taint != kPristine) continue;
                    if (tolerate(core, "updates memory that was never set, which need not be zero on a card")) {
                        stain(region, page, from, to, nullptr, 0, 0);
                        continue;
                    }
                    const std::vector<uint8_t> undefined(to - from,
                                                         session_.taint_for({record.call, Space::GM, base + from}));
                    stain(region, page, from, to, undefined.data(), 0, touch.call);
                }
            }
        }
        if (updates) apply_atomic(record.atomic, record.atomic_type, target, data + done, end - begin);
        else copy_and_prefetch(target, data + done, end - begin, base + begin + stride);
    });
}

void GlobalMemory::read(uint8_t* to, uint64_t address, uint64_t bytes) {
    Region& region = *region_at(address);
    std::lock_guard lock(region.locks[((address - region.base) >> region.shift) % kLocks]);
    std::memcpy(to, reinterpret_cast<void*>(address), bytes);
}

void GlobalMemory::publish_line(CoreState& core, uint64_t line) {
    for (const auto& region : regions_) {
        if (!region->indexed || line + kLine <= region->begin || region->end <= line) continue;
        region->each_part(line, kLine, [&](Page& page, uint64_t, uint32_t begin, uint32_t end) {
            for (size_t i = 0; i < page.touches.size(); ++i) {
                const Touch dirty = page.touches[i];
                if (!dirty.on(core) || dirty.role() != kCacheLane || dirty.end <= begin || end <= dirty.begin) continue;
                Touch &clean = page.touches[i], left = dirty, right = dirty;
                clean.begin = left.end = greater(dirty.begin, begin), clean.end = right.begin = lesser(dirty.end, end);
                clean.lane = core.first_lane + kProgramLane, clean.epoch = core.epochs[kProgramLane];
                core.program_lane_used = true;
                if (left.begin < left.end) page.touches.push_back(left);
                if (right.begin < right.end) page.touches.push_back(right);
            }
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

// A program's buffers have no declared shape, so there, less than a repeat of garbage after real values is taken for
// the unused tail of a result, which whole-block copies cannot leave out.
void GlobalMemory::report_undefined(const Extent& extent, uint64_t begin, uint64_t end) {
    Region* region = region_at(begin);
    if (!region || !region->tainted || region->pages.empty()) return;
    uint64_t garbage_begin = begin, garbage_end = begin;
    region->each_part(begin, end - begin, [&](Page& page, uint64_t base, uint32_t low, uint32_t high) {
        for (const Stain& stain : page.stains) {
            if (stain.end <= low || high <= stain.begin || session_.stopped) continue;
            const uint64_t first = base + greater(stain.begin, low);
            if (first != garbage_end) garbage_begin = first;
            garbage_end = base + lesser(stain.end, high);
            const bool is_tail = !session_.hosted && garbage_begin != begin && garbage_end - garbage_begin < kRepeat;
            if (stain.taint == kPristine || is_tail) continue;
            const Call store = session_.call(stain.call);
            session_.report(kUninitialized,
                            text("byte %llu of %s, stored by %s\n  at %s\n  %s\n  Write those bytes first, or leave "
                                 "them out of what is stored.",
                                 (unsigned long long)(first - extent.begin), extent.name.c_str(), store.name,
                                 *session_.where(store.site), *session_.origin_of(stain.taint)));
        }
    });
}

void GlobalMemory::check_outputs() {
    for (const Extent& extent : extents_) {
        if (extent.is_output) report_undefined(extent, extent.begin, extent.end);
    }
}

void GlobalMemory::end_launch() {
    for (const auto& region : regions_) {
        for (Page& page : region->pages) page.touches = {};
        region->log = {};
        region->indexed = false;
    }
    touches_ = logged_ = 0;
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
    if (core.options.check || core.running->atomic != Atomic::None)
        core.session().memory->store(core, address, data, taint, bytes);
    else copy_and_prefetch(reinterpret_cast<void*>(address), data, bytes, address + likely_stride(core, address));
}

}  // namespace tw
