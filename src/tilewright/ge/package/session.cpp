// Builds a graph of one @op@ for each case, runs it, and compares its outputs with those in the folder argv[1].
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "ge/ge_api.h"
#include "graph/operator_factory.h"
#include "op/prototype.h"

namespace {

using Bytes = std::vector<uint8_t>;

struct Port {
    const char* name;
    ge::DataType type;
    std::vector<int64_t> dims;
    const char* file;

    ge::TensorDesc Description() const { return ge::TensorDesc(ge::Shape(dims), ge::FORMAT_ND, type); }
};

struct Case {
    const char* title;
    double tolerance;  // relative to the expected value plus the root mean square of all of them
    std::vector<Port> inputs, outputs;
    void (*set_attributes)(ge::Operator&);
};

const std::vector<Case> kCases = {
@cases@
};

Bytes Read(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot read " + path);
    return Bytes(std::istreambuf_iterator<char>(file), {});
}

double FromHalf(uint32_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                       : std::ldexp(exponent ? fraction + 1024 : fraction * 2, exponent - 25);
    return bits >> 15 ? -size : size;
}

bool IsFloat(ge::DataType type) { return type == ge::DT_FLOAT || type == ge::DT_FLOAT16 || type == ge::DT_BF16; }

// The values of a float type, and the bytes of any other.
std::vector<double> Values(const uint8_t* data, size_t size, ge::DataType type) {
    if (!IsFloat(type)) return std::vector<double>(data, data + size);
    const size_t width = type == ge::DT_FLOAT ? 4 : 2;
    std::vector<double> values;
    for (size_t at = 0; at < size; at += width) {
        uint32_t bits = 0;
        std::memcpy(&bits, data + at, width);
        if (type == ge::DT_BF16) bits <<= 16;
        float value;
        std::memcpy(&value, &bits, sizeof value);
        values.push_back(type == ge::DT_FLOAT16 ? FromHalf(bits) : value);
    }
    return values;
}

// The largest error. A NaN on either side fails.
double Compare(const Port& port, const ge::Tensor& tensor, const Bytes& bytes, double tolerance) {
    if (tensor.GetTensorDesc().GetShape().GetDims() != port.dims || tensor.GetSize() < bytes.size())
        throw std::runtime_error(std::string(port.name) + " has the wrong shape");
    const auto got = Values(tensor.GetData(), bytes.size(), port.type);
    const auto expected = Values(bytes.data(), bytes.size(), port.type);
    double squares = 0, worst = 0;
    for (double value : expected) squares += std::isfinite(value) ? value * value / expected.size() : 0;
    for (size_t at = 0; at < expected.size(); ++at) {
        if (got[at] == expected[at]) continue;
        const double error = std::abs(got[at] - expected[at]);
        const double allowed = IsFloat(port.type) ? tolerance * (std::abs(expected[at]) + std::sqrt(squares)) : 0;
        if (!std::isfinite(error) || error > allowed)
            throw std::runtime_error(std::string(port.name) + " has " + std::to_string(got[at]) + " at " +
                                     std::to_string(at) + ", not " + std::to_string(expected[at]));
        worst = std::fmax(worst, error);
    }
    return worst;
}

void Run(ge::Session& session, uint32_t id, const Case& test, const std::string& folder) {
    ge::Operator op = ge::OperatorFactory::CreateOperator("op", "@op@");
    test.set_attributes(op);
    std::vector<ge::Operator> feeds;
    std::vector<ge::Tensor> inputs;
    for (const Port& port : test.inputs) {
        ge::Operator feed = ge::OperatorFactory::CreateOperator((std::string("in_") + port.name).c_str(), "Data");
        feed.SetAttr("index", int64_t(feeds.size()));
        feed.UpdateInputDesc("x", port.Description());
        feed.UpdateOutputDesc("y", port.Description());
        op.SetInput(port.name, feed);
        op.UpdateInputDesc(port.name, port.Description());
        feeds.push_back(feed);
        inputs.emplace_back(port.Description(), Read(folder + port.file));
    }
    ge::Graph graph(("graph_" + std::to_string(id)).c_str());
    graph.SetInputs(feeds).SetOutputs(std::vector<ge::Operator>{op});

    if (session.AddGraph(id, graph) != ge::SUCCESS) throw std::runtime_error("the graph was refused; the log says why");
    double worst = 0;
    for (int run = 0; run < 2; ++run) {  // the first compiles and loads the graph, and the second only replays it
        std::vector<ge::Tensor> outputs;
        if (session.RunGraph(id, inputs, outputs) != ge::SUCCESS || outputs.size() != test.outputs.size())
            throw std::runtime_error("the graph did not run; the log says why");
        for (size_t at = 0; at < outputs.size(); ++at) {
            const Port& port = test.outputs[at];
            worst = std::fmax(worst, Compare(port, outputs[at], Read(folder + port.file), test.tolerance));
        }
    }
    std::printf("%s: largest error %.3g\n", test.title, worst);
}

}  // namespace

int main(int argc, char** argv) {
    const std::map<ge::AscendString, ge::AscendString> options = {{"ge.exec.deviceId", "0"}, {"ge.graphRunMode", "0"}};
    if (ge::GEInitialize(options) != ge::SUCCESS) {
        std::fputs("Graph Engine did not start\n", stderr);
        return 1;
    }
    bool passed = true;
    {
        ge::Session session(options);
        for (uint32_t id = 0; id < kCases.size(); ++id) {
            try {
                Run(session, id, kCases[id], std::string(argc > 1 ? argv[1] : "data") + "/");
            } catch (const std::exception& error) {
                std::fprintf(stderr, "%s: %s\n", kCases[id].title, error.what());
                passed = false;
            }
        }
    }
    ge::GEFinalize();
    std::puts(passed ? "Precision check passed" : "Precision check failed");
    return !passed;
}
