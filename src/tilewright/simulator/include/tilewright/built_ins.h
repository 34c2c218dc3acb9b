// The device compiler's built-in functions.
#pragma once

#include "cube.h"
#include "movement.h"
#include "sync.h"
#include "vector.h"
#if __NPU_ARCH__ == 3510 && defined(TW_REGISTERS)
#include "register_memory.h"
#endif

#define __bf16 bfloat16_t

inline void icache_preload(int64_t length) { AscendC::ICachePreLoad(length); }
#define PRELOAD(length) icache_preload(length)
inline int64_t clz(uint64_t value) { return AscendC::CountLeadingZero(value); }
inline int64_t get_subblockid() { return AscendC::GetSubBlockIdx(); }
inline int64_t get_subblockdim() { return AscendC::GetSubBlockNum(); }
inline void set_mask_norm() { AscendC::SetMaskNorm(); }
inline void set_mask_count() { AscendC::SetMaskCount(); }
inline void set_vector_mask(uint64_t high, uint64_t low) { AscendC::SetVectorMask<half>(high, low); }
inline void set_atomic_none() { AscendC::SetAtomicNone(); }
inline void set_padding(uint64_t bits) { AscendC::SetLoadDataPaddingValue(bits); }
inline void set_ffts_base_addr(uint64_t address) { AscendC::SetSyncBaseAddr(address); }
// The message has the mode in bits 4 and 5, and the flag in bits 8 to 11.
inline void ffts_cross_core_sync(pipe_t pipe, uint64_t message, TW_SITE) {
    tw::cross_set({"ffts_cross_core_sync", site}, message >> 4 & 3, pipe, message >> 8 & 15);
}
inline void wait_flag_dev(uint16_t id, TW_SITE) { tw::cross_wait({"wait_flag_dev", site}, 0, PIPE_S, id); }

#if __NPU_ARCH__ == 3510
namespace tw {

// The operand at a pointer that GetPhyAddr gave. It may reach to the end of its memory.
inline Ref operand_at(uint64_t pointer, Space space, Type type) {
    return {pointer - host_address({0, 0, space}), capacity(space), space, type};
}

}  // namespace tw

// The two halves of a LoadData with block scales. The scales' address is a sixteenth of their operand's.
#define TW_LOAD(name, Memory)                                                                                    \
    template <class T>                                                                                           \
    void name##_s4(T* dst, T* src, uint32_t m, uint32_t k, uint16_t m_step, uint16_t k_step, int32_t src_stride, \
                   uint16_t dst_stride, bool transposes, TW_SITE) {                                              \
        tw::load_grid({#name "_s4", site}, tw::operand_at(uint64_t(dst), tw::Space::Memory, tw::type_of<T>),     \
                      tw::operand_at(uint64_t(src), tw::Space::L1, tw::type_of<T>),                              \
                      {m, k, m_step, k_step, src_stride, dst_stride, transposes, 0});                            \
    }                                                                                                            \
    inline void name##_mx(uint64_t dst, void* src, uint16_t x, uint16_t y, uint8_t x_step, uint8_t y_step,       \
                          uint16_t src_stride, uint16_t dst_stride, TW_SITE) {                                   \
        const tw::Ref scales = tw::operand_at(uint64_t(src), tw::Space::L1, tw::Type::E4M3);                     \
        tw::load_grid({#name "_mx", site}, tw::operand_at(dst * 16, tw::Space::Memory, scales.type), scales, {}, \
                      scales, {x, y, x_step, y_step, src_stride, dst_stride});                                   \
    }
TW_LOAD(load_cbuf_to_ca, L0A)
TW_LOAD(load_cbuf_to_cb, L0B)
#undef TW_LOAD

#ifdef TW_REGISTERS
constexpr auto POST_UPDATE = AscendC::Reg::PostLiteral::POST_MODE_UPDATE;
template <class T>
void vstas(AscendC::Reg::UnalignReg& stream, T*& to, int32_t step, AscendC::Reg::PostLiteral mode = {}, TW_SITE) {
    AscendC::Reg::StoreUnAlignPost(to, stream, mode == POST_UPDATE ? step : 0, site);
}
#endif
#endif
