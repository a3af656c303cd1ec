#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

#include "ops/base/status.h"

namespace moe::test {

inline Status StatusOf(const Status& status) { return status; }
template <typename T>
Status StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// Unwraps a result that the test needs to go on; an error ends the test with its message.
inline void Must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace moe::test

#define EXPECT_OK(result) EXPECT_EQ(::moe::test::StatusOf(result), ::moe::OkStatus())
#define ASSERT_OK(result) ASSERT_EQ(::moe::test::StatusOf(result), ::moe::OkStatus())
// The result is an error whose message contains `text`.
#define EXPECT_ERROR(result, text) \
  EXPECT_THAT(std::string(::moe::test::StatusOf(result).message()), ::testing::HasSubstr(text))
