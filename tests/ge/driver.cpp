// Calls an operator's methods as its arguments say: `compile N`, `execute N`, `infer N`, `parallel N,N,...`,
// `save FILE`, `load FILE`.
#include <fstream>
#include <iostream>
#include <thread>

#include "stand_in.h"

static gert::Context Context(int64_t size) {
    gert::Context context;
    const gert::Tensor zeros = {{{size}}, ge::DT_FLOAT, std::vector<uint8_t>(size > 0 ? 4 * size : 0)};
    context.inputs = {zeros, zeros};
    return context;
}

int main(int argc, char** argv) {
    ge::GEInitialize({});
    ge::BaseCustomOp* op = ge::stand_in_operators.begin()->second();
    auto compile = [&](int64_t size) {
        gert::Context context = Context(size);
        return dynamic_cast<ge::CompilableOp*>(op)->Compile(&context);
    };
    for (int at = 1; at + 1 < argc; at += 2) {
        const std::string step = argv[at];
        gert::Context context = Context(atoll(argv[at + 1]));
        ge::graphStatus status = ge::SUCCESS;
        if (step == "compile") status = compile(atoll(argv[at + 1]));
        if (step == "mismatch") context.inputs[1].shape.dims[0] += 1;
        if (step == "nz") context.inputs[0].format = ge::FORMAT_FRACTAL_NZ;
        if (step == "execute" || step == "mismatch" || step == "nz")
            status = dynamic_cast<ge::EagerExecuteOp*>(op)->Execute(&context);
        if (step == "save") {
            std::vector<uint8_t> saved;
            status = dynamic_cast<ge::PortableOp*>(op)->Serialize(saved);
            std::ofstream(argv[at + 1], std::ios::binary) << std::string(saved.begin(), saved.end());
        }
        if (step == "load") {
            std::ifstream file(argv[at + 1], std::ios::binary);
            const std::vector<uint8_t> saved(std::istreambuf_iterator<char>(file), {});
            status = dynamic_cast<ge::PortableOp*>(op)->Deserialize(saved);
        }
        if (step == "infer") {
            status = dynamic_cast<ge::ShapeInferOp*>(op)->InferShape(&context);
            std::cout << context.inferred[0].shape.dims.at(0) << ' ';
        }
        if (step == "parallel") {
            std::vector<std::thread> threads;
            std::istringstream sizes(argv[at + 1]);
            for (std::string size; std::getline(sizes, size, ',');) threads.emplace_back(compile, stoll(size));
            for (std::thread& thread : threads) thread.join();
        }
        std::cout << (status ? "failed" : "ok") << std::endl;
    }
}
