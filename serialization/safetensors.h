#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/base/shape.h"
#include "ops/base/status.h"

namespace moe {

// The bytes may have any alignment. A scalar has rank 0, and an extent may be 0.
struct NamedTensor {
  std::string name;
  DType dtype;
  Dims dims;
  std::span<const std::byte> bytes;
};

struct Safetensors {
  std::vector<NamedTensor> tensors;     // In order of name.
  std::shared_ptr<const void> storage;  // Keeps their bytes alive.
};

// Maps a file and checks its header against it. A BOOL tensor is not mapped but copied, as i32. Any
// other type that DType lacks is an error.
StatusOr<Safetensors> ReadSafetensors(const std::filesystem::path& path);

// All that comes before the data of these tensors, in this order. Their bytes are not looked at.
StatusOr<std::string> SafetensorsHeader(std::span<const NamedTensor> tensors);

// The file appears whole or not at all.
Status WriteSafetensors(std::span<const NamedTensor> tensors, const std::filesystem::path& path);

}  // namespace moe
