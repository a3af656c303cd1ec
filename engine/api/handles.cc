#include "engine/api/handles.h"

#include <utility>

#include "engine/api/conversions.h"

moe_checkpoint::moe_checkpoint(moe::Checkpoint opened)
    : checkpoint(std::make_shared<const moe::Checkpoint>(std::move(opened))),
      family(checkpoint->metadata.String("family")),
      language(moe::LanguageInfo::Of(*checkpoint).value_or(moe::LanguageInfo{})) {
  for (const int64_t id : checkpoint->metadata.Ints("stop_tokens")) {
    if (id >= 0 && id < language.vocabulary) stop_tokens.push_back(static_cast<int32_t>(id));
  }
}

moe_tensors::moe_tensors(moe::Safetensors given) : owner(std::move(given)) {
  for (const moe::NamedTensor& tensor : owner.tensors) {
    const std::byte* data = tensor.bytes.data();
    if (reinterpret_cast<uintptr_t>(data) % SizeOf(tensor.dtype) != 0) {
      data = copies.emplace_back(tensor.bytes.begin(), tensor.bytes.end()).data();
    }
    views.push_back({tensor.name.c_str(),
                     {.data = const_cast<std::byte*>(data),
                      .device = {kDLCPU, 0},
                      .ndim = tensor.dims.rank(),
                      .dtype = moe::api::ToDlpack(tensor.dtype),
                      .shape = const_cast<int64_t*>(tensor.dims.begin())}});
  }
}

const void* moe_buffer_data(const moe_buffer* buffer) {
  return buffer != nullptr ? buffer->bytes.data() : nullptr;
}

size_t moe_buffer_bytes(const moe_buffer* buffer) {
  return buffer != nullptr ? buffer->bytes.size() : 0;
}

void moe_buffer_free(moe_buffer* buffer) { delete buffer; }

const moe_named_tensor* moe_tensors_data(const moe_tensors* tensors) {
  return tensors != nullptr ? tensors->views.data() : nullptr;
}

size_t moe_tensors_count(const moe_tensors* tensors) {
  return tensors != nullptr ? tensors->views.size() : 0;
}

void moe_tensors_free(moe_tensors* tensors) { delete tensors; }
