#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/kernels/kernel_source.h"
#include "tests/engine/fixture_model.h"

namespace moe::test {

// A kind of device that is `base`, with variants of `linear` ahead of its own. Their names say what
// they do: sound, wrong, overrunning, unlaunchable, starved (of memory), crashing and hanging.
struct Planted {
  struct State {
    std::atomic<int> launches = 0;
    std::atomic<bool> capturing = false;
  };

  // Each is a new kind, of which this process knows nothing, unless `kind` is given.
  Planted(std::string base, std::vector<std::string> variants, std::string kind = "");

  // With a command for children, in which main plants the same.
  TargetOptions Options(const std::string& kernels = "auto") const;
  Verdicts& verdicts() const;

  std::string base;
  std::vector<std::string> variants;
  std::string kind;
  std::shared_ptr<State> state = std::make_shared<State>();
};

// The variant that a plan gets for a bf16 or f32 `linear`.
StatusOr<std::string> LinearVariant(const TargetOptions& options);
// Runs the fixture's model, and compares its logits with transformers'.
void ExpectRightLogits(const TargetOptions& options);

// Collects the library's warnings while it lives.
class Warnings {
 public:
  Warnings();
  ~Warnings();
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;

  std::vector<std::string> lines;
};

// Sets an environment variable while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> earlier_;
};

}  // namespace moe::test
