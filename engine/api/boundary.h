#pragma once

// What every C entry point does on its way in and out.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "engine/api/first_sizes.h"
#include "engine/c_api.h"
#include "ops/base/status.h"

#define MOE_REQUIRE_POINTER(pointer) MOE_REQUIRE((pointer) != nullptr, #pointer " is NULL")
#define MOE_REQUIRE_ARRAY(pointer, count) \
  MOE_REQUIRE((pointer) != nullptr || (count) == 0, #pointer " is NULL but " #count " is ", count)
// Turns a pointer to a caller's struct into one to ReadStruct's copy, which lasts for the scope.
#define MOE_READ_STRUCT(name, pointer)                                         \
  MOE_ASSIGN_OR_RETURN(const auto whole_##pointer, ReadStruct(name, pointer)); \
  (pointer) = &whole_##pointer

namespace moe {
class Communicator;
}

namespace moe::api {

// Null for OK.
moe_error* ToError(const Status& status);
// Call it from a catch block.
moe_error* ErrorOfCurrentException() noexcept;

// Runs the body of an entry point, which returns a Status, and lets no exception out.
template <typename Body>
moe_error* Guard(const Body& body) noexcept {
  try {
    return ToError(body());
  } catch (...) {
    return ErrorOfCurrentException();
  }
}

// Guard, for a body that returns a StatusOr of a new handle. A failure sets `*result` to null.
template <typename Handle, typename Body>
moe_error* Produce(Handle** result, const Body& body) noexcept {
  return Guard([&]() -> Status {
    MOE_REQUIRE(result != nullptr, "the pointer for the result is NULL");
    *result = nullptr;
    MOE_ASSIGN_OR_RETURN(*result, body());
    return OkStatus();
  });
}

// Returns the outcome of a collective call. An error first aborts `ranks`, which may be null.
moe_error* AbortOn(moe_error* error, Communicator* ranks) noexcept;

// Produce, for a collective call. `convert` checks the arguments, and `run` takes what it returns.
// The runtime tells the peers of its own refusals; any other failure aborts `ranks`.
template <typename Handle, typename Convert, typename Run>
moe_error* ProduceTogether(Handle** result, Communicator* ranks, const Convert& convert,
                           const Run& run) noexcept {
  bool peers_know = false;
  moe_error* error = Produce(result, [&]() -> StatusOr<Handle*> {
    MOE_ASSIGN_OR_RETURN(const auto arguments, convert());
    StatusOr<Handle*> handle = run(arguments);
    peers_know = true;
    return handle;
  });
  return peers_know ? error : AbortOn(error, ranks);
}

// A caller's struct may have any size from `first` on, since its headers may be older or newer.
Status CheckStructSize(std::string_view name, size_t given, size_t first);
// Refuses a longer struct that sets a field of which this library does not know.
Status CheckStructTail(std::string_view name, const void* data, size_t given, size_t known);
Status CheckFlags(uint64_t flags, uint64_t known);

// A copy of a size-prefixed struct that the caller has filled, with zeros for fields that it lacks.
template <typename Struct>
StatusOr<Struct> ReadStruct(std::string_view name, const Struct* given) {
  MOE_REQUIRE(given != nullptr, name, " is NULL");
  const size_t size = given->struct_size;
  MOE_RETURN_IF_ERROR(CheckStructSize(name, size, kFirstSize<Struct>));
  if (size > sizeof(Struct)) {
    MOE_RETURN_IF_ERROR(CheckStructTail(name, given, size, sizeof(Struct)));
  }
  Struct whole{};
  std::memcpy(&whole, given, std::min(size, sizeof whole));
  whole.struct_size = sizeof whole;
  return whole;
}

// ReadStruct, for a struct that the caller may leave out, for all of its defaults.
template <typename Struct>
StatusOr<Struct> OrDefaults(std::string_view name, const Struct* given) {
  if (given == nullptr) return Struct{};
  return ReadStruct(name, given);
}

// Fills as much of a size-prefixed struct as the caller has, with zeros for fields newer than ours.
template <typename Struct>
Status FillStruct(std::string_view name, Struct* target, Struct value) {
  MOE_REQUIRE(target != nullptr, name, " is NULL");
  value.struct_size = target->struct_size;
  MOE_RETURN_IF_ERROR(CheckStructSize(name, value.struct_size, kFirstSize<Struct>));
  std::memset(target, 0, value.struct_size);
  std::memcpy(target, &value, std::min(value.struct_size, sizeof value));
  return OkStatus();
}

}  // namespace moe::api
