// The steps of one run of a vector function, and the time that they take.
#pragma once

#include <string>
#include <vector>

#include "instruction.h"

namespace tw::reg {

// clang-format off
enum class Unit : uint8_t {
    Simple, Multiply, Slow,  // either of the two arithmetic ports
    Shuffle, Reduce,         // only the first port
    Load, Store, Masks,
    Routine, Divide64, DividePairs,  // many instructions, which the vendor's headers put in place of one
    Barrier, LoopTurn, LoopEnd
};
// clang-format on

// It has no padding, so that a trace can be hashed.
struct Step {
    Unit unit;
    uint8_t busy;            // the cycles for which it holds its port; for a routine, its instructions
    uint8_t vectors, masks;  // the registers that it writes
    uint32_t sources[4];     // the steps whose results it takes, counted from 1
};

struct Pressure {
    int vectors = 0, masks = 0;  // the most that hold values at once
    uint32_t spills = 0;         // values made while there was no register for them
};
constexpr int kVectorRegisters = 32, kMaskRegisters = 8;
Pressure pressure_of(const std::vector<Step>& steps);

// chips/timing.csv explains the constants, where each starts with `register_`.
// clang-format off
#define TW_REGISTER_CONSTANTS(X) \
    X(window) X(dispatch) X(loop_cycles) X(simple_latency) X(multiply_latency) X(slow_latency) X(reduce_latency) \
    X(load_latency) X(barrier_cycles) X(routine_cycles) X(divide_cycles) X(pair_divide_cycles)
// clang-format on
struct Rates {
#define TW_FIELD(name) double name = 0;
    TW_REGISTER_CONSTANTS(TW_FIELD)
#undef TW_FIELD
    explicit Rates(const std::string& settings);
};
uint32_t cycles_of(const std::vector<Step>& steps, const Rates& rates);

}  // namespace tw::reg
