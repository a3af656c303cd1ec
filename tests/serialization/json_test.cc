#include "serialization/json.h"

#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

TEST(Json, TakesAByteOrderMark) { EXPECT_EQ(Must(ParseJson("\xEF\xBB\xBF[1]")).size(), 1); }

TEST(Json, AnErrorGivesItsPlaceOnOneLine) {
  const Status status = ParseJson("{\n\"a\": tru\n}").status();
  EXPECT_ERROR(status, "line 3");
  EXPECT_TRUE(IsClearError(status));
}

TEST(Json, BoundsNestingButNotBracketsInStrings) {
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  EXPECT_ERROR(ParseJson(deep), "nests deeper");
  EXPECT_OK(ParseJson("\"\\\"" + deep + "\""));
}

}  // namespace
}  // namespace moe::test
