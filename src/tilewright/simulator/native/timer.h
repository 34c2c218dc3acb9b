// Times one launch. The cores' programs hand it their instructions, and it says which core it needs to hear from next,
// so only a short stretch of each program is held at a time.
#pragma once

#include <memory>

namespace tw {

struct CoreState;
struct Launch;

class Timer {
public:
    // Null unless the session is being timed.
    static std::unique_ptr<Timer> of(Launch& launch, int room);
    virtual ~Timer() = default;

    // Takes the core's current record. The core may have to give up its turn first.
    virtual void issue(CoreState& core) = 0;
    // A counter in global memory: adds one if `count` is 0, and otherwise waits for `count` and takes `taken`.
    virtual void count(CoreState& core, uint64_t key, uint64_t count, uint64_t taken) = 0;
    virtual void end(CoreState& core) = 0;
    // Whether a run without data may read scalars as zero, since none of them steers it.
    virtual bool scalars_are_zero() const = 0;

    // Goes on until it lacks an instruction, and tells whose: `core` counts within the block's group.
    virtual bool advance(int& block, int& core) = 0;
    // Adds the launch's figures to the session, once every core has ended.
    virtual void report() = 0;
};

}  // namespace tw
