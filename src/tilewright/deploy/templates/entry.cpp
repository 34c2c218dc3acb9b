#line 1 "@name@.asc"
@source@
#line 1 "entry.cpp"
// `call` for the simulator. Each call is a session of its own, so threads share nothing.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

extern "C" {
void* tw_open(const int64_t* options);
void tw_add_memory(void* session, const char* name, uint64_t address, uint64_t bytes, int initialized, int writable,
                   int is_output);
void tw_enter(void* session);
void tw_leave(void* session);
const char* tw_result(void* session, int which);
void tw_close(void* session);
}

static int64_t tilewright_setting(const char* name, int64_t otherwise) {
    const char* value = getenv(name);
    return value && *value >= '0' && *value <= '9' ? atoll(value) : otherwise;
}

static void* tilewright_begin() {
    const int64_t threads = tilewright_setting("TILEWRIGHT_THREADS", sysconf(_SC_NPROCESSORS_ONLN));
    const int64_t options[] = {@options@, tilewright_setting("TILEWRIGHT_CHECK", 1), 1, threads > 1 ? threads : 1};
    return tw_open(options);
}

// The simulator puts a line's number between \1 and \2, and ends each warning with \f.
static void tilewright_say(const char* text) {
    for (; *text; ++text) {
        if (*text == '\1') fputs("@name@.asc:", stderr);
        else if (*text != '\2') fputc(*text == '\f' ? '\n' : *text, stderr);
    }
}

// `call` has no way to report a fault, and its outputs would be wrong, so a fault ends the program.
static void tilewright_end(void* session) {
    tw_leave(session);
    fputs(tw_result(session, 3), stdout);
    tilewright_say(tw_result(session, 2));
    if (*tw_result(session, 0)) {
        fprintf(stderr, "tilewright: %s: ", tw_result(session, 0));
        tilewright_say(tw_result(session, 1));
        fputc('\n', stderr);
        fflush(nullptr);
        abort();
    }
    tw_close(session);
}

extern "C" void call(@parameters@) {
    void* session = tilewright_begin();
@extents@
    tw_enter(session);
    tilewright_launch(@arguments@);
    tilewright_end(session);
}
