// Each dtype has one library for all sizes, which is loaded on first use.
#pragma once

#include "kernel_op.h"
#include "libraries.h"

namespace tilewright {

class PrecompiledOp : public KernelOp {
    Library LibraryFor(const Problem& problem) override {
        const std::string name = problem.variant.name;
        return {Libraries::Shared().Load(name, [&] { return KernelFolder() + name + ".so"; }), false};
    }
};

}  // namespace tilewright
