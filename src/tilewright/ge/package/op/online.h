// The kernel is compiled with the graph: for its shapes if they are known, and otherwise for all shapes.
#pragma once

#include <cstdlib>

#include "child.h"
#include "kernel_op.h"

namespace tilewright {

class OnlineOp : public KernelOp, public ge::CompilableOp {
public:
    ge::graphStatus Compile(gert::OpCompileContext* context) override {
        return Logged("Compile", [&] {
            Problem problem = ProblemOf(context);
            if (!AllKnown(problem.sizes)) problem.sizes.clear();
            Libraries::Shared().Load(Key(problem), [&] { return Build(problem); });
        });
    }

private:
    // The dtype gives every tensor's type, and the sizes give every shape.
    static std::string Key(const Problem& problem) {
        return std::string(problem.variant.name) + " " + Text(problem.sizes) + " on " + kChip;
    }

    static const char* Setting(const char* name, const char* otherwise) {
        const char* value = std::getenv(name);
        return value && *value ? value : otherwise;
    }

    static std::string Build(const Problem& problem) {
        std::vector<std::string> command = {Setting("TILEWRIGHT_PYTHON", kPython), "-B", "-m", "tilewright.ge.build"};
        command.insert(command.end(),
                       {kFormat, KernelFolder() + kFile, kFactory, kChip, TILEWRIGHT_TARGET, problem.variant.dtype});
        for (size_t at = 0; at < problem.sizes.size(); ++at)
            command.push_back(std::string(kSizes[at]) + "=" + std::to_string(problem.sizes[at]));
        const double seconds = std::atof(Setting("TILEWRIGHT_GE_TIMEOUT", "600"));
        Require(seconds > 0, "TILEWRIGHT_GE_TIMEOUT must be a positive number of seconds");

        const Outcome outcome = RunChild(command, seconds);
        const std::string& said = outcome.output;
        Require(!outcome.timed_out, "compiling " + Key(problem) + " took longer than TILEWRIGHT_GE_TIMEOUT\n" + said);
        const size_t end = said.rfind('\0');  // the library's path is between two of these
        const size_t start = end && end != said.npos ? said.rfind('\0', end - 1) : said.npos;
        Require(start != said.npos, "compiling " + Key(problem) + " with " + command[0] + " failed\n" + said);
        return said.substr(start + 1, end - start - 1);
    }

    Library LibraryFor(const Problem& problem) override {
        const Library fixed = Libraries::Shared().Find(Key(problem));
        if (fixed.launch) return {fixed.launch, fixed.workspace_size, true};
        const Library general = Libraries::Shared().Find(Key({problem.variant, {}}));
        Require(general.launch != nullptr, "Execute came before Compile for " + Key(problem));
        return general;
    }
};

}  // namespace tilewright
