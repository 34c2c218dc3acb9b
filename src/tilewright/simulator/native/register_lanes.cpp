// The register API's calls that work across lanes, and those on masks.
#include <cmath>

#include "registers.h"

namespace tw::reg {
namespace {

using AscendC::ReduceType;
using AscendC::Reg::MaskPattern;

constexpr Types kShortIntegers = types(Type::I16, Type::U16), kLongs = types(Type::I64, Type::U64);

Source source_of(const Mask& mask) { return {mask.bytes, mask.tainted ? mask.taint : nullptr}; }

// A sum is a binary tree, with each addition rounded. An extreme is followed by the position of its first instance.
void reduce_floats(ReduceType how, Type type, const uint8_t* from, const uint8_t* active, uint32_t count, uint8_t* to,
                   uint32_t& position) {
    float values[kBytes / 2];
    widen(type, values, from, count);
    const float neutral = how == ReduceType::SUM ? 0 : how == ReduceType::MAX ? -INFINITY : INFINITY;
    for (uint32_t i = 0, size = size_of(type); i < count; ++i) values[i] = active[i * size] ? values[i] : neutral;
    for (uint32_t left = count / 2; how == ReduceType::SUM && left; left /= 2) {
        for (uint32_t i = 0; i < left; ++i) values[i] = values[2 * i] + values[2 * i + 1];
        for (uint32_t i = 0; type == Type::F16 && i < left; ++i) values[i] = half(values[i]);
    }
    for (uint32_t i = 1; how != ReduceType::SUM && i < count && values[position] == values[position]; ++i) {
        if (!(how == ReduceType::MAX ? values[i] <= values[position] : values[i] >= values[position])) position = i;
    }
    narrow(type, to, values + position, 1);
}

void reduce_integers(ReduceType how, Vector dst, Vector src, const uint8_t* from, const uint8_t* active, uint32_t count,
                     uint8_t* to, uint32_t& position) {
    const auto exact = [&](int64_t bits) { return src.type == Type::U64 ? __int128(uint64_t(bits)) : bits; };
    const __int128 beyond = __int128(1) << 64;
    __int128 result =
        how == ReduceType::SUM ? 0 : exact(clamp_integer(src.type, how == ReduceType::MAX ? -beyond : beyond));
    for (uint32_t i = 0; i < count; ++i) {
        if (!active[i * step_in(src)]) continue;
        const __int128 value = exact(load_integer(src.type, from, i));
        if (how == ReduceType::SUM) result += value;
        else if (how == ReduceType::MAX ? value > result : value < result) result = value, position = i;
    }
    store_integer(dst.type, to, 0, result);
}

void zip(Values (&results)[2], Source first, Source second, uint32_t bytes, uint32_t size, bool unzip) {
    const uint32_t count = bytes / size / 2, middle = bytes / 2;
    for (uint32_t which = 0; which < 2; ++which) {
        results[which].rearrange(first.taint || second.taint, [&](Plane plane) {
            uint8_t* to = results[which].in(plane);
            const uint8_t* sources[] = {first.in(plane), second.in(plane)};
            for (uint32_t from = 0; from < 2; ++from) {
                if (unzip) copy_lanes(to + from * middle, size, sources[from] + which * size, 2 * size, size, count);
                else copy_lanes(to + from * size, 2 * size, sources[from] + which * middle, size, size, count);
            }
        });
    }
}

Mask mask_of(Call call, uint32_t count, uint32_t step) {
    Work work(call);
    work.takes(Unit::Masks);
    Values bits;
    std::memset(bits.bytes, 0, kBytes);
    for (uint32_t at = 0; at < lesser(count * step, kBytes); at += step) bits.bytes[at] = 1;
    Mask mask;
    work.write(mask, bits);
    return mask;
}

}  // namespace

void reduce(Call call, Span span, ReduceType how, Vector dst, Vector src, const Mask& mask) {
    Work work(call);
    const Types integers = kShortIntegers | types(Type::I32, Type::U32) | (span == Span::Repeat ? kLongs : 0);
    require_type(work.core, "src", src.type, kFloats | (span == Span::Pair ? 0 : integers));
    const bool widens = how == ReduceType::SUM && types(src.type) & kShortIntegers;
    require_type(work.core, "dst", dst.type, types(!widens ? src.type : src.type == Type::I16 ? Type::I32 : Type::U32));
    work.takes(Unit::Reduce, 1 + widens);
    const Source source = work.read(src, &work.read(mask));
    const uint32_t size = size_of(src.type), step = step_in(src), wide = size_of(dst.type);
    const uint32_t count = span == Span::Pair ? 2 : span == Span::Block ? kBlock / size : lanes_in(src);
    const bool with_position = span == Span::Repeat && how != ReduceType::SUM;
    Values result;
    std::memset(result.bytes, 0, bytes_in(dst));
    for (uint32_t group = 0; work.computes() && group * count < lanes_in(src); ++group) {
        const uint8_t *from = source.bytes + group * count * size, *active = mask.bytes + group * count * step;
        uint8_t* to = result.bytes + group * wide;
        uint32_t position = 0;
        if (types(src.type) & kFloats) reduce_floats(how, src.type, from, active, count, to, position);
        else reduce_integers(how, dst, src, from, active, count, to, position);
        if (with_position) store_integer(dst.type, to, 1, position);
        for (uint32_t lane = group * count; (source.taint || mask.tainted) && lane < (group + 1) * count; ++lane) {
            const uint8_t own = mask.bytes[lane * step] ? worst(source.in(Plane::Taint) + lane * size, size) : 0;
            result.mark(group * wide, wide << with_position,
                        greater(own, source_of(mask).in(Plane::Taint)[lane * step]));
        }
    }
    work.write(dst, result);
}

void interleave(Call call, Vector dst0, Vector dst1, Vector src0, Vector src1, bool unzip) {
    Work work(call);
    if (dst0.at == dst1.at) refuse(work.core, "its two results need two registers");
    work.takes(Unit::Shuffle, 2);
    const Source first = work.read(src0), second = work.read(src1);
    Values results[2];
    if (work.computes()) zip(results, first, second, bytes_in(dst0), size_of(dst0.type), unzip);
    work.write(dst0, results[0]), work.write(dst1, results[1]);
}

void resize(Call call, Vector dst, Vector src, bool high) {
    Work work(call);
    require_type(work.core, "src", src.type, kIntegers), require_type(work.core, "dst", dst.type, kIntegers);
    work.takes(Unit::Shuffle);
    const Source source = work.read(src);
    const uint32_t to = size_of(dst.type), from = size_of(src.type), count = lesser(lanes_in(dst), lanes_in(src));
    const uint32_t skipped = high && dst.parts == src.parts ? count : 0;
    Values result;
    std::memset(result.bytes, 0, bytes_in(dst));
    for (uint32_t i = 0; work.computes() && i < count; ++i) {
        const uint32_t read = to > from ? skipped + i : i, written = to > from ? i : skipped + i;
        store_integer(dst.type, result.bytes, written, load_integer(src.type, source.bytes, read));
        result.mark(written * to, to, worst(source.in(Plane::Taint) + read * from, lesser(to, from)));
    }
    work.write(dst, result);
}

void permute(Call call, Vector dst, Vector src, Vector positions) {
    Work work(call);
    const uint32_t size = size_of(dst.type), count = lanes_in(dst);
    require_type(work.core, "the index", positions.type,
                 types(size == 1   ? Type::U8
                       : size == 2 ? Type::U16
                                   : Type::U32));
    require_range(work.core, "the size of an element", size, 1, 4);
    work.takes(Unit::Shuffle, 4);
    const Source source = work.read(src), chosen = work.read(positions);
    Values result;
    for (uint32_t i = 0; work.computes() && i < count; ++i) {
        const uint32_t at = load_integer(positions.type, chosen.bytes, i) % count * size;
        std::memcpy(result.bytes + i * size, source.bytes + at, size);
        result.mark(
            i * size, size,
            greater(worst(source.in(Plane::Taint) + at, size), worst(chosen.in(Plane::Taint) + i * size, size)));
    }
    work.write(dst, result);
}

void squeeze(Call call, Vector dst, Vector src, const Mask& mask, bool keeps_length) {
    Work work(call);
    const uint32_t size = size_of(dst.type);
    require_range(work.core, "the size of an element", size, 1, 4);
    work.takes(Unit::Shuffle, 5);
    const Source source = work.read(src, &work.read(mask));
    Values result;
    std::memset(result.bytes, 0, kBytes);
    uint32_t kept = 0;
    for (uint32_t at = 0; work.computes() && at < kBytes; at += size) {
        if (mask.tainted) result.mark(kept, kBytes - kept, mask.taint[at]);
        if (!mask.bytes[at]) continue;
        std::memcpy(result.bytes + kept, source.bytes + at, size);
        result.mark(kept, size, worst(source.in(Plane::Taint) + at, size));
        kept += size;
    }
    if (keeps_length) work.trace.squeezed = kept;
    work.write(dst, result);
}

void count_active(Call call, Vector dst, const Mask& mask) {
    Work work(call);
    require_type(work.core, "dst", dst.type, kIntegers & ~kLongs);
    work.takes(Unit::Shuffle, 4);
    work.read(mask);
    Values result;
    for (uint32_t at = 0, size = size_of(dst.type), count = 0; at < kBytes; count += mask.bytes[at], at += size) {
        store_integer(dst.type, result.bytes + at, 0, count);
        if (mask.tainted) result.mark(at + size, kBytes - at - size, mask.taint[at]);
    }
    work.write(dst, result);
}

void histogram(Call call, Vector dst, Vector src, const Mask& mask, int bin, bool cumulative) {
    Work work(call);
    require_type(work.core, "dst", dst.type, types(Type::U16)),
        require_type(work.core, "src", src.type, types(Type::U8));
    work.takes(Unit::Shuffle, 8);
    const Source source = work.read(src, &work.read(mask)), old = work.read(dst);
    Values result;
    if (!work.computes()) return work.write(dst, result);
    uint16_t counts[256] = {};
    for (uint32_t i = 0; i < kBytes; ++i) {
        counts[source.bytes[i]] += mask.bytes[i];
        result.mark(0, kBytes,
                    greater(mask.bytes[i] ? source.in(Plane::Taint)[i] : 0, source_of(mask).in(Plane::Taint)[i]));
    }
    for (uint32_t i = 1; cumulative && i < 256; ++i) counts[i] += counts[i - 1];
    for (uint32_t i = 0; i < 128; ++i)
        store_integer(dst.type, result.bytes, i, load_integer(dst.type, old.bytes, i) + counts[128 * bin + i]);
    result.inherit(old, kBytes);
    work.write(dst, result);
}

Mask create_mask(Call call, MaskPattern pattern, uint32_t step) {
    constexpr uint32_t counts[] = {kBytes, 1, 2, 3, 4, 8, 16, 32, 64, 128};
    switch (pattern) {
        case MaskPattern::M3: return mask_of(call, kBytes, 3 * step);
        case MaskPattern::M4: return mask_of(call, kBytes, 4 * step);
        case MaskPattern::H: return mask_of(call, kBytes / step / 2, step);
        case MaskPattern::Q: return mask_of(call, kBytes / step / 4, step);
        case MaskPattern::ALLF: return mask_of(call, 0, step);
        default: return mask_of(call, counts[int(pattern)], step);
    }
}

Mask leading_mask(Call call, uint32_t count, uint32_t step) { return mask_of(call, count, step); }

void spread_bits(Call call, Mask& dst, Vector src, uint32_t offset, uint32_t step) {
    Work work(call);
    if (step != 2 && step != 4) refuse(work.core, "it makes masks for elements of 16 or 32 bits");
    work.takes(Unit::Shuffle, src.at ? 4 : 1);
    const Source source = src.at ? work.read_leading(src, offset + kBytes / 8 / step)
                                 : Source{reinterpret_cast<const uint8_t*>(work.core.mask)};
    Values bits;
    for (uint32_t at = 0; at < kBytes; ++at) {
        const uint32_t bit = 8 * offset + at / step;
        bits.bytes[at] = !source.bytes || source.bytes[bit / 8] >> bit % 8 & 1;
        bits.mark(at, 1, source.in(Plane::Taint)[bit / 8]);
    }
    work.write(dst, bits);
}

// A bit that settles the result by itself, such as a 0 in an And, makes up for an undefined one beside it.
void combine_masks(Call call, Logic how, Mask& dst, const Mask& a, const Mask& b, const Mask* mask) {
    Work work(call);
    const Source x = source_of(work.read(a)), y = source_of(work.read(b));
    const Source governing = mask ? source_of(work.read(*mask)) : Source{};
    const auto truth = [=](bool p, bool q, bool active) {
        switch (how) {
            case Logic::And: return active && p && q;
            case Logic::Or: return active && (p || q);
            case Logic::Xor: return active && p != q;
            case Logic::Not: return active && (!p || !work.computes());
            case Logic::Move: return active && p;
            default: return active ? p : q;
        }
    };
    uint8_t table = 0;
    for (int row = 0; row < 8; ++row) table |= truth(row & 1, row & 2, row & 4) << row;
    const auto row_of = [&](uint32_t at) { return x.bytes[at] | y.bytes[at] << 1 | (mask ? mask->bytes[at] : 1) << 2; };
    Values bits;
    for (uint32_t at = 0; at < kBytes; ++at) bits.bytes[at] = table >> row_of(at) & 1;
    for (uint32_t at = 0; (x.taint || y.taint || governing.taint) && at < kBytes; ++at) {
        const uint8_t labels[] = {x.in(Plane::Taint)[at], y.in(Plane::Taint)[at], governing.in(Plane::Taint)[at]};
        const int unknown = (labels[0] ? 1 : 0) + (labels[1] ? 2 : 0) + (labels[2] ? 4 : 0);
        for (int flips = unknown; flips; flips = (flips - 1) & unknown) {
            if ((table >> (row_of(at) ^ flips) & 1) != bits.bytes[at]) bits.mark(at, 1, worst(labels, 3));
        }
    }
    work.write(dst, bits);
}

void interleave_masks(Call call, Mask& dst0, Mask& dst1, const Mask& src0, const Mask& src1, uint32_t step,
                      bool unzip) {
    Work work(call);
    work.takes(Unit::Shuffle);
    Values results[2];
    zip(results, source_of(work.read(src0)), source_of(work.read(src1)), kBytes, step, unzip);
    work.write(dst0, results[0]), work.write(dst1, results[1]);
}

void resize_mask(Call call, Mask& dst, const Mask& src, bool packs, bool high) {
    Work work(call);
    work.takes(Unit::Shuffle);
    const Source source = source_of(work.read(src));
    const uint32_t start = high ? kBytes / 2 : 0;
    Values bits;
    bits.rearrange(source.taint, [&](Plane plane) {
        uint8_t* to = static_cast<uint8_t*>(std::memset(bits.in(plane), 0, kBytes));
        if (packs) copy_lanes(to + start, 1, source.in(plane), 2, 1, kBytes / 2);
        else copy_lanes(to, 2, source.in(plane) + start, 1, 1, kBytes / 2);
    });
    work.write(dst, bits);
}

}  // namespace tw::reg
