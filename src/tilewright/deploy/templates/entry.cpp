#line 1 "@name@.asc"
@source@
#line 1 "entry.cpp"
// `call` for the simulator. Each call is a session of its own, so threads share nothing.
#include <stdio.h>
#include <stdlib.h>

#include "tilewright/session.h"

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
    void* session = tw_open("@options@");
@extents@
    tw_enter(session);
    tilewright_launch(@arguments@);
    tilewright_end(session);
}
