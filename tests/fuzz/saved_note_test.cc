// Notes that a checkpoint could hold, which are too small a part of one to keep whole files for.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cli/console.h"
#include "cli/train/saved_run.h"

namespace moe::cli {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::optional<SavedRun> ParseWithEpoch(const std::string& epoch) {
  return SavedRun::Parse(
      R"({"writer": "engine train", "settings": {"length": 2}, "data": {"epoch": )" + epoch +
      R"(, "name": "a", "fingerprint": 18446744073709551615, "window": 0, "row": 0}})");
}

TEST(SavedNote, ACountMustBeWholeAndHaveRoomToGrow) {
  EXPECT_EQ(ParseWithEpoch("7").value().place.epoch, 7);
  for (const char* epoch : {"1e300", "1.5", "-1", "9223372036854775807", "9223372036854775808"}) {
    EXPECT_THAT([&] { ParseWithEpoch(epoch); }, ThrowsMessage<Failure>(HasSubstr("out of range")))
        << epoch;
  }
}

TEST(SavedNote, OneThatNestsDeeplyIsNotOurs) {
  EXPECT_FALSE(ParseWithEpoch(std::string(400'000, '[') + std::string(400'000, ']')));
}

}  // namespace
}  // namespace moe::cli
