// Global memory as the cores feel it. A copy is cut into requests, of which a core has a fixed number in flight, so it
// is bound by the core's port, by latency, or by its turn at L2 and HBM, which serve copies in the order they come.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "timing.h"

namespace tw {

struct Line {
    uint32_t read_at;  // in ticks
    uint8_t reader;    // 0 if there has been none, and otherwise one more than the core
    bool resident, dirty;
    uint8_t referenced : 1, missed : 1;
};

namespace {

constexpr double kTick = 16;          // cycles
constexpr double kLoadMemory = 4096;  // the cycles over which HBM's load is averaged

// Takes a turn at something that does one job at a time, and tells when the turn ends.
double take_turn(double& free, double now, double cycles) { return cycles ? free = greater(free, now) + cycles : now; }

}  // namespace

// Counts of lines, but for `requests`.
struct SharedMemory::Lookup {
    uint64_t lines = 0, requests = 0, misses = 0, arriving = 0, shared = 0, fetched_again = 0, evicted_dirty = 0;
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

// Second-chance replacement, which is close to least recently used. Tells whether a dirty line had to go.
bool SharedMemory::allocate(Line& line) {
    line.resident = true;
    if (resident_.size() < capacity_) return resident_.push_back(&line), false;
    for (;; hand_ = hand_ + 1 == capacity_ ? 0 : hand_ + 1) {
        if (!resident_[hand_]->referenced) break;
        resident_[hand_]->referenced = false;
    }
    Line& victim = *resident_[hand_];
    const bool dirty = victim.dirty;
    victim.resident = victim.dirty = false;
    resident_[hand_] = &line;
    hand_ = hand_ + 1 == capacity_ ? 0 : hand_ + 1;
    return dirty;
}

SharedMemory::Lookup SharedMemory::look_up(const Transfer& transfer, double now, int core) {
    // Conversion to fractals asks for no more at a time than its rows are aligned to.
    int request_shift = line_shift_;
    if (transfer.to_fractals) {
        const uint64_t starts = transfer.offset | (transfer.count > 1 ? transfer.stride : 0) | 1 << line_shift_;
        request_shift = greater(__builtin_ctzll(starts), __builtin_ctzll(uint64_t(constants_.least_nd2nz_request)));
    }
    const uint32_t tick = uint64_t(now / kTick), window = constants_.shared_line_window / kTick,
                   flight = constants_.hbm_latency / kTick;
    const uint8_t reader = core + 1;
    const int shift = line_shift_;
    const bool writes = transfer.writes, bypasses = transfer.bypasses;
    Lookup found;
    for (uint64_t run = 0, begin = transfer.offset; run < transfer.count; ++run, begin += transfer.stride) {
        const uint64_t last = begin + transfer.bytes - 1, before = found.misses;
        const uint64_t lines = (last >> shift) - (begin >> shift) + 1;
        found.lines += lines;
        found.requests += (last >> request_shift) - (begin >> request_shift) + 1;
        for (Line *line = transfer.lines + (begin >> shift), *end = line + lines; line != end; ++line) {
            const bool misses = !line->resident;
            if (!misses) line->referenced = true;
            else if (++found.misses; !bypasses) found.evicted_dirty += allocate(*line);
            if (writes) {
                line->dirty = !bypasses, line->reader = 0;
                continue;
            }
            const bool by_another = line->reader && line->reader != reader;
            const uint32_t age = tick - line->read_at;
            const bool arriving = !misses && by_another && line->missed && age < flight;
            found.shared += by_another && age < window, found.arriving += arriving;
            if (!arriving) line->read_at = tick, line->missed = misses;
            line->reader = reader;
        }
        // A row that starts inside a block does not share its end lines with its neighbours.
        if (found.misses != before && begin % kBlock) found.fetched_again += lines - (found.misses - before);
    }
    return found;
}

Served SharedMemory::serve(const Transfer& transfer, double now, int core) {
    const Constants& c = constants_;
    const Lookup found = look_up(transfer, now, core);
    const double bytes = transfer.bytes * transfer.count, requests = found.requests, lines = found.lines;
    const double crowding = 1 + (c.shared_line_cost - 1) * found.shared / lines;

    double fetched = 0, stored = found.evicted_dirty * c.line_bytes, slow_requests = 0;
    if (transfer.bypasses && transfer.writes) {
        stored += greater(bytes, requests * c.least_hbm_request), slow_requests = requests;
    } else if (transfer.bypasses) {
        fetched = greater(bytes, requests * c.least_hbm_request) * found.misses / lines;
        slow_requests = requests * found.misses / lines;
    } else if (!transfer.writes || transfer.atomic) {
        fetched = (found.misses + found.fetched_again) * c.line_bytes, slow_requests = found.misses + found.arriving;
    }
    const double hbm_cycles = (fetched * (transfer.bypasses ? crowding : 1) + stored * c.hbm_write_cost) /
                              (c.hbm_rate * c.hbm_scale * c.cube_cores);
    const double l2_bytes = greater(bytes, requests * c.least_l2_request) * (transfer.atomic ? 2 : crowding);
    const double one_way = l2_bytes / ((transfer.writes ? c.l2_write_rate : c.l2_total_read_rate) * c.cube_cores),
                 both_ways = l2_bytes / (c.l2_total_rate * c.cube_cores);
    const double turn = std::max({take_turn(hbm_free_, now, hbm_cycles), take_turn(l2_free_, now, both_ways),
                                  take_turn(transfer.writes ? write_free_ : read_free_, now, one_way)});

    double queueing = 0;
    if (hbm_cycles) {
        hbm_load_ = hbm_load_ * std::exp((hbm_load_at_ - now) / kLoadMemory) + hbm_cycles / kLoadMemory;
        hbm_load_at_ = now;
        queueing = c.hbm_loaded_latency * lesser(hbm_load_, 1);
    }
    const double near = transfer.writes ? c.l2_write_latency : c.l2_latency;
    const double mean_latency = near + (c.hbm_latency - near) * slow_requests / requests;
    const double at_port = bytes / (transfer.writes ? c.l2_write_rate : c.l2_read_rate);
    const double in_flight = requests * mean_latency / c.requests_in_flight;
    const double whole_lines = std::ceil(bytes / c.line_bytes) * mean_latency / c.requests_in_flight;
    const double last_requests = at_port * lesser(c.requests_in_flight / requests, 1);
    const double latency = mean_latency + queueing * slow_requests / requests;
    const double alone = greater(at_port, in_flight - mean_latency + last_requests);

    (transfer.writes ? traffic_.written : traffic_.read) += bytes;
    (transfer.writes ? write_busy_ : read_busy_) += one_way;
    traffic_.hbm_read += fetched, traffic_.hbm_written += stored, traffic_.shared += bytes * found.shared / lines;
    traffic_.hbm_busy += hbm_cycles, traffic_.l2_busy += both_ways;
    return {std::max({now + at_port, now + in_flight, turn}), greater(now + alone, turn) + latency,
            greater(in_flight - greater(at_port, whole_lines), 0), greater(at_port, in_flight)};
}

Traffic SharedMemory::traffic() const {
    Traffic total = traffic_;
    total.l2_busy = std::max({total.l2_busy, read_busy_, write_busy_});
    return total;
}

}  // namespace tw
