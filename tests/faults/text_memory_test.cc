// Memory runs out while a tokenizer is made or used.

#include <gtest/gtest.h>

#include <string_view>

#include "tests/faults/sweep.h"
#include "tests/faults/tiny_model.h"

namespace moe::test {
namespace {

constexpr std::string_view kSentence = "Memory runs out, caf\xC3\xA9 after caf\xC3\xA9: 123 times.";

std::string TakeBytes(moe_buffer* buffer) {
  std::string bytes(static_cast<const char*>(moe_buffer_data(buffer)), moe_buffer_bytes(buffer));
  moe_buffer_free(buffer);
  return bytes;
}

// Its tokenizer has merges, a pattern, added tokens and a chat template.
class OutOfMemoryInText : public testing::Test {
 protected:
  OutOfMemoryInText() {
    internal::Check(moe_tokenizer_create(checkpoint_.get(), &tokenizer_)).value();
  }
  ~OutOfMemoryInText() override { moe_tokenizer_free(tokenizer_); }

  static moe_error* EncodeChat(const moe_tokenizer* tokenizer, moe_buffer** ids) {
    const moe_message message = {"user", kSentence.data(), kSentence.size()};
    return moe_tokenizer_encode_chat(tokenizer, &message, 1, ids);
  }
  static std::string ChatIds(const moe_tokenizer* tokenizer) {
    moe_buffer* ids = nullptr;
    internal::Check(EncodeChat(tokenizer, &ids)).value();
    return TakeBytes(ids);
  }

  const Checkpoint checkpoint_ = Checkpoint::Open(Fixture("models/granitemoe")).value();
  moe_tokenizer* tokenizer_ = nullptr;
};

TEST_F(OutOfMemoryInText, CreatingATokenizer) {
  const std::string expected = ChatIds(tokenizer_);
  moe_tokenizer* made = nullptr;
  const auto check_and_free = [&] {
    EXPECT_EQ(ChatIds(made), expected);
    moe_tokenizer_free(made);
  };
  FailEachAllocation({[&] { return moe_tokenizer_create(checkpoint_.get(), &made); },
                      check_and_free, [&] { EXPECT_EQ(made, nullptr); }},
                     100);
}

TEST_F(OutOfMemoryInText, EncodingAChat) {
  const std::string expected = ChatIds(tokenizer_);
  moe_buffer* ids = nullptr;
  FailEachAllocation(
      {[&] { return EncodeChat(tokenizer_, &ids); }, [&] { EXPECT_EQ(TakeBytes(ids), expected); },
       [&] { EXPECT_EQ(ids, nullptr); }},
      200);
}

TEST_F(OutOfMemoryInText, EncodingAndDecoding) {
  std::string text;
  text.reserve(2 * kSentence.size());
  const auto there_and_back = [&] {
    text.clear();
    moe_buffer* ids = nullptr;
    moe_detokenizer* decoder = nullptr;
    moe_error* error =
        moe_tokenizer_encode(tokenizer_, kSentence.data(), kSentence.size(), 0, &ids);
    if (error == nullptr) error = moe_detokenizer_create(tokenizer_, 0, &decoder);
    for (size_t i = 0; error == nullptr && i < moe_buffer_bytes(ids) / sizeof(int32_t); ++i) {
      const char* piece = "";
      size_t bytes = 0;
      error = moe_detokenizer_push(decoder, static_cast<const int32_t*>(moe_buffer_data(ids))[i],
                                   &piece, &bytes);
      if (error == nullptr) text.append(piece, bytes);
    }
    moe_detokenizer_free(decoder);
    moe_buffer_free(ids);
    return error;
  };
  FailEachAllocation({there_and_back, [&] { EXPECT_EQ(text, kSentence); }}, 200);
}

}  // namespace
}  // namespace moe::test
