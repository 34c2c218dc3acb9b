// The kernels that are loaded, by key.
#pragma once

#include <dlfcn.h>

#include <future>
#include <map>
#include <mutex>

#include "description.h"

namespace tilewright {

// The kernel's files lie beside this library, in a folder with the operator's name.
inline std::string KernelFolder() {
    Dl_info info;
    Require(dladdr(&kTensors, &info) && info.dli_fname, "the operator cannot find its own library");
    const std::string path = info.dli_fname;
    return path.substr(0, path.rfind('/') + 1) + kOp + "/";
}

class Libraries {
public:
    static Libraries& Shared() {
        static Libraries libraries;
        return libraries;
    }

    // Loads the file that `locate` names, once for a key. Callers with that key wait, and others do not.
    // A failure is forgotten, so that a later call tries again.
    template <class Locate>
    void* Load(const std::string& key, Locate locate) {
        std::promise<void*> promise;
        std::unique_lock<std::mutex> lock(mutex_);
        const auto [entry, is_new] = calls_.emplace(key, promise.get_future());
        const std::shared_future<void*> call = entry->second;
        lock.unlock();
        if (!is_new) return call.get();
        try {
            promise.set_value(Open(locate()));
        } catch (...) {
            promise.set_exception(std::current_exception());
            lock.lock();
            calls_.erase(key);
        }
        return call.get();
    }

    // Null if nobody has begun to load it.
    void* Find(const std::string& key) {
        std::unique_lock<std::mutex> lock(mutex_);
        const auto entry = calls_.find(key);
        if (entry == calls_.end()) return nullptr;
        const std::shared_future<void*> call = entry->second;
        lock.unlock();
        return call.get();
    }

private:
    static void* Open(const std::string& path) {
        void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
        void* call = library ? dlsym(library, "call") : nullptr;
        if (!call) throw std::runtime_error(std::string("cannot load the kernel: ") + dlerror());
        return call;
    }

    std::mutex mutex_;
    std::map<std::string, std::shared_future<void*>> calls_;
};

}  // namespace tilewright
