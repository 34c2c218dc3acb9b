// Dumping memory by pointer.
#pragma once

#include "kernel_operator.h"

#define TW_DUMP(name, memory)                                                                                   \
    template <class T>                                                                                          \
    void name(T* pointer, uint32_t label, uint32_t count, TW_SITE) {                                            \
        const auto address = reinterpret_cast<uint64_t>(pointer) - tw::host_address({0, 0, tw::Space::memory}); \
        const uint64_t bound = tw::Space::memory == tw::Space::GM ? address : tw::capacity(tw::Space::memory);  \
        tw::dump({#name, site}, {address, bound, tw::Space::memory, tw::type_of<T>}, label, count, 0);          \
    }
TW_DUMP(asc_dump_gm, GM)
TW_DUMP(asc_dump_ubuf, UB)
TW_DUMP(asc_dump_l1buf, L1)
TW_DUMP(asc_dump_cbuf, L0C)
TW_DUMP(asc_dump, UB)
#undef TW_DUMP
