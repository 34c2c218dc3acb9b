// What `<<<...>>>` does on the host: check the launch, copy its arguments, and queue it on its stream.
#include "device.h"

namespace tw {
namespace {

std::map<std::string, Entry>& cube_variants() {
    static auto* const variants = new std::map<std::string, Entry>;
    return *variants;
}

// Why the chip cannot run a kernel on the kinds of core that it has announced, or nothing if it can.
Text fault_in_cores(const Launch& launch) {
    Session& host = launch.session;
    if (!launch.cubes && !launch.vectors && !architecture(host.options.arch).infers_kernel_kind) {
        const Text fault = text("this chip needs the kernel marked __cube__, __vector__ or __mix__");
        if (host.hosted) return fault;
        host.warn(text("%s; it runs on the cores that it uses\n  at %s", *fault, *host.where(launch.site)));
    }
    if (launch.cubes > 1 || launch.vectors > 1 + launch.cubes || launch.cubes < 0 || launch.vectors < 0)
        return text("this chip has no __mix__(%d, %d)", launch.cubes, launch.vectors);
    return {};
}

}  // namespace

bool add_cube_variant(const char* name, Entry kernel) {
    cube_variants()[name] = kernel;
    return true;
}

void launch(Site site, int64_t blocks, void* handle, const BoundKernel& kernel) {
    DeviceCall device;
    Session& host = device->session;
    const auto reject_launch = [&](const Text& fault) {
        host.report(kIllegal, text("%s\n  at %s", *fault, *host.where(site)));
    };
    Stream* stream = device->stream(handle);
    if (!stream) return reject_launch(text("the launch's stream does not exist, or was destroyed"));
    if (blocks < 1 || blocks > 65535)
        return reject_launch(text("a launch has 1 to 65535 blocks, not %lld", (long long)blocks));
    if (kernel.name && !cube_variants().count(kernel.name))
        return reject_launch(text("this launch is missing when the source is compiled for Cube cores"));

    constexpr size_t kAlignment = 512;
    const auto storage = std::make_shared<std::vector<uint8_t>>(kernel.bytes + kAlignment);
    auto* arguments = reinterpret_cast<void*>(round_up(reinterpret_cast<uint64_t>(storage->data()), kAlignment));
    std::memcpy(arguments, kernel.arguments, kernel.bytes);
    const Entry on_cubes = kernel.name ? cube_variants().at(kernel.name) : kernel.entry;
    Launch launch = {host, site, int(blocks), 0, 0, {kernel.entry, on_cubes}, arguments};
    announcing = &launch;
    kernel.entry(arguments);
    announcing = nullptr;
    if (const Text fault = fault_in_cores(launch); **fault) return reject_launch(fault);

    const auto run = [launch, storage](Footprint& footprint) { run_launch(launch, footprint); };
    device->enqueue(*stream, std::make_shared<Work>(Work{*text("the launch at %s", *host.where(site)), run}));
}

}  // namespace tw
