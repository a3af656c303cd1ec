#include "serialization/hub/new_model.h"

#include <cmath>
#include <numeric>

#include "serialization/open.h"
#include "tests/serialization/samples.h"

namespace moe::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Key;
using testing::Not;

class NewModel : public testing::Test {
 protected:
  StatusOr<Checkpoint> Draw(std::string_view settings, uint64_t seed = 1) const {
    WriteFile(dir_ / "tiny.cfg", Cat(R"({"model_type": "olmoe", "hidden_size": 32,
      "num_attention_heads": 2, "num_hidden_layers": 1, "num_experts": 8, "intermediate_size": 32,
      "attention_bias": true, )",
                                     settings, "}"));
    return hub::NewModel(dir_ / "tiny.cfg", seed);
  }

  const TempDir dir_;
};

TEST_F(NewModel, DrawsAsTransformersDoes) {
  const Checkpoint model = Must(Draw(R"("vocab_size": 200, "initializer_range": 0.5)"));
  for (const auto& [name, tensor] : model.tensors) {
    const std::vector<float> values = FloatsOf(tensor);
    if (name.ends_with("norm")) {
      EXPECT_THAT(values, Each(1)) << name;
    } else if (name.ends_with("bias")) {
      EXPECT_THAT(values, Each(0)) << name;
    } else if (name != "rope_frequencies") {
      const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
      EXPECT_NEAR(std::sqrt(squares / values.size()), 0.5, 2 / std::sqrt(values.size())) << name;
    }
  }
  EXPECT_THAT(model.blobs, ElementsAre(Key("config.json")));
}

TEST_F(NewModel, TheRowOfThePaddingTokenIsZero) {
  const auto zero_rows = [&](std::string_view padding) {
    const Checkpoint model = Must(Draw(Cat(R"("vocab_size": 4)", padding)));
    const std::vector<float> table = FloatsOf(model.tensors.at("embedding"));
    EXPECT_EQ(table.size(), 4 * 32);
    std::vector<int> zeros(4);
    for (size_t i = 0; i < table.size(); ++i) zeros[i / 32] += table[i] == 0;
    return zeros;
  };
  EXPECT_THAT(zero_rows(""), ElementsAre(0, 32, 0, 0));
  EXPECT_THAT(zero_rows(R"(, "pad_token_id": 0)"), ElementsAre(32, 0, 0, 0));
  EXPECT_THAT(zero_rows(R"(, "pad_token_id": -1)"), ElementsAre(0, 0, 0, 32));
  EXPECT_THAT(zero_rows(R"(, "pad_token_id": null)"), Each(0));
}

TEST_F(NewModel, TheSeedDecides) {
  const auto head = [&](uint64_t seed) {
    return FloatsOf(Must(Draw(R"("vocab_size": 4)", seed)).tensors.at("head"));
  };
  EXPECT_EQ(head(1), head(1));
  EXPECT_NE(head(1), head(2));
}

TEST_F(NewModel, TakesTheFilesBesideItsConfig) {
  const auto folder = Fixture("models/granitemoe");
  const Checkpoint opened = Must(OpenCheckpoint(folder));
  for (const auto& path : {folder, folder / "config.json"}) {
    const Checkpoint model = Must(hub::NewModel(path, 0));
    EXPECT_TRUE(model.metadata == opened.metadata);
    ASSERT_EQ(model.blobs.size(), 4);
    for (const auto& [name, blob] : model.blobs) EXPECT_EQ(blob.bytes, opened.blobs.at(name).bytes);
  }
  EXPECT_THAT(Must(Draw(R"("vocab_size": 255)")).blobs, Not(Contains(Key("tokenizer.json"))));
  EXPECT_THAT(Must(Draw(R"("vocab_size": 256)")).blobs, Contains(Key("tokenizer.json")));
}

TEST_F(NewModel, ThirtyBillionParametersAreNotMadeUntilRead) {
  WriteFile(dir_ / "config.json", R"({"model_type": "qwen3_moe", "num_hidden_layers": 48})");
  const Checkpoint model = Must(hub::NewModel(dir_.path(), 0));
  int64_t parameters = 0;
  for (const auto& [name, tensor] : model.tensors) parameters += tensor.elements();
  EXPECT_GT(parameters, 30e9);
  EXPECT_THAT(FloatsOf(model.tensors.at("layers.47.moe.w_in").Part(400'000'001, 9)), Each(Not(0)));
}

TEST_F(NewModel, NamesWhatIsWrong) {
  EXPECT_ERROR(hub::NewModel(dir_.path(), 0), "config.json': cannot open");
  EXPECT_ERROR(Draw(R"("initializer_range": -1)"), "tiny.cfg': initializer_range is -1");
  EXPECT_ERROR(Draw(R"("vocab_size": 4, "pad_token_id": 4)"), "pad_token_id is 4");
  WriteFile(dir_ / "tokenizer.json", "{");
  EXPECT_ERROR(Draw(R"("vocab_size": 4)"), "tokenizer.json");
}

}  // namespace
}  // namespace moe::test
