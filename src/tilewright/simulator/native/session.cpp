// Findings and their wording, and the C interface of tilewright/session.h.
#include "tilewright/session.h"

#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "device.h"

namespace tw {
namespace {

constexpr size_t kMostWarningBytes = 16384;

thread_local Session* hosted_session = nullptr;
const char *program_settings = "", *program_timing = "";

Text source_line(Site site) {
    Text line = {};
    std::FILE* file = std::fopen(site.file, "r");
    if (!file) return line;
    size_t length = 0;
    for (int number = 1, c; number <= site.line && length < 200 && (c = std::fgetc(file)) != EOF;) {
        if (c == '\n') ++number;
        else if (number == site.line && c != '\r' && (length || (c != ' ' && c != '\t'))) line.chars[length++] = c;
    }
    std::fclose(file);
    return text("\n      %s", *line);
}

// Work that a program never waited for still runs, so that its findings are not lost.
void finish_program() { DeviceCall()->wait_for_all(); }

Session* open_program() {
    // `tilewright profile` sets these.
    const char *timing = std::getenv("TILEWRIGHT_TIMER"), *computes = std::getenv("TILEWRIGHT_TIMER_COMPUTES");
    const bool without_data = timing && computes && *computes == '0';
    auto* opened = new Session(std::string(program_settings) + (without_data ? " compute=0" : ""), false);
    opened->timing = timing ? timing : "";
    opened->timing_for_events = program_timing;
    opened->flush();
    std::atexit(finish_program);
    return opened;
}

Session& session_of(void* handle) { return *static_cast<Session*>(handle); }

}  // namespace

Text text(const char* format, ...) {
    Text result;
    va_list values;
    va_start(values, format);
    std::vsnprintf(result.chars, sizeof result.chars, format, values);
    va_end(values);
    return result;
}

const char* name_of(Type type) {
    constexpr const char* names[] = {"int4b_t",    "int8_t",       "uint8_t",     "int16_t",      "uint16_t",
                                     "int32_t",    "uint32_t",     "int64_t",     "uint64_t",     "half",
                                     "bfloat16_t", "float",        "double",      "fp8_e4m3fn_t", "fp8_e5m2_t",
                                     "hifloat8_t", "fp4x2_e2m1_t", "fp4x2_e1m2_t"};
    return names[int(type)];
}

const char* name_of(Space space) {
    constexpr const char* names[] = {
        "GM", "UB", "L1", "L0A", "L0B", "L0C", "BT", "FB", "no memory (it was never allocated)"};
    return names[int(space)];
}

const char* name_of(pipe_t pipe) {
    constexpr const char* names[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"};
    return names[pipe];
}

Session::Session(const std::string& settings, bool is_hosted)
    : hosted(is_hosted), memory(new GlobalMemory(*this)), device(new Device(*this)) {
    std::string complaint;
    options = read_options(settings, complaint);
    if (!complaint.empty()) report("bad-setting", text("%s", complaint.c_str()));
}

Session::~Session() = default;

Session& session() {
    if (hosted_session) return *hosted_session;
    static Session* const program = open_program();
    return *program;
}

std::unique_lock<std::recursive_mutex> own_shared_device() {
    static std::recursive_mutex turn;
    return std::unique_lock(turn);
}

void Session::report(const char* found, const Text& message) {
    std::lock_guard lock(mutex);
    if (!stopped.exchange(true)) kind = found, finding = *message;
}

void Session::warn(const Text& message) {
    std::lock_guard lock(mutex);
    if (warnings.size() >= kMostWarningBytes || warnings.find(*message) != std::string::npos) return;
    (warnings += *message) += "\f";
    if (warnings.size() >= kMostWarningBytes) warnings += "any further warnings of this launch are dropped\f";
}

Call Session::call(uint32_t number) {
    std::lock_guard lock(mutex);
    return calls[number];
}

// For Python, positions and buffers are left as marks between \1 and \2, which it words in the user's terms.
Text Session::where(Site site) const {
    return hosted ? text("\1%d\2", site.line) : text("%s:%d%s", site.file, site.line, *source_line(site));
}

Text Session::where(Call call, const char* verb, int lane) const {
    return text("%s on pipe %s %s at %s", call.name, name_of(lane < kPipes ? pipe_t(lane) : PIPE_S), verb,
                *where(call.site));
}

Text Session::buffer(Site site, Space space, uint64_t address) const {
    if (space == Space::GM) return memory->find(address) ? memory->name(address) : text("global memory");
    if (hosted) return text("\1%d %s %llu\2", site.line, name_of(space), (unsigned long long)address);
    return text("%s byte %llu", name_of(space), (unsigned long long)address);
}

uint8_t Session::taint_for(const Origin& origin) {
    std::lock_guard lock(mutex);
    size_t found = 0;
    while (found < origins.size() &&
           (origins[found].call.site.line != origin.call.site.line || origins[found].space != origin.space))
        ++found;
    if (found == origins.size() && found < kPristine - 2) origins.push_back(origin);
    return found + 1;
}

Text Session::origin_of(uint8_t taint) {
    if (taint == kPristine) return text("was never written");
    std::lock_guard lock(mutex);
    if (taint > origins.size()) return text("derives from bytes that were never written");
    const Origin& origin = origins[taint - 1];
    if (origin.space == Space::MAX)
        return text("derives from undefined filler, left by %s\n  at %s", origin.call.name, *where(origin.call.site));
    return text("derives from bytes that were never written, such as %s, read by %s\n  at %s",
                *buffer(origin.call.site, origin.space, origin.address), origin.call.name, *where(origin.call.site));
}

void Session::flush() {
    if (hosted) return;
    if (divided_by_zero.exchange(false))
        warn(text("a kernel divides an integer by zero, which gives an undefined value"));
    std::fputs(output.c_str(), stdout);
    std::fflush(stdout);
    for (size_t begin = 0, end; (end = warnings.find('\f', begin)) != std::string::npos; begin = end + 1) {
        std::fprintf(stderr, "tilewright: warning: %.*s\n", int(end - begin), warnings.c_str() + begin);
    }
    const char* log = timings.empty() ? nullptr : std::getenv("TILEWRIGHT_TIMER_LOG");
    if (std::FILE* file = log ? std::fopen(log, "a") : nullptr) std::fputs(timings.c_str(), file), std::fclose(file);
    output = warnings = timings = "";
    if (!stopped) return;
    std::fprintf(stderr, "tilewright: %s: %s\n", kind.c_str(), finding.c_str());
    std::fflush(nullptr);
    _exit(1);
}

uint32_t core_count(bool cubes) { return cubes ? session().options.cube_cores : session().options.vector_cores; }

uint64_t capacity(Space space) { return running_core ? running_core->capacities[int(space) % kSpaces] : 0; }

}  // namespace tw

using namespace tw;

void tw_configure(const char* settings) { program_settings = strdup(settings); }

void tw_configure_timing(const char* constants) { program_timing = strdup(constants); }

void* tw_open(const char* settings) { return new Session(settings, true); }

void tw_add_memory(void* session, const char* name, uint64_t address, uint64_t bytes, int initialized, int writable,
                   int is_output) {
    Extent extent;
    extent.name = name;
    extent.begin = address;
    extent.end = address + bytes;
    extent.initialized = initialized;
    extent.writable = writable;
    extent.is_output = is_output;
    session_of(session).memory->add(extent);
}

void tw_describe_memory(void* session, const int64_t* shape, int rank, int must_be_written) {
    Extent& extent = session_of(session).memory->last_added();
    extent.shape.assign(shape, shape + rank);
    extent.must_be_written = must_be_written;
}

void tw_time(void* session, const char* constants) { session_of(session).timing = constants; }

void tw_compute_only(void* session, const int64_t* lines, int count) {
    std::vector<bool>& computed = session_of(session).computed_lines;
    computed.assign(1, false);
    for (int i = 0; i < count; ++i) {
        computed.resize(greater(computed.size(), size_t(lines[i] + 1)));
        computed[lines[i]] = true;
    }
}

void tw_enter(void* session) { hosted_session = &session_of(session); }

void tw_leave(void* session) {
    session_of(session).device->wait_for_all();
    hosted_session = nullptr;
    check_outputs(session_of(session));
}

void tw_stop(void* session) { session_of(session).report("interrupted", text("the launch was interrupted")); }

const char* tw_result(void* handle, int which) {
    const Session& session = session_of(handle);
    const std::string* parts[] = {&session.kind, &session.finding, &session.warnings, &session.output,
                                  &session.timings};
    return parts[which]->c_str();
}

void tw_close(void* session) { delete &session_of(session); }

// What the host compiler calls, with the position first in `data`, in place of a division by zero.
extern "C" __attribute__((visibility("default"))) void __ubsan_handle_divrem_overflow_abort(void* data, void*, void*) {
    reject({"The scalar unit", *static_cast<Site*>(data)}, kIllegal, "it divides an integer by zero");
}
