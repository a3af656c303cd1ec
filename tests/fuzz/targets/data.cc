// Training data: text, JSON Lines or input_ids. The first byte chooses the model and the options.

#include <array>

#include "cli/data/row_stream.h"
#include "tests/fuzz/refusals.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/tensor_file.h"
#include "tests/support/files.h"

namespace moe::fuzz {
namespace {

// Without a template, it reads text as bytes.
Checkpoint ModelForData(const std::string& chat_template) {
  const std::filesystem::path folder = Scratch() / ("model-" + chat_template);
  std::filesystem::create_directory(folder);
  test::WriteFile(folder / "config.json", R"({"model_type": "llama", "vocab_size": 1024,
      "num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 1})");
  if (!chat_template.empty()) {
    std::filesystem::copy(test::Fixture("text/tokenizers/qwen.json"), folder / "tokenizer.json");
    std::filesystem::copy(test::Fixture("text/templates/" + chat_template + ".jinja"),
                          folder / "chat_template.jinja");
  }
  return Checkpoint::FromConfig(folder).value();
}

void ExpectTrainable(const cli::Row& row, int64_t length, int64_t vocabulary) {
  Expect(row.size() <= length, "a row is no longer than asked");
  Expect(row.targets.size() == row.ids.size() && row.positions.size() == row.ids.size(),
         "each id has a target and a position");
  for (int64_t i = 0; i < row.size(); ++i) {
    const int32_t target = row.targets[i];
    Expect(row.ids[i] >= 0 && row.ids[i] < vocabulary && row.positions[i] <= i &&
               (target == kIgnore || (target >= 0 && target < vocabulary)),
           "ids, targets and positions are in range");
  }
}

void ReadOneEpoch(unsigned char choices, std::string_view data) {
  static const std::array models = {ModelForData("chatml_reasoning"), ModelForData("")};
  const Checkpoint& model = models[choices & 1];
  constexpr std::array<int64_t, 4> kLengths = {0, 2, 7, 64};
  constexpr std::array kNames = {"data", "data.txt", "data.jsonl", "data.safetensors"};
  cli::RowStream stream(WriteScratch(kNames[choices >> 1 & 3], data), model,
                        {.length = kLengths[choices >> 3 & 3],
                         .seed = (choices & 32) != 0 ? std::optional<uint64_t>(1) : std::nullopt,
                         .once = true,
                         .warns = false});
  stream.Seek({});
  const int64_t vocabulary = model.info().vocabulary;
  for (const cli::Row& row : stream.Take(std::ssize(data))) {
    ExpectTrainable(row, stream.length(), vocabulary);
  }
}

Status RunData(std::string_view input) {
  MOE_REQUIRE(!input.empty(), "the input is empty");
  return RefusalOf([&] { ReadOneEpoch(input[0], input.substr(1)); });
}

Inputs DataSeeds() {
  // '@' chooses the model with a chat format, 'A' the other, and 'p' short rows, shuffled.
  return {
      "p\xEF\xBB\xBFOne line,\r\nand \u4E16\u754C\ranother.\n",
      // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): these lines are one seed.
      R"(A{"text": "Some text."})"
      "\n\n"
      R"({"prompt": "2 + 2 =", "completion": " 4"})",
      R"(p{"input_ids": [1, 2, 3], "labels": [-100, 2, 3], "attention_mask": [1, 1, 0]})",
      R"(@{"system": "Be brief.", "instruction": "Add", "input": "2, 2", "output": "4"})",
      R"(@{"messages": [{"role": "user", "content": [{"text": "a"}]}, )"
      R"({"role": "assistant", "content": "<think>b</think>c", "weight": 0}, )"
      R"({"from": "human", "value": "d"}, {"from": "gpt", "value": "e", "tool_calls": []}]})",
      R"(@{"prompt": [{"role": "user", "content": "a"}], )"
      R"("response": [{"role": "model", "content": "b"}]})",
      "@" + TensorFile(R"({"input_ids": {"dtype": "U8", "shape": [2, 3], "data_offsets": [0, 6]},
                 "labels": {"dtype": "I8", "shape": [2, 3], "data_offsets": [6, 12]},
                 "attention_mask": {"dtype": "BOOL", "shape": [2, 3], "data_offsets": [12, 18]}})",
                       std::string(18, '\x01')),
      "p" + TensorFile(R"({"input_ids": {"dtype": "I16", "shape": [9], "data_offsets": [0, 18]}})",
                       std::string(18, '\x01'))};
}

void MutateLine(Mutator& mutator, std::string& text) {
  const size_t begin = text.rfind('\n', mutator.Below(text.size() + 1)) + 1;
  std::string line = text.substr(begin, text.find('\n', begin) - begin);
  if (mutator.OneIn(32)) {  // Enough of them fill several blocks.
    for (size_t times = 1 << mutator.Below(7); times > 0; --times) text.insert(begin, line + "\n");
    return;
  }
  const size_t size = line.size();
  mutator.Json(line);
  text.replace(begin, size, line);
}

void MutateData(Mutator& mutator, std::string& input) {
  if (input.empty() || mutator.OneIn(12)) {
    input.replace(0, 1, 1, static_cast<char>(mutator.Below(64)));
    return;
  }
  std::string data = input.substr(1);
  (data.find('\0') < 8 ? MutateTensorFile : MutateLine)(mutator, data);
  input = input[0] + data;
}

const Registration kData({
    .name = "data",
    .run = RunData,
    .seeds = DataSeeds,
    .mutate = MutateData,
    .words = "conversations question answer context developer bot function_call I64 U64 I32 U32 "
             "U16 F32 NaN -Infinity <|im_end|> <|im_start|> </think> \r\n \xFF\xFE \x1F\x8B",
});

}  // namespace
}  // namespace moe::fuzz
