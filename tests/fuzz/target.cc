#include "tests/fuzz/target.h"

#include <algorithm>
#include <stdexcept>

#include "tests/support/files.h"

namespace moe::fuzz {
namespace {

constexpr std::string_view kSeparator = "\n=====\n";
// An error that is longer has echoed its input.
constexpr size_t kLongestError = 2048;

std::vector<Target>& Registry() {
  static std::vector<Target> targets;
  return targets;
}

}  // namespace

Registration::Registration(Target target) { Registry().push_back(std::move(target)); }

const std::vector<Target>& Targets() { return Registry(); }

const Target& TargetNamed(std::string_view name) {
  const auto found = std::ranges::find(Targets(), name, &Target::name);
  Expect(found != Targets().end(), Cat("there is a target named ", name));
  return *found;
}

Status Try(const Target& target, std::string_view input) {
  Status status = target.run(input);
  if (status.ok()) return status;
  const bool blames_us = absl::IsInternal(status) || absl::IsUnknown(status);
  const size_t length = status.message().size();
  Expect(!blames_us && length > 0 && length <= kLongestError,
         Cat("a refusal is clear, unlike ", status.ToString().substr(0, kLongestError)));
  return status;
}

void Expect(bool holds, std::string_view property) {
  if (!holds) throw std::logic_error(Cat("expected that ", property));
}

Inputs SplitParts(std::string_view input, size_t count) {
  Inputs parts(count);
  for (std::string& part : parts) {
    const size_t end = &part == &parts.back() ? std::string_view::npos : input.find(kSeparator);
    part = input.substr(0, end);
    if (end == std::string_view::npos) break;
    input.remove_prefix(end + kSeparator.size());
  }
  return parts;
}

std::string JoinParts(const Inputs& parts) {
  std::string input;
  for (const std::string& part : parts) {
    input.append(&part == parts.data() ? "" : kSeparator).append(part);
  }
  return input;
}

const std::filesystem::path& Scratch() {
  static const test::TempDir folder;
  return folder.path();
}

std::filesystem::path WriteScratch(std::string_view name, std::string_view bytes) {
  std::filesystem::path path = Scratch() / name;
  // A new file, since a mapping of the old one may live on.
  std::filesystem::remove(path);
  test::WriteFile(path, bytes);
  return path;
}

}  // namespace moe::fuzz
