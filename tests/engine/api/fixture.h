#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <span>
#include <string>

#include "engine/engine.h"
#include "engine/experimental/tools.h"
#include "tests/support/files.h"
#include "tests/support/relative_error.h"

namespace moe::test {

inline Target ExactCpu() { return {.device = "cpu", .dtype = Precision::kF32}; }
inline Checkpoint Granite() { return Checkpoint::Open(Fixture("models/granitemoe")).value(); }
// What transformers computes from it.
inline Tensors Expected() {
  return experimental::ReadSafetensors(Fixture("models/granitemoe/expected.safetensors")).value();
}

template <typename T>
void ExpectRefused(const Result<T>& result, const std::string& text,
                   moe_code code = MOE_INVALID_ARGUMENT) {
  ASSERT_FALSE(result.ok()) << "expected: " << text;
  EXPECT_THAT(result.error().what(), testing::HasSubstr(text));
  EXPECT_EQ(result.error().code(), code) << result.error().what();
}

inline void ExpectRefused(moe_error* error, const std::string& text,
                          moe_code code = MOE_INVALID_ARGUMENT) {
  ExpectRefused(internal::Check(error), text, code);
}

}  // namespace moe::test
