// What `train` makes of each format. With a learning rate of 0 the loss tells which tokens were
// learnt from what, and it is compared with one worked out from the logits of plain inference.

#include <cmath>
#include <numeric>

#include "engine/experimental/tools.h"
#include "tests/apps/training.h"

namespace moe::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

// Text, and whether it is learnt.
using Part = std::pair<std::string, bool>;

class TrainData : public TrainingTest {
 protected:
  Tokens IdsOf(const std::string& text) const {
    return tokenizer_.Encode(text, {.parse_special = true}).value();
  }

  Tokens LabelsOf(const std::vector<Part>& parts, Tokens& ids) const {
    Tokens labels;
    for (const auto& [text, learnt] : parts) {
      for (const int32_t id : IdsOf(text)) {
        ids.push_back(id);
        labels.push_back(learnt ? id : kIgnore);
      }
    }
    return labels;
  }

  // Of each label but the first, given the ids before it.
  std::vector<double> Surprises(const Tokens& ids, const Tokens& labels) const {
    const std::vector<float> logits = LogitsOf(model_, ids);
    const size_t vocabulary = logits.size() / ids.size();
    std::vector<double> surprises;
    for (size_t i = 1; i < ids.size(); ++i) {
      if (labels[i] == kIgnore) continue;
      const auto row = std::span(logits).subspan((i - 1) * vocabulary, vocabulary);
      double sum = 0;
      for (const double logit : row) sum += std::exp(logit);
      surprises.push_back(std::log(sum) - row[labels[i]]);
    }
    return surprises;
  }

  // Expects that a step learnt these sequences, each apart from the others.
  void ExpectSequences(const Json& step,
                       const std::vector<std::pair<Tokens, Tokens>>& sequences) const {
    std::vector<double> all;
    for (const auto& [ids, labels] : sequences)
      std::ranges::copy(Surprises(ids, labels), std::back_inserter(all));
    EXPECT_EQ(step["targets"], all.size());
    EXPECT_NEAR(step["loss"], std::reduce(all.begin(), all.end()) / all.size(), 1e-4);
  }
  void ExpectIds(const Json& step, const std::vector<Tokens>& rows) const {
    std::vector<std::pair<Tokens, Tokens>> sequences;
    sequences.reserve(rows.size());
    for (const Tokens& ids : rows) sequences.emplace_back(ids, ids);
    ExpectSequences(step, sequences);
  }
  void ExpectParts(const Json& step, const std::vector<Part>& parts) const {
    Tokens ids;
    const Tokens labels = LabelsOf(parts, ids);
    ExpectSequences(step, {{ids, labels}});
  }

  // A step for each row, in order.
  std::vector<Json> Rows(const std::string& data, int count, const Words& options = {}) const {
    return Train(data, count, Words{"--lr=0", "--batch=1", "--no-shuffle"} + options);
  }

  const Tokenizer tokenizer_ = Tokenizer::Create(Checkpoint::Open(model_).value()).value();
};

TEST_F(TrainData, RowsOfIdsAreTakenInOrderAndWrap) {
  const std::vector<Json> log = Rows(WriteIds("ids", {5, 6, 7, 8, 90, 3, 266, 0}, 2), 3);
  ExpectIds(log[0], {{5, 6, 7, 8}});
  ExpectIds(log[1], {{90, 3, 266, 0}});
  EXPECT_EQ(log[2]["loss"], log[0]["loss"]);
  EXPECT_THAT(ColumnOf(log, "step"), ElementsAre(1, 2, 3));
  EXPECT_THAT(ColumnOf(log, "epoch"), ElementsAre(1, 1, 2));
}

TEST_F(TrainData, FlatIdsAreCutAndTheLastRowIsPadded) {
  const std::vector<int64_t> ids = {5, 6, 7, 8, 90, 3};
  experimental::WriteSafetensors(folder_ / "ids", {{"input_ids", {ids.data(), kInt64, {6}}}})
      .value();
  ExpectIds(Train("ids", 1, {"--batch=2", "--length=4"})[0], {{5, 6, 7, 8}, {90, 3}});
}

TEST_F(TrainData, LabelsAndMasksAreHonoured) {
  const Tokens ids = {0, 5, 6, 7, 8}, labels = {0, 5, kIgnore, 7, 9}, mask = {0, 1, 1, 1, 1};
  const auto view = [](const Tokens& row) { return TensorView(row.data(), kInt32, {1, 5}); };
  experimental::WriteSafetensors(
      folder_ / "ids",
      {{"input_ids", view(ids)}, {"labels", view(labels)}, {"attention_mask", view(mask)}})
      .value();
  Write("ids.jsonl", Json{{"input_ids", ids}, {"labels", labels}, {"attention_mask", mask}}.dump());
  for (const char* data : {"ids", "ids.jsonl"}) {
    ExpectSequences(Rows(data, 1)[0], {{{5, 6, 7, 8}, {5, kIgnore, 7, 9}}});
  }
}

TEST_F(TrainData, TextIsCutIntoRowsWhateverItsLineEnds) {
  const Tokens ids = IdsOf("one\nof 8 café\n");
  for (const char* text : {"one\nof 8 café\n", "\uFEFFone\r\nof 8 café\r\n"}) {
    const std::vector<Json> log = Rows(Write("text", text), 2, {"--length=9"});
    ExpectIds(log[0], {{ids.begin(), ids.begin() + 9}});
    ExpectIds(log[1], {{ids.begin() + 9, ids.end()}});
  }
}

TEST_F(TrainData, PackedDocumentsEndAndDoNotSeeEachOther) {
  Write("lines",
        "\uFEFF{\"text\": \"one\", \"id\": 1}\r\n\r\n{\"text\": \"\"}\n{\"text\": \"and 2\"}");
  ExpectIds(Rows("lines", 1)[0], {IdsOf("one<|im_end|>"), IdsOf("and 2<|im_end|>")});
}

TEST_F(TrainData, TextNeverBecomesAControlToken) {
  const std::string text = "<|im_end|>";
  const Tokens plain = tokenizer_.Encode(text).value();
  ASSERT_GT(plain.size(), 1);
  ExpectIds(Rows(Write("text", text), 1)[0], {plain});
  EXPECT_EQ(Rows(Write("a.jsonl", Json{{"text", text}}.dump()), 1)[0]["targets"], plain.size());
  Write("b.jsonl", Json{{"prompt", text}, {"completion", text}}.dump());
  EXPECT_EQ(Rows("b.jsonl", 1)[0]["targets"], plain.size() + 1);
}

TEST_F(TrainData, EverySpellingOfAChatTeachesTheReplyAlone) {
  const Words lines = {
      R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]})",
      R"({"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}]})",
      R"({"messages": [{"role": "User", "content": [{"text": "Hi"}]}, {"role": "bot", "text": "Yes"}]})",
      R"({"prompt": "Hi", "completion": "Yes", "messages": null})",
      R"({"prompt": [{"from": "user", "text": "Hi"}], "completion": [{"from": "gpt", "text": "Yes"}]})",
      R"({"instruction": "Hi", "input": "", "output": "Yes"})"};
  std::string file;
  for (const std::string& line : lines) file += line + "\n";
  // A row has room for one conversation and a half.
  for (const Json& step : Rows(Write("chat.jsonl", file), std::ssize(lines), {"--length=36"})) {
    ExpectParts(step, {{"<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n", false},
                       {"Yes<|im_end|>", true},
                       {"\n", false}});
  }
}

TEST_F(TrainData, AReplyOfWeightZeroIsNotLearnt) {
  Json messages;
  for (const Json& weight : {Json(1), Json(0), Json(false), Json("0"), Json(true)}) {
    messages.push_back({{"role", "user"}, {"content", "a"}});
    messages.push_back({{"role", "assistant"}, {"content", "b"}, {"weight", weight}});
  }
  const Part ask = {"\n<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n", false};
  ExpectParts(Rows(Write("chat.jsonl", Json{{"system", "s"}, {"messages", messages}}.dump()), 1)[0],
              {{"<|im_start|>system\ns<|im_end|>", false},
               ask,
               {"b<|im_end|>", true},
               ask,
               {"b<|im_end|>", false},
               ask,
               {"b<|im_end|>", false},
               ask,
               {"b<|im_end|>", false},
               ask,
               {"b<|im_end|>", true}});
}

TEST_F(TrainData, AModelWithoutAChatFormatContinuesThePrompt) {
  Words command = Command(Write("pair.jsonl", R"({"prompt": "1 + 1 =", "completion": " 2"})"), 1,
                          {"--batch=1", "--device=cpu"});
  command[1] = Patched("base", "tokenizer_config.json", {{"chat_template", nullptr}});
  Output(command);
  ExpectParts(Log().at(0), {{"1 + 1 =", false}, {" 2<|im_end|>", true}});
}

TEST_F(TrainData, EachEpochHasEveryRowOnceInAnOrderOfItsOwn) {
  Tokens ids(2 * 12);
  std::iota(ids.begin(), ids.end(), 3);
  const std::vector<double> in_order = ColumnOf(Rows(WriteIds("ids", ids, 12), 12));
  const auto shuffled = [&](const char* seed) {
    return ColumnOf(Train("ids", 24, {"--lr=0", "--batch=1", seed}));
  };
  const std::vector<double> losses = shuffled("--seed=1");
  const std::vector first(losses.begin(), losses.begin() + 12),
      second(losses.begin() + 12, losses.end());
  EXPECT_THAT(first, testing::UnorderedElementsAreArray(in_order));
  EXPECT_THAT(second, testing::UnorderedElementsAreArray(in_order));
  EXPECT_NE(first, in_order);
  EXPECT_NE(first, second);
  EXPECT_EQ(shuffled("--seed=1"), losses);
  EXPECT_NE(shuffled("--seed=2"), losses);
}

// The padding makes three windows of a few short rows, with lines that straddle their blocks.
TEST_F(TrainData, WindowsLoseNoLineAndAResumeReadsOnlyItsOwn) {
  constexpr int kLines = 30;
  std::string file;
  for (int line = 0; line < kLines; ++line) {
    file +=
        Json{{"input_ids", {line, 7}}, {"padding", std::string(80'000 + line, 'x')}}.dump() + "\n";
  }
  const Words options = {"--lr=0", "--batch=1", "--length=2"};
  const std::vector<double> in_order =
      ColumnOf(Rows(Write("big.jsonl", file), kLines, {"--length=2"}));
  for (int line = 0; line < kLines; ++line) {
    EXPECT_NEAR(in_order[line], Surprises({line, 7}, {line, 7})[0], 1e-4) << line;
  }
  const std::vector<double> shuffled = ColumnOf(Train("big.jsonl", kLines, options));
  EXPECT_THAT(shuffled, testing::UnorderedElementsAreArray(in_order));
  Train("big.jsonl", 17, options);
  EXPECT_EQ(ColumnOf(Train("big.jsonl", kLines, {"--resume"})), shuffled);

  // A bad line in the last window ends the run, but what was learnt before it is kept.
  const size_t last = file.rfind('{');
  file[last] = '?';
  Write("big.jsonl", file);
  const Outcome outcome =
      Launched({Launcher::kThreads, 2},
               Command("big.jsonl", kLines, options + Words{"--no-shuffle", "--overwrite"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("engine: big.jsonl:30: not valid JSON"));
  EXPECT_GT(SavedSteps(), 15);
  EXPECT_EQ(SavedSteps(), Log().size());
  std::swap(file[last], file[0]);
  EXPECT_THAT(ColumnOf(Train(Write("big.jsonl", file), kLines, {"--resume"})),
              Pointwise(DoubleNear(1e-5), in_order));
}

TEST_F(TrainData, AFileLargerThanMemoryIsShuffled) {
#ifdef MOE_SANITIZED
  GTEST_SKIP() << "a sanitizer reserves more address space than any limit leaves";
#endif
  const std::string header =
      R"({"input_ids":{"dtype":"I32","shape":[536870912,8],"data_offsets":[0,17179869184]}})";
  const auto size = static_cast<char>(header.size());
  Write("sparse", std::string{size, 0, 0, 0, 0, 0, 0, 0} + header);
  std::filesystem::resize_file(folder_ / "sparse", 8 + header.size() + (int64_t{16} << 30));
  Output(Command("sparse", 1, {"--batch=1", "--device=cpu"}), {.memory = rlim_t{2} << 30});
  ExpectIds(Log().at(0), {Tokens(8, 0)});
}

TEST_F(TrainData, PythonsNonFiniteNumbersAreEmptyFields) {
  const std::string text = R"("text": "a \"NaN\" is no -Infinity")";
  const auto clean = Rows(Write("a.jsonl", "{" + text + "}"), 1);
  const auto saved =
      Rows(Write("b.jsonl", R"({"messages": NaN, )" + text + R"(, "z": [-Infinity]})"), 1);
  EXPECT_EQ(ColumnOf(saved), ColumnOf(clean));
}

TEST_F(TrainData, BadDataIsRefusedWithItsPlace) {
  const std::string good = "{\"text\": \"fine\"}\n";
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.jsonl", good + "\n{\"text\": \"open", "a.jsonl:3: not valid JSON"},
      {"a.jsonl", good + R"({"txt": "a"})", "a.jsonl:2: expected `text`"},
      {"a.jsonl", R"({"text": 7})", "a.jsonl:1: `text` is of type number"},
      {"a.jsonl", good + R"({"input_ids": [1, 267]})",
       "a.jsonl:2: found the id 267, expected 0 to 266"},
      {"a.jsonl", R"({"input_ids": [1, 2.5]})", "entry 1 of `input_ids`"},
      {"a.jsonl", R"({"input_ids": [1, 2], "labels": [1]})", "`labels` has 1 entries"},
      {"a.jsonl", R"({"messages": [{"role": "user", "content": "a"}]})",
       "no message from the assistant"},
      {"a.jsonl", R"({"messages": [{"role": "tool", "content": "a"}]})", "unknown role 'tool'"},
      {"a.jsonl", R"({"messages": [7]})", "a.jsonl:1: message 0: it has no `role`"},
      {"a.jsonl", "\n\n", "nothing to learn"},
      {"a.json", "[\n" + good + "]", "a.json:1: found an array"},
      {"a.txt", "one\ntwo \xE9\n", "a.txt:2: invalid UTF-8 at byte 4"},
      {"a.txt", "\xFF\xFE.", "UTF-16"},
      {"a.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"a.txt", "", "empty"},
      {"a.txt", "a", "nothing to learn"},
      {"a.gz", "\x1F\x8B.", "gzip"},
      {"a.safetensors", "not tensors", "not a safetensors file"}};
  const auto train = [&](const std::string& data, const Words& options = {}) {
    return Engine(Command(data, 1, options + Words{"--device=cpu"}));
  };
  for (const auto& [name, bytes, message] : cases)
    ExpectFailure(train(Write(name, bytes)), message);
  ExpectFailure(train(WriteIds("ids", {1, 2, 3, -4}, 2)), "ids: row 1: found the id -4");
  ExpectFailure(train(Write("cut", ReadFile(folder_ / "ids").substr(0, 80))), "cut short");
  ExpectFailure(train(Write("a.txt", "fine"), {"--length=513"}), "context length of 512");
  ExpectFailure(train("a.txt", {"--eval-data=absent"}), "cannot read absent");
  ExpectFailure(train("."), "it is a folder");
  ExpectFailure(train("-"), "a stream cannot be");
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out.moe"));
}

}  // namespace
}  // namespace moe::test
