// A list of tensors passed as one argument. It is 64-bit words: the byte offset of the pointers, then each tensor's
// rank (with a count or an index in the high half) and extents, and then the pointers.
#pragma once

#include "kernel_operator.h"

namespace AscendC {

template <class T>
class TensorDesc {
public:
    void SetShapeAddr(uint64_t* extents) { extents_ = extents; }
    uint64_t GetDim() const { return rank_; }
    uint64_t GetIndex() const { return index_; }
    uint64_t GetShape(uint32_t axis) const { return extents_[axis]; }
    T* GetDataPtr() const { return data_; }
    GlobalTensor<T> GetDataObj() const {
        GlobalTensor<T> tensor;
        tensor.SetGlobalBuffer(data_);
        return tensor;
    }

private:
    friend class ListTensorDesc;
    uint64_t rank_ = 0, index_ = 0, *extents_ = nullptr;
    T* data_ = nullptr;
};

class ListTensorDesc {
public:
    ListTensorDesc() = default;
    ListTensorDesc(void* list, uint32_t = 0, uint32_t = 0, TW_SITE) { Init(list, 0, 0, site); }

    void Init(void* list, uint32_t = 0, uint32_t = 0, TW_SITE) {
        words_.SetGlobalBuffer(static_cast<uint64_t*>(list));
        pointers_ = words_.GetValue(0, site) / 8;
        const uint64_t first = words_.GetValue(1, site);
        rank_ = first, count_ = first >> 32;
        if (!count_) count_ = (words_.GetValue(pointers_ - (rank_ ? rank_ + 1 : 2), site) >> 32) + 1;
    }
    uint32_t GetSize() const { return count_; }

    template <class T>
    T* GetDataPtr(uint32_t index, TW_SITE) const {
        if (index >= count_)
            tw::reject({"ListTensorDesc", site}, "out-of-bounds", "the list has no tensor of that index");
        return reinterpret_cast<T*>(words_.GetValue(pointers_ + index, site));
    }
    template <class T>
    void GetDesc(TensorDesc<T>& desc, uint32_t index, TW_SITE) const {
        desc.data_ = GetDataPtr<T>(index, site), desc.rank_ = rank_, desc.index_ = index;
        for (uint32_t axis = 0; desc.extents_ && axis < rank_; ++axis) {
            desc.extents_[axis] = words_.GetValue(2 + index * (rank_ + 1) + axis, site);
        }
    }

private:
    GlobalTensor<uint64_t> words_;
    uint64_t pointers_ = 0;
    uint32_t rank_ = 0, count_ = 0;
};

}  // namespace AscendC
