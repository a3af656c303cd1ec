#pragma once

#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "engine/c_api.h"

// The inline namespace keeps these symbols apart from the library's own classes of the same names.
namespace moe::inline v1 {

class Error : public std::runtime_error {
 public:
  Error(moe_code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  moe_code code() const { return code_; }
  // One line that names the cause.
  std::string_view message() const { return what(); }

  // Throws this error, or aborts a program that is built without exceptions.
  [[noreturn]] void Throw() const {
#ifdef __cpp_exceptions
    throw *this;
#else
    std::abort();
#endif
  }

 private:
  moe_code code_;
};

// A value, or the error that took its place. Test ok(), or let value() throw.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  bool ok() const { return state_.index() == 0; }
  explicit operator bool() const { return ok(); }
  // Only when not ok().
  const Error& error() const { return std::get<Error>(state_); }

  const T& value() const& {
    if (!ok()) error().Throw();
    return std::get<T>(state_);
  }
  T& value() & { return const_cast<T&>(std::as_const(*this).value()); }
  // By value, so that a loop over the result of a call does not dangle.
  T value() && { return std::move(value()); }

  const T& operator*() const& { return value(); }
  T& operator*() & { return value(); }
  T operator*() && { return std::move(value()); }
  const T* operator->() const { return &value(); }
  T* operator->() { return &value(); }

 private:
  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  bool ok() const { return !error_; }
  explicit operator bool() const { return ok(); }
  const Error& error() const { return error_.value(); }
  void value() const {
    if (!ok()) error().Throw();
  }

 private:
  std::optional<Error> error_;
};

}  // namespace moe::inline v1
