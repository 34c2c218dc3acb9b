// The entry points for the simulator, around those of @name@.asc. Each launch is a session of its own, so threads
// share nothing.
@opening@
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"
#include "kernel_operator.h"
#include "tilewright/session.h"

#define @name@_launch tw_inner_launch
#define @name@_call tw_unused_named_call
#define call tw_unused_call
#line 1 "@name@.asc"
@source@
#line 1 "entry.cpp"
#undef @name@_launch
#undef @name@_call
#undef call

// The stand-in for Graph Engine defines this. It keeps a copy of the closure, and runs it at each run of the graph.
extern "C" __attribute__((weak)) int tilewright_record_launch(aclrtStream stream, int (*run)(const void*),
                                                              const void* closure, size_t bytes);

// The simulator puts a line's number between \1 and \2, and ends each warning with \f.
static void tw_say(const char* text) {
    for (; *text; ++text) {
        if (*text == '\1') fputs("@name@.asc:", stderr);
        else if (*text != '\2') fputc(*text == '\f' ? '\n' : *text, stderr);
    }
}

// A finding is printed, and gives the code that a card gives for a fault in a kernel.
template <class Work>
static int tw_in_session(Work work) {
    void* session = tw_open(@settings@);
    tw_enter(session);
    int status = work(session);
    tw_leave(session);
    fputs(tw_result(session, 3), stdout);
    tw_say(tw_result(session, 2));
    if (*tw_result(session, 0)) {
        fprintf(stderr, "tilewright: %s: ", tw_result(session, 0));
        tw_say(tw_result(session, 1));
        fputc('\n', stderr);
        status = ACL_ERROR_RT_AICORE_EXCEPTION;
    }
    tw_close(session);
    return status;
}

static int tw_run(@parameters@void* workspace) {
    return tw_in_session([&](void* session) {
        if (int status = @name@_check(@arguments@workspace)) return status;
@extents@
        if (size_t bytes = @name@_workspace_size(@sizes@))
            tw_add_memory(session, "the workspace", uint64_t(workspace), bytes, 0, 1, 0);
        return tw_inner_launch(@arguments@workspace, nullptr);
    });
}

extern "C" int @name@_launch(@parameters@void* workspace, aclrtStream stream) {
    if (!tilewright_record_launch) return tw_run(@arguments@workspace);
    if (int status = tw_in_session([&](void*) { return @name@_check(@arguments@workspace); })) return status;
    const auto run = [=] { return tw_run(@arguments@workspace); };
    const auto replay = [](const void* closure) { return (*static_cast<decltype(run)*>(closure))(); };
    return tilewright_record_launch(stream, replay, &run, sizeof run);
}

extern "C" void @name@_call(@parameters@aclrtStream stream) {
    void* workspace = nullptr;
    const size_t bytes = @name@_workspace_size(@sizes@);
    const bool has_room = !bytes || !posix_memalign(&workspace, 512, bytes);
    const int status = has_room ? tw_run(@arguments@workspace) : ACL_ERROR_BAD_ALLOC;
    free(workspace);
    if (status == 0) return;
    fprintf(stderr, "@name@_launch failed with error %d; its header lists them\n", status);
    fflush(nullptr);
    abort();
}

extern "C" __attribute__((alias("@name@_call"))) void call(@parameters@aclrtStream stream);
