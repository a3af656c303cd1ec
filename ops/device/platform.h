#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace moe {

// A number that sorts as versions do. Each part is below 1000.
constexpr int64_t Version(int64_t major, int64_t minor, int64_t patch = 0) {
  return (major * 1000 + minor) * 1000 + patch;
}

// "13.1.0"
inline std::string VersionText(int64_t version) {
  return std::to_string(version / 1000000) + "." + std::to_string(version / 1000 % 1000) + "." +
         std::to_string(version % 1000);
}

struct Library {
  std::string name;
  int64_t version = 0;
};

// All that a kernel's behaviour on a device may depend on, beside the engine's own build.
struct Platform {
  std::string model;               // "NVIDIA H100 80GB HBM3"
  std::string architecture;        // "sm_90" or "AVX2"
  int capability = 0;              // The architecture's number, where it has one.
  std::vector<Library> libraries;  // Those that could be opened, and the driver.
};

}  // namespace moe
