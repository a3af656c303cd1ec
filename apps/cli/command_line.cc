// The grammar of every command. CLI11 is slow to compile, so no other file includes it.

#include <CLI/CLI.hpp>
#include <charconv>
#include <limits>
#include <memory>
#include <random>

#include "cli/commands.h"
#include "cli/console.h"

namespace moe::cli {
namespace {

constexpr int kWrongUsage = 2;
constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

constexpr const char* kModelHelp = "A .moe file, a Hugging Face folder, or OWNER/NAME[@REVISION]";
constexpr const char* kModelOrConfigHelp =
    "A .moe file, a Hugging Face folder, OWNER/NAME[@REVISION], or a config.json";

template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

// Refuses what CLI11 would let through: NaN, overflow, a negative unsigned. It rewrites the number
// too, since CLI11 would read 010 as octal.
template <typename Number>
CLI::Validator Within(Number least, Number most, const std::string& expected) {
  const auto check = [=](std::string& text) -> std::string {
    const std::optional<Number> number = ParseNumber<Number>(text);
    const bool inside = number && *number >= least && *number <= most;
    if (!inside) return Cat("got '", text, "', expected ", expected);
    if constexpr (std::is_integral_v<Number>) text = std::to_string(*number);
    return "";
  };
  return {check, ""};
}

template <typename Variable>
CLI::Option* AddCount(CLI::App& command, const std::string& name, Variable& variable,
                      const std::string& help, int64_t least = 1) {
  return command.add_option(name, variable, help)
      ->type_name("N")
      ->transform(Within(least, kMaxCount, Cat("a whole number from ", least, " to ", kMaxCount)));
}

CLI::Option* AddOptional(CLI::App& command, const std::string& name,
                         std::optional<std::string>& variable, const std::string& help) {
  return command.add_option_function<std::string>(
      name, [&variable](const std::string& text) { variable = text; }, help);
}

// Adds a command, and returns it with the options that `run` will be given.
template <typename Options>
std::pair<CLI::App&, Options&> AddCommand(CLI::App& parent, const std::string& name,
                                          const std::string& help, void (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = parent.add_subcommand(name, help)->group("Commands");
  command->callback([options, run] { run(*options); });
  return {*command, *options};
}

void AddTarget(CLI::App& command, Target& target) {
  const auto check_device = [](const std::string& name) -> std::string {
    const bool numbered = name.starts_with("cuda:") && ParseNumber<uint16_t>(name.substr(5));
    if (numbered || name == "auto" || name == "cpu" || name == "cuda") return "";
    return Cat("got '", name, "', expected auto, cpu, cuda or cuda:N");
  };
  const auto set_dtype = [&target](const std::string& name) {
    target.dtype = name == "f32" ? Precision::kF32 : Precision::kBf16;
  };
  const auto set_ranks = [](const std::string& ranks) {
    if (ranks != "1") throw Failure("--ranks ", ranks, ": this version runs on one rank only");
  };
  const auto grouped = [](CLI::Option* option, const char* type) {
    return option->group("Device")->type_name(type);
  };
  grouped(command.add_option("--device", target.device, "auto (default), cpu, cuda or cuda:N"),
          "NAME")
      ->check(check_device);
  grouped(command.add_option_function<std::string>("--dtype", set_dtype, "Default bf16"), "TYPE")
      ->check(CLI::IsMember({"bf16", "f32"}));
  grouped(AddCount(command, "--threads", target.threads, "On the CPU. Default: one a core"), "N");
  grouped(command.add_option("--kernels", target.kernels,
                             "auto (default), portable, or variants to leave out: -NAME,-NAME"),
          "LIST");
  grouped(command.add_option_function<std::string>("--ranks", set_ranks, "Only 1 so far"), "N")
      ->transform(Within<int64_t>(1, kMaxCount, "a whole number from 1"));
  command.add_flag_callback("-v,--verbose", BeVerbose, "Show the library's notes")->group("Device");
}

void AddModel(CLI::App& command, std::string& model, const char* help = kModelHelp) {
  command.add_option("MODEL", model, help)->required()->type_name("");
}

void AddText(CLI::App& command, TextOptions& options) {
  Sampling& sampling = options.sampling;
  sampling.seed = std::random_device()();
  AddOptional(command, "--system", options.system, "A system message");
  AddCount(command, "--max-tokens", options.max_tokens,
           Cat("The longest answer, clipped to the context. Default ", options.max_tokens));
  command
      .add_option("--temperature", sampling.temperature, "Default 0: always the likeliest token")
      ->type_name("X")
      ->check(Within(0.0F, std::numeric_limits<float>::max(), "0 or more"));
  AddCount(command, "--top-k", sampling.top_k, "Sample from the N likeliest. Default 0: all", 0);
  command
      .add_option("--top-p", sampling.top_p, "Sample from the likeliest that sum to X. Default 1")
      ->type_name("X")
      ->check(Within(std::numeric_limits<float>::min(), 1.0F, "more than 0 and at most 1"));
  command.add_option("--seed", sampling.seed, "Of the sampler. Default: a random one")
      ->type_name("N")
      ->transform(Within<uint64_t>(0, std::numeric_limits<uint64_t>::max(), "a whole number"));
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
      ->excludes("--system");
  command.add_flag("--json", options.json, "Print ids, text, finish reason and speeds at the end");
  AddTarget(command, options.target);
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
  AddTarget(command, options.target);
}

void AddRun(CLI::App& app) {
  auto [command, options] = AddCommand(app, "run", "Run a graph on named tensors", Run);
  command.footer(
      "A language model takes input_ids (int32 or int64, [batch, length]) and gives f32 logits.");
  AddModel(command, options.model);
  command.add_option("-i,--input", options.input, "Safetensors")->required()->type_name("FILE");
  command.add_option("-o,--output", options.output, "Safetensors")->required()->type_name("FILE");
  command.add_flag("--record-routing", options.record_routing,
                   "Add the chosen experts to the output, as `routing`");
  AddOptional(command, "--replay-routing", options.replay_routing,
              "Choose the experts that this earlier output recorded")
      ->type_name("FILE");
  AddTarget(command, options.target);
}

void AddImport(CLI::App& app) {
  auto [command, options] = AddCommand(app, "import", "Convert a model to a .moe file", Import);
  command.add_option("SOURCE", options.source, kModelHelp)->required()->type_name("");
  command.add_option("-o,--output", options.output, "Appears whole or not at all")
      ->required()
      ->type_name("FILE");
}

void AddTokenize(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "tokenize", "Turn standard input into a JSON array of ids", Tokenize);
  AddModel(command, options.model);
  command.add_flag("--plain", options.plain, "Keep the text of special tokens as text");
}

void AddInspect(CLI::App& app) {
  auto [command, options] =
      AddCommand(app, "inspect", "Show a model's sizes, graph and memory", Inspect);
  AddModel(command, options.model, kModelOrConfigHelp);
  command.add_flag("--json", options.json, "Print JSON, with every tensor and node");
  command.add_flag("--graph", options.graph, "Print the graph, a line a node")->excludes("--json");
  command.add_flag("--dot", options.dot, "Print the graph for Graphviz")
      ->excludes("--json", "--graph");
  command.add_flag("--verify", options.verify, "First check every hash of a .moe file");
  AddTarget(command, options.target);
}

void AddPlan(CLI::App& app) {
  auto [command, options] = AddCommand(app, "plan", "Show the schedule of one step", Plan);
  AddModel(command, options.model, kModelOrConfigHelp);
  AddCount(command, "--tokens", options.tokens, "Rows of the step. Default 1");
  command.add_flag("--decode", options.decode, "Each row is a sequence, not part of one prompt");
  command.add_flag("--json", options.json, "Print JSON");
  AddTarget(command, options.target);
}

void AddBenchLayer(CLI::App& bench) {
  auto [command, options] =
      AddCommand(bench, "layer", "Time one MoE layer beside its floor", BenchLayer);
  command.add_option("--shapes", options.shapes, "Default: all on a GPU, the first on a CPU")
      ->type_name("NAME")
      ->delimiter(',')
      ->check(CLI::IsMember(LayerShapeNames()));
  const std::array sizes = {
      AddCount(command, "--hidden", options.sizes.hidden, "A shape of your own: the hidden size,"),
      AddCount(command, "--width", options.sizes.width, "the width of one expert,"),
      AddCount(command, "--experts", options.sizes.experts, "the number of experts,"),
      AddCount(command, "--top-k", options.sizes.top_k, "and how many a token takes")};
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i]->needs(sizes[(i + 1) % sizes.size()]);
  AddCount(command, "--tokens", options.tokens, "Default 1,16,128, and on a GPU 1024,16384")
      ->delimiter(',');
  command.add_flag("--steps", options.steps, "Also time each launch on its own");
  command.add_flag("--json", options.json, "Print JSON");
  AddTarget(command, options.target);
}

// "4x4096", or "4096" for one prompt.
Prompts ParsePrompts(std::string_view text) {
  const size_t cross = text.find('x');
  const bool one = cross == std::string_view::npos;
  const int32_t count = one ? 1 : ParseNumber<int32_t>(text.substr(0, cross)).value_or(0);
  const int32_t length = ParseNumber<int32_t>(one ? text : text.substr(cross + 1)).value_or(0);
  if (count > 0 && length > 0) return {count, length};
  throw CLI::ValidationError("--prefill", Cat("got '", text, "', expected such as 4x4096"));
}

void AddBenchModel(CLI::App& bench) {
  auto [command, options] =
      AddCommand(bench, "model", "Time a language model's prefill and decode", BenchModel);
  AddModel(command, options.model, kModelOrConfigHelp);
  const auto set_prefills = [&prefills = options.prefills](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) prefills.push_back(ParsePrompts(text));
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--prefill", set_prefills, "Prompts x tokens. Default 4x4096 on a GPU, 1x512 on a CPU")
      ->type_name("BxT")
      ->delimiter(',');
  AddCount(command, "--batch", options.batches,
           "Sequences in decode. Default 1, and on a GPU 16,64")
      ->delimiter(',');
  AddCount(command, "--context", options.context, "Tokens of each before decode. Default 512");
  AddCount(command, "--decode-steps", options.decode_steps, "Default 64 on a GPU, 16 on a CPU");
  AddCount(command, "--chunk", options.chunk_tokens, "Most tokens in one run of a plan");
  command.add_flag("--json", options.json, "Print JSON");
  AddTarget(command, options.target);
}

// Names the help of the innermost command that was recognised.
void ReportUsage(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App* command = &app;
  std::string path = app.get_name();
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    path += " " + command->get_name();
  }
  const bool unknown = command->get_require_subcommand_min() > 0 && command->remaining_size() > 0;
  Complain(unknown ? Cat("there is no command '", command->remaining().front(), "'") : error.what(),
           "; see '", path, " --help'");
}

}  // namespace

int RunCommandLine(int argc, char** argv) {
  CLI::App app("Runs Mixture-of-Experts models.", "engine");
  app.set_version_flag("--version", Cat("engine ", Version()), "Print the version and exit");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  AddGenerate(app);
  AddChat(app);
  AddRun(app);
  AddImport(app);
  AddTokenize(app);
  AddInspect(app);
  AddPlan(app);
  CLI::App& bench = *app.add_subcommand("bench", "Time a layer or a model")->group("Commands");
  AddBenchLayer(bench);
  AddBenchModel(bench);
  bench.require_subcommand(1);
  app.require_subcommand(1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    Print(text.str());
  } catch (const CLI::ParseError& error) {
    ReportUsage(app, error);
    return kWrongUsage;
  }
  return 0;
}

}  // namespace moe::cli
