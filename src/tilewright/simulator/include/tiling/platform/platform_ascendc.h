// What host code may ask about the chip.
#pragma once

#include "tilewright/core.h"

namespace platform_ascendc {

struct PlatformAscendC {
    uint32_t GetCoreNumAic() const { return tw::core_count(true); }
    uint32_t GetCoreNumAiv() const { return tw::core_count(false); }
};

struct PlatformAscendCManager {
    static PlatformAscendC* GetInstance(const char* = nullptr) {
        static PlatformAscendC platform;
        return &platform;
    }
};

}  // namespace platform_ascendc
