#pragma once

// What a command checks of a file that it is going to write, before it does the work.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace moe::cli {

// By any name. Neither has to exist.
bool IsSameFile(const std::filesystem::path& a, const std::filesystem::path& b);

// Throws if `path`, the value of `option`, cannot be written, or is one of `in_use` by any name.
void CheckOutput(std::string_view option, const std::string& path,
                 const std::vector<std::filesystem::path>& in_use);

}  // namespace moe::cli
