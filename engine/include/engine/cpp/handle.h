#pragma once

// How the wrapper owns what the C interface returns. Not for users.

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "engine/c_api.h"
#include "engine/cpp/result.h"

namespace moe::inline v1::internal {

template <auto kFree>
struct Deleter {
  template <typename T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};
template <typename T, auto kFree>
using Handle = std::unique_ptr<T, Deleter<kFree>>;

inline Error Take(moe_error* error) {
  const Handle<moe_error, moe_error_free> owner(error);
  return {moe_error_code(error), moe_error_message(error)};
}

inline Result<void> Check(moe_error* error) {
  if (error != nullptr) return Take(error);
  return {};
}

// Calls a C function whose last parameter receives a `Raw`, and makes a `T` of that.
template <typename T, typename Raw = T, typename Function, typename... Arguments>
Result<T> Receive(Function function, Arguments... arguments) {
  Raw raw{};
  if (moe_error* error = function(arguments..., &raw)) return Take(error);
  return T(raw);
}

// Likewise for a moe_buffer, which is copied into a string or a vector.
template <typename Container, typename Function, typename... Arguments>
Result<Container> ReceiveBuffer(Function function, Arguments... arguments) {
  moe_buffer* buffer = nullptr;
  if (moe_error* error = function(arguments..., &buffer)) return Take(error);
  const Handle<moe_buffer, moe_buffer_free> owner(buffer);
  const size_t bytes = moe_buffer_bytes(buffer);
  Container copy(bytes / sizeof(typename Container::value_type), 0);
  if (bytes > 0) std::memcpy(copy.data(), moe_buffer_data(buffer), bytes);
  return copy;
}

// A size-prefixed struct with every field at its default.
template <typename Struct>
Struct Sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

}  // namespace moe::inline v1::internal
