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
using Context = gert::EagerOpExecutionContext;

struct Library {
    void* launch;
    void* workspace_size;
    bool fixed_sizes;  // built for one shape, so its functions lack the sizes that the factory took
};

// Tensors are counted inputs first, then outputs, then workspaces.
struct Variant {
    const char* name;
    const char* dtype;  // for the factory; empty for its default
    std::vector<ge::DataType> types;
    std::vector<int> bits;
    void (*read_sizes)(const Shapes& inputs, Dims& sizes);
    Shapes (*shapes)(const Dims& sizes);
    void (*launch)(Library, uint8_t* const* tensors, const Dims& sizes, Context*);
};

inline void Require(bool holds, const std::string& problem) {
    if (!holds) throw std::runtime_error(problem);
}

inline std::string Meaning(int status) {
    switch (status) {
@errors@
        default: return "ACL gave error " + std::to_string(status);
    }
}

// Only a kernel whose workspace depends on its scalars reads those, so they come last.
template <class... Sizes>
size_t WorkspaceSize(Library library, Sizes... sizes_and_scalars) {
    return reinterpret_cast<size_t (*)(Sizes...)>(library.workspace_size)(sizes_and_scalars...);
}

// For a static graph this runs once, when the model is loaded, and the launch is replayed from then on. Graph Engine
// therefore has to own the workspace.
template <class... Arguments>
void Launch(Library library, Context* context, size_t workspace_bytes, Arguments... arguments) {
    void* workspace = workspace_bytes ? context->MallocWorkSpace(workspace_bytes) : nullptr;
    Require(workspace || !workspace_bytes, "there is no memory for the workspace");
    const auto launch = reinterpret_cast<int (*)(Arguments..., void*, void*)>(library.launch);
    const int status = launch(arguments..., workspace, context->GetStream());
    Require(status == 0, "the kernel for @chip@ was not launched: " + Meaning(status));
}

constexpr const char* kOp = "@op@";
constexpr const char* kChip = "@chip@";
constexpr const char* kIdentity = "@identity@";  // changes with the kernel and the chip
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
