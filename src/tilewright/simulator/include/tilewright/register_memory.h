// The register API's loads and stores. Each also has the name, such as DataCopy, of the vendor's first release.
#pragma once

#include "registers.h"

namespace AscendC::Reg {

enum class PostLiteral { POST_MODE_NORMAL, POST_MODE_UPDATE };
enum class DataCopyMode { DATA_BLOCK_COPY };
using UnalignReg = tw::reg::Stream;
using UnalignRegForLoad = UnalignReg;
using UnalignRegForStore = UnalignReg;

struct AddrReg {
    uint32_t bytes = 0;
};
template <class T>
AddrReg CreateAddrReg(uint16_t i, uint32_t i_step, uint16_t j = 0, uint32_t j_step = 0, uint16_t k = 0,
                      uint32_t k_step = 0, uint16_t l = 0, uint32_t l_step = 0) {
    return {uint32_t((i * i_step + j * j_step + k * k_step + l * l_step) * sizeof(T))};
}

}  // namespace AscendC::Reg

namespace tw::reg {

template <class T>
T* plus_bytes(T* pointer, int64_t bytes) {
    return reinterpret_cast<T*>(reinterpret_cast<uint64_t>(pointer) + bytes);
}
// Moves the pointer on, and gives its old value.
template <AscendC::Reg::PostLiteral mode, class T>
T* advance(T*& pointer, int64_t bytes) {
    static_assert(mode == AscendC::Reg::PostLiteral::POST_MODE_UPDATE, "this form has only POST_MODE_UPDATE");
    T* const old = pointer;
    pointer = plus_bytes(pointer, bytes);
    return old;
}
template <AscendC::Reg::PostLiteral mode, class T>
T* advance_blocks(T*& pointer, int64_t blocks) {
    if constexpr (mode == AscendC::Reg::PostLiteral::POST_MODE_NORMAL) return plus_bytes(pointer, 32 * blocks);
    else return advance<mode>(pointer, 32 * blocks);
}
template <class T>
constexpr int64_t bytes_in(int64_t count) {
    return count * int64_t(sizeof(T));
}

}  // namespace tw::reg

namespace AscendC::Reg {

#define TW_LOADS(Name, ...)                                                                                       \
    template <class T, LoadDist how = LoadDist::DIST_NORM, class U, TW_OF_REGISTER>                               \
    void Name(U& dst, T* from, AddrReg offset = {}, TW_SITE) {                                                    \
        tw::reg::load({#Name, site}, tw::reg::typed<T>(dst), {}, tw::reg::plus_bytes(from, offset.bytes), how);   \
    }                                                                                                             \
    template <class T, PostLiteral mode, LoadDist how = LoadDist::DIST_NORM, class U, TW_OF_REGISTER>             \
    void Name(U& dst, T*& from, int32_t step, TW_SITE) {                                                          \
        Name<T, how>(dst, tw::reg::advance<mode>(from, tw::reg::bytes_in<T>(step)), {}, site);                    \
    }                                                                                                             \
    template <class T, LoadDist how, class U, TW_OF_REGISTER>                                                     \
    void Name(U& even, U& odd, T* from, AddrReg offset = {}, TW_SITE) {                                           \
        tw::reg::load({#Name, site}, tw::reg::typed<T>(even), odd, tw::reg::plus_bytes(from, offset.bytes), how); \
    }                                                                                                             \
    template <class T, PostLiteral mode, LoadDist how, class U, TW_OF_REGISTER>                                   \
    void Name(U& even, U& odd, T*& from, int32_t step, TW_SITE) {                                                 \
        Name<T, how>(even, odd, tw::reg::advance<mode>(from, tw::reg::bytes_in<T>(step)), {}, site);              \
    }                                                                                                             \
    template <class T, DataCopyMode, class U, TW_OF_REGISTER>                                                     \
    void Name(U& dst, T* from, uint32_t stride, MaskReg& mask, TW_SITE) {                                         \
        tw::reg::load_blocks({#Name, site}, tw::reg::typed<T>(dst), from, stride, {}, mask);                      \
    }                                                                                                             \
    template <class T, DataCopyMode blocks, PostLiteral mode, class U, TW_OF_REGISTER>                            \
    void Name(U& dst, T*& from, uint32_t stride, uint32_t step, MaskReg& mask, TW_SITE) {                         \
        Name<T, blocks>(dst, tw::reg::advance_blocks<mode>(from, int16_t(step)), stride, mask, site);             \
    }                                                                                                             \
    template <class T, MaskDist how = MaskDist::DIST_NORM>                                                        \
    void Name(MaskReg& dst, T* from, AddrReg offset = {}, TW_SITE) {                                              \
        tw::reg::load_mask({#Name, site}, dst, tw::reg::plus_bytes(from, offset.bytes), how);                     \
    }                                                                                                             \
    template <class T, PostLiteral mode, MaskDist how = MaskDist::DIST_NORM>                                      \
    void Name(MaskReg& dst, T*& from, int32_t bytes, TW_SITE) {                                                   \
        tw::reg::load_mask({#Name, site}, dst, tw::reg::advance<mode>(from, bytes), how);                         \
    }
TW_BOTH(TW_LOADS, LoadAlign, DataCopy, )

#define TW_STORES(Name, ...)                                                                            \
    template <class T, StoreDist how = StoreDist::DIST_NORM, class U, TW_OF_REGISTER>                   \
    void Name(T* to, U& src, MaskReg& mask, TW_SITE) {                                                  \
        tw::reg::store({#Name, site}, to, tw::reg::typed<T>(src), {}, mask, how);                       \
    }                                                                                                   \
    template <class T, PostLiteral mode, StoreDist how = StoreDist::DIST_NORM, class U, TW_OF_REGISTER> \
    void Name(T*& to, U& src, int32_t step, MaskReg& mask, TW_SITE) {                                   \
        Name<T, how>(tw::reg::advance<mode>(to, tw::reg::bytes_in<T>(step)), src, mask, site);          \
    }                                                                                                   \
    template <class T, StoreDist how = StoreDist::DIST_NORM, class U, TW_OF_REGISTER>                   \
    void Name(T* to, U& src, AddrReg offset, MaskReg& mask, TW_SITE) {                                  \
        Name<T, how>(tw::reg::plus_bytes(to, offset.bytes), src, mask, site);                           \
    }                                                                                                   \
    template <class T, StoreDist how, class U, TW_OF_REGISTER>                                          \
    void Name(T* to, U& even, U& odd, MaskReg& mask, TW_SITE) {                                         \
        tw::reg::store({#Name, site}, to, tw::reg::typed<T>(even), odd, mask, how);                     \
    }                                                                                                   \
    template <class T, StoreDist how, class U, TW_OF_REGISTER>                                          \
    void Name(T* to, U& even, U& odd, AddrReg offset, MaskReg& mask, TW_SITE) {                         \
        Name<T, how>(tw::reg::plus_bytes(to, offset.bytes), even, odd, mask, site);                     \
    }                                                                                                   \
    template <class T, DataCopyMode, class U, TW_OF_REGISTER>                                           \
    void Name(T* to, U& src, uint32_t stride, MaskReg& mask, TW_SITE) {                                 \
        tw::reg::store_blocks({#Name, site}, to, tw::reg::typed<T>(src), stride, mask);                 \
    }                                                                                                   \
    template <class T, DataCopyMode blocks, PostLiteral mode, class U, TW_OF_REGISTER>                  \
    void Name(T*& to, U& src, uint32_t stride, uint32_t step, MaskReg& mask, TW_SITE) {                 \
        Name<T, blocks>(tw::reg::advance_blocks<mode>(to, int16_t(step)), src, stride, mask, site);     \
    }                                                                                                   \
    template <class T, MaskDist how = MaskDist::DIST_NORM>                                              \
    void Name(T* to, MaskReg& src, AddrReg offset = {}, TW_SITE) {                                      \
        const uint32_t step = how == MaskDist::DIST_PACK ? 2 : 1;                                       \
        tw::reg::store_mask({#Name, site}, tw::reg::plus_bytes(to, offset.bytes), src, step, nullptr);  \
    }                                                                                                   \
    template <class T, PostLiteral mode, MaskDist how = MaskDist::DIST_NORM>                            \
    void Name(T*& to, MaskReg& src, int32_t bytes, TW_SITE) {                                           \
        Name<T, how>(tw::reg::advance<mode>(to, bytes), src, {}, site);                                 \
    }
TW_BOTH(TW_STORES, StoreAlign, DataCopy, )

#define TW_UPDATING PostLiteral mode = PostLiteral::POST_MODE_UPDATE
#define TW_UNALIGNED_LOADS(Name, ...)                                                                               \
    template <class T>                                                                                              \
    void Name##Pre(UnalignReg& stream, T* from, AddrReg offset = {}, TW_SITE) {                                     \
        tw::reg::start_loads({#Name "Pre", site}, stream, tw::reg::plus_bytes(from, offset.bytes));                 \
    }                                                                                                               \
    template <class T, class U, TW_OF_REGISTER>                                                                     \
    void Name(U& dst, UnalignReg& stream, T* from, TW_SITE) {                                                       \
        tw::reg::load_unaligned({#Name, site}, tw::reg::typed<T>(dst), stream, from, sizeof(dst.reg[0].bytes));     \
    }                                                                                                               \
    template <class T, TW_UPDATING, class U, TW_OF_REGISTER>                                                        \
    void Name(U& dst, UnalignReg& stream, T*& from, uint32_t step, TW_SITE) {                                       \
        const int64_t bytes = tw::reg::bytes_in<T>(step);                                                           \
        tw::reg::load_unaligned({#Name, site}, tw::reg::typed<T>(dst), stream, tw::reg::advance<mode>(from, bytes), \
                                bytes);                                                                             \
    }                                                                                                               \
    template <class T, class U, TW_OF_REGISTER>                                                                     \
    void Name(U& dst, UnalignReg& stream, T*& from, AddrReg& offset, uint32_t, TW_SITE) {                           \
        Name<T>(dst, stream, tw::reg::plus_bytes(from, offset.bytes), site);                                        \
    }
TW_BOTH(TW_UNALIGNED_LOADS, LoadUnAlign, DataCopyUnAlign, )

#define TW_UNALIGNED_STORES(Name, ...)                                                                                 \
    template <class T, TW_UPDATING, class U, TW_OF_REGISTER>                                                           \
    void Name(T*& to, U& src, UnalignReg& stream, uint32_t count, TW_SITE) {                                           \
        const int64_t bytes = tw::reg::bytes_in<T>(count);                                                             \
        tw::reg::store_unaligned({#Name, site}, tw::reg::advance<mode>(to, bytes), tw::reg::typed<T>(src), stream,     \
                                 bytes);                                                                               \
    }                                                                                                                  \
    template <class T, TW_UPDATING, class U, TW_OF_REGISTER>                                                           \
    void Name(T*& to, U& src, UnalignReg& stream, AddrReg& offset, TW_SITE) {                                          \
        tw::reg::store_unaligned({#Name, site}, tw::reg::plus_bytes(to, offset.bytes), tw::reg::typed<T>(src), stream, \
                                 sizeof(src.reg[0].bytes));                                                            \
    }                                                                                                                  \
    template <class T, TW_UPDATING, class U, TW_OF_REGISTER>                                                           \
    void Name(T* to, U& src, UnalignReg& stream, TW_SITE) {                                                            \
        tw::reg::store_squeezed({#Name, site}, to, tw::reg::typed<T>(src), stream,                                     \
                                mode == PostLiteral::POST_MODE_UPDATE);                                                \
    }                                                                                                                  \
    template <class T>                                                                                                 \
    void Name(T*& to, MaskReg& src, UnalignReg& stream, TW_SITE) {                                                     \
        static_assert(sizeof(T) == 2 || sizeof(T) == 4, "a mask is stored for elements of 16 or 32 bits");             \
        tw::reg::store_mask({#Name, site}, tw::reg::advance<PostLiteral::POST_MODE_UPDATE>(to, 32 / sizeof(T)), src,   \
                            sizeof(T), &stream);                                                                       \
    }                                                                                                                  \
    template <class T, TW_UPDATING>                                                                                    \
    void Name##Post(T*& to, UnalignReg& stream, int32_t step, TW_SITE) {                                               \
        tw::reg::finish_stores({#Name "Post", site}, stream);                                                          \
        if (mode == PostLiteral::POST_MODE_UPDATE) to += step;                                                         \
    }                                                                                                                  \
    template <class T>                                                                                                 \
    void Name##Post(T*, UnalignReg& stream, AddrReg = {}, TW_SITE) {                                                   \
        tw::reg::finish_stores({#Name "Post", site}, stream);                                                          \
    }
TW_BOTH(TW_UNALIGNED_STORES, StoreUnAlign, DataCopyUnAlign, )

template <class T, class U>
void Load(U& dst, T* from, TW_SITE) {
    UnalignReg stream;
    tw::reg::start_loads({"Load", site}, stream, from);
    tw::reg::load_unaligned({"Load", site}, tw::reg::typed<T>(dst), stream, from, 0);
}
template <class T, class U>
void Store(T* to, U& src, uint32_t count = U::REG_NUM * tw::reg::kBytes / sizeof(T), TW_SITE) {
    UnalignReg stream;
    tw::reg::store_unaligned({"Store", site}, to, tw::reg::typed<T>(src), stream, tw::reg::bytes_in<T>(count));
    tw::reg::finish_stores({"Store", site}, stream);
}

#define TW_GATHERS(Name, ...)                                                                                       \
    template <class To = DefaultType, class T, class I = DefaultType, class U, class V, TW_OF_REGISTER>             \
    void Name(U& dst, T* from, V& positions, MaskReg& mask, TW_SITE) {                                              \
        tw::reg::gather({#Name, site}, tw::reg::typed<To>(dst), from, tw::type_of<T>, tw::reg::typed<I>(positions), \
                        mask);                                                                                      \
    }                                                                                                               \
    template <class T, class U, class V>                                                                            \
    void Name##B(U& dst, T* from, V& offsets, MaskReg& mask, TW_SITE) {                                             \
        tw::reg::load_blocks({#Name "B", site}, tw::reg::typed<T>(dst), from, 0, offsets, mask);                    \
    }
#define TW_SCATTER(Name, ...)                                                                            \
    template <class T, class I = DefaultType, class U, class V, TW_OF_REGISTER>                          \
    void Name(T* to, U& src, V& positions, MaskReg& mask, TW_SITE) {                                     \
        tw::reg::scatter({#Name, site}, to, tw::reg::typed<T>(src), tw::reg::typed<I>(positions), mask); \
    }
TW_BOTH(TW_GATHERS, Gather, DataCopyGather, )
TW_BOTH(TW_SCATTER, Scatter, DataCopyScatter, )

}  // namespace AscendC::Reg
