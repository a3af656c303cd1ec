// A safetensors file. Every element of one that opens is read.

#include "serialization/safetensors.h"

#include "serialization/checkpoint.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/tensor_file.h"

namespace moe::fuzz {
namespace {

Status RunSafetensors(std::string_view input) {
  MOE_ASSIGN_OR_RETURN(const Safetensors file,
                       ReadSafetensors(WriteScratch("tensors.safetensors", input)));
  // The sanitizer cannot see past the end of a mapped file, so the sizes are checked here.
  size_t elements = 0;
  for (const NamedTensor& tensor : file.tensors) {
    const StoredTensor stored = {{{tensor.dtype, tensor.bytes}}};
    Expect(stored.elements() == tensor.dims.Count(), "a tensor has the elements of its shape");
    elements += stored.elements();
    Expect(elements <= input.size(), "the tensors fit in the file");
    MOE_RETURN_IF_ERROR(stored.Read(IsFloat(tensor.dtype) ? DType::kF32 : DType::kI64,
                                    [](std::span<const std::byte>) { return OkStatus(); }));
  }
  return OkStatus();
}

Inputs SafetensorsSeeds() {
  return {TensorFile(R"({"__metadata__": {"format": "pt"},
                         "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
                         "b": {"dtype": "BF16", "shape": [], "data_offsets": [24, 26]},
                         "c": {"dtype": "F16", "shape": [0, 7], "data_offsets": [26, 26]}})",
                     std::string(26, '\x3C')),
          TensorFile(R"({"ids": {"dtype": "I64", "shape": [1], "data_offsets": [3, 11]},
                         "mask": {"dtype": "BOOL", "shape": [1, 3], "data_offsets": [0, 3]},
                         "rows": {"dtype": "I32", "shape": [2], "data_offsets": [11, 19]}})",
                     std::string(19, '\x01')),
          TensorFile(R"({"w": {"dtype": "F8_E4M3", "shape": [2, 2], "data_offsets": [4, 8]},
                         "w_scale_inv": {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}})",
                     std::string(8, '\x7F'))};
}

const Registration kSafetensors({
    .name = "safetensors",
    .run = RunSafetensors,
    .seeds = SafetensorsSeeds,
    .mutate = MutateTensorFile,
    .words = "F64 F8_E5M2 U8 I8 GGUF",
});

}  // namespace
}  // namespace moe::fuzz
