// A stack of its own for each core's scalar program, so that the program can stop in the middle and wait.
#pragma once

#if defined(__APPLE__) && !defined(_XOPEN_SOURCE)
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif
#include <sys/mman.h>
#include <ucontext.h>

#include <new>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif
#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

namespace tw {

struct Fiber {
    Fiber() {
        stack_ = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (stack_ == MAP_FAILED) throw std::bad_alloc();
        mprotect(stack_, kGuardBytes, PROT_NONE);
    }
    Fiber(const Fiber&) = delete;
    ~Fiber() {
        forget();
        munmap(stack_, kStackBytes);
    }

    // `entry` never returns: it ends by suspending for good.
    void start(void (*entry)()) {
        forget();
        getcontext(&own_);
        own_.uc_stack.ss_sp = stack_, own_.uc_stack.ss_size = kStackBytes, own_.uc_link = nullptr;
        makecontext(&own_, entry, 0);
    }
    void resume() {
#if defined(__SANITIZE_THREAD__)
        if (!traced_) traced_ = __tsan_create_fiber(0);
        traced_caller_ = __tsan_get_current_fiber();
        __tsan_switch_to_fiber(traced_, 0);
#endif
        swapcontext(&caller_, &own_);
    }
    void suspend() {
#if defined(__SANITIZE_THREAD__)
        __tsan_switch_to_fiber(traced_caller_, 0);
#endif
        swapcontext(&own_, &caller_);
    }

private:
    // Tells the sanitizers that the frames left on the stack are gone.
    void forget() {
#if defined(__SANITIZE_ADDRESS__)
        __asan_unpoison_memory_region(stack_, kStackBytes);
#endif
#if defined(__SANITIZE_THREAD__)
        if (traced_) __tsan_destroy_fiber(traced_);
        traced_ = nullptr;
#endif
    }

    static constexpr size_t kStackBytes = 1 << 20, kGuardBytes = 1 << 16;
    void* stack_;
    ucontext_t own_, caller_;
#if defined(__SANITIZE_THREAD__)
    void *traced_ = nullptr, *traced_caller_ = nullptr;
#endif
};

}  // namespace tw
