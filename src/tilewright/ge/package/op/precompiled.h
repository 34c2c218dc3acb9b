// Each dtype has one library for all sizes, which is loaded on first use.
#pragma once

#include "kernel_op.h"

namespace tilewright {

class PrecompiledOp : public KernelOp {
    static Library Load(const std::string& name) {
        return Libraries::Shared().Load(name, [&] { return KernelFolder() + name + ".so"; });
    }

    Library LibraryFor(const Problem& problem) override { return Load(problem.variant.name); }

    void LoadForSaving() override {
        for (const Variant& variant : Variants()) Load(variant.name);
    }
};

}  // namespace tilewright
