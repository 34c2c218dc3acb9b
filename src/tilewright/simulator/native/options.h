// The simulated chip and the settings of a session.
#pragma once

#include <cstdint>
#include <string>

namespace tw {

// The checks that can be turned off, each named as the kind of finding that it gives.
enum class Check : uint8_t { Race, Uninitialized, Deadlock, OutOfBounds };

// Each core keeps a copy.
struct Options {
    int64_t arch = 0, cube_cores = 0, vector_cores = 0;
    int64_t ub_bytes = 0, l1_bytes = 0, l0a_bytes = 0, l0b_bytes = 0, l0c_bytes = 0, bias_table_bytes = 0;
    int64_t threads = 1;
    bool auto_sync = false, compute = true;
    bool paired = false;   // two consecutive blocks of a Vector-only launch are one block to the kernel's author
    bool lenient = false;  // undefined values in an output are a warning
    uint8_t checks = 0;    // a bit for each Check; clocks and taint are tracked if any is set
    char soc_name[32] = {};

    bool looks_for(Check check) const { return checks >> int(check) & 1; }
};

// Reads the settings that tilewright/session.h describes. If they are wrong, `complaint` says how.
Options read_options(const std::string& settings, std::string& complaint);

}  // namespace tw
