// The time of copies to and from global memory. A copy is cut into requests, of which a core has a fixed number in
// flight. It is limited by the core's port, by latency, or by L2 and HBM, which serve copies in order of arrival.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "timing.h"

namespace tw {

// A cache line's state is one word, because a large launch looks up billions of them. It holds flags, the core that
// last read the line (0 for none, and otherwise one more than its number), and in the upper half the tick of the last
// touch.
struct Line {
    uint64_t bits;
};

namespace {

constexpr uint64_t kResident = 1, kDirty = 2, kReferenced = 4, kMissed = 8, kReader = 0xff00;
constexpr double kTick = 16;          // cycles
constexpr uint32_t kSoon = 1024;      // ticks
constexpr double kLoadMemory = 4096;  // the cycles over which HBM's load is averaged

// Queues a job at a resource that does one at a time, and gives the time at which the job ends.
double reserve(double& free, double now, double cycles) { return cycles ? free = greater(free, now) + cycles : now; }

}  // namespace

// Every member counts cache lines, except `requests`.
struct SharedMemory::Lookup {
    uint64_t lines = 0, requests = 0, misses = 0, arriving = 0, shared = 0, fetched_again = 0;
    uint64_t evicted_dirty = 0, dirtied = 0;
};

SharedMemory::SharedMemory(const Constants& constants)
    : constants_(constants),
      line_shift_(std::log2(constants.line_bytes)),
      capacity_(constants.l2_bytes / constants.line_bytes) {}

SharedMemory::~SharedMemory() {
    for (const auto& allocation : allocations_) std::free(allocation.second);
}

Line* SharedMemory::lines_of(uint64_t begin, uint64_t end) {
    Line*& lines = allocations_[{begin, end}];
    if (lines) return lines;
    const uint64_t count = ((end - begin) >> line_shift_) + 1;
    lines = static_cast<Line*>(std::calloc(count, sizeof(Line)));
    for (uint64_t i = 0; lines && constants_.warm && i < count; ++i) allocate(lines[i]);
    return lines;
}

// Second-chance replacement, which is close to least recently used. True if a dirty line was evicted.
bool SharedMemory::allocate(Line& line) {
    line.bits |= kResident;
    if (resident_.size() < capacity_) return resident_.push_back(&line), constants_.dirty;
    const auto next = [&] { return hand_ + 1 == capacity_ ? 0 : hand_ + 1; };
    for (; resident_[hand_]->bits & kReferenced; hand_ = next()) resident_[hand_]->bits &= ~kReferenced;
    Line& victim = *resident_[hand_];
    const bool dirty = victim.bits & kDirty;
    victim.bits &= ~(kResident | kDirty);
    resident_[hand_] = &line;
    hand_ = next();
    return dirty;
}

// How many aligned pieces of 2^`shift` bytes a transfer's runs touch.
static uint64_t pieces(const Transfer& transfer, int shift) {
    const uint64_t runs = transfer.stride & ((1 << shift) - 1) ? transfer.count : 1;
    uint64_t count = 0;
    for (uint64_t run = 0, begin = transfer.offset; run < runs; ++run, begin += transfer.stride)
        count += ((begin + transfer.bytes - 1) >> shift) - (begin >> shift) + 1;
    return count * (transfer.count / runs);
}

SharedMemory::Lookup SharedMemory::look_up(const Transfer transfer, double now, int core) {
    const int shift = line_shift_;
    const uint32_t tick = uint64_t(now / kTick), window = constants_.shared_line_window / kTick,
                   flight = constants_.hbm_latency / kTick;
    const uint64_t reader = (core + 1) << 8, stamp = uint64_t(tick) << 32 | reader;
    const uint64_t written = uint64_t(tick) << 32 | kDirty * !transfer.bypasses;
    Lookup found;
    uint64_t shared = 0, arriving = 0;
    for (uint64_t run = 0, begin = transfer.offset; run < transfer.count; ++run, begin += transfer.stride) {
        Line *const first = transfer.lines + (begin >> shift), *const last = transfer.lines +
                                                                             ((begin + transfer.bytes - 1) >> shift);
        uint64_t misses = 0;
        for (Line* line = first; line <= last; ++line) {
            const uint64_t bits = line->bits;
            const uint32_t age = tick - uint32_t(bits >> 32);
            const bool by_another = ((bits & kReader) != 0) & ((bits & kReader) != reader);
            // An access straight after another, such as one to the line's other half, does not count as reuse.
            const uint64_t referenced = age < kSoon ? bits & kReferenced : kReferenced;
            found.dirtied +=
                transfer.writes & !transfer.bypasses & ((bits & (kResident | kDirty)) != (kResident | kDirty));
            if (!(bits & kResident)) {
                ++misses, shared += by_another & (age < window);
                line->bits = transfer.writes ? written : stamp | kMissed;
                if (!transfer.bypasses) found.evicted_dirty += allocate(*line);
            } else if (transfer.writes) {
                line->bits = written | kResident | referenced;
            } else {
                // A line that another core has just missed is still on its way from HBM.
                const bool awaited = by_another & ((bits & kMissed) != 0) & (age < flight);
                shared += by_another & (age < window), arriving += awaited;
                line->bits = referenced | (awaited ? bits : stamp | (bits & (kResident | kDirty)));
            }
        }
        if (!misses) continue;
        found.misses += misses;
        // A row that starts inside a block does not share its end lines with its neighbours.
        if (begin % kBlock) found.fetched_again += last + 1 - first - misses;
    }
    found.shared = transfer.writes ? 0 : shared, found.arriving = arriving;
    found.requests = found.lines = pieces(transfer, shift);
    if (!transfer.to_fractals) return found;
    // A copy that converts to fractals makes requests no larger than its rows' alignment.
    const uint64_t starts = transfer.offset | (transfer.count > 1 ? transfer.stride : 0) | 1 << shift;
    const int least = __builtin_ctzll(uint64_t(constants_.least_nd2nz_request));
    found.requests = pieces(transfer, greater(__builtin_ctzll(starts), least));
    return found;
}

Served SharedMemory::serve(const Transfer& transfer, double now, int core, double l1_reading) {
    const Constants& c = constants_;
    const Lookup found = look_up(transfer, now, core);
    const double bytes = transfer.bytes * transfer.count, requests = found.requests, lines = found.lines;
    const auto crowding = [&](double cost) { return 1 + (cost - 1) * found.shared / lines; };

    // The bytes that HBM moves, and the requests that see its latency.
    // In a steady state, each line that becomes dirty stands for one that is written back meanwhile.
    double fetched = 0, stored = (c.steady ? found.dirtied : found.evicted_dirty) * c.line_bytes, slow_requests = 0;
    if (transfer.bypasses && transfer.writes) {
        stored += greater(bytes, requests * c.least_hbm_request), slow_requests = requests;
    } else if (transfer.bypasses) {
        fetched = greater(bytes, requests * c.least_hbm_request) * found.misses / lines;
        slow_requests = requests * found.misses / lines;
    } else if (!transfer.writes || transfer.atomic) {
        fetched = (found.misses + found.fetched_again * c.misaligned_refetches) * c.line_bytes;
        slow_requests = found.misses + found.arriving;
    }

    // The copy's use of each shared resource, and when the last of them is done with it.
    const double hbm_cycles =
        (fetched * (transfer.bypasses ? crowding(c.shared_hbm_cost) : 1) + stored * c.hbm_write_cost) /
        (c.hbm_rate * c.hbm_scale * c.cube_cores);
    const double l2_bytes =
        greater(bytes, requests * c.least_l2_request) * (transfer.atomic ? 2 : crowding(c.shared_l2_cost));
    const double one_way = l2_bytes / ((transfer.writes ? c.l2_write_rate : c.l2_total_read_rate) * c.cube_cores),
                 both_ways = l2_bytes / (c.l2_total_rate * c.cube_cores);
    const double shared_done = std::max({reserve(hbm_free_, now, hbm_cycles), reserve(l2_free_, now, both_ways),
                                         reserve(transfer.writes ? write_free_ : read_free_, now, one_way)});

    // HBM's latency rises with a moving average of its load.
    double queueing = 0;
    if (hbm_cycles) {
        hbm_load_ = hbm_load_ * std::exp((hbm_load_at_ - now) / kLoadMemory) + hbm_cycles / kLoadMemory;
        hbm_load_at_ = now;
        queueing = c.hbm_loaded_latency * lesser(hbm_load_, 1);
    }

    // The time that the core's own port and its requests in flight allow.
    const double near = transfer.writes ? c.l2_write_latency : c.l2_latency;
    const double mean_latency = near + (c.hbm_latency - near) * slow_requests / requests;
    const double unhindered = bytes / (transfer.writes ? c.l2_write_rate : c.l2_read_rate);
    const double at_port = unhindered + c.l1_port_conflict * lesser(l1_reading, unhindered);
    const double in_flight = requests * mean_latency / c.requests_in_flight;
    const double whole_lines = std::ceil(bytes / c.line_bytes) * mean_latency / c.requests_in_flight;
    const double last_requests = at_port * lesser(c.requests_in_flight / requests, 1);
    const double latency = mean_latency + queueing * slow_requests / requests;
    const double alone = greater(at_port, in_flight - mean_latency + last_requests);

    (transfer.writes ? traffic_.written : traffic_.read) += bytes;
    (transfer.writes ? write_busy_ : read_busy_) += one_way;
    traffic_.hbm_read += fetched, traffic_.hbm_written += stored, traffic_.shared += bytes * found.shared / lines;
    traffic_.hbm_busy += hbm_cycles, traffic_.l2_busy += both_ways;
    return {std::max({now + at_port, now + in_flight, shared_done}), greater(now + alone, shared_done) + latency,
            greater(in_flight - greater(at_port, whole_lines), 0), greater(at_port, in_flight)};
}

Traffic SharedMemory::traffic() const {
    Traffic total = traffic_;
    total.l2_busy = std::max({total.l2_busy, read_busy_, write_busy_});
    return total;
}

}  // namespace tw
