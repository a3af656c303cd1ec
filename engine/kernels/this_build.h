#pragma once

#include <filesystem>
#include <string>

namespace moe {

// The linker's hash of the library or program that holds this code, in hexadecimal. Empty if it was
// linked without one.
const std::string& BuildId();

// The `engine` program that was built or installed with this library. It may not exist.
std::filesystem::path EngineProgram();

}  // namespace moe
