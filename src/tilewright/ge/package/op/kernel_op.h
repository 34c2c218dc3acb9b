// What both modes share: shape and type inference, execution, and saving in an offline model.
#pragma once

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "acl/acl_rt.h"
#include "libraries.h"

namespace tilewright {

// No exception may reach Graph Engine. Its log cuts long entries, so each line is one.
template <class Work>
ge::graphStatus Logged(const char* step, Work work) {
    try {
        work();
        return ge::GRAPH_SUCCESS;
    } catch (const std::exception& error) {
        std::istringstream text(error.what());
        for (std::string line; std::getline(text, line);)
            aclAppLog(ACL_ERROR, step, __FILE__, __LINE__, "%s: %s", kOp, line.c_str());
        return ge::GRAPH_FAILED;
    }
}

inline std::string Text(const Dims& dims) {
    std::string text;
    for (int64_t dim : dims) text += (text.empty() ? "" : ", ") + std::to_string(dim);
    return "(" + text + ")";
}

inline Dims DimsOf(const gert::Shape& shape) {
    Dims dims;
    for (size_t axis = 0; axis < shape.GetDimNum(); ++axis) dims.push_back(shape.GetDim(axis));
    return dims;
}

inline gert::Shape ShapeOf(const Dims& dims) {
    gert::Shape shape;
    for (int64_t dim : dims) shape.AppendDim(dim);
    return shape;
}

inline bool AllKnown(const Dims& dims) {
    return std::all_of(dims.begin(), dims.end(), [](int64_t dim) { return dim >= 0; });
}

inline const Variant& VariantFor(const std::vector<ge::DataType>& inputs) {
    std::string known;
    for (const Variant& variant : Variants()) {
        if (std::equal(inputs.begin(), inputs.end(), variant.types.begin())) return variant;
        known += std::string(" ") + variant.name;
    }
    throw std::runtime_error("the types of the inputs match none of the dtypes that it was made for:" + known);
}

// The sizes that these inputs give. Every known dimension must agree with them.
inline Dims SizesOf(const Variant& variant, Shapes inputs) {
    Dims sizes(kSizes.size(), -1);
    Shapes wanted = variant.shapes(sizes);
    auto mismatch = [&](size_t at) {
        return std::string(kTensors[at]) + " must have shape " + Text(wanted[at]) + ", not " + Text(inputs[at]);
    };
    for (size_t at = 0; at < kInputs; ++at) {
        if (inputs[at] == Dims{-2}) inputs[at].assign(wanted[at].size(), -1);  // of unknown rank
        Require(inputs[at].size() == wanted[at].size(), mismatch(at));
    }
    variant.read_sizes(inputs, sizes);
    wanted = variant.shapes(sizes);
    for (size_t at = 0; at < kInputs; ++at)
        for (size_t axis = 0; axis < wanted[at].size(); ++axis)
            if (inputs[at][axis] >= 0 && wanted[at][axis] >= 0 && inputs[at][axis] != wanted[at][axis])
                throw std::runtime_error(mismatch(at));
    return sizes;
}

struct Problem {
    const Variant& variant;
    Dims sizes;
};

template <class AnyContext>
Problem ProblemOf(const AnyContext* context) {
    Require(context != nullptr, "there is no context");
    std::vector<ge::DataType> types;
    Shapes shapes;
    for (size_t at = 0; at < kInputs; ++at) {
        const gert::Tensor* tensor = context->GetInputTensor(at);
        Require(tensor != nullptr, std::string("the input ") + kTensors[at] + " is missing");
        types.push_back(tensor->GetDataType());
        shapes.push_back(DimsOf(tensor->GetStorageShape()));
        const bool is_as_given = tensor->GetStorageFormat() == tensor->GetOriginFormat() &&
                                 shapes.back() == DimsOf(tensor->GetOriginShape());
        Require(is_as_given, std::string(kTensors[at]) + " must have format ND");
    }
    const Variant& variant = VariantFor(types);
    return {variant, SizesOf(variant, shapes)};
}

class KernelOp : public ge::EagerExecuteOp, public ge::ShapeInferOp, public ge::PortableOp {
public:
    ge::graphStatus InferDataType(gert::InferDataTypeContext* context) override {
        return Logged("InferDataType", [&] {
            std::vector<ge::DataType> types;
            for (size_t at = 0; at < kInputs; ++at) types.push_back(context->GetInputDataType(at));
            const Variant& variant = VariantFor(types);
            for (size_t at = 0; at < kOutputs; ++at)
                Require(context->SetOutputDataType(at, variant.types[kInputs + at]) == ge::GRAPH_SUCCESS,
                        "an output is missing");
        });
    }

    ge::graphStatus InferShape(gert::InferShapeContext* context) override {
        return Logged("InferShape", [&] {
            std::vector<ge::DataType> types;
            Shapes inputs;
            for (size_t at = 0; at < kInputs; ++at) {
                Require(context->GetInputShape(at) && context->GetInputDesc(at), "an input is missing");
                types.push_back(context->GetInputDesc(at)->GetDataType());
                inputs.push_back(DimsOf(*context->GetInputShape(at)));
            }
            const Variant& variant = VariantFor(types);
            const Shapes shapes = variant.shapes(SizesOf(variant, inputs));
            for (size_t at = 0; at < kOutputs; ++at) {
                Require(context->GetOutputShape(at) != nullptr, "an output is missing");
                *context->GetOutputShape(at) = ShapeOf(shapes[kInputs + at]);
            }
        });
    }

    ge::graphStatus Execute(gert::EagerOpExecutionContext* context) override {
        return Logged("Execute", [&] {
            const Problem problem = ProblemOf(context);
            Require(AllKnown(problem.sizes), "the inputs are too small to give the sizes " + Text(problem.sizes));
            const Library library = LibraryFor(problem);
            const Shapes shapes = problem.variant.shapes(problem.sizes);
            std::vector<uint8_t*> tensors;
            for (size_t at = 0; at < shapes.size(); ++at)
                tensors.push_back(static_cast<uint8_t*>(AddressOf(context, problem.variant, at, shapes[at])));
            problem.variant.launch(library, tensors.data(), problem.sizes, context);
        });
    }

    ge::graphStatus Serialize(std::vector<uint8_t>& buffer) override {
        return Logged("Serialize", [&] {
            LoadForSaving();
            const std::string saved = Libraries::Shared().Save();
            buffer.assign(saved.begin(), saved.end());
        });
    }

    ge::graphStatus Deserialize(const std::vector<uint8_t>& buffer) override {
        return Logged("Deserialize", [&] { Libraries::Shared().Restore(std::string(buffer.begin(), buffer.end())); });
    }

private:
    virtual Library LibraryFor(const Problem& problem) = 0;
    virtual void LoadForSaving() {}

    // Outputs and workspaces are allocated here.
    static void* AddressOf(Context* context, const Variant& variant, size_t at, const Dims& dims) {
        Require(AllKnown(dims), std::string(kTensors[at]) + " would have the shape " + Text(dims));
        size_t bits = variant.bits[at];
        for (int64_t dim : dims) bits *= dim;
        void* address = nullptr;
        if (at < kInputs) {
            address = const_cast<void*>(context->GetInputTensor(at)->GetAddr());
        } else if (at < kInputs + kOutputs) {
            gert::StorageShape shape;
            shape.MutableOriginShape() = shape.MutableStorageShape() = ShapeOf(dims);
            const gert::StorageFormat format(ge::FORMAT_ND, ge::FORMAT_ND, gert::ExpandDimsType());
            gert::Tensor* output = context->MallocOutputTensor(at - kInputs, shape, format, variant.types[at]);
            address = output ? output->GetAddr() : nullptr;
        } else if (bits) {
            address = context->MallocWorkSpace((bits + 7) / 8);
        }
        Require(address || !bits, std::string("there is no memory for ") + kTensors[at]);
        return address;
    }
};

}  // namespace tilewright
