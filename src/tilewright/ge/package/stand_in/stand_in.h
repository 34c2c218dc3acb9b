// A STAND-IN for Graph Engine, for machines without CANN. It has only the interfaces that this package uses, runs
// graphs of one operator, and keeps tensors in host memory, where the CPU simulator reads them.
// As Graph Engine does with a static graph, it calls Execute once, when it loads the graph, and then only replays the
// launches that Execute recorded on its stream.
#pragma once

#include <dlfcn.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)

enum aclLogLevel { ACL_DEBUG, ACL_INFO, ACL_WARNING, ACL_ERROR };

inline void aclAppLog(aclLogLevel, const char* function, const char*, uint32_t, const char* format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    std::fprintf(stderr, "[stand-in log] %s: %s\n", function, text);
}

using RecordedLaunches = std::vector<std::function<int()>>;

// A kernel's library for the simulator calls this in place of running. With no stream, the launch runs at once.
extern "C" __attribute__((used)) inline int tilewright_record_launch(void* stream, int (*run)(const void*),
                                                                     const void* closure, size_t bytes) {
    if (!stream) return run(closure);
    const std::vector<char> copy(static_cast<const char*>(closure), static_cast<const char*>(closure) + bytes);
    static_cast<RecordedLaunches*>(stream)->push_back([run, copy] { return run(copy.data()); });
    return 0;
}

namespace ge {
using graphStatus = uint32_t;
using Status = uint32_t;
using AscendString = std::string;
constexpr uint32_t GRAPH_SUCCESS = 0, SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF;
enum Format { FORMAT_ND, FORMAT_FRACTAL_NZ };

// The high byte is the width in bits. The vendor's numbers differ.
enum DataType {
    DT_INT4 = 4 << 8, DT_FLOAT4_E2M1,
    DT_BOOL = 8 << 8, DT_INT8, DT_UINT8, DT_HIFLOAT8, DT_FLOAT8_E5M2, DT_FLOAT8_E4M3FN, DT_FLOAT8_E8M0,
    DT_FLOAT16 = 16 << 8, DT_BF16, DT_INT16, DT_UINT16,
    DT_FLOAT = 32 << 8, DT_INT32, DT_UINT32,
    DT_INT64 = 64 << 8, DT_UINT64,
};
}  // namespace ge

namespace gert {
struct Shape {
    std::vector<int64_t> dims;
    size_t GetDimNum() const { return dims.size(); }
    int64_t GetDim(size_t axis) const { return dims[axis]; }
    void AppendDim(int64_t dim) { dims.push_back(dim); }
};

struct StorageShape {
    Shape shape;
    Shape& MutableOriginShape() { return shape; }
    Shape& MutableStorageShape() { return shape; }
};

struct ExpandDimsType {};

struct StorageFormat {
    StorageFormat(ge::Format, ge::Format, ExpandDimsType) {}
};

struct Tensor {
    Shape shape;
    ge::DataType type;
    std::vector<uint8_t> bytes;
    ge::Format format = ge::FORMAT_ND;
    ge::Format GetStorageFormat() const { return format; }
    ge::Format GetOriginFormat() const { return ge::FORMAT_ND; }
    const Shape& GetStorageShape() const { return shape; }
    const Shape& GetOriginShape() const { return shape; }
    ge::DataType GetDataType() const { return type; }
    const void* GetAddr() const { return bytes.data(); }
    void* GetAddr() { return bytes.data(); }
};

struct RuntimeAttrs {
    std::vector<std::variant<int64_t, float, bool>> values;
    template <class T>
    const T* Get(size_t at) const { return at < values.size() ? std::get_if<T>(&values[at]) : nullptr; }
    const int64_t* GetInt(size_t at) const { return Get<int64_t>(at); }
    const float* GetFloat(size_t at) const { return Get<float>(at); }
    const bool* GetBool(size_t at) const { return Get<bool>(at); }
};

// One class plays all four contexts.
struct Context {
    std::vector<Tensor> inputs;
    RuntimeAttrs attributes;
    std::map<size_t, Tensor> inferred, outputs;
    std::deque<std::vector<uint8_t>> workspaces;
    RecordedLaunches* stream = nullptr;

    const Tensor* GetInputTensor(size_t at) const { return at < inputs.size() ? &inputs[at] : nullptr; }
    const Tensor* GetInputDesc(size_t at) const { return GetInputTensor(at); }
    const Shape* GetInputShape(size_t at) const { return at < inputs.size() ? &inputs[at].shape : nullptr; }
    ge::DataType GetInputDataType(size_t at) const { return inputs.at(at).type; }
    Shape* GetOutputShape(size_t at) { return &inferred[at].shape; }
    ge::graphStatus SetOutputDataType(size_t at, ge::DataType type) { return inferred[at].type = type, ge::SUCCESS; }
    const RuntimeAttrs* GetAttrs() const { return &attributes; }
    void* GetStream() const { return stream; }
    void* MallocWorkSpace(size_t size) { return workspaces.emplace_back(size, 0xFF).data(); }

    Tensor* MallocOutputTensor(size_t at, const StorageShape& storage, const StorageFormat&, ge::DataType type) {
        size_t bits = type >> 8;
        for (int64_t dim : storage.shape.dims) bits *= dim;
        return &(outputs[at] = {storage.shape, type, std::vector<uint8_t>((bits + 7) / 8, 0xFF)});  // NaNs
    }
};
using InferShapeContext = Context;
using InferDataTypeContext = Context;
using OpCompileContext = Context;
using EagerOpExecutionContext = Context;
}  // namespace gert

namespace ge {
struct BaseCustomOp {
    virtual ~BaseCustomOp() = default;
};

struct CompilableOp : virtual BaseCustomOp {
    virtual graphStatus Compile(gert::OpCompileContext*) = 0;
};

struct EagerExecuteOp : virtual BaseCustomOp {
    virtual graphStatus Execute(gert::EagerOpExecutionContext*) = 0;
};

struct PortableOp : virtual BaseCustomOp {
    virtual graphStatus Serialize(std::vector<uint8_t>&) = 0;
    virtual graphStatus Deserialize(const std::vector<uint8_t>&) = 0;
};

struct ShapeInferOp : virtual BaseCustomOp {
    virtual graphStatus InferShape(gert::InferShapeContext*) = 0;
    virtual graphStatus InferDataType(gert::InferDataTypeContext*) = 0;
};

inline std::map<std::string, BaseCustomOp* (*)()> stand_in_operators;

struct Shape {
    explicit Shape(std::vector<int64_t> dims) : dims(std::move(dims)) {}
    std::vector<int64_t> GetDims() const { return dims; }
    std::vector<int64_t> dims;
};

struct TensorDesc {
    TensorDesc(Shape shape, Format, DataType type) : shape(std::move(shape)), type(type) {}
    Shape GetShape() const { return shape; }
    Shape shape;
    DataType type;
};

struct Tensor {
    Tensor(TensorDesc description, std::vector<uint8_t> bytes) : description(description), bytes(std::move(bytes)) {}
    TensorDesc GetTensorDesc() const { return description; }
    const uint8_t* GetData() const { return bytes.data(); }
    size_t GetSize() const { return bytes.size(); }
    TensorDesc description;
    std::vector<uint8_t> bytes;
};

// Inputs and attributes must be given in the prototype's order.
struct Operator {
    std::string type;
    gert::RuntimeAttrs attributes;
    template <class T>
    void SetAttr(const char*, T value) { attributes.values.push_back(value); }
    void SetInput(const char*, const Operator&) {}
    void UpdateInputDesc(const char*, const TensorDesc&) {}
    void UpdateOutputDesc(const char*, const TensorDesc&) {}
};

struct OperatorFactory {
    static Operator CreateOperator(const char*, const char* type) { return {type, {}}; }
};

struct Graph {
    explicit Graph(const char*) {}
    Graph& SetInputs(const std::vector<Operator>&) { return *this; }
    Graph& SetOutputs(const std::vector<Operator>& outputs) { return op = outputs.at(0), *this; }
    Operator op;
};

inline Status GEInitialize(const std::map<AscendString, AscendString>&) {
    std::puts("This is a stand-in for Graph Engine, and kernels run on the CPU simulator.");
    utsname machine;
    uname(&machine);
    const char* packages = std::getenv("ASCEND_CUSTOM_OPP_PATH");
    std::istringstream folders(packages ? packages : "");
    for (std::string folder; std::getline(folders, folder, ':');)
        if (!dlopen((folder + "/op_graph/lib/linux/" + machine.machine + "/libcust_opapi.so").c_str(), RTLD_NOW))
            aclAppLog(ACL_WARNING, "GEInitialize", __FILE__, __LINE__, "%s", dlerror());
    return stand_in_operators.empty() ? GRAPH_FAILED : SUCCESS;
}

inline Status GEFinalize() { return SUCCESS; }

class Session {
public:
    explicit Session(const std::map<AscendString, AscendString>&) {}

    Status AddGraph(uint32_t id, const Graph& graph) {
        return stand_in_operators.count(graph.op.type) && graphs_.emplace(id, graph).second ? SUCCESS : GRAPH_FAILED;
    }

    Status RunGraph(uint32_t id, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs) {
        if (!models_.count(id) && !Load(graphs_.at(id).op, inputs, models_[id])) return models_.erase(id), GRAPH_FAILED;
        Model& model = models_.at(id);
        if (!Feed(inputs, model.context)) return GRAPH_FAILED;
        for (const auto& launch : model.launches)
            if (launch() != 0) return GRAPH_FAILED;
        outputs.clear();
        for (const auto& [at, inferred] : model.context.inferred) {
            const gert::Tensor& output = model.context.outputs.at(at);
            if (output.type != inferred.type || output.shape.dims != inferred.shape.dims) return GRAPH_FAILED;
            outputs.emplace_back(TensorDesc(Shape(output.shape.dims), FORMAT_ND, output.type), output.bytes);
        }
        return SUCCESS;
    }

private:
    struct Model {
        gert::Context context;  // which owns the model's memory
        RecordedLaunches launches;
    };

    // The inputs have their addresses by now, but not their values.
    static bool Load(const Operator& node, const std::vector<Tensor>& inputs, Model& model) {
        const std::unique_ptr<BaseCustomOp> op(stand_in_operators.at(node.type)());
        gert::Context& context = model.context;
        context.attributes = node.attributes;
        context.stream = &model.launches;
        for (const auto& [description, bytes] : inputs)
            context.inputs.push_back(
                {{description.shape.dims}, description.type, std::vector<uint8_t>(bytes.size(), 0xFF)});
        auto& inference = dynamic_cast<ShapeInferOp&>(*op);
        auto* compilable = dynamic_cast<CompilableOp*>(op.get());
        return !inference.InferDataType(&context) && !inference.InferShape(&context) &&
               !(compilable && compilable->Compile(&context)) && !dynamic_cast<EagerExecuteOp&>(*op).Execute(&context);
    }

    // Between runs other operators may use the outputs' and the workspaces' memory, so those are poisoned.
    static bool Feed(const std::vector<Tensor>& inputs, gert::Context& context) {
        if (inputs.size() != context.inputs.size()) return false;
        for (size_t at = 0; at < inputs.size(); ++at) {
            gert::Tensor& place = context.inputs[at];
            if (inputs[at].description.shape.dims != place.shape.dims || inputs[at].GetSize() != place.bytes.size())
                return false;
            std::copy(inputs[at].bytes.begin(), inputs[at].bytes.end(), place.bytes.begin());
        }
        for (auto& [at, output] : context.outputs) std::fill(output.bytes.begin(), output.bytes.end(), 0xFF);
        for (auto& workspace : context.workspaces) std::fill(workspace.begin(), workspace.end(), 0xFF);
        return true;
    }

    std::map<uint32_t, Graph> graphs_;
    std::map<uint32_t, Model> models_;
};

// The prototype is parsed, and otherwise ignored.
struct Prototype {
    constexpr Prototype Next() const { return {}; }
};
}  // namespace ge

#pragma GCC visibility pop

#define REG_OP(type) [[maybe_unused]] constexpr Prototype type##_prototype = Prototype()
#define INPUT(name, types) Next()
#define OUTPUT(name, types) Next()
#define REQUIRED_ATTR(name, kind) Next()
#define OP_END_FACTORY_REG(type) Next()
#define REG_AUTO_MAPPING_OP(type) \
    static const auto type##_registered = ge::stand_in_operators[#type] = []() -> ge::BaseCustomOp* { return new type; }
