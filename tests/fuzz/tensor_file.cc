#include "tests/fuzz/tensor_file.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "serialization/json.h"

namespace moe::fuzz {
namespace {

constexpr uint64_t kLargestEntryBytes = 8 << 10;

// By the number in the type's name. It wraps as a careless reader's product would.
uint64_t BytesOfEntry(const nlohmann::json& entry) {
  const std::string dtype = entry.at("dtype");
  const size_t digits = std::min(dtype.find_first_of("123456789"), dtype.size());
  uint64_t bytes = std::max<uint64_t>(std::strtoull(&dtype[digits], nullptr, 10) / 8, 1);
  for (const nlohmann::json& extent : entry.at("shape")) {
    bytes *= extent.is_number_integer() ? extent.get<uint64_t>() : 1;
  }
  return bytes;
}

// Lays the tensors end to end, and gives the data their size.
void FitOffsets(std::string& header, std::string& data) {
  StatusOr<nlohmann::json> entries = ParseJson(header);
  if (!entries.ok()) return;
  uint64_t end = 0;
  for (nlohmann::json& entry : *entries) {
    if (!entry.contains("shape") || !entry["dtype"].is_string()) continue;
    const uint64_t begin = end;
    end += std::min(BytesOfEntry(entry), kLargestEntryBytes);
    entry["data_offsets"] = {begin, end};
  }
  header = entries->dump();
  data.resize(end);
}

}  // namespace

std::string TensorFile(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(data);
}

void MutateTensorFile(Mutator& mutator, std::string& file) {
  uint64_t length = 0;
  if (file.size() < sizeof length || mutator.OneIn(16)) return mutator.Bytes(file);
  std::memcpy(&length, file.data(), sizeof length);
  std::string header = file.substr(sizeof length, length);
  std::string data = file.substr(sizeof length + header.size());
  if (mutator.OneIn(6)) {
    mutator.Bytes(data);
  } else {
    mutator.Json(header);
  }
  if (!mutator.OneIn(3)) FitOffsets(header, data);
  file = TensorFile(header, data);
}

}  // namespace moe::fuzz
