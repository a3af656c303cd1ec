#pragma once

#include <string>

#include "serialization/mapped_file.h"
#include "serialization/quantisation.h"
#include "tests/packed/decode.h"
#include "tests/support/status.h"

namespace moe::test {

inline constexpr const char* kPackedSchemes[] = {"int8", "int4", "mxfp4"};

inline std::string BytesIn(const StoredTensor& tensor) {
  std::string all;
  const auto append = [&all](std::span<const std::byte> chunk) {
    all.append(AsText(chunk));
    return OkStatus();
  };
  Must(tensor.Read(tensor.dtype(), append));
  return all;
}

inline std::vector<float> DecodeWeights(const Quantised& tensor) {
  return DecodeWeights(tensor.scheme.name, BytesIn(tensor.codes), BytesIn(tensor.scales));
}

}  // namespace moe::test
