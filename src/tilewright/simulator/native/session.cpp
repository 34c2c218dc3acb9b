// Findings and their wording, and the C interface that Python and acl.h call.
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "acl/acl.h"
#include "global.h"

namespace tw {
namespace {

constexpr size_t kMostWarningBytes = 16384;

thread_local Session* hosted_session = nullptr;
Options program_options;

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

int64_t setting(const char* name, int64_t otherwise) {
    const char* value = std::getenv(name);
    return value && *value >= '0' && *value <= '9' ? std::atoll(value) : otherwise;
}

// Whether the range lies within the device memory that it starts in, if it starts in any.
bool fits(Session& host, const void* pointer, size_t bytes) {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    const Extent* extent = host.memory->find(address);
    if (!extent || bytes <= extent->end - address) return true;
    host.report(kOutOfBounds, text("the host copies or sets %zu bytes from %s, which has %llu bytes", bytes,
                                   *host.memory->name(address), (unsigned long long)(extent->end - extent->begin)));
    host.flush();
    return false;
}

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

Session::Session(const Options& settings, bool hosted)
    : options(settings), hosted(hosted), memory(new GlobalMemory(*this)) {
    if (!options.compute) options.check = false;
}

Session::~Session() = default;

Session& session() {
    if (hosted_session) return *hosted_session;
    static Session* const program = [] {
        program_options.check = setting("TILEWRIGHT_CHECK", 1);
        program_options.threads =
            greater<int64_t>(setting("TILEWRIGHT_THREADS", std::thread::hardware_concurrency()), 1);
        // `tilewright profile` sets these.
        const char* timing = std::getenv("TILEWRIGHT_TIMER");
        program_options.compute = !timing || setting("TILEWRIGHT_TIMER_COMPUTES", 1);
        auto* opened = new Session(program_options, false);
        opened->timing = timing ? timing : "";
        return opened;
    }();
    return *program;
}

std::unique_lock<std::mutex> own(Session& session) {
    static std::mutex turn;
    return session.hosted ? std::unique_lock<std::mutex>() : std::unique_lock(turn);
}

void Session::report(const char* found, const Text& message) {
    std::lock_guard lock(mutex);
    if (!stopped.exchange(true)) kind = found, finding = *message;
}

void Session::warn(const Text& message) {
    std::lock_guard lock(mutex);
    if (warnings.size() < kMostWarningBytes && warnings.find(*message) == std::string::npos)
        (warnings += *message) += "\f";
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

#pragma GCC visibility push(default)
extern "C" {

// A stand-alone program calls this before anything else.
void tw_configure(const int64_t* options) { std::memcpy(&program_options, options, sizeof program_options); }

Session* tw_open(const Options* options) { return new Session(*options, true); }

void tw_add_memory(Session* session, const char* name, uint64_t address, uint64_t bytes, int initialized, int writable,
                   int is_output) {
    session->memory->add({name, address, address + bytes, bool(initialized), bool(writable), bool(is_output), false});
}

// Makes the session the one that this thread's launches and allocations belong to.
void tw_enter(Session* session) { hosted_session = session; }

void tw_leave(Session* session) {
    hosted_session = nullptr;
    session->memory->check_outputs();
}

void tw_time(Session* session, const char* settings) { session->timing = settings; }

void tw_stop(Session* session) { session->report("interrupted", text("the launch was interrupted")); }

const char* tw_result(Session* session, int which) {
    const std::string* parts[] = {&session->kind, &session->finding, &session->warnings, &session->output,
                                  &session->timings};
    return parts[which]->c_str();
}

// What the host compiler calls, with the position first in `data`, in place of a division by zero.
void __ubsan_handle_divrem_overflow_abort(void* data, void*, void*) {
    reject({"The scalar unit", *static_cast<Site*>(data)}, kIllegal, "it divides an integer by zero");
}

void tw_close(Session* session) { delete session; }

aclError tw_device_allocate(void** pointer, size_t bytes) {
    if (!pointer || !bytes) return ACL_ERROR_INVALID_PARAM;
    Session& host = session();
    const auto owned = own(host);
    if (posix_memalign(pointer, 512, bytes)) {
        if (host.hosted) host.report("out-of-memory", text("the host cannot allocate a workspace of %zu bytes", bytes));
        return ACL_ERROR_BAD_ALLOC;
    }
    if (!host.hosted) std::memset(*pointer, 0, bytes);
    const auto begin = reinterpret_cast<uint64_t>(*pointer);
    host.memory->add({host.hosted ? "the workspace" : *text("allocation %d of aclrtMalloc", ++host.allocations), begin,
                      begin + bytes, false, true, false, true});
    return ACL_SUCCESS;
}

aclError tw_device_free(void* pointer) {
    const auto owned = own(session());
    return session().memory->remove(reinterpret_cast<uint64_t>(pointer)) ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

aclError tw_device_copy(void* dst, size_t room, const void* src, size_t bytes) {
    Session& host = session();
    const auto owned = own(host);
    if (!dst || !src || bytes > room || !fits(host, dst, bytes) || !fits(host, src, bytes))
        return ACL_ERROR_INVALID_PARAM;
    const auto to = reinterpret_cast<uint64_t>(dst), from = reinterpret_cast<uint64_t>(src);
    if (host.options.compute) std::memmove(dst, src, bytes);
    if (!host.options.check) return ACL_SUCCESS;
    if (host.memory->find(to)) host.memory->copy_taint(to, from, bytes);
    else if (const Extent* source = host.memory->find(from)) host.memory->report_undefined(*source, from, from + bytes);
    host.flush();
    return ACL_SUCCESS;
}

aclError tw_device_set(void* dst, size_t room, int value, size_t bytes) {
    Session& host = session();
    const auto owned = own(host);
    if (!dst || bytes > room || !fits(host, dst, bytes)) return ACL_ERROR_INVALID_PARAM;
    if (host.options.compute) std::memset(dst, value, bytes);
    if (host.options.check) host.memory->clear_taint(reinterpret_cast<uint64_t>(dst), bytes);
    return ACL_SUCCESS;
}

float tw_half_to_float(aclFloat16 bits) { return from_bits<half>(bits); }

aclFloat16 tw_float_to_half(float value) { return half(value).bits; }

aclError tw_device_status(void) { return session().stopped ? ACL_ERROR_RT_AICORE_EXCEPTION : ACL_SUCCESS; }

}  // extern "C"
#pragma GCC visibility pop
