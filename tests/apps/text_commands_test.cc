#include <csignal>

#include "engine/engine.h"
#include "tests/apps/command.h"

namespace moe::test {
namespace {

using testing::HasSubstr;
using TextCommands = CommandTest;

TEST_F(TextCommands, TokenizeParsesSpecialTokensUnlessPlain) {
  const std::string text("a\0\r\n<|im_end|>\n", 15);
  const Tokenizer tokenizer = Tokenizer::Create(Checkpoint::Open(model_).value()).value();
  const Json parsed = JsonOutput({"tokenize", model_}, {.input = text});
  EXPECT_EQ(parsed, Json(tokenizer.Encode(text, {.parse_special = true}).value()));
  EXPECT_EQ(parsed.size(), 6);
  EXPECT_EQ(JsonOutput({"tokenize", model_, "--plain"}, {.input = text}),
            Json(tokenizer.Encode(text).value()));
  EXPECT_EQ(Output({"tokenize", model_}), "[]\n");
  ExpectFailure(Engine({"tokenize", model_}, {.input = "\xFF"}), "UTF-8");
}

TEST_F(TextCommands, GenerateGivesTheLikeliestTokens) {
  const Json answer = JsonOutput({"generate", Endless(), "--raw", "--prompt", "Once upon", "--json",
                                  "--max-tokens", "12", "--dtype", "f32"});
  EXPECT_EQ(answer["finish_reason"], "length");
  const Tokens generated = answer["generated_ids"];
  ASSERT_EQ(generated.size(), 12);

  Tokens ids = answer["prompt_ids"];
  const Model model =
      Model::Load(Checkpoint::Open(model_).value(), {"cpu", Precision::kF32}).value();
  for (const int32_t id : generated) {
    const Tensors results =
        model.Run({{"input_ids", {ids.data(), kInt32, {std::ssize(ids)}}}}).value();
    const auto row = results.Find("logits")->values<float>().last(267);
    EXPECT_EQ(id, std::ranges::max_element(row) - row.begin());
    ids.push_back(id);
  }
}

TEST_F(TextCommands, GenerateStreamsOnlyTheTextToStandardOutput) {
  const Json answer = JsonOutput({"generate", model_, "--prompt", "Hello", "--json"});
  const Outcome streamed = Engine({"generate", model_, "--prompt-file", "-"}, {.input = "Hello"});
  EXPECT_EQ(streamed.out, answer["text"].get<std::string>() + "\n");
  EXPECT_THAT(streamed.err, HasSubstr("tokens/s"));
}

TEST_F(TextCommands, GenerateEndsAtAStopTokenOrAFullContext) {
  const std::string model = Endless();
  const Words command = {"generate", model, "--raw", "--prompt", "abc", "--json"};
  Patched("endless", "config.json", {{"max_position_embeddings", 20}});
  const Json full = JsonOutput(command);
  EXPECT_EQ(full["finish_reason"], "context");
  EXPECT_EQ(full["prompt_ids"].size() + full["generated_ids"].size(), 20);

  Patched("endless", "generation_config.json", {{"eos_token_id", full["generated_ids"][0]}});
  const Json stopped = JsonOutput(command);
  EXPECT_EQ(stopped["finish_reason"], "stop");
  EXPECT_EQ(stopped["generated_ids"].size(), 1);
  EXPECT_EQ(stopped["text"], "");
}

TEST_F(TextCommands, SamplingFollowsItsSeed) {
  const std::string model = Endless();
  const auto sample = [&](const Words& settings) {
    Words command = {"generate", model, "--raw", "--prompt", "a", "--json", "--max-tokens", "24"};
    command.insert(command.end(), settings.begin(), settings.end());
    return JsonOutput(command)["generated_ids"];
  };
  const Json seeded = sample({"--temperature", "1", "--seed", "7"});
  EXPECT_EQ(sample({"--temperature", "1", "--seed", "7"}), seeded);
  EXPECT_NE(sample({"--temperature", "1", "--seed", "8"}), seeded);
  EXPECT_EQ(sample({"--temperature", "1", "--top-k", "1"}), sample({}));
  EXPECT_EQ(sample({"--temperature", "1", "--top-p", "1e-6"}), sample({}));
}

TEST_F(TextCommands, OnlyARawPromptMakesControlTokens) {
  const auto ends_of_turn = [&](const std::string& option) {
    const Json answer = JsonOutput(
        {"generate", model_, "--prompt", "<|im_end|><|im_end|><|im_end|>", "--json", option});
    return std::ranges::count(answer["prompt_ids"].get<Tokens>(), 2);
  };
  EXPECT_EQ(ends_of_turn("--raw"), 3);
  EXPECT_EQ(ends_of_turn("--system=<|im_end|>"), 2);  // One for each message.
}

TEST_F(TextCommands, AMissingOrUnknownTemplateOffersRaw) {
  for (const Json& chat_template : {Json(), Json("{{ messages[0].content }} says")}) {
    const std::string model =
        Patched("other", "tokenizer_config.json", {{"chat_template", chat_template}});
    ExpectFailure(Engine({"generate", model, "--prompt", "a"}), "--raw");
    ExpectFailure(Engine({"chat", model}), "--raw");
    EXPECT_EQ(Engine({"generate", model, "--prompt", "a", "--raw"}).status, 0);
  }
}

TEST_F(TextCommands, ChatReadsOnlyWhatIsNewAndResets) {
  const Json alone = JsonOutput(
      {"generate", model_, "--prompt", "Hello", "--max-tokens", "4", "--dtype", "f32", "--json"});
  const std::string first = alone["text"].get<std::string>() + "\n";
  const Outcome chat = Engine({"chat", model_, "--max-tokens", "4", "--dtype", "f32"},
                              {.input = "Hello\nMore\n/reset\nHello\n"});
  EXPECT_EQ(chat.status, 0);
  EXPECT_THAT(chat.out, testing::AllOf(testing::StartsWith(first), testing::EndsWith(first)));
  EXPECT_EQ(std::ranges::count(chat.err, '\n'), 3);
  EXPECT_THAT(chat.err,
              HasSubstr("read " + std::to_string(alone["prompt_ids"].size()) + " tokens"));
  EXPECT_THAT(chat.err, HasSubstr("read 1 token "));
}

TEST_F(TextCommands, ChatSaysThatAMessageIsTooLongAndGoesOn) {
  const Outcome chat = Engine({"chat", model_, "--context", "40", "--max-tokens", "2"},
                              {.input = std::string(100, 'x') + "\nHello\n"});
  EXPECT_EQ(chat.status, 1);
  EXPECT_THAT(chat.err,
              HasSubstr("the message has 100 tokens, but the context of 40 has room for"));
  EXPECT_THAT(chat.err, HasSubstr("shorten it"));
  EXPECT_THAT(chat.err, HasSubstr("tokens/s"));
}

TEST_F(TextCommands, ChatOffersResetWhereItWouldHelp) {
  const Outcome chat = Engine({"chat", model_, "--context", "40", "--max-tokens", "2"},
                              {.input = "xxxxxxxxxx\nxxxxxxxxxx\n"});
  EXPECT_THAT(chat.err, testing::ContainsRegex("line 2: the message has 10 .* /reset makes room"));
}

TEST_F(TextCommands, SampledChatDrawsAfreshAndShowsItsSeed) {
  Words command = {"chat", model_, "--temperature=5", "--max-tokens=16"};
  const Outcome once = Engine(command, {.input = "a\n"});
  const size_t seed = once.err.find("; seed ");
  ASSERT_NE(seed, std::string::npos);
  command.push_back("--seed=" + std::to_string(std::stoull(once.err.substr(seed + 7))));
  EXPECT_EQ(Output(command, {.input = "a\n"}), once.out);

  command.back() = "--seed=7";
  const std::string first = Output(command, {.input = "a\n"});
  EXPECT_NE(Output(command, {.input = "a\n/reset\na\n"}), first + first);
}

TEST_F(TextCommands, AStopTokenThatIsNotSpecialStaysTextInAMessage) {
  Json added = Json::parse(ReadFile(model_ + "/tokenizer.json"))["added_tokens"];
  added[0]["special"] = false;
  Patched("stops", "tokenizer.json", {{"added_tokens", added}});
  const std::string model = Patched("stops", "generation_config.json", {{"eos_token_id", {2, 0}}});
  const Tokenizer tokenizer = Tokenizer::Create(Checkpoint::Open(model).value()).value();
  const std::string stop = added[0]["content"];
  ASSERT_EQ(tokenizer.Encode(stop).value(), Tokens{0});
  const Tokens ids =
      tokenizer.EncodeChat({{"system", stop}, {"user", stop}, {"assistant", stop}, {"user", stop}})
          .value();
  EXPECT_EQ(std::ranges::count(ids, 0), 0);
}

TEST_F(TextCommands, TheReasoningEffortReachesThePromptOrIsRefused) {
  const std::string model =
      Patched("harmony", "tokenizer_config.json",
              {{"chat_template", ReadFile(Fixture("text/templates/harmony.jinja"))}});
  const Tokenizer tokenizer = Tokenizer::Create(Checkpoint::Open(model).value()).value();
  const size_t length = tokenizer.EncodeChat({{"user", "a"}}, "medium").value().size();
  ASSERT_NE(length, tokenizer.EncodeChat({{"user", "a"}}).value().size());
  const std::string effort = "--reasoning-effort=medium";
  const Json answer =
      JsonOutput({"generate", model, "-p", "a", "--max-tokens=1", "--json", effort});
  EXPECT_EQ(answer["prompt_ids"].size(), length);
  EXPECT_THAT(Engine({"chat", model, "--max-tokens=1", effort}, {.input = "a\n"}).err,
              HasSubstr("read " + std::to_string(length) + " tokens"));
  ExpectFailure(Engine({"generate", model_, "-p", "a", effort}), "has no reasoning effort");
  ExpectFailure(Engine({"chat", model, "--reasoning-effort=most"}), "--reasoning-effort: unknown");
}

TEST_F(TextCommands, SettingsWithoutEffectAreNamed) {
  const std::string model = Patched("tuned", "generation_config.json",
                                    {{"do_sample", true},
                                     {"num_beams", 1},
                                     {"repetition_penalty", 1.1},
                                     {"suppress_tokens", {7}}});
  EXPECT_THAT(Engine({"chat", model}).err,
              HasSubstr("ignored: do_sample, repetition_penalty, suppress_tokens\n"));
  Words command = {"generate", model_, "--prompt=a", "--max-tokens=1", "--top-k=4", "--seed=1"};
  EXPECT_THAT(Engine(command).err, HasSubstr("--top-k, --seed have no effect"));
  command.emplace_back("--temperature=1");
  EXPECT_THAT(Engine(command).err, testing::Not(HasSubstr("note:")));
}

TEST_F(TextCommands, ControlCEndsGenerateAfterItsReport) {
  const Outcome outcome = Engine(
      {"generate", Endless(), "--raw", "--prompt", "a", "--max-tokens=500000", "--temperature=2"},
      {.control_c = true});
  EXPECT_EQ(outcome.status, -SIGINT);
  EXPECT_THAT(outcome.out, testing::EndsWith("\n"));
  EXPECT_THAT(outcome.err, HasSubstr("tokens/s"));
}

}  // namespace
}  // namespace moe::test
