#pragma once

#include <string>
#include <vector>

namespace moe::cli {

// Runs a program from PATH, with no shell, and waits. Returns why it failed, or "".
//
// Its standard output is dropped. On a terminal it shows its own progress and errors, under
// `notice`. Elsewhere they are dropped too, but for the cause of a failure, and `notice` appears
// only if it runs long.
std::string RunProgram(const std::vector<std::string>& arguments, const std::string& notice);

}  // namespace moe::cli
