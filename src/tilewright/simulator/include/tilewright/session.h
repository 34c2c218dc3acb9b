// The C interface through which Python, an exported library or a program's start-up code drives the simulator.
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
extern "C" {

// `settings` are words of the form `name=value`, which simulator/settings.py writes. TILEWRIGHT_CHECK and
// TILEWRIGHT_THREADS stand in for `check` and `threads` where those are left out.

// Sets up the one device that a whole process shares. A stand-alone program calls this before anything else.
void tw_configure(const char* settings);
// Gives that device the timing model's constants, so that the time between two events can be modelled.
void tw_configure_timing(const char* constants);

// A private session, for one call on memory that the caller owns.
void* tw_open(const char* settings);
// Undefined values may not be stored in memory that `is_output`.
void tw_add_memory(void* session, const char* name, uint64_t address, uint64_t bytes, int initialized, int writable,
                   int is_output);
// Says more of the memory that was added last: its shape, and whether every element of it must be written.
void tw_describe_memory(void* session, const int64_t* shape, int rank, int must_be_written);
// Times the session's launches with these constants.
void tw_time(void* session, const char* constants);
// Leaves out the work of every call but those on these lines of the source. The others are still ordered and timed.
void tw_compute_only(void* session, const int64_t* lines, int count);
// Between these two, the thread's ACL calls and launches belong to the session. Leaving runs all that is queued.
void tw_enter(void* session);
void tw_leave(void* session);
// Stops the session's launch. Any thread may call it.
void tw_stop(void* session);
// By `which`: the finding's kind, its message, the warnings, the printed output, and the timings.
const char* tw_result(void* session, int which);
void tw_close(void* session);
}
#pragma GCC visibility pop
