// The files that tests/fixtures/text/make.py writes.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/detokenizer.h"
#include "engine/text/tokenizer.h"
#include "serialization/json_value.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace moe::test {

using Ids = std::vector<int32_t>;
using Json = nlohmann::json;

inline const Json& Expected() {
  static const Json kExpected = Json::parse(ReadFile(Fixture("text/expected.json")));
  return kExpected;
}

inline std::vector<std::string> NamesOf(const char* section) {
  std::vector<std::string> names;
  for (const auto& entry : Expected().at(section).items()) names.push_back(entry.key());
  return names;
}

inline std::string TokenizerFile(std::string_view name) {
  return ReadFile(Fixture(Cat("text/tokenizers/", name, ".json")));
}

inline Tokenizer Load(std::string_view name) {
  return Must(Tokenizer::FromJson(TokenizerFile(name)));
}

inline std::string Decode(const Tokenizer& tokenizer, const Ids& ids, bool continues = false) {
  Detokenizer stream(tokenizer, continues);
  std::string text;
  for (const int32_t id : ids) text += stream.Push(id);
  return text + stream.Finish();
}

inline std::string Repeat(std::string_view text, size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

inline std::string NameOfCase(const ::testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace moe::test
