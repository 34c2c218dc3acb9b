// Global memory: the extent of each argument and allocation, who has touched which bytes, and which hold no value.
#pragma once

#include "machine.h"

namespace tw {

struct Extent {
    std::string name;
    uint64_t begin, end;
    bool initialized, writable;
    bool is_output;  // undefined values may not be left in it
    bool owned;      // from aclrtMalloc
};

class GlobalMemory {
public:
    explicit GlobalMemory(Session& session);
    ~GlobalMemory();

    // Between launches.
    void add(const Extent& extent);
    bool remove(uint64_t begin);
    const Extent* find(uint64_t address) const;
    const Extent* holding(const Access& access) const;
    const std::vector<Extent>& extents() const { return extents_; }
    void copy_taint(uint64_t to, uint64_t from, uint64_t bytes);
    void clear_taint(uint64_t address, uint64_t bytes);
    void report_undefined(const Extent& extent, uint64_t begin, uint64_t end);
    void check_outputs();
    void end_launch();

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
    struct Touch;
    struct Page;
    struct Region;
    struct Read;

    Region* region_at(uint64_t address) const;
    void open(Region& region);
    void index(Region& region, CoreState* core, Touch touch, uint64_t address, uint64_t bytes);
    void check(Region& region, Page& page, uint64_t base, CoreState& core, const Touch& touch, const uint8_t* data);
    void remember(Page& page, const Touch& touch, const CoreState* core);
    void stain(Region& region, Page& page, uint32_t begin, uint32_t end, const uint8_t* taint, uint8_t label,
               uint32_t call);

    Session& session_;
    std::vector<Extent> extents_;
    std::vector<std::unique_ptr<Region>> regions_;  // extents that overlap share one
    std::atomic<int64_t> touches_{0}, logged_{0};
};

}  // namespace tw
