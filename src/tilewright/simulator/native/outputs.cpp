// Undefined values on their way to the caller: in a kernel's outputs, or in what a program copies to the host.
#include <algorithm>

#include "global.h"

namespace tw {
namespace {

using Runs = std::vector<UndefinedRun>;

// As `B[2, 96]`, or as `byte 384 of B` if the shape is not known.
Text element_name(const Extent& extent, uint64_t address) {
    if (extent.shape.empty())
        return text("byte %llu of %s", (unsigned long long)(address - extent.begin), extent.name.c_str());
    std::string indices;
    uint64_t element = (address - extent.begin) / extent.element_bytes();
    for (size_t axis = extent.shape.size(); axis--; element /= extent.shape[axis])
        indices = (axis ? ", " : "") + std::to_string(element % extent.shape[axis]) + indices;
    return text("%s[%s]", extent.name.c_str(), indices.c_str());
}

// The first unbroken range of the runs, and how much there is in all.
Text range_name(const Extent& extent, const Runs& runs) {
    uint64_t end = runs[0].begin, total = 0;
    for (const UndefinedRun& run : runs) {
        if (run.begin == end) end = run.end;
        total += run.end - run.begin;
    }
    const uint64_t unit = extent.element_bytes(), length = end - runs[0].begin;
    Text range = element_name(extent, runs[0].begin);
    if (length > unit && extent.shape.empty())
        range = text("bytes %llu to %llu of %s", (unsigned long long)(runs[0].begin - extent.begin),
                     (unsigned long long)(end - 1 - extent.begin), extent.name.c_str());
    else if (length > unit) range = text("%s to %s", *range, *element_name(extent, end - 1));
    if (total == length) return range;
    return text("%s, and %llu more %s", *range, (unsigned long long)ceil_div(total - length, unit),
                extent.shape.empty() ? "bytes" : "elements");
}

Text cause_of(Session& session, const UndefinedRun& run) {
    if (run.taint == kPristine) return text("never written");
    const Call store = session.call(run.call);
    return text("stored by %s\n  at %s\n  %s", store.name, *session.where(store.site), *session.origin_of(run.taint));
}

void report_stored(Session& session, const Extent& extent, const UndefinedRun& run) {
    session.report(kUninitialized, text("%s, %s\n  Write those bytes first, or leave them out of what is stored.",
                                        *element_name(extent, run.begin), *cause_of(session, run)));
}

template <class Predicate>
void drop(Runs& runs, const Predicate& unwanted) {
    runs.erase(std::remove_if(runs.begin(), runs.end(), unwanted), runs.end());
}

void check_output(Session& session, const Extent& extent) {
    Runs runs = session.memory->undefined_in(extent.begin, extent.end);
    if (!extent.must_be_written) drop(runs, [](const UndefinedRun& run) { return run.taint == kPristine; });
    if (runs.empty()) return;
    if (session.options.lenient) {
        const uint64_t unit = extent.element_bytes();
        for (const UndefinedRun& run : runs) {
            const uint64_t begin = (run.begin - extent.begin) / unit * unit;
            poison(extent.begin + begin, round_up(run.end - extent.begin, unit) - begin);
        }
        return session.warn(text(
            "undefined values come back as NaN or all ones, where a card would give whatever its memory held: %s, %s",
            *range_name(extent, runs), *cause_of(session, runs[0])));
    }
    for (const UndefinedRun& run : runs) {
        if (run.taint != kPristine) return report_stored(session, extent, run);
    }
    session.report(kUninitialized,
                   text("the kernel never writes %s\n  On a card, a returned tensor starts with whatever its memory "
                        "held. Write every element, or take %s out of out_idx and pass it in.",
                        *range_name(extent, runs), extent.name.c_str()));
}

}  // namespace

void check_outputs(Session& session) {
    if (!session.options.looks_for(Check::Uninitialized)) return;
    for (const Extent& extent : session.memory->extents()) {
        if (extent.is_output && !session.stopped) check_output(session, extent);
    }
}

// A program's buffers have no declared shape, so the host may be copying padding that it will not use: bytes that were
// never written, or less than one repeat of garbage after real values, which whole-block stores cannot leave out.
// Those get a warning, and any other garbage is a finding.
void check_copy_to_host(Session& session, const Extent& source, uint64_t to, uint64_t from, uint64_t bytes) {
    if (!session.options.looks_for(Check::Uninitialized)) return;
    Runs runs = session.memory->undefined_in(from, from + bytes);
    // Stores through raw pointers are not tracked, and show only as bytes that have changed.
    const uint8_t fresh = source.zeroed ? 0 : kPoison;
    drop(runs,
         [&](const UndefinedRun& run) { return run.taint == kPristine && !holds_only(fresh, run.begin, run.end); });
    uint64_t garbage_begin = from, garbage_end = from;
    for (const UndefinedRun& run : runs) {
        if (run.begin != garbage_end) garbage_begin = run.begin;
        garbage_end = run.end;
        const bool is_tail = garbage_begin != from && garbage_end - garbage_begin < kRepeat;
        if (run.taint == kPristine) continue;
        if (!is_tail) return report_stored(session, source, run);
        poison(to + (run.begin - from), run.end - run.begin);
    }
    if (runs.empty()) return;
    session.warn(text("the host is given values that a card leaves undefined: %s, %s", *range_name(source, runs),
                      *cause_of(session, runs[0])));
}

}  // namespace tw
