#pragma once

// What Linux says about the machine, and about this process's share of it.

#include <cstdint>
#include <filesystem>
#include <string>

namespace moe::cpu {

class Machine {
 public:
  // `root` holds proc/ and sys/.
  explicit Machine(std::filesystem::path root = "/") : root_(std::move(root)) {}

  std::string ProcessorName() const;
  // The physical cores of the affinity mask, held to the control group's quota. At least 1.
  int UsableCores() const;
  // The least that the system, the control groups and the address-space limit still allow.
  int64_t FreeBytes() const;

 private:
  std::filesystem::path root_;
};

}  // namespace moe::cpu
