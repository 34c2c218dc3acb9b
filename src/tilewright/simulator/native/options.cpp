#include "options.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <thread>

namespace tw {
namespace {

constexpr const char* kCheckNames[] = {"race", "uninitialized", "deadlock", "out-of-bounds"};
constexpr uint8_t kAllChecks = (1 << std::size(kCheckNames)) - 1;

std::string value_of(const std::string& settings, const std::string& name, const char* otherwise) {
    const size_t at = (" " + settings).rfind(" " + name + "=");
    if (at == std::string::npos) return otherwise ? otherwise : "";
    const size_t begin = at + name.size() + 1;
    return settings.substr(begin, settings.find(' ', begin) - begin);
}

// "0" or "1", or a list of the kinds to keep, such as "race,deadlock", or of those to drop, such as "no-race".
uint8_t read_checks(std::string words, std::string& complaint) {
    words.erase(std::remove_if(words.begin(), words.end(), [](char c) { return c > 0 && c <= ' '; }), words.end());
    if (words.empty() || words == "1") return kAllChecks;
    if (words == "0") return 0;
    uint8_t kept = 0, dropped = 0;
    for (size_t begin = 0, end; begin < words.size(); begin = end + 1) {
        end = std::min(words.find(',', begin), words.size());
        const std::string word = words.substr(begin, end - begin);
        const bool drops = word.compare(0, 3, "no-") == 0;
        const auto known = std::find(std::begin(kCheckNames), std::end(kCheckNames), word.substr(drops ? 3 : 0));
        if (known == std::end(kCheckNames)) {
            complaint = "TILEWRIGHT_CHECK has '" + word +
                        "', but takes 0, 1, or a list of race, uninitialized, deadlock and out-of-bounds, each of "
                        "which may have no- before it";
            return kAllChecks;
        }
        (drops ? dropped : kept) |= 1 << (known - kCheckNames);
    }
    return (kept ? kept : kAllChecks) & ~dropped;
}

}  // namespace

Options read_options(const std::string& settings, std::string& complaint) {
    const auto number = [&](const char* name, const char* otherwise = "0") {
        return std::atoll(value_of(settings, name, otherwise).c_str());
    };
    Options options;
    options.arch = number("arch");
    options.cube_cores = number("cube_cores");
    options.vector_cores = number("vector_cores");
    options.ub_bytes = number("ub_bytes");
    options.l1_bytes = number("l1_bytes");
    options.l0a_bytes = number("l0a_bytes");
    options.l0b_bytes = number("l0b_bytes");
    options.l0c_bytes = number("l0c_bytes");
    options.bias_table_bytes = number("bias_table_bytes");
    options.auto_sync = number("auto_sync");
    options.compute = number("compute", "1");
    options.paired = number("paired");
    options.lenient = number("lenient");
    value_of(settings, "soc_name", "").copy(options.soc_name, sizeof options.soc_name - 1);

    const int64_t threads = number("threads", std::getenv("TILEWRIGHT_THREADS"));
    options.threads = threads > 0 ? threads : std::max(std::thread::hardware_concurrency(), 1u);
    const uint8_t checks = read_checks(value_of(settings, "check", std::getenv("TILEWRIGHT_CHECK")), complaint);
    options.checks = options.compute ? checks : 0;
    return options;
}

}  // namespace tw
