// What only a stand-alone program needs, as it starts.
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "machine.h"

namespace tw {
namespace {

#if defined(__linux__) && defined(__x86_64__)
// The scalar unit does not trap when it divides by zero, and the vendor's libraries do so where the result goes unused.
// This steps over the host's division instruction, which does trap, and gives 0.
void skip_division(int number, siginfo_t* cause, void* context) {
    if (!running_core || cause->si_code != FPE_INTDIV) return void((signal(number, SIG_DFL), raise(number)));
    greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const auto* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
    while ((*code & 0xfe) != 0xf6) ++code;  // prefixes
    const int mode = code[1] >> 6, indexed = mode != 3 && (code[1] & 7) == 4, base = code[1 + indexed] & 7;
    const int displacement = mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
    registers[REG_RIP] = reinterpret_cast<greg_t>(code + 2 + indexed + displacement);
    registers[REG_RAX] = 0;
    if (*code == 0xf7) registers[REG_RDX] = 0;
    running_core->session().divided_by_zero = true;
}
#endif

}  // namespace
}  // namespace tw

using namespace tw;

#pragma GCC visibility push(default)
extern "C" {

void tw_allow_division_by_zero() {
#if defined(__linux__) && defined(__x86_64__)
    struct sigaction action = {};
    action.sa_sigaction = skip_division, action.sa_flags = SA_SIGINFO;
    sigaction(SIGFPE, &action, nullptr);
#endif
}

void tw_load_cube_variant(const char* library, size_t bytes) {
    const char* folder = std::getenv("TMPDIR");
    Text path = text("%s/tilewright-XXXXXX", folder && *folder ? folder : "/tmp");
    const int file = mkstemp(path.chars);
    const bool written = file >= 0 && write(file, library, bytes) == ssize_t(bytes) && !close(file);
    const bool loaded = written && dlopen(*path, RTLD_NOW | RTLD_LOCAL);
    if (file >= 0) unlink(*path);
    if (loaded) return;
    std::fprintf(stderr, "tilewright: cannot load the Cube cores' code through %s (%s); set TMPDIR to another folder\n",
                 *path, written ? dlerror() : std::strerror(errno));
    _exit(1);
}

}  // extern "C"
#pragma GCC visibility pop
