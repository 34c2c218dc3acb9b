// The language extensions. The driver rewrites `<<<...>>>` and the kernel qualifiers into calls of what is here.
#pragma once

#include "core.h"

// The driver finds device code by these two, so it keeps them through preprocessing.
#ifndef __aicore__
#define __aicore__
#define __host_aicore__
#endif
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
#define __schedmode__(mode)
#define __forceinline__ inline
#define GM_ADDR uint8_t*
#define ASCEND_IS_AIC (::tw::self().is_cube)
#define ASCEND_IS_AIV (!::tw::self().is_cube)
#define ASCEND_IS_NOT_AIC ASCEND_IS_AIV
#define ASCEND_IS_NOT_AIV ASCEND_IS_AIC

// Source that asks for the kind of core at compile time is compiled twice.
#if defined(__DAV_CUBE__)
#define g_coreType ::AscendC::AIC
#elif defined(__DAV_VEC__)
#define g_coreType ::AscendC::AIV
#endif
#ifdef TW_TWO_VARIANTS
#include <typeinfo>
#endif

namespace tw {

template <class Closure>
struct Bound {
    static void run(void* closure) { (*static_cast<Closure*>(closure))(); }
#if defined(TW_TWO_VARIANTS) && defined(__DAV_CUBE__)
    static inline const bool added = add_cube_variant(typeid(Closure).name(), run);
    static const char* name() { return added ? typeid(Closure).name() : nullptr; }
#elif defined(TW_TWO_VARIANTS)
    static const char* name() { return typeid(Closure).name(); }
#else
    static const char* name() { return nullptr; }
#endif
};

struct Launcher {
    int64_t blocks;
    void* stream;
    Site site;

    template <class Dynamic = int>
    explicit Launcher(int64_t blocks, Dynamic = {}, void* stream = nullptr, Site site = Site::here())
        : blocks(blocks), stream(stream), site(site) {}

    // The kernel runs later, on a copy of the closure's bytes, as a card runs it on a copy of its arguments' bytes.
    template <class Kernel, class... Arguments>
    void operator()(Kernel kernel, Arguments... arguments) const {
        auto closure = [=] { kernel(arguments...); };
        using Closure = decltype(closure);
        launch(site, blocks, stream, {Bound<Closure>::run, &closure, sizeof closure, Bound<Closure>::name()});
    }
};

}  // namespace tw
