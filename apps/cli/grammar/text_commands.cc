#include <limits>
#include <random>

#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"

namespace moe::cli {
namespace {

void AddSampling(CLI::App& command, TextOptions& options) {
  Sampling& sampling = options.sampling;
  sampling.seed = std::random_device()();
  AddCount(command, "--max-tokens", options.max_tokens,
           Cat("The longest answer, clipped to the context. Default ", options.max_tokens));
  command
      .add_option("--temperature", sampling.temperature,
                  Cat("0 always takes the likeliest token. Default ", sampling.temperature))
      ->type_name("X")
      ->check(Within(0.0F, std::numeric_limits<float>::max(), "0 or more"));
  AddCount(command, "--top-k", sampling.top_k, "Sample from the N likeliest. Default 0: all", 0);
  command
      .add_option("--top-p", sampling.top_p,
                  Cat("Sample from the likeliest that sum to X. Default ", sampling.top_p))
      ->type_name("X")
      ->check(Within(std::numeric_limits<float>::min(), 1.0F, "more than 0 and at most 1"));
  AddSeed(command, sampling.seed, "Of the sampler. Default: a random one");
  for (const char* name : {"--top-k", "--top-p", "--seed"}) {
    command.get_option(name)->each(
        [&options, name](const std::string&) { options.sampler_options.emplace_back(name); });
  }
}

void AddText(CLI::App& command, TextOptions& options) {
  AddOptional(command, "--system", options.system, "A system message");
  AddOptional(command, "--reasoning-effort", options.reasoning_effort,
              "Of gpt-oss: low, medium or high. Default: the chat template's")
      ->type_name("LEVEL");
  AddSampling(command, options);
}

}  // namespace

void AddDemo(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "demo", "Continue a text with a tiny built-in model, on two ranks", Demo);
  options.heading = "A tiny MoE model that `engine train` made from Jane Austen's novels writes:";
  options.prompt = "It was a fine morning, and Elizabeth";
  options.raw = true;
  options.expert_load = true;
  options.default_ranks = 2;
  options.max_tokens = 120;
  options.sampling.temperature = 0.7F;
  options.sampling.top_p = 0.9F;
  command.add_option("-p,--prompt", options.prompt, "The text to continue");
  AddSampling(command, options);
  command.add_flag("--json", options.json, "Print ids, text, load and speeds at the end");
  AddRanks(command, options);
}

void AddGenerate(CLI::App& app) {
  auto [command, options] = AddCommand(app, "generate", "Answer one prompt", Generate);
  AddModel(command, options.model);
  CLI::Option* prompt = command.add_option("-p,--prompt", options.prompt, "The user's message");
  CLI::Option* file = AddOptional(command, "--prompt-file", options.prompt_file,
                                  "Read the prompt from a file; - is standard input");
  file->type_name("FILE")->excludes(prompt);
  AddText(command, options);
  command
      .add_flag("--raw", options.raw,
                "Continue the text, with no chat format. The tokenizer's start token is added,\n"
                "and the text of a control token becomes that token")
      ->excludes("--system", "--reasoning-effort");
  command.add_flag("--json", options.json, "Print ids, text, finish reason and speeds at the end");
  command.add_flag("--expert-load", options.expert_load, "Print how many tokens each expert took");
  AddTrace(command, options.trace);
  AddRanks(command, options);
  command.parse_complete_callback([prompt, file] {
    if (prompt->empty() && file->empty()) throw CLI::RequiredError("--prompt or --prompt-file");
  });
}

void AddChat(CLI::App& app) {
  auto [command, options] = AddCommand(app, "chat", "Hold a conversation, a line a message", Chat);
  command.footer("/reset forgets the conversation, Ctrl-C stops an answer, and Ctrl-D leaves.");
  options.max_tokens = 2048;
  AddModel(command, options.model);
  AddCount(command, "--context", options.context,
           "Tokens of the whole conversation. Default 8192, or the model's if less");
  AddText(command, options);
  AddRanks(command, options);
}

void AddPerplexity(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "perplexity", "Measure how well a model predicts a text", Perplexity);
  AddModel(command, options.model);
  command.add_option("--text", options.text, "UTF-8; - is standard input")
      ->required()
      ->type_name("FILE");
  AddCount(command, "--length", options.length,
           "Tokens of one window. Default 2048, or the model's context length if less");
  AddCount(command, "--max-tokens", options.max_tokens, "Score only the first N. Default: all");
  command.add_flag("--json", options.json, "Print JSON");
  AddRanks(command, options);
}

void AddTokenize(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "tokenize", "Turn standard input into a JSON array of ids", Tokenize);
  AddModel(command, options.model);
  command.add_flag("--plain", options.plain, "Keep the text of special tokens as text");
}

}  // namespace moe::cli
