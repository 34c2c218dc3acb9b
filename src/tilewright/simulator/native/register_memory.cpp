// The register API's loads and stores.
#include <algorithm>

#include "registers.h"

namespace tw::reg {
namespace {

using AscendC::Reg::LoadDist;
using AscendC::Reg::MaskDist;
using AscendC::Reg::StoreDist;

constexpr uint32_t kBlocks = kBytes / kBlock, kBankGroups = 8;

// A step's way to UB.
class Port {
public:
    Port(Work& work, const Register* held_in) : work_(work), core_(work.core), held_in_(held_in) {}

    uint64_t address_of(const void* pointer, uint32_t alignment) const {
        const uint64_t address = offset_in_ub(pointer);
        if (address >> 32) fail(core_, kOutOfBounds, text("its pointer is not one into UB"));
        require_place(core_, "its access", {address, 0, Space::UB}, Space::UB, alignment);
        return address;
    }

    // With `by_use`, bytes count as read only if their lanes are used, so the rest may lie beyond UB.
    Source read(uint64_t address, uint32_t bytes, bool by_use = false) {
        note(address, bytes, false, by_use);
        if (!work_.computes()) return {};
        const uint8_t* data = core_.data({address, 0, Space::UB});
        if (!is_suspect(address, bytes)) return {data};
        const uint8_t* taint = core_.at(Plane::Taint, {address, 0, Space::UB});
        const auto* fresh = static_cast<const uint8_t*>(std::memchr(taint, kPristine, bytes));
        if (!fresh) return {data, worst(taint, bytes) ? taint : nullptr};
        const uint8_t label = core_.session().taint_for({work_.call, Space::UB, address + (fresh - taint)});
        std::replace_copy(taint, taint + bytes, labelled_, kPristine, label);
        return {data, labelled_};
    }

    void write(uint64_t address, uint32_t bytes, Source source, uint32_t offset) {
        note(address, bytes, true, false);
        if (!work_.computes()) return;
        std::memcpy(core_.data({address, 0, Space::UB}), source.bytes + offset, bytes);
        if (!checking(core_) || !(source.taint || is_suspect(address, bytes))) return;
        uint8_t* plane = core_.at(Plane::Taint, {0, 0, Space::UB});
        std::memcpy(plane + address, source.in(Plane::Taint) + offset, bytes);
        for (uint64_t part = address / kRepeat; part * kRepeat < address + bytes; ++part)
            core_.suspect[int(Space::UB)][part] = worst(plane + part * kRepeat, kRepeat) != 0;
    }

    // Stores the active ones of `count` elements that lie side by side from `offset` on. Their bits are `step` apart.
    void write_active(uint64_t address, Source source, uint32_t offset, uint32_t size, uint32_t count, const Mask& mask,
                      uint32_t first_bit, uint32_t step) {
        require_known(mask, first_bit, step, count);
        if (mask.full & step) return write(address, count * size, source, offset);
        const uint8_t* active = mask.bytes + first_bit;
        for (uint32_t first = 0, end; first < count; first = end + 1) {
            for (end = first; end < count && active[end * step];) ++end;
            if (end > first) write(address + first * size, (end - first) * size, source, offset + first * size);
        }
    }

    void require_known(const Mask& mask, uint32_t first, uint32_t step, uint32_t count) const {
        for (uint32_t i = 0; mask.tainted && i < count; ++i) require_known(mask.taint[first + i * step], "its mask");
    }
    void require_known(uint8_t label, const char* what) const {
        if (label && core_.options.looks_for(Check::Uninitialized))
            fail(core_, kUninitialized, text("%s %s", what, *core_.session().origin_of(label)));
    }

private:
    void note(uint64_t address, uint32_t bytes, bool writes, bool by_use) {
        const uint64_t capacity = core_.capacities[int(Space::UB)];
        const bool may_be_unused = by_use && address + bytes <= capacity + kHiddenBytes;
        if (!may_be_unused) check_bounds(core_, {address, bytes, 1, 0, capacity, Space::UB, writes, false});
        work_.trace.touches.push_back({work_.call, work_.number, uint32_t(address), bytes, held_in_, writes, by_use});
    }

    bool is_suspect(uint64_t address, uint32_t bytes) const {
        if (!checking(core_)) return false;
        const std::vector<uint8_t>& suspect = core_.suspect[int(Space::UB)];
        const uint64_t first = address / kRepeat, end = ceil_div(address + bytes, kRepeat);
        return end > suspect.size() || std::memchr(&suspect[first], 1, end - first);
    }

    Work& work_;
    CoreState& core_;
    const Register* held_in_;
    uint8_t labelled_[kMostBytes];
};

// A load takes `bytes` of UB, as elements of `size` that are `from_step` apart. Each goes `copies` times into a cell of
// `to_step` bytes, and the rest of the cell is 0.
struct Spread {
    uint32_t bytes, size, from_step, to_step, copies;
};
Spread spread_of(LoadDist how) {
    const auto size_from = [=](LoadDist first) { return 1u << (int(how) - int(first)); };
    if (how <= LoadDist::DIST_BRC_B32) {
        const uint32_t size = size_from(LoadDist::DIST_BRC_B8);
        return {size, size, 0, size, 1};
    }
    if (how <= LoadDist::DIST_US_B16) {
        const uint32_t size = size_from(LoadDist::DIST_US_B8);
        return {kBytes / 2, size, size, 2 * size, 2};
    }
    if (how <= LoadDist::DIST_DS_B16 || how >= LoadDist::DIST_DINTLV_B8) {
        const uint32_t size = size_from(how <= LoadDist::DIST_DS_B16 ? LoadDist::DIST_DS_B8 : LoadDist::DIST_DINTLV_B8);
        return {2 * kBytes, size, 2 * size, size, 1};
    }
    if (how <= LoadDist::DIST_UNPACK_B32) {
        const uint32_t size = size_from(LoadDist::DIST_UNPACK_B8);
        return {kBytes / 2, size, size, 2 * size, 1};
    }
    if (how == LoadDist::DIST_UNPACK4_B8) return {kBytes / 4, 1, 1, 4, 1};
    const uint32_t size = 2 * size_from(LoadDist::DIST_E2B_B16);
    return {kBlocks * size, size, size, kBlock, uint32_t(kBlock) / size};
}

void fill(Work& work, Vector dst, Source source) {
    Values result;
    if (work.computes()) std::memcpy(result.bytes, source.bytes, bytes_in(dst)), result.inherit(source, bytes_in(dst));
    work.write(dst, result);
}

// Blocks in one group of banks take turns.
uint32_t turns_for(const uint64_t (&addresses)[kBlocks]) {
    uint32_t in_group[kBankGroups] = {}, most = 1;
    for (const uint64_t* at = addresses; at != addresses + kBlocks; ++at) {
        if (std::find(addresses, at, *at) == at) most = greater(most, ++in_group[*at / kBlock % kBankGroups]);
    }
    return most;
}

void require_positions(Core& core, Vector data, Vector positions) {
    const uint32_t size = size_of(data.type);
    require_type(core, "the index", positions.type,
                 size <= 2   ? types(Type::U16)
                 : size == 4 ? types(Type::U32)
                             : types(Type::U32, Type::U64));
}

// Calls `visit(lane, address)` for each active lane of a gather or a scatter.
template <class Visit>
void each_position(Work& work, Port& port, const void* base, uint32_t size, Vector data, Vector positions,
                   const Mask& mask, const Visit& visit) {
    require_positions(work.core, data, positions);
    const uint64_t start = port.address_of(base, kBlock);
    const uint32_t count = lesser(lanes_in(data), lanes_in(positions)), step = greater(step_in(data), 2),
                   width = size_of(positions.type);
    const Source chosen = work.read(positions, width == step ? &mask : nullptr);
    port.require_known(mask, 0, step, count);
    for (uint32_t lane = 0; work.computes() && lane < count; ++lane) {
        if (!mask.bytes[lane * step]) continue;
        port.require_known(worst(chosen.in(Plane::Taint) + lane * width, width), "its index");
        visit(lane, start + lesser<uint64_t>(load_integer(positions.type, chosen.bytes, lane), UINT32_MAX) * size);
    }
}

void write_stream(Work& work, Port& port, uint64_t address, Source source, uint32_t bytes, Stream& stream) {
    auto& open = work.trace.open_streams;
    const auto found = std::find_if(open.begin(), open.end(), [&](const auto& each) { return each.first == &stream; });
    if (found != open.end()) {
        if (address != stream.next)
            refuse(work.core, "it does not go on where the last store ended; finish that with StoreUnAlignPost");
        open.erase(found);
    }
    if (bytes) port.write(address, bytes, source, 0);
    stream.next = address + bytes;
    if (stream.next % kBlock) open.push_back({&stream, work.call});
}

}  // namespace

void load(Call call, Vector dst, Vector second, const void* from, LoadDist how) {
    Work work(call);
    Port port(work, dst.at);
    if (bool(second.at) != (how >= LoadDist::DIST_DINTLV_B8))
        refuse(work.core, "the DINTLV modes, and only they, fill two registers");
    if (how == LoadDist::DIST_NORM) {
        work.takes(Unit::Load, dst.parts);
        return fill(work, dst, port.read(port.address_of(from, kBlock), bytes_in(dst), true));
    }
    if (dst.parts > 1) refuse(work.core, "a pair of registers has only the mode DIST_NORM");
    const bool block = how == LoadDist::DIST_BLK;
    const Spread spread = block ? Spread{kBlock, 8, 8, 8, 1} : spread_of(how);
    work.takes(Unit::Load, ceil_div(spread.bytes, kBytes));
    const Source source = port.read(port.address_of(from, lesser<uint32_t>(spread.bytes, kBlock)), spread.bytes,
                                    spread.from_step && !block);
    for (uint32_t which = 0; which <= bool(second.at); ++which) {
        Values result;
        const auto move = [&](Plane plane) {
            uint8_t* to = static_cast<uint8_t*>(std::memset(result.in(plane), 0, kBytes));
            const uint8_t* first = source.in(plane) + which * spread.size;
            for (uint32_t at = 0; block && at < kBytes; at += kBlock) std::memcpy(to + at, first, kBlock);
            for (uint32_t copy = 0; !block && copy < spread.copies; ++copy)
                copy_lanes(to + copy * spread.size, spread.to_step, first, spread.from_step, spread.size,
                           kBytes / spread.to_step);
        };
        if (work.computes()) result.rearrange(source.taint, move);
        work.write(which ? second : dst, result);
    }
}

void store(Call call, void* to, Vector src, Vector second, const Mask& mask, StoreDist how) {
    Work work(call);
    Port port(work, src.at);
    if (bool(second.at) != (how >= StoreDist::DIST_INTLV_B8))
        refuse(work.core, "the INTLV modes, and only they, store two registers");
    if (src.parts > 1 && how != StoreDist::DIST_NORM)
        refuse(work.core, "a pair of registers has only the mode DIST_NORM");
    work.takes(Unit::Store, src.parts + bool(second.at));
    work.read(mask);
    const auto size_from = [=](StoreDist first) { return 1u << (int(how) - int(first)); };
    if (how >= StoreDist::DIST_FIRST_ELEMENT_B8 && how <= StoreDist::DIST_FIRST_ELEMENT_B32) {
        const uint32_t size = size_from(StoreDist::DIST_FIRST_ELEMENT_B8);
        return port.write(port.address_of(to, size), size, work.read_leading(src, size), 0);
    }
    const uint64_t address = port.address_of(to, kBlock);
    if (how <= StoreDist::DIST_NORM_B32) {
        const uint32_t size = how == StoreDist::DIST_NORM ? size_of(src.type) : size_from(StoreDist::DIST_NORM_B8);
        const Source source = work.read_leading(src, round_up(mask.extent, size / src.parts));
        return port.write_active(address, source, 0, size, bytes_in(src) / size, mask, 0, size / src.parts);
    }
    Values packed;
    const auto result = [&] { return Source{packed.bytes, packed.tainted ? packed.taint : nullptr}; };
    if (second.at) {
        const uint32_t size = size_from(StoreDist::DIST_INTLV_B8);
        const Source sources[] = {work.read(src), work.read(second)};
        const auto move = [&](Plane plane) {
            for (int i = 0; i < 2; ++i)
                copy_lanes(packed.in(plane) + i * size, 2 * size, sources[i].in(plane), size, size, kBytes / size);
        };
        if (work.computes()) packed.rearrange(sources[0].taint || sources[1].taint, move);
        return port.write(address, 2 * kBytes, result(), 0);
    }
    const bool quarters = how == StoreDist::DIST_PACK4_B32;
    const uint32_t size = quarters ? 1 : size_from(StoreDist::DIST_PACK_B16), step = quarters ? 4 : 2 * size;
    const Source source = work.read_leading(src, round_up(mask.extent, step));
    const auto move = [&](Plane plane) {
        copy_lanes(packed.in(plane), size, source.in(plane), step, size, kBytes / step);
    };
    if (work.computes()) packed.rearrange(source.taint, move);
    port.write_active(address, result(), 0, size, kBytes / step, mask, 0, step);
}

void load_blocks(Call call, Vector dst, const void* from, uint32_t stride, Vector offsets, const Mask& mask) {
    Work work(call);
    Port port(work, dst.at);
    if (offsets.at) require_type(work.core, "the index", offsets.type, types(Type::U32));
    const uint64_t start = port.address_of(from, kBlock);
    const Source chosen = work.read_leading(offsets, 4 * kBlocks);
    port.require_known(work.read(mask), 0, 1, kBytes);
    uint64_t addresses[kBlocks];
    Values result;
    std::memset(result.bytes, 0, kBytes);
    for (uint32_t block = 0; block < kBlocks; ++block) {
        addresses[block] = start + (chosen.bytes ? tw::load<uint32_t>(chosen.bytes + 4 * block)
                                                 : block * kBlock * (offsets.at ? 1 : stride));
        if (!worst(mask.bytes + block * kBlock, kBlock) || (offsets.at && !work.computes())) continue;
        port.require_known(worst(chosen.in(Plane::Taint) + 4 * block, 4), "its index");
        require_place(work.core, "a block", {addresses[block], 0, Space::UB}, Space::UB, kBlock);
        const Source source = port.read(addresses[block], kBlock);
        if (work.computes()) std::memcpy(result.bytes + block * kBlock, source.bytes, kBlock);
        for (uint32_t i = 0; source.taint && i < kBlock; ++i) result.mark(block * kBlock + i, 1, source.taint[i]);
    }
    work.takes(Unit::Load, 1 + turns_for(addresses));
    work.write(dst, result);
}

void store_blocks(Call call, void* to, Vector src, uint32_t stride, const Mask& mask) {
    Work work(call);
    Port port(work, src.at);
    const uint32_t size = size_of(src.type);
    require_range(work.core, "the size of an element", size, 1, 4);
    const uint64_t start = port.address_of(to, kBlock);
    const Source source = work.read(src, &work.read(mask));
    uint64_t addresses[kBlocks];
    for (uint32_t block = 0; block < kBlocks; ++block) {
        addresses[block] = start + block * kBlock * stride;
        port.write_active(addresses[block], source, block * kBlock, size, kBlock / size, mask, block * kBlock, size);
    }
    work.takes(Unit::Store, 1 + turns_for(addresses));
}

void start_loads(Call call, Stream& stream, const void* from) {
    Work work(call);
    work.takes(Unit::Load);
    stream.next = Port(work, nullptr).address_of(from, 1);
}

void load_unaligned(Call call, Vector dst, Stream& stream, const void* from, uint64_t advance) {
    Work work(call);
    Port port(work, dst.at);
    work.takes(Unit::Load, dst.parts);
    const uint64_t address = port.address_of(from, size_of(dst.type));
    if (address % kBlock && address / kBlock != stream.next / kBlock)
        refuse(work.core, "it does not go on where the last load ended; start afresh with LoadUnAlignPre");
    stream.next = address + advance;
    fill(work, dst, port.read(address, bytes_in(dst), true));
}

void store_unaligned(Call call, void* to, Vector src, Stream& stream, uint64_t bytes) {
    Work work(call);
    Port port(work, src.at);
    work.takes(Unit::Store, src.parts);
    require_range(work.core, "the count", bytes / size_of(src.type), 0, lanes_in(src));
    write_stream(work, port, port.address_of(to, size_of(src.type)), work.read_leading(src, bytes / src.parts), bytes,
                 stream);
}

void store_squeezed(Call call, void* to, Vector src, Stream& stream, bool advances) {
    uint64_t& offset = self().squeezed_bytes;
    store_unaligned(call, static_cast<uint8_t*>(to) + offset, src, stream, trace().squeezed);
    if (advances) offset += trace().squeezed;
}

void finish_stores(Call call, Stream& stream) {
    Work work(call);
    work.takes(Unit::Store);
    auto& open = work.trace.open_streams;
    open.erase(std::remove_if(open.begin(), open.end(), [&](const auto& each) { return each.first == &stream; }),
               open.end());
}

void gather(Call call, Vector dst, const void* from, Type type, Vector positions, const Mask& mask) {
    Work work(call);
    Port port(work, dst.at);
    const uint32_t size = size_of(type), wide = size_of(dst.type);
    if (wide != greater(size, 2)) refuse(work.core, "it cannot gather %s into %s", name_of(type), name_of(dst.type));
    work.takes(Unit::Load, 2 * greater(size / 4, 1));
    Values result;
    std::memset(result.bytes, 0, bytes_in(dst));
    each_position(work, port, from, size, dst, positions, work.read(mask), [&](uint32_t lane, uint64_t address) {
        const Source source = port.read(address, size);
        std::memcpy(result.bytes + lane * wide, source.bytes, size);
        result.mark(lane * wide, wide, worst(source.in(Plane::Taint), size));
    });
    work.write(dst, result);
}

void scatter(Call call, void* to, Vector src, Vector positions, const Mask& mask) {
    Work work(call);
    Port port(work, src.at);
    const uint32_t size = size_of(src.type);
    work.takes(Unit::Store, 2 * greater(size / 4, 1));
    const Source source = work.read(src, &work.read(mask));
    each_position(work, port, to, size, src, positions, mask,
                  [&](uint32_t lane, uint64_t address) { port.write(address, size, source, lane * greater(size, 2)); });
}

void load_mask(Call call, Mask& dst, const void* from, MaskDist how) {
    Work work(call);
    Port port(work, &dst);
    work.takes(Unit::Load);
    const uint32_t count = how == MaskDist::DIST_US ? kBytes / 2 : how == MaskDist::DIST_DS ? 2 * kBytes : kBytes;
    const Source source = port.read(port.address_of(from, lesser<uint32_t>(count / 8, kBlock)), count / 8);
    Values bits;
    for (uint32_t at = 0; at < kBytes; ++at) {
        const uint32_t bit = at * count / kBytes;
        bits.bytes[at] = !source.bytes || source.bytes[bit / 8] >> bit % 8 & 1;
        bits.mark(at, 1, source.in(Plane::Taint)[bit / 8]);
    }
    work.write(dst, bits);
}

void store_mask(Call call, void* to, const Mask& src, uint32_t step, Stream* stream) {
    Work work(call);
    Port port(work, &work.read(src));
    work.takes(Unit::Store);
    const uint32_t bytes = kBytes / 8 / step;
    Values packed;
    std::memset(packed.bytes, 0, bytes);
    for (uint32_t bit = 0; bit < 8 * bytes; ++bit) {
        packed.bytes[bit / 8] |= src.bytes[bit * step] << bit % 8;
        if (src.tainted) packed.mark(bit / 8, 1, src.taint[bit * step]);
    }
    const Source source = {packed.bytes, packed.tainted ? packed.taint : nullptr};
    if (stream) write_stream(work, port, port.address_of(to, bytes), source, bytes, *stream);
    else port.write(port.address_of(to, bytes), bytes, source, 0);
}

}  // namespace tw::reg
