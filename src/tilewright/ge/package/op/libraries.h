// The kernels that are loaded, by key, and the form in which an offline model stores them.
#pragma once

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <iterator>
#include <map>
#include <mutex>
#include <sstream>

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
    Library Load(const std::string& key, Locate locate) {
        std::promise<Loaded> promise;
        std::unique_lock<std::mutex> lock(mutex_);
        const auto [entry, is_new] = loaded_.emplace(key, promise.get_future());
        const std::shared_future<Loaded> loaded = entry->second;
        lock.unlock();
        if (!is_new) return loaded.get().library;
        try {
            promise.set_value(Open(locate()));
        } catch (...) {
            promise.set_exception(std::current_exception());
            lock.lock();
            loaded_.erase(key);
        }
        return loaded.get().library;
    }

    // Its functions are null if nobody has begun to load it.
    Library Find(const std::string& key) {
        std::unique_lock<std::mutex> lock(mutex_);
        const auto entry = loaded_.find(key);
        if (entry == loaded_.end()) return {};
        const std::shared_future<Loaded> loaded = entry->second;
        lock.unlock();
        return loaded.get().library;
    }

    // Three lines give the format's number, the operator's identity and the number of libraries. Each library follows
    // as a line with its key, a line with its size, and its bytes.
    std::string Save() {
        std::unique_lock<std::mutex> lock(mutex_);
        const auto all = loaded_;
        lock.unlock();
        std::ostringstream saved;
        saved << kSavedFormat << '\n' << kIdentity << '\n' << all.size() << '\n';
        for (const auto& [key, loaded] : all)
            saved << key << '\n' << loaded.get().file.size() << '\n' << loaded.get().file;
        return saved.str();
    }

    void Restore(const std::string& saved) {
        std::istringstream text(saved);
        const std::string damaged = "the model's kernels are damaged";
        std::string identity, key;
        size_t format = 0, count = 0, size = 0;
        Require(bool(text >> format), damaged);
        Require(format == kSavedFormat, "the model's kernels were saved by a later Tilewright");
        Require(text >> identity >> count && text.ignore(), damaged);
        Require(identity == kIdentity, "the model was built with another version of this operator");
        for (; count > 0; --count) {
            Require(std::getline(text, key) && text >> size && text.ignore() && size <= saved.size(), damaged);
            std::string file(size, '\0');
            Require(bool(text.read(file.data(), size)), damaged);
            Load(key, [&] { return InMemory(file); });
        }
    }

private:
    static constexpr size_t kSavedFormat = 1;

    struct Loaded {
        Library library;
        std::string file;  // kept, since the cache may drop it before a model is saved
    };

    static Loaded Open(const std::string& path) {
        void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
        void* launch = handle ? dlsym(handle, "kernel_launch") : nullptr;
        void* workspace_size = launch ? dlsym(handle, "kernel_workspace_size") : nullptr;
        if (!workspace_size) throw std::runtime_error(std::string("cannot load the kernel: ") + dlerror());
        std::ifstream file(path, std::ios::binary);
        Require(bool(file), "cannot read " + path);
        return {{launch, workspace_size, false}, std::string(std::istreambuf_iterator<char>(file), {})};
    }

    // A path with these bytes. Its descriptor stays open, since the loader would take a reused path for this library.
    static std::string InMemory(const std::string& bytes) {
        const int file = syscall(SYS_memfd_create, kOp, 1 /* MFD_CLOEXEC */);
        Require(file >= 0 && write(file, bytes.data(), bytes.size()) == ssize_t(bytes.size()),
                "there is no memory for the model's kernel");
        return "/proc/self/fd/" + std::to_string(file);
    }

    std::mutex mutex_;
    std::map<std::string, std::shared_future<Loaded>> loaded_;
};

}  // namespace tilewright
