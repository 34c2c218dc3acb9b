// Global memory: the extent of each argument and allocation, who has touched which bytes, and which hold no value.
#pragma once

#include "footprint.h"

namespace tw {

struct Extent {
    std::string name;
    uint64_t begin = 0, end = 0;
    bool initialized = false, writable = true;
    bool zeroed = false;           // it is not initialized, but holds zeros and not poison
    bool is_output = false;        // undefined values may not be stored in it
    bool must_be_written = false;  // nor may any of it be left as it was
    std::vector<int64_t> shape;    // if it is known

    uint64_t element_bytes() const;
};

// Neighbouring bytes that hold no value, for one reason. `call` stored them, unless they were never written.
struct UndefinedRun {
    uint64_t begin, end;
    uint32_t call;
    uint8_t taint;
};

void poison(uint64_t address, uint64_t bytes);
bool holds_only(uint8_t value, uint64_t begin, uint64_t end);

class GlobalMemory {
public:
    explicit GlobalMemory(Session& session);
    ~GlobalMemory();

    // Between launches.
    void add(const Extent& extent);
    void remove(uint64_t begin);
    Extent& last_added() { return extents_.back(); }
    const Extent* find(uint64_t address) const;
    const Extent* holding(const Access& access) const;
    const std::vector<Extent>& extents() const { return extents_; }
    void copy_taint(uint64_t to, uint64_t from, uint64_t bytes);
    std::vector<UndefinedRun> undefined_in(uint64_t begin, uint64_t end);
    // Forgets the launch's accesses, once it has added them to the footprint.
    void end_launch(Footprint& footprint);

    // During one. Only `check_bounds` does not return after a finding.
    void check_bounds(CoreState& core, const Access& access) const;
    void note_read(CoreState& core, const Access& access);
    void store(CoreState& core, uint64_t address, const uint8_t* data, const uint8_t* taint, uint64_t bytes);
    // A read that may meet another thread's `store`.
    void read(uint8_t* to, uint64_t address, uint64_t bytes);
    void publish_line(CoreState& core, uint64_t line);
    bool may_be_tainted(const Access& access) const;
    void load_taint(uint8_t* to, uint64_t address, uint64_t bytes);
    Text name(uint64_t address) const;

private:
    struct Page;
    struct Region;

    Region* region_at(uint64_t address) const;
    [[noreturn]] void report_out_of_bounds(CoreState& core, const Access& access, uint64_t origin,
                                           const Extent* meant) const;
    void open(Region& region);
    void clear_taint(uint64_t address, uint64_t bytes);
    void note(Region& region, Page& page, uint64_t base, CoreState* core, Touch touch, const uint8_t* data);
    void note_run(Region& region, CoreState* core, Touch touch, uint64_t address, uint64_t bytes);
    void check(const History& cell, uint64_t base, CoreState& core, const Touch& touch, const uint8_t* data);
    void report_race(CoreState& core, const Touch& earlier, const Touch& later, uint64_t address,
                     bool only_shares_line);
    void update_unwritten(Region& region, Page& page, uint64_t base, CoreState& core, const Touch& touch);
    void stain(Region& region, Page& page, uint32_t begin, uint32_t end, const uint8_t* taint, uint8_t label,
               uint32_t call);

    Session& session_;
    std::vector<Extent> extents_;
    std::vector<std::unique_ptr<Region>> regions_;  // extents that overlap share one
};

// outputs.cpp
void check_outputs(Session& session);
void check_copy_to_host(Session& session, const Extent& source, uint64_t to, uint64_t from, uint64_t bytes);

}  // namespace tw
