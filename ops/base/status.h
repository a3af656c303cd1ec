#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ops/base/cat.h"

namespace moe {

using Status = absl::Status;
template <typename T>
using StatusOr = absl::StatusOr<T>;
using absl::OkStatus;

// A message is one line: what was found, what was expected and, where it helps, what to do.
template <typename... Parts>
Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(Cat(parts...));
}
template <typename... Parts>
Status NotFound(const Parts&... parts) {
  return absl::NotFoundError(Cat(parts...));
}
template <typename... Parts>
Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(Cat(parts...));
}
template <typename... Parts>
Status OutOfMemory(const Parts&... parts) {
  return absl::ResourceExhaustedError(Cat(parts...));
}
template <typename... Parts>
Status Corrupt(const Parts&... parts) {
  return absl::DataLossError(Cat(parts...));
}
// The system refused: a failed write, a lost device.
template <typename... Parts>
Status Unavailable(const Parts&... parts) {
  return absl::UnavailableError(Cat(parts...));
}
// A fault of ours.
template <typename... Parts>
Status Internal(const Parts&... parts) {
  return absl::InternalError(Cat(parts...));
}

// Returns `status` with "context: " before its message, or OK unchanged.
Status Within(std::string_view context, const Status& status);

// Quotes text from outside for a message: escaped to stay on one line, and cut when long.
std::string Quoted(std::string_view text);

// "1.50 GiB"
std::string ByteCount(int64_t bytes);

}  // namespace moe

#define MOE_RETURN_IF_ERROR(expression)                                               \
  do {                                                                                \
    if (::moe::Status moe_status = (expression); !moe_status.ok()) return moe_status; \
  } while (false)

// Returns InvalidArgument(...) unless `condition` holds.
#define MOE_REQUIRE(condition, ...)                               \
  do {                                                            \
    if (!(condition)) return ::moe::InvalidArgument(__VA_ARGS__); \
  } while (false)

#define MOE_JOIN_TOKENS(a, b) a##b
#define MOE_JOIN(a, b) MOE_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define MOE_ASSIGN_OR_RETURN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                       \
  if (!result.ok()) return result.status();          \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define MOE_ASSIGN_OR_RETURN(target, ...) \
  MOE_ASSIGN_OR_RETURN_AS(MOE_JOIN(moe_result_, __COUNTER__), target, __VA_ARGS__)
