// A fuzz target is one file in targets/ that defines a Registration. libFuzzer and the replay test
// run it through the same entry point.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/status.h"
#include "tests/fuzz/mutator.h"

namespace moe::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  std::string name;
  // Gives the parser's refusal, or uses its result as the product would. Anything thrown is a bug.
  Status (*run)(std::string_view input);
  // Small inputs that `run` accepts.
  Inputs (*seeds)();
  void (*mutate)(Mutator& mutator, std::string& input) = [](Mutator& mutator, std::string& input) {
    mutator.Bytes(input);
  };
  // What the format knows and the seeds lack, separated by spaces.
  std::string_view words;
};

struct Registration {
  explicit Registration(Target target);
};

// Those that are linked into this program.
const std::vector<Target>& Targets();
const Target& TargetNamed(std::string_view name);

// Runs one input, and throws if its refusal would not help a user.
Status Try(const Target& target, std::string_view input);

// Throws unless a property of a result holds.
void Expect(bool holds, std::string_view property);

// An input may hold several files. Parts that are missing are empty.
Inputs SplitParts(std::string_view input, size_t count);
std::string JoinParts(const Inputs& parts);

// A folder that lasts as long as the process, for parsers that take a path.
const std::filesystem::path& Scratch();
std::filesystem::path WriteScratch(std::string_view name, std::string_view bytes);

}  // namespace moe::fuzz
