// @name@, compiled by Tilewright for @chip@.
// Built for @target@.
// Any thread may call it. Tensors are dense and row-major, and those that are written may not overlap others.
@notes@
#ifndef @guard@
#define @guard@

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void* aclrtStream;

#ifndef TILEWRIGHT_ERRORS
#define TILEWRIGHT_ERRORS
// Why a launch was refused. Any other code but 0 is ACL's own.
enum {
@errors@
};
#endif

// The bytes of workspace that a launch with these sizes needs, perhaps 0.
size_t @name@_workspace_size(@size_parameters@);

// Enqueues the kernel and returns 0, or returns an error code with nothing written. It never allocates or waits.
// The workspace needs no initial values, and must be left to the kernel until it has run.
int @name@_launch(@parameters@void* workspace, aclrtStream stream);

// The same with a workspace that the library keeps. An error is printed, and ends the program.
void @name@_call(@parameters@aclrtStream stream);

// `call` is a second name of the function above. Every library has a `call`, so this header binds the name to its own
// library; where two such headers are included, using the name is an error.
#ifndef TILEWRIGHT_CALL
#define TILEWRIGHT_CALL
void call(@parameters@aclrtStream stream) __asm__("@name@_call");
#elif !defined(call)
#define call call_is_ambiguous_so_use_NAME_call
#endif

#ifdef __cplusplus
}
#endif

#endif
