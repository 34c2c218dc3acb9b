// The timer's figures, and their text for Python.
#include "machine.h"
#include "timing.h"

namespace tw {
namespace {

constexpr size_t kMostFootprints = 60000;

std::string number(double value) {
    char digits[32];
    return {digits, size_t(std::snprintf(digits, sizeof digits, "%.12g", value))};
}

// Collects the items of a JSON list, or the members of an object.
struct Items {
    std::string joined;

    Items& add(const std::string& item) { return (joined += joined.empty() ? "" : ",") += item, *this; }
    Items& add(double value) { return add(number(value)); }
    Items& add(const char* name, const std::string& value) { return add(json_string(name) + ":" + value); }
    Items& add(const char* name, double value) { return add(name, number(value)); }
    std::string list() const { return "[" + joined + "]"; }
    std::string object() const { return "{" + joined + "}"; }
};

template <class Numbers>
std::string list_of(const Numbers& numbers) {
    Items items;
    for (const auto value : numbers) items.add(value);
    return items.list();
}

}  // namespace

std::string json_string(const char* words) {
    std::string out = "\"";
    for (; *words; ++words) {
        if (*words == '"' || *words == '\\' || uint8_t(*words) < ' ') out += *text("\\u%04x", *words);
        else out += *words;
    }
    return out + '"';
}

// The stretches of on-chip memory that an instruction touches, as space, whether it writes, begin and end.
uint16_t Tally::footprint_of(const Record& record) {
    std::vector<uint64_t> ranges;
    for (const Access& access : record.accesses) {
        if (access.space == Space::GM) continue;
        uint64_t* last = ranges.empty() ? nullptr : &ranges[ranges.size() - 4];
        const bool joins = last && last[0] == uint64_t(access.space) && last[1] == access.writes &&
                           (access.writes || record.pipe != PIPE_V || access.address < last[3]) &&
                           (record.pipe != PIPE_V || access.end() > last[2]);
        if (joins) last[2] = lesser(last[2], access.address), last[3] = greater(last[3], access.end());
        else ranges.insert(ranges.end(), {uint64_t(access.space), access.writes, access.address, access.end()});
    }
    if (footprints.size() >= kMostFootprints && !footprints.count(ranges)) return 0;
    return footprints.try_emplace(ranges, footprints.size() + 1).first->second;
}

// The bins grow twice as long whenever the run outgrows them.
void Tally::add_to_overview(int core, int pipe, double start, double end) {
    for (; end >= bin_cycles * kBins; bin_cycles *= 2) {
        for (auto& pipes : overview) {
            for (float* bins : pipes) {
                for (int i = 0; i < kBins; ++i) bins[i] = i < kBins / 2 ? bins[2 * i] + bins[2 * i + 1] : 0;
            }
        }
    }
    for (int bin = start / bin_cycles; start < end; start = ++bin * bin_cycles)
        overview[core][pipe][bin] += lesser(end, (bin + 1) * bin_cycles) - start;
}

double Tally::time_us(const Constants& constants) const {
    int cubes = 0, all = 0;
    double end = 0;
    for (size_t i = 0; i < cores.size(); ++i) {
        cubes += cores[i].used && i % kGroupCores == 0;
        all += cores[i].used;
        end = greater(end, cores[i].end);
    }
    const int started = cubes ? cubes : (all + 1) / 2;
    return constants.launch_us + constants.launch_us_per_core * started + end / constants.clock_mhz;
}

std::string Tally::json(Session& session, const Costs& costs, const Traffic& traffic) const {
    Items all, by_site, by_core, timeline, prints, bins, bytes;
    for (uint32_t id = 0; id < sites.size(); ++id) {
        const Site& site = sites[id];
        if (!site.count) continue;
        const Call call = session.call(call_of(id));
        Items one;
        one.add("id", id).add("name", json_string(call.name)).add("file", json_string(call.site.file));
        one.add("line", call.site.line).add("on_cube", id >> 3 & 1).add("pipe", id & 7).add("peer", site.peer);
        one.add("count", site.count).add("busy", site.busy).add("waiting", site.waiting).add("lost", site.lost);
        one.add("issuing", site.issuing).add("operations", site.operations).add("divisions", site.divisions);
        by_site.add(one.add("bytes", site.bytes).object());
    }
    for (size_t i = 0; i < cores.size(); ++i) {
        if (!cores[i].used) continue;
        Items one;
        one.add("place", i / kGroupCores).add("index", i % kGroupCores).add("end", cores[i].end);
        by_core.add(one.add("busy", list_of(cores[i].busy)).add("waiting", list_of(cores[i].waiting)).object());
    }
    for (const Event& event : events) {
        char row[128];
        std::snprintf(row, sizeof row, "[%d,%u,%lld,%lld,%d,%d,%d]", event.core, event.site, (long long)event.start,
                      (long long)event.end, event.waits, event.cause, event.footprint);
        timeline.add(row);
    }
    for (const auto& [ranges, id] : footprints) prints.add(number(id).c_str(), list_of(ranges));
    for (int core = 0; core < kGroupCores && !events.empty(); ++core) {
        Items pipes;
        for (const auto& pipe : overview[core]) pipes.add(list_of(pipe));
        bins.add(pipes.list());
    }
    bytes.add("read", traffic.read).add("written", traffic.written).add("shared", traffic.shared);
    bytes.add("hbm_read", traffic.hbm_read).add("hbm_written", traffic.hbm_written);
    all.add("sites", by_site.list()).add("cores", by_core.list()).add("bytes", bytes.object());
    all.add("hbm_busy", traffic.hbm_busy).add("l2_busy", traffic.l2_busy).add("cube_cycles", costs.cube_cycles);
    all.add("cube_operations", costs.cube_operations).add("vector_operations", costs.vector_operations);
    all.add("events", timeline.list()).add("truncated", truncated).add("footprints", prints.object());
    return all.add("bin_cycles", bin_cycles).add("overview", bins.list()).joined;
}

}  // namespace tw
