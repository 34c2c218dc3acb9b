// The language extensions. The driver rewrites `<<<...>>>` and the kernel qualifiers into calls of what is here.
#pragma once

#include "core.h"

#define __aicore__
#define __host_aicore__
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

namespace tw {

struct Launcher {
    int64_t blocks;
    Site site;

    template <class Dynamic = int, class Stream = int>
    explicit Launcher(int64_t blocks, Dynamic = {}, Stream = {}, Site site = Site::here())
        : blocks(blocks), site(site) {}

    template <class Kernel, class... Arguments>
    void operator()(Kernel kernel, Arguments... arguments) const {
        auto bound = [&] { kernel(arguments...); };
        launch(site, blocks, [](void* closure) { (*static_cast<decltype(bound)*>(closure))(); }, &bound);
    }
};

}  // namespace tw
