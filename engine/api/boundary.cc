#include "engine/api/boundary.h"

#include <new>
#include <stdexcept>

#include "ops/base/logging.h"
#include "ops/device/communicator.h"

struct moe_error {
  moe_code code;
  std::string message;
};

namespace moe::api {
namespace {

// Far more than any struct will grow to, so a larger size was never set.
constexpr size_t kMaxStructBytes = 4096;

// The error for when not even an error can be allocated. Its text fits inside the string.
moe_error* OutOfMemoryError() noexcept {
  static moe_error error{MOE_OUT_OF_MEMORY, "out of memory"};
  return &error;
}

moe_code CodeOf(const Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return MOE_INVALID_ARGUMENT;
    case absl::StatusCode::kNotFound:
      return MOE_NOT_FOUND;
    case absl::StatusCode::kUnimplemented:
      return MOE_UNSUPPORTED;
    case absl::StatusCode::kResourceExhausted:
      return MOE_OUT_OF_MEMORY;
    case absl::StatusCode::kDataLoss:
      return MOE_CORRUPT;
    case absl::StatusCode::kUnavailable:
      return MOE_UNAVAILABLE;
    case absl::StatusCode::kCancelled:
      return MOE_CANCELLED;
    default:
      return MOE_INTERNAL;
  }
}

Status StatusOfCurrentException() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return OutOfMemory("out of host memory");
  } catch (const std::length_error&) {
    return OutOfMemory("out of host memory: a size is past what can be allocated");
  } catch (const std::exception& error) {
    return Internal("unexpected exception: ", error.what());
  } catch (...) {
    return Internal("unexpected exception");
  }
}

}  // namespace

moe_error* ToError(const Status& status) {
  if (status.ok()) return nullptr;
  std::string message(status.message());
  // A path may hold any character, and the message is promised to be one line.
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, ' ');
  return new moe_error{CodeOf(status), std::move(message)};
}

moe_error* ErrorOfCurrentException() noexcept {
  try {
    return ToError(StatusOfCurrentException());
  } catch (...) {
    return OutOfMemoryError();
  }
}

moe_error* AbortOn(moe_error* error, Communicator* ranks) noexcept {
  if (error == nullptr || ranks == nullptr) return error;
  moe_error_free(Guard([&] {
    ranks->Abort(Unavailable(error->message));
    return OkStatus();
  }));
  return error;
}

Status CheckStructSize(std::string_view name, size_t given, size_t first) {
  MOE_REQUIRE(given >= first && given <= kMaxStructBytes && given % alignof(size_t) == 0, name,
              " has a struct_size of ", given, ", expected its sizeof (at least ", first, ")");
  return OkStatus();
}

Status CheckStructTail(std::string_view name, const void* data, size_t given, size_t known) {
  const auto* bytes = static_cast<const unsigned char*>(data);
  if (std::all_of(bytes + known, bytes + given, [](unsigned char byte) { return byte == 0; })) {
    return OkStatus();
  }
  return Unsupported(name, " sets a field that is newer than this library (ABI version ",
                     MOE_ABI_VERSION, ")");
}

Status CheckFlags(uint64_t flags, uint64_t known) {
  MOE_REQUIRE((flags & ~known) == 0, "unknown flags 0x", std::hex, flags & ~known);
  return OkStatus();
}

}  // namespace moe::api

int32_t moe_abi_version() { return MOE_ABI_VERSION; }
const char* moe_version() { return MOE_VERSION; }

moe_code moe_error_code(const moe_error* error) { return error != nullptr ? error->code : MOE_OK; }

const char* moe_error_message(const moe_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void moe_error_free(moe_error* error) {
  if (error != moe::api::OutOfMemoryError()) delete error;
}

void moe_set_log_callback(moe_log_callback callback, void* user) {
  moe_error_free(moe::api::Guard([&] {
    moe::SetLogHandler([callback, user](moe::Severity severity, std::string_view message) {
      if (callback == nullptr) return;
      callback(user, severity == moe::Severity::kInfo ? MOE_INFO : MOE_WARNING, message.data(),
               message.size());
    });
    return moe::OkStatus();
  }));
}
