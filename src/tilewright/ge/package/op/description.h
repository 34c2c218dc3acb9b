// What is particular to @op@: its tensors and sizes, and how each dtype's kernel is called.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "graph/custom_op.h"

namespace tilewright {

using Dims = std::vector<int64_t>;  // -1 where the graph does not know yet
using Shapes = std::vector<Dims>;

struct Library {
    void* call;
    bool fixed_sizes;  // built for one shape, so `call` lacks the sizes that the factory took
};

// Tensors are counted inputs first, then outputs, then workspaces.
struct Variant {
    const char* name;
    const char* dtype;  // for the factory; empty for its default
    std::vector<ge::DataType> types;
    std::vector<int> bits;
    void (*read_sizes)(const Shapes& inputs, Dims& sizes);
    Shapes (*shapes)(const Dims& sizes);
    void (*launch)(Library, uint8_t* const* tensors, const Dims& sizes, const gert::RuntimeAttrs*, void* stream);
};

inline void Require(bool holds, const std::string& problem) {
    if (!holds) throw std::runtime_error(problem);
}

template <class... Arguments>
void Invoke(Library library, Arguments... arguments) {
    reinterpret_cast<void (*)(Arguments...)>(library.call)(arguments...);
}

constexpr const char* kOp = "@op@";
constexpr const char* kChip = "@chip@";
constexpr const char* kFormat = "@format@";
constexpr const char* kPython = @python@;
constexpr const char* kFile = @file@;
constexpr const char* kFactory = @factory@;
constexpr size_t @counts@;
const std::vector<const char*> kTensors = @tensors@;
const std::vector<const char*> kSizes = @sizes@;

inline const std::vector<Variant>& Variants() {
    static const std::vector<Variant> variants = {
@variants@
    };
    return variants;
}

}  // namespace tilewright
