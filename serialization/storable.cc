#include "serialization/storable.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "graph/validate.h"
#include "ops/defs/packed/ops.h"
#include "serialization/moe_layout.h"
#include "serialization/quantisation.h"

namespace moe {
namespace {

constexpr int64_t kMaxMetadataEntries = 1024;
constexpr int64_t kMaxMetadataBytes = int64_t{1} << 20;  // Of a string.
constexpr int64_t kMaxMetadataNumbers = 8192;            // Of a list.

// Names reach terminals and JSON, and those of blobs become names of files on export.
Status CheckName(std::string_view name) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  MOE_REQUIRE(!name.empty() && std::ssize(name) <= kMaxNameBytes && name.front() != '.' &&
                  name.find_first_not_of(kPlain) == std::string_view::npos,
              "a name has 1 to ", kMaxNameBytes, " letters, digits and _.- and no dot first");
  return OkStatus();
}

Status CheckQuantised(const Quantised& tensor) {
  const Scheme& scheme = tensor.scheme;
  if (scheme.packing) MOE_RETURN_IF_ERROR(defs::RequirePackable(*scheme.packing, tensor.dims));
  const Dims codes = scheme.CodeDims(tensor.dims);
  MOE_REQUIRE(tensor.codes.dtype() == scheme.codes && tensor.codes.elements() == codes.Count(),
              "has ", tensor.codes.elements(), " codes in ", tensor.codes.dtype(), ", expected ",
              scheme.codes, codes);
  for (const Piece& piece : tensor.scales.pieces) {
    if (scheme.packing) {
      MOE_REQUIRE(piece.dtype == ScaleTypeOf(*scheme.packing), "has scales in ", piece.dtype,
                  ", expected ", ScaleTypeOf(*scheme.packing));
    } else {
      MOE_REQUIRE(IsFloat(piece.dtype) && !IsFp8(piece.dtype), "has scales in ", piece.dtype,
                  ", expected bf16, f16 or f32");
    }
    MOE_REQUIRE(piece.bytes.size() % SizeOf(piece.dtype) == 0, "ends within a scale");
  }
  const Dims blocks = scheme.ScaleDims(tensor.dims);
  MOE_REQUIRE(tensor.scales.elements() == blocks.Count(), "has ", tensor.scales.elements(),
              " scales, but its blocks are ", blocks);
  return OkStatus();
}

Status CheckTensor(const StoredTensor& tensor, const TensorType& type) {
  if (tensor.quantised) MOE_RETURN_IF_ERROR(CheckQuantised(*tensor.quantised));
  for (const Piece& piece : tensor.pieces) {
    MOE_REQUIRE(!IsFp8(piece.dtype), "is ", piece.dtype, ", but has no scales");
    MOE_REQUIRE(IsFloat(type.dtype) ? IsFloat(piece.dtype) : piece.dtype == type.dtype, "is ",
                piece.dtype, ", but its parameter is ", type);
    MOE_REQUIRE(piece.bytes.size() % SizeOf(piece.dtype) == 0, "ends within an element");
  }
  MOE_REQUIRE(tensor.elements() == type.dims.Count(), "has ", tensor.elements(),
              " elements, but its parameter is ", type);
  return OkStatus();
}

using ParameterTypes = std::map<std::string_view, TensorType>;

Status CheckMoment(std::string_view name, const StoredTensor& moment,
                   const ParameterTypes& parameters) {
  const auto found = parameters.find(ParameterOfMoment(name));
  MOE_REQUIRE(found != parameters.end(), "belongs to no parameter; expected MOMENT/PARAMETER");
  MOE_RETURN_IF_ERROR(CheckName(name.substr(0, name.find('/'))));
  for (const Piece& piece : moment.pieces) {
    MOE_REQUIRE(piece.dtype == DType::kF32, "is ", piece.dtype, ", expected f32");
  }
  return CheckTensor(moment, found->second);
}

Status CheckTensors(const Checkpoint& checkpoint) {
  ParameterTypes parameters;
  for (const Value& value : checkpoint.graph.values) {
    const std::string& name = value.name;
    if (value.role != Role::kParameter) continue;
    parameters.emplace(name, value.type);
    const auto found = checkpoint.tensors.find(name);
    MOE_REQUIRE(found != checkpoint.tensors.end(), "parameter ", Quoted(name), " has no tensor");
    const Status status = CheckTensor(found->second, value.type);
    if (!status.ok()) return Within(Cat("tensor ", Quoted(name)), status);
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    MOE_REQUIRE(parameters.contains(name), "tensor ", Quoted(name), " belongs to no parameter");
  }
  for (const auto& [name, moment] : checkpoint.state) {
    const Status status = CheckMoment(name, moment, parameters);
    if (!status.ok()) return Within(Cat("moment ", Quoted(name)), status);
  }
  return OkStatus();
}

Status CheckBlob(std::string_view name, const Blob& blob) {
  MOE_REQUIRE(std::ssize(blob.bytes) <= kMaxBlobBytes, ByteCount(std::ssize(blob.bytes)),
              " is more than the limit of ", ByteCount(kMaxBlobBytes));
  return CheckName(name);
}

Status CheckCount(std::string_view things, int64_t count, int64_t limit) {
  MOE_REQUIRE(count <= limit, count, " ", things, " are more than the limit of ", limit);
  return OkStatus();
}

Status CheckMetadata(std::string_view name, const Attribute& value) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (name == "family") {
    const auto* family = std::get_if<std::string>(&value);
    MOE_REQUIRE(family != nullptr && CheckName(*family).ok(), "must be a plain name");
  } else if (name == "context_length") {
    const auto* length = std::get_if<int64_t>(&value);
    MOE_REQUIRE(length != nullptr && *length >= 1 && *length <= kLargest,
                "must be a whole number from 1 to ", kLargest);
  } else if (name == "stop_tokens") {
    const auto* ids = std::get_if<std::vector<int64_t>>(&value);
    const auto is_id = [](int64_t id) { return id >= 0 && id <= kLargest; };
    MOE_REQUIRE(ids != nullptr && std::ranges::all_of(*ids, is_id), "must be a list of token ids");
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    MOE_RETURN_IF_ERROR(CheckCount("bytes", std::ssize(*text), kMaxMetadataBytes));
  } else if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
    MOE_RETURN_IF_ERROR(CheckCount("numbers", std::ssize(*list), kMaxMetadataNumbers));
  }
  const auto* number = std::get_if<double>(&value);
  MOE_REQUIRE(number == nullptr || std::isfinite(*number), "is not finite");
  return CheckName(name);
}

}  // namespace

Status CheckStorable(const Checkpoint& checkpoint) {
  MOE_RETURN_IF_ERROR(CheckCount("values", std::ssize(checkpoint.graph.values), kMaxStoredValues));
  MOE_RETURN_IF_ERROR(CheckCount("nodes", std::ssize(checkpoint.graph.nodes), kMaxStoredNodes));
  MOE_RETURN_IF_ERROR(CheckCount("moments", std::ssize(checkpoint.state), kMaxStoredState));
  MOE_RETURN_IF_ERROR(CheckCount("blobs", std::ssize(checkpoint.blobs), kMaxBlobs));
  for (const auto& [name, blob] : checkpoint.blobs) {
    MOE_RETURN_IF_ERROR(Within(Cat("blob ", Quoted(name)), CheckBlob(name, blob)));
  }
  MOE_RETURN_IF_ERROR(
      CheckCount("metadata entries", std::ssize(checkpoint.metadata), kMaxMetadataEntries));
  for (const auto& [name, value] : checkpoint.metadata) {
    MOE_RETURN_IF_ERROR(Within(Cat("metadata ", Quoted(name)), CheckMetadata(name, value)));
  }
  return CheckTensors(checkpoint);
}

std::string_view ParameterOfMoment(std::string_view name) {
  const size_t slash = name.find('/');
  return slash == std::string_view::npos ? std::string_view() : name.substr(slash + 1);
}

}  // namespace moe
