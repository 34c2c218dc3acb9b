// What a kernel's host code sees under the stand-in bisheng.
#pragma once

#include "acl/acl.h"

#define GM_ADDR uint8_t*
typedef float half;  // bisheng's is a built-in float type too, and so travels in a float register

// What `kernel<<<blocks, nullptr, stream>>>(arguments...)` becomes.
template <class... Arguments>
void card_launch(const char* device_code, uint32_t blocks, aclrtStream stream, Arguments... arguments) {
    uint64_t words[sizeof...(arguments) + 1] = {}, *word = words;
    (__builtin_memcpy(word++, &arguments, sizeof arguments), ...);
    card_call("launch", device_code, blocks, stream, words);
}
