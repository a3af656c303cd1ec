// A safetensors file is a 64-bit length, that many bytes of JSON with an entry for each tensor, and
// the tensors' data, end to end.

#include "serialization/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>

#include "ops/base/arithmetic.h"
#include "serialization/atomic_file.h"
#include "serialization/file_kind.h"
#include "serialization/in_file.h"
#include "serialization/json.h"
#include "serialization/mapped_file.h"

namespace moe {
namespace {

using nlohmann::json;

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = int64_t{32} << 20;
constexpr std::string_view kMetadataKey = "__metadata__";

using DTypeName = std::pair<DType, std::string_view>;
constexpr auto kDTypeNames = std::to_array<DTypeName>({{DType::kF32, "F32"},
                                                       {DType::kBF16, "BF16"},
                                                       {DType::kF16, "F16"},
                                                       {DType::kI32, "I32"},
                                                       {DType::kI64, "I64"},
                                                       {DType::kU8, "U8"},
                                                       {DType::kE4M3, "F8_E4M3"},
                                                       {DType::kE5M2, "F8_E5M2"}});

constexpr std::string_view kBool = "BOOL";

Status CheckSize(const NamedTensor& tensor, bool is_bool = false) {
  // An extent of 0 must not hide an overflow among the others.
  int64_t bytes = SizeOf(tensor.dtype);
  for (const int64_t extent : tensor.dims) {
    MOE_REQUIRE(extent >= 0 && !__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes),
                "the shape ", tensor.dims, " is impossible");
  }
  bytes = tensor.dims.Count() * (is_bool ? 1 : SizeOf(tensor.dtype));
  MOE_REQUIRE(std::ssize(tensor.bytes) == bytes, "has ", tensor.bytes.size(), " bytes, but ",
              is_bool ? "bool" : NameOf(tensor.dtype), tensor.dims, " takes ", bytes);
  return OkStatus();
}

StatusOr<std::vector<int64_t>> ReadCounts(const json& entry, const char* key, size_t at_most) {
  const auto list = entry.find(key);
  MOE_REQUIRE(list != entry.end() && list->is_array() && list->size() <= at_most, key,
              " must be a list of at most ", at_most, " numbers");
  std::vector<int64_t> counts;
  for (const json& item : *list) {
    MOE_REQUIRE(item.is_number_unsigned() && std::in_range<int64_t>(item.get<uint64_t>()), key,
                " must hold whole numbers from 0 to ", std::numeric_limits<int64_t>::max());
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

StatusOr<NamedTensor> ReadEntry(const std::string& name, const json& entry,
                                std::span<const std::byte> data) {
  const auto field = entry.find("dtype");
  MOE_REQUIRE(field != entry.end() && field->is_string(), "has no dtype");
  const auto& dtype_name = field->get_ref<const std::string&>();
  const bool is_bool = dtype_name == kBool;
  const auto* dtype =
      std::ranges::find(kDTypeNames, is_bool ? "I32" : dtype_name, &DTypeName::second);
  if (dtype == kDTypeNames.end()) {
    return Unsupported(
        "dtype ", Quoted(dtype_name),
        " is not supported, only BF16, F16, F32, F8_E4M3, F8_E5M2, I32, I64, U8 and BOOL");
  }
  MOE_ASSIGN_OR_RETURN(const auto shape, ReadCounts(entry, "shape", kMaxRank));
  MOE_ASSIGN_OR_RETURN(const auto range, ReadCounts(entry, "data_offsets", 2));
  MOE_REQUIRE(range.size() == 2 && range[0] <= range[1], "data_offsets must be a start and an end");
  if (range[1] > std::ssize(data)) {
    return Corrupt("ends at byte ", range[1], " of ", data.size(), ": the file is truncated");
  }
  NamedTensor tensor{name, dtype->first, Dims(shape), data.subspan(range[0], range[1] - range[0])};
  MOE_RETURN_IF_ERROR(CheckSize(tensor, is_bool));
  return tensor;
}

Status CheckCoverage(std::span<const NamedTensor> tensors, std::span<const std::byte> data) {
  std::vector<std::reference_wrapper<const NamedTensor>> in_order(tensors.begin(), tensors.end());
  std::ranges::sort(in_order, {}, [](const NamedTensor& tensor) {
    return std::pair(tensor.bytes.data(), tensor.bytes.size());
  });
  for (const NamedTensor& tensor : in_order) {
    if (tensor.bytes.data() != data.data()) {
      return Corrupt("tensor ", Quoted(tensor.name), " does not start where the one before ends");
    }
    data = data.subspan(tensor.bytes.size());
  }
  return data.empty() ? OkStatus() : Corrupt(data.size(), " bytes follow the last tensor");
}

// The engine has no type of flags, so a BOOL tensor, such as a mask, is copied as int32.
void WidenBools(const json& header, Safetensors& file) {
  struct Storage {
    std::shared_ptr<const void> mapping;
    std::vector<std::vector<int32_t>> copies;
  };
  const auto storage = std::make_shared<Storage>(Storage{std::move(file.storage)});
  file.storage = storage;
  for (NamedTensor& tensor : file.tensors) {
    if (header[tensor.name]["dtype"].get_ref<const std::string&>() != kBool) continue;
    std::vector<int32_t>& copy = storage->copies.emplace_back(tensor.bytes.size());
    std::ranges::transform(tensor.bytes, copy.begin(),
                           [](std::byte flag) { return flag != std::byte{0} ? 1 : 0; });
    tensor.bytes = std::as_bytes(std::span(copy));
  }
}

StatusOr<Safetensors> Read(const std::filesystem::path& path) {
  MOE_ASSIGN_OR_RETURN(MappedFile file, MapFile(path));
  const FileKind kind = KindOf(file.bytes);
  MOE_REQUIRE(kind == FileKind::kSafetensors, "is ", Describe(kind), ", expected safetensors");
  int64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.bytes.data(), kLengthBytes);
  MOE_REQUIRE(header_bytes <= kMaxHeaderBytes, "a header of ", ByteCount(header_bytes),
              " is more than the limit of ", ByteCount(kMaxHeaderBytes));
  if (kLengthBytes + header_bytes > std::ssize(file.bytes)) {
    return Corrupt("the file is truncated: it ends within its header");
  }
  MOE_ASSIGN_OR_RETURN(const json header,
                       ParseJson(AsText(file.bytes.subspan(kLengthBytes, header_bytes))));

  const std::span<const std::byte> data = file.bytes.subspan(kLengthBytes + header_bytes);
  Safetensors result{.storage = std::move(file.storage)};
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) continue;
    StatusOr<NamedTensor> tensor = ReadEntry(name, entry, data);
    if (!tensor.ok()) return Within(Cat("tensor ", Quoted(name)), tensor.status());
    result.tensors.push_back(*std::move(tensor));
  }
  MOE_RETURN_IF_ERROR(CheckCoverage(result.tensors, data));
  WidenBools(header, result);
  return result;
}

Status Write(std::vector<NamedTensor> tensors, const std::filesystem::path& path) {
  // With the widest types first, every tensor is aligned to its element.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const NamedTensor& tensor) { return SizeOf(tensor.dtype); });
  for (const NamedTensor& tensor : tensors) {
    MOE_RETURN_IF_ERROR(Within(Cat("tensor ", Quoted(tensor.name)), CheckSize(tensor)));
  }
  MOE_ASSIGN_OR_RETURN(const std::string header, SafetensorsHeader(tensors));
  std::vector<std::span<const std::byte>> runs = {AsBytes(header)};
  for (const NamedTensor& tensor : tensors) runs.push_back(tensor.bytes);
  int64_t size = 0;
  for (const auto run : runs) size += std::ssize(run);

  AtomicFile file;
  MOE_RETURN_IF_ERROR(file.Open(path, size));
  int64_t offset = 0;
  for (const auto run : runs) {
    MOE_RETURN_IF_ERROR(file.Write(offset, run));
    offset += std::ssize(run);
  }
  return file.Commit();
}

}  // namespace

StatusOr<Safetensors> ReadSafetensors(const std::filesystem::path& path) {
  return InFile(path, Read(path));
}

StatusOr<std::string> SafetensorsHeader(std::span<const NamedTensor> tensors) {
  // Key by key: an object that is made from a list leaks if memory runs out halfway.
  json header = json::object();
  header[kMetadataKey] = json::object_t{{"format", "pt"}};
  int64_t offset = 0;
  for (const NamedTensor& tensor : tensors) {
    MOE_REQUIRE(!header.contains(tensor.name), "the name ", Quoted(tensor.name), " is taken");
    const int64_t end = offset + tensor.dims.Count() * SizeOf(tensor.dtype);
    json& entry = header[tensor.name] = json::object();
    entry["dtype"] = std::ranges::find(kDTypeNames, tensor.dtype, &DTypeName::first)->second;
    entry["shape"] = std::vector(tensor.dims.begin(), tensor.dims.end());
    entry["data_offsets"] = json::array({offset, end});
    offset = end;
  }
  try {
    std::string text = header.dump();
    const uint64_t length = RoundUp(text.size(), kLengthBytes);
    text.resize(length, ' ');
    return text.insert(0, AsText(std::as_bytes(std::span(&length, 1))));
  } catch (const json::type_error&) {
    return InvalidArgument("the name of a tensor is not UTF-8");
  }
}

Status WriteSafetensors(std::span<const NamedTensor> tensors, const std::filesystem::path& path) {
  return InFile(path, Write({tensors.begin(), tensors.end()}, path));
}

}  // namespace moe
