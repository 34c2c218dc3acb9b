// A stack of its own for each core's scalar program, so that the program can stop in the middle and wait.
#pragma once

#if defined(__APPLE__) && !defined(_XOPEN_SOURCE)
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif
#include <sys/mman.h>
#include <ucontext.h>

#include <new>

#ifdef __has_feature
#define TW_HAS_FEATURE(name) __has_feature(name)
#else
#define TW_HAS_FEATURE(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || TW_HAS_FEATURE(address_sanitizer)
#define TW_ASAN
#include <sanitizer/asan_interface.h>
#elif defined(__SANITIZE_THREAD__) || TW_HAS_FEATURE(thread_sanitizer)
#define TW_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace tw {

// The sanitizers are told of every switch, since they keep their own picture of each stack.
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

    // `entry` begins by calling `arrive`. It never returns: it ends by suspending for good.
    void start(void (*entry)()) {
        forget();
        getcontext(&own_);
        own_.uc_stack.ss_sp = stack_, own_.uc_stack.ss_size = kStackBytes, own_.uc_link = nullptr;
        makecontext(&own_, entry, 0);
#ifdef TW_ASAN
        own_.uc_stack = {};  // or each switch to it would wipe the red zones of its live frames
#endif
    }
    void resume() {
#ifdef TW_ASAN
        void* callers_frames = nullptr;
        __sanitizer_start_switch_fiber(&callers_frames, stack_, kStackBytes);
#endif
#ifdef TW_TSAN
        if (!traced_) traced_ = __tsan_create_fiber(0);
        traced_caller_ = __tsan_get_current_fiber();
        __tsan_switch_to_fiber(traced_, 0);
#endif
        swapcontext(&caller_, &own_);
#ifdef TW_ASAN
        __sanitizer_finish_switch_fiber(callers_frames, nullptr, nullptr);
#endif
    }
    void suspend() {
#ifdef TW_ASAN
        __sanitizer_start_switch_fiber(&frames_, caller_stack_, caller_stack_bytes_);
#endif
#ifdef TW_TSAN
        __tsan_switch_to_fiber(traced_caller_, 0);
#endif
        swapcontext(&own_, &caller_);
        arrive();
    }
    void arrive() {
#ifdef TW_ASAN
        __sanitizer_finish_switch_fiber(frames_, &caller_stack_, &caller_stack_bytes_);
#endif
    }

private:
    // The frames left on the stack are gone.
    void forget() {
#ifdef TW_ASAN
        __asan_unpoison_memory_region(stack_, kStackBytes);
#endif
#ifdef TW_TSAN
        if (traced_) __tsan_destroy_fiber(traced_);
        traced_ = nullptr;
#endif
    }

    static constexpr size_t kStackBytes = 1 << 20, kGuardBytes = 1 << 16;
    void* stack_;
    ucontext_t own_ = {}, caller_ = {};
#ifdef TW_ASAN
    void* frames_ = nullptr;
    const void* caller_stack_ = nullptr;
    size_t caller_stack_bytes_ = 0;
#endif
#ifdef TW_TSAN
    void *traced_ = nullptr, *traced_caller_ = nullptr;
#endif
};

}  // namespace tw
