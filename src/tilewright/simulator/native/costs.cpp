// What each instruction costs its pipe, apart from any traffic to global memory.
#include <algorithm>
#include <cstdlib>

#include "timing.h"

namespace tw {
namespace {

// The pattern of banks repeats after this many repeats, whatever the strides.
constexpr uint32_t kRepeatsSampled = 16;
constexpr int kMostGroups = 64;

double bytes_written(const Record& record) {
    uint64_t bytes = 0;
    for (const Access& access : record.accesses) {
        if (!access.writes) break;
        bytes += access.bytes * access.count;
    }
    return bytes;
}

bool is_named(const Record& record, const char* name) { return !std::strcmp(record.call.name, name); }

// The distinct blocks of UB that one repeat reads, or writes.
struct Blocks {
    uint32_t numbers[8 * Record::kOperands];
    int count = 0;

    Blocks(const Record& record, bool writes, uint32_t repeat) {
        for (int i = 0; i < record.operand_count; ++i) {
            const VectorOperand& operand = record.operands[i];
            for (uint32_t block = 0; operand.writes == writes && block < operand.blocks; ++block) {
                const uint32_t number = (operand.address + repeat * operand.repeat + block * operand.block) / kBlock;
                if (std::find(numbers, numbers + count, number) == numbers + count) numbers[count++] = number;
            }
        }
    }
    int most_in_a_group(uint32_t groups) const {
        int in_group[kMostGroups] = {}, most = 1;
        for (int i = 0; i < count; ++i) most = greater(most, ++in_group[numbers[i] % groups]);
        return most;
    }
    bool shares_a_bank(const Blocks& other, uint32_t groups, uint32_t rows) const {
        for (int i = 0; i < count; ++i) {
            for (int j = 0; j < other.count; ++j) {
                const uint32_t a = numbers[i], b = other.numbers[j];
                if (a % groups == b % groups && a / groups / rows == b / groups / rows) return true;
            }
        }
        return false;
    }
};

}  // namespace

Constants::Constants(const std::string& settings) {
    const std::string words = " " + settings;
#define TW_READ(name)                                                   \
    if (const size_t at = words.rfind(" " #name "="); at != words.npos) \
        name = std::atof(&words[at + sizeof(#name) + 1]);
    TW_CONSTANTS(TW_READ)
#undef TW_READ
}

// The factor by which bank conflicts lengthen a repeat. A write that conflicts with a read is delayed by one repeat if
// that avoids the conflict.
float Costs::conflicts(const Record& record) {
    if (!record.operand_count) return 1;
    const uint32_t repeats = lesser(greater(record.m, 1), kRepeatsSampled);
    uint64_t hash = repeats;
    for (const VectorOperand& operand : record.operands)
        hash = (hash + operand.address + (uint64_t(operand.repeat + operand.blocks) << 20)) * 0x9e3779b97f4a7c15;
    Known& known = known_[(hash >> 40) % known_.size()];
    if (known.repeats == repeats && !std::memcmp(known.operands, record.operands, sizeof known.operands))
        return known.factor;

    const uint32_t groups = lesser<uint32_t>(constants_.ub_bank_groups, kMostGroups);
    const uint32_t rows = constants_.ub_bank_bytes / kBlock;
    double cycles = 0;
    for (uint32_t repeat = 0; repeat < repeats; ++repeat) {
        const Blocks reads(record, false, repeat), writes(record, true, repeat), next(record, false, repeat + 1);
        if (const uint32_t ports = constants_.ub_shared_ports) {
            const int reading = reads.most_in_a_group(groups), writing = writes.most_in_a_group(groups);
            cycles += greater(ceil_div(reading + writing, ports), writing);
            continue;
        }
        const bool meet = writes.shares_a_bank(reads, groups, rows) && writes.shares_a_bank(next, groups, rows);
        cycles += std::max<double>({1 + meet * constants_.read_write_conflict, 1. * reads.most_in_a_group(groups),
                                    1. * writes.most_in_a_group(groups)});
    }
    std::memcpy(known.operands, record.operands, sizeof known.operands);
    known.repeats = repeats;
    return known.factor = cycles / repeats;
}

double Costs::repeat_cycles(const Record& record) const {
    const uint32_t lanes = 2048 / bits_of(record.type);
    switch (record.kind) {
        case Kind::Reduce: {
            const bool in_one_cycle = record.n == 2 || (record.type == Type::F32 && record.n == 8);
            return in_one_cycle ? 1 : constants_.reduce_cycles;
        }
        case Kind::Gather: return lanes / constants_.gather_elements;
        case Kind::Sort: return record.n / constants_.sort_elements;
        case Kind::Permute:
            if (is_named(record, "GatherMask")) return constants_.gather_mask_cycles;
            if (is_named(record, "Gatherb")) return constants_.gather_block_cycles;
            return greater(bytes_written(record) / kRepeat / greater(record.m, 1), 1);
        case Kind::Elementwise: break;
        default: return ceil_div(record.n, kRepeat);
    }
    switch (record.op) {
        case VectorOp::Exp:
        case VectorOp::Ln:
        case VectorOp::Sqrt:
        case VectorOp::Div: return lanes / constants_.slow_elements + record.extra_steps;
        case VectorOp::MulAddDst: return constants_.multiply_add_cycles;
        default: return 1;
    }
}

void Costs::price_vector(const Record& record, Step& step) {
    if (record.kind == Kind::VectorFunction) {
        step.cycles = record.m + constants_.vector_gap, step.latency = constants_.vector_latency;
        vector_operations += 64.0 * record.n;
        return;
    }
    const double alone = repeat_cycles(record), factor = conflicts(record);
    // Division was measured at twice its time when its sources collide; other slow instructions hide their conflicts.
    const bool divides = record.kind == Kind::Elementwise && record.op == VectorOp::Div && !constants_.ub_shared_ports;
    const double each = divides ? alone * factor : greater(alone, factor);
    step.cycles = record.m * each + constants_.vector_gap;
    step.lost = constants_.ub_shared_ports && factor <= 2 ? 0 : record.m * (each - alone);  // no layout avoids 2
    step.latency = constants_.vector_latency;
    if (record.kind == Kind::Elementwise || record.kind == Kind::Reduce)
        vector_operations += double(record.m) * (2048 / bits_of(record.type));
}

void Costs::price_mmad(const Core& core, Step& step) {
    const Record& record = core.record;
    const uint32_t depth = 256 / bits_of(record.type);
    double each = record.type == Type::F32 && !core.hf32 ? constants_.mmad_fp32_cycles : 1;
    if (record.type == Type::I8 && is_named(record, "MmadWithSparse")) each /= 2;
    const double products = double(record.m) * record.n * record.k;
    cube_operations += 2 * products;
    cube_cycles += products / (256 * depth) * each;
    step.cycles = ceil_div(record.m, 16) * ceil_div(record.n, 16) * ceil_div(record.k, depth) * each;
    step.cycles += constants_.mmad_gap;
    step.latency = constants_.mmad_latency;
}

void Costs::price(const Core& core, Step& step, bool misaligned) {
    const Record& record = core.record;
    if (record.pipe == PIPE_V) return price_vector(record, step);
    if (record.kind == Kind::Mmad) return price_mmad(core, step);
    if (record.kind == Kind::Fixpipe) {
        step.cycles = double(record.m) * round_up(record.n, 16) * record.k / constants_.fixpipe_elements;
        step.latency = constants_.fixpipe_latency;
        if (step.action != Action::Transfer) {
            const auto apart = [&](const Access& access) {
                return access.writes && access.owner != record.accesses[0].owner;
            };
            const int ways = 1 + std::any_of(record.accesses.begin(), record.accesses.end(), apart);
            step.cycles = greater(step.cycles, bytes_written(record) / (constants_.fixpipe_rate * ways));
        }
        if (!misaligned) return;
        step.lost = greater(bytes_written(record) / constants_.misaligned_fixpipe_rate - step.cycles, 0);
        step.cycles += step.lost;
        return;
    }
    const Space to = record.accesses.empty() ? Space::GM : record.accesses[0].space;
    if (step.action == Action::Transfer || to == Space::GM) {
        step.cycles = constants_.copy_gap;
        return;
    }
    if (to == Space::L1 && record.pipe == PIPE_MTE3) {
        step.cycles = bytes_written(record) / constants_.ub_to_l1_rate + constants_.copy_gap;
        step.latency = constants_.load_2d_latency;
        return;
    }
    const bool to_table = to == Space::BIAS || to == Space::FIXBUF;
    const double rate = to_table ? constants_.table_rate : to == Space::L0B ? constants_.l0b_rate : constants_.l0a_rate;
    const double bytes = bytes_written(record);
    step.cycles = bytes / rate + constants_.load_gap;
    step.l1_reading = record.kind == Kind::Fill ? 0 : bytes / constants_.l0a_rate;
    step.latency = record.kind == Kind::Load3D ? constants_.load_3d_latency : constants_.load_2d_latency;
}

}  // namespace tw
