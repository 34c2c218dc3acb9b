// What differs between the architectures that the simulator has. Capacities and counts come from the chip's data.
#pragma once

#include <stdint.h>

namespace tw {

struct Architecture {
    bool left_is_nz;         // L0A holds Nz rather than zZ, and loads move whole grids of fractals
    bool on_chip_transfers;  // L0C to UB, UB to L1, and flags between the Cube and one Vector core
    bool waits_by_pipe;      // a cross-core wait holds one pipe rather than the scalar unit
    bool register_vectors;   // more types and calls; no reserved UB; subnormals flushed; no promise for a count of 0
    bool small_floats;       // FP8, HiFloat8, FP4 and block scales
    bool wide_copies;        // wider fields, column-major matrices, and loops
    bool older_cube_paths;   // L1 to GM, GM to L0, Fill of L0, int4, sparsity and the load boundary
    bool infers_kernel_kind;
    uint32_t bias_unit;  // of DataCopyParams, in bytes
};

constexpr Architecture k2201 = {false, false, false, false, false, false, true, true, 64};
constexpr Architecture k3510 = {true, true, true, true, true, true, false, false, 32};

constexpr const Architecture& architecture(int64_t number) { return number == 3510 ? k3510 : k2201; }

}  // namespace tw
