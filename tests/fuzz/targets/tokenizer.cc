// Parts: tokenizer.json, and a text to encode and decode.

#include "engine/text/tokenizer.h"

#include "engine/text/detokenizer.h"
#include "engine/text/utf8.h"
#include "tests/fuzz/target.h"
#include "tests/support/files.h"

namespace moe::fuzz {
namespace {

void ExpectDecodable(const Tokenizer& tokenizer, const std::vector<int32_t>& ids, bool continues) {
  Detokenizer stream(tokenizer, continues);
  for (const int32_t id : ids) Expect(text::CheckUtf8(stream.Push(id)).ok(), "a piece is UTF-8");
  Expect(text::CheckUtf8(stream.Finish()).ok(), "the last piece is UTF-8");
}

Status RunTokenizer(std::string_view input) {
  const Inputs parts = SplitParts(input, 2);
  MOE_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::FromJson(parts[0]));
  // A model may sample any ids, in any order.
  std::vector<int32_t> sampled = {-1, tokenizer.size(), tokenizer.size() - 1};
  for (const unsigned char byte : parts[1]) sampled.push_back(byte + sampled.size() % 2 * 128);
  ExpectDecodable(tokenizer, sampled, false);
  for (const bool special : {false, true}) {
    MOE_ASSIGN_OR_RETURN(const auto ids, tokenizer.Encode(parts[1], {special, special}));
    for (const int32_t id : ids) Expect(id >= 0 && id < tokenizer.size(), "ids are in range");
    ExpectDecodable(tokenizer, ids, special);
  }
  return OkStatus();
}

Inputs TokenizerSeeds() {
  Inputs seeds;
  for (const char* name : {"always", "cased", "digits", "first", "granite", "legacy", "llama3",
                           "neox", "never", "o200k", "qwen", "splits"}) {
    seeds.push_back(JoinParts(
        {test::ReadFile(test::Fixture(Cat("text/tokenizers/", name, ".json"))),
         "<s> It's the  1234 cafe\u0301s,\r\n\t\u4E16\u754C \U0001F600<|im_end|><think> x </s>"}));
  }
  return seeds;
}

void MutateTokenizer(Mutator& mutator, std::string& input) {
  Inputs parts = SplitParts(input, 2);
  if (mutator.OneIn(4)) {
    mutator.Bytes(parts[1]);
  } else {
    mutator.Json(parts[0]);
  }
  input = JoinParts(parts);
}

const Registration kTokenizer({
    .name = "tokenizer",
    .run = RunTokenizer,
    .seeds = TokenizerSeeds,
    .mutate = MutateTokenizer,
    .words = "Removed Isolated MergedWithPrevious MergedWithNext Contiguous String Regex <0xFF> "
             "\\p{L} \\s+ \\K \\C \\G (?i: (?= (?! (?<= (?<! (?R) (*ACCEPT) (a*)* {2,} [^ | $ ^ "
             "\u2581 \u0120 \u0301 \u1100\u1161 \u0344 \uFFFD \U0010FFFF",
});

}  // namespace
}  // namespace moe::fuzz
