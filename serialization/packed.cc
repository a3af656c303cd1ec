#include "serialization/packed.h"

#include <cstring>

#include "ops/defs/packed/codec.h"
#include "serialization/read_run.h"

namespace moe {
namespace {

// Their values take 2 MiB as f32.
constexpr int64_t kGroupsAtOnce = 16384;

// Fills `target` from byte `first` on of data that has `each` bytes for every group, and that
// make(first group, groups, bytes) gives only in whole groups.
template <typename Make>
Status FillByGroups(int64_t first, std::span<std::byte> target, int64_t each, const Make& make) {
  std::vector<std::byte> made;
  while (!target.empty()) {
    const int64_t skipped = first % each;
    const int64_t groups = std::min(CeilDiv(skipped + std::ssize(target), each), kGroupsAtOnce);
    made.resize(groups * each);
    MOE_RETURN_IF_ERROR(make(first / each, groups, made.data()));
    const int64_t bytes = std::min(std::ssize(made) - skipped, std::ssize(target));
    std::memcpy(target.data(), &made[skipped], bytes);
    first += bytes;
    target = target.subspan(bytes);
  }
  return OkStatus();
}

class Packer {
 public:
  Packer(Packing packing, StoredTensor source)
      : packing_(packing), scale_bytes_(SizeOf(ScaleTypeOf(packing))), source_(std::move(source)) {}

  Status Codes(int64_t first, std::span<std::byte> codes) const {
    const auto make = [&](int64_t group, int64_t groups, std::byte* made) -> Status {
      MOE_ASSIGN_OR_RETURN(const std::vector<float> values, Values(group, groups));
      std::vector<std::byte> scales(groups * scale_bytes_);
      ChooseScales(packing_, values, scales.data());
      PackCodes(packing_, values, scales.data(), made);
      return OkStatus();
    };
    return FillByGroups(first, codes, GroupBytes(packing_), make);
  }

  Status Scales(int64_t first, std::span<std::byte> scales) const {
    const auto make = [&](int64_t group, int64_t groups, std::byte* made) -> Status {
      MOE_ASSIGN_OR_RETURN(const std::vector<float> values, Values(group, groups));
      ChooseScales(packing_, values, made);
      return OkStatus();
    };
    return FillByGroups(first * scale_bytes_, scales, scale_bytes_, make);
  }

 private:
  StatusOr<std::vector<float>> Values(int64_t group, int64_t groups) const {
    return ReadRun<float>(source_, group * kPackedGroup, groups * kPackedGroup, DType::kF32);
  }

  Packing packing_;
  int64_t scale_bytes_;
  StoredTensor source_;
};

}  // namespace

Quantised PackTensor(const Scheme& scheme, const Dims& dims, const StoredTensor& source) {
  const auto packer = std::make_shared<const Packer>(*scheme.packing, source);
  const Piece codes{.dtype = scheme.codes,
                    .make = std::bind_front(&Packer::Codes, packer),
                    .count = scheme.CodeDims(dims).Count()};
  const Piece scales{.dtype = ScaleTypeOf(*scheme.packing),
                     .make = std::bind_front(&Packer::Scales, packer),
                     .count = scheme.ScaleDims(dims).Count()};
  return {scheme, dims, {{codes}}, {{scales}}};
}

Status WidenPacked(const Quantised& tensor, int64_t first, std::span<std::byte> elements) {
  const Packing packing = *tensor.scheme.packing;
  const int64_t each = GroupBytes(packing);
  const auto make = [&](int64_t group, int64_t groups, std::byte* made) -> Status {
    MOE_ASSIGN_OR_RETURN(const auto codes,
                         ReadRun<std::byte>(tensor.codes, group * each, groups * each, DType::kU8));
    MOE_ASSIGN_OR_RETURN(const auto scales,
                         ReadRun<std::byte>(tensor.scales, group, groups, ScaleTypeOf(packing)));
    std::vector<float> values(groups * kPackedGroup);
    Unpack(packing, codes.data(), scales.data(), values);
    Convert(DType::kF32, values.data(), DType::kBF16, made, std::ssize(values));
    return OkStatus();
  };
  constexpr int64_t kSize = SizeOf(DType::kBF16);
  return FillByGroups(first * kSize, elements, kPackedGroup * kSize, make);
}

}  // namespace moe
