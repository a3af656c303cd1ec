// nlohmann's JSON with a destructor that cannot fail. The library includes it only through here.
//
// To free a tree without recursing, nlohmann allocates a stack inside a noexcept destructor, which
// ends the process once memory has run out. Our trees are of bounded depth, so they may recurse.
//
// Start an object as json::object(). A null that is indexed takes its new type before it allocates,
// which trips nlohmann's assertions if that fails.

#pragma once

#include <memory>
#include <nlohmann/json.hpp>

namespace moe::internal {

template <typename Union>
void FreeJsonValue(Union& value, nlohmann::json::value_t type) {
  using Type = nlohmann::json::value_t;
  // Null if its own allocation is the one that failed.
  const auto free = []<typename T>(T* held) {
    if (held == nullptr) return;
    std::destroy_at(held);
    std::allocator<T>().deallocate(held, 1);
  };
  if (type == Type::object) free(value.object);
  if (type == Type::array) free(value.array);
  if (type == Type::string) free(value.string);
  if (type == Type::binary) free(value.binary);
}

}  // namespace moe::internal

template <>
inline void nlohmann::json::json_value::destroy(value_t type) {
  moe::internal::FreeJsonValue(*this, type);
}

template <>
inline void nlohmann::ordered_json::json_value::destroy(value_t type) {
  moe::internal::FreeJsonValue(*this, type);
}
