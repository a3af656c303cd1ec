// The grammar of every command. CLI11 is slow to compile, so no other source file includes it.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <limits>
#include <random>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/option_types.h"
#include "cli/outputs.h"

namespace moe::cli {
namespace {

constexpr int kWrongUsage = 2;
constexpr int kMaxRanks = 1024;
constexpr int kMaxChunks = 8;
constexpr int kMaxThreads = 1024;
constexpr int kMaxStepTokens = 1 << 24;

constexpr const char* kModelHelp = "A .moe file, a Hugging Face folder, or OWNER/NAME[@REVISION]";
constexpr const char* kModelOrConfigHelp =
    "A .moe file, a Hugging Face folder, OWNER/NAME[@REVISION], or a config.json";

// Which names there are depends on the device, so the library judges those.
std::string CheckKernels(const std::string& list) {
  if (list.empty() || list == "auto" || list == "portable") return "";
  const auto starts_badly = [](char a, char b) { return a == ',' && b != '-'; };
  const std::string items = "," + list;
  if (!list.ends_with(',') && std::ranges::adjacent_find(items, starts_badly) == items.end())
    return "";
  return Cat("got '", list, "', expected auto, portable, or variants to leave out: -NAME,-NAME");
}

// An output is written whole and then given its name, which a stream cannot be.
std::string CheckOutputName(const std::string& path) {
  return path == "-" ? "'-' is not supported, since this cannot go to standard output; name a file"
                     : "";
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
  const auto grouped = [](CLI::Option* option, const char* type) {
    return option->group("Device")->type_name(type);
  };
  grouped(command.add_option("--device", target.device, "auto (default), cpu, cuda or cuda:N"),
          "NAME")
      ->check(check_device);
  grouped(command.add_option_function<std::string>("--dtype", set_dtype, "Default bf16"), "TYPE")
      ->check(CLI::IsMember({"bf16", "f32"}));
  grouped(AddCount(command, "--threads", target.threads, "On the CPU. Default: one a core", 1,
                   kMaxThreads),
          "N");
  grouped(command.add_option("--kernels", target.kernels,
                             "auto (default), portable, or variants to leave out: -NAME,-NAME"),
          "LIST")
      ->check(CheckKernels);
  command.add_flag_callback("-v,--verbose", BeVerbose, "Show the library's notes")->group("Device");
}

CLI::Option* ForRanks(CLI::Option* option, const char* type = "N") {
  return option->group("Ranks")->type_name(type);
}

// For a command that takes --ranks as all do, but has no use for more than one.
void AddLoneTarget(CLI::App& command, Target& target) {
  AddTarget(command, target);
  const auto refuse = [&command](int64_t ranks) {
    if (ranks > 1)
      throw Failure("--ranks ", ranks, ": `", command.get_name(),
                    "` is for one rank; see `plan` and `bench overlap`");
  };
  command.add_option_function<int64_t>("--ranks", refuse)
      ->group("")
      ->transform(Within<int64_t>(1, kMaxCount, "a whole number from 1"));
}

CLI::Option* AddChunks(CLI::App& command, Target& target) {
  return ForRanks(AddCount(command, "--chunks", target.chunks,
                           "Split a step's tokens into N. Default: the cost model chooses", 1,
                           kMaxChunks));
}

// CLI11's own lists pass over an empty entry, which would shift every later expert.
std::vector<int32_t> ParseExpertRanks(std::string_view list) {
  std::vector<int32_t> ranks;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view entry = list.substr(start, list.find(',', start) - start);
    const int32_t rank = ParseNumber<int32_t>(entry).value_or(-1);
    if (rank < 0 || rank >= kMaxRanks) {
      throw CLI::ValidationError("--expert-ranks",
                                 Cat("got '", entry, "' for expert ", ranks.size(),
                                     ", expected a whole number from 0 to ", kMaxRanks - 1));
    }
    ranks.push_back(rank);
    start += entry.size() + 1;
  }
  return ranks;
}

// What decides the schedule of several ranks.
void AddSchedule(CLI::App& command, Target& target, double& link_bytes_per_second) {
  const auto set_overlap = [&command, &target](const std::string& name) {
    if (name == "off" && command.count("--chunks") > 0) {
      throw CLI::ValidationError("--overlap off excludes --chunks, since the serial plan has one");
    }
    target.overlap = name == "off" ? Overlap::kOff : Overlap::kAuto;
  };
  ForRanks(command.add_option_function<std::string>(
               "--overlap", set_overlap,
               "Hide transfers behind computation. Default auto, which on means too"),
           "MODE")
      ->check(CLI::IsMember({"auto", "on", "off"}));
  AddChunks(command, target);
  ForRanks(AddAmount(command, "--link-speed", link_bytes_per_second, 1e9,
                     "Out of one rank, for the cost model"),
           "GB/s");
  const auto set_expert_ranks = [&target](const std::string& list) {
    target.expert_ranks = ParseExpertRanks(list);
  };
  ForRanks(command.add_option_function<std::string>(
               "--expert-ranks", set_expert_ranks,
               "The rank of each expert, as 0,1,1,0. Default: even runs"),
           "LIST");
}

void AddRanks(CLI::App& command, RankedOptions& options) {
  AddTarget(command, options.target);
  ForRanks(AddCount(command, "--ranks", options.ranks,
                    "Threads to spread the experts over. Under mpirun, torchrun or srun,\nthe "
                    "ranks are the launcher's processes",
                    1, kMaxRanks));
  AddSchedule(command, options.target, options.group.link_bytes_per_second);
  ForRanks(AddAmount(command, "--timeout", options.group.deadline_seconds, 1,
                     "Of each wait for another rank. Default 60"),
           "SECONDS");
  command
      .add_flag("--exact-exchange", options.group.exact_exchange,
                "With NCCL, send only the rows in use; nothing is then captured")
      ->group("Ranks");
}

void AddTrace(CLI::App& command, std::optional<std::string>& path,
              const char* help = "Write a timeline of each rank's streams, for Perfetto") {
  AddOptional(command, "--trace", path, help)->type_name("FILE")->check(CheckOutputName);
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
  for (const char* name : {"--top-k", "--top-p", "--seed"}) {
    command.get_option(name)->each(
        [&options, name](const std::string&) { options.sampler_options.emplace_back(name); });
  }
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

void AddRun(CLI::App& app) {
  auto [command, options] = AddCommand(app, "run", "Run a graph on named tensors", Run);
  command.footer(
      "A language model takes input_ids (int32 or int64, [batch, length]) and gives f32 logits.");
  AddModel(command, options.model);
  command.add_option("-i,--input", options.input, "Safetensors")->required()->type_name("FILE");
  command.add_option("-o,--output", options.output, "Safetensors")
      ->required()
      ->check(CheckOutputName)
      ->type_name("FILE");
  command.add_flag("--record-routing", options.record_routing,
                   "Add the chosen experts to the output, as `routing`");
  AddOptional(command, "--replay-routing", options.replay_routing,
              "Choose the experts that this earlier output recorded")
      ->type_name("FILE");
  AddTrace(command, options.trace);
  AddRanks(command, options);
  command.parse_complete_callback([&given = options] {
    if (!given.trace || !IsSameFile(*given.trace, given.output)) return;
    throw CLI::ValidationError("--trace and --output name the same file");
  });
}

void AddImport(CLI::App& app) {
  auto [command, options] = AddCommand(app, "import", "Convert a model to a .moe file", Import);
  command.add_option("SOURCE", options.source, kModelHelp)->required()->type_name("");
  command.add_option("-o,--output", options.output, "Appears whole or not at all")
      ->required()
      ->check(CheckOutputName)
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
  AddLoneTarget(command, options.target);
}

void AddPlan(CLI::App& app) {
  auto [command, options] = AddCommand(app, "plan", "Show the schedule of one step", Plan);
  AddModel(command, options.model, kModelOrConfigHelp);
  AddCount(command, "--tokens", options.plan.tokens,
           Cat("Rows of the step, on each rank. Default 1. At most ", kMaxStepTokens,
               ", and what\n4096 sequences of the model's context length hold"),
           1, kMaxStepTokens);
  command.add_flag("--decode", options.plan.decode,
                   "Each row is a sequence, not part of one prompt");
  command.add_flag("--train", options.plan.train, "Forward and backward of one MoE layer alone")
      ->excludes("--decode");
  command.add_flag("--json", options.json, "Print JSON");
  AddTarget(command, options.target);
  ForRanks(AddCount(command, "--ranks", options.plan.ranks, "Plan for rank 0 of N, starting none",
                    1, kMaxRanks));
  AddSchedule(command, options.target, options.plan.link_bytes_per_second);
  ForRanks(AddAmount(command, "--link-latency", options.plan.link_latency_seconds, 1e-6,
                     "Of one exchange, in microseconds"),
           "US");
  command
      .add_flag("--predict", options.predict,
                "Print the cost model's times for 8 to 256 H100s, or CPUs with --device cpu")
      ->group("Ranks")
      ->excludes("--ranks", "--expert-ranks");
}

void AddShapes(CLI::App& command, std::vector<std::string>& names, LayerOptions& custom,
               const std::vector<std::string>& known, const char* help) {
  command.add_option("--shapes", names, help)
      ->type_name("NAME")
      ->delimiter(',')
      ->check(CLI::IsMember(known));
  const std::array sizes = {
      AddCount(command, "--hidden", custom.hidden, "A shape of your own: the hidden size,"),
      AddCount(command, "--width", custom.width, "the width of one expert,"),
      AddCount(command, "--experts", custom.experts, "the number of experts,"),
      AddCount(command, "--top-k", custom.top_k, "and how many a token takes")};
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i]->needs(sizes[(i + 1) % sizes.size()]);
  command.parse_complete_callback([&custom] {
    if (custom.top_k <= custom.experts) return;
    throw CLI::ValidationError("--top-k", Cat("got ", custom.top_k, ", expected at most the ",
                                              custom.experts, " of --experts"));
  });
}

void AddBenchLayer(CLI::App& bench) {
  auto [command, options] =
      AddCommand(bench, "layer", "Time one MoE layer beside its floor", BenchLayer);
  AddShapes(command, options.shapes, options.sizes, LayerShapeNames(),
            "Default: all on a GPU, the first on a CPU");
  AddCount(command, "--tokens", options.tokens, "Default 1,16,128, and on a GPU 1024,16384")
      ->delimiter(',');
  command.add_flag("--steps", options.steps, "Also time each launch on its own");
  command.add_flag("--json", options.json, "Print JSON");
  AddLoneTarget(command, options.target);
}

void AddBenchOverlap(CLI::App& bench) {
  auto [command, options] = AddCommand(
      bench, "overlap", "Time one rank's share of a layer, over an emulated link", BenchOverlap);
  AddShapes(command, options.shapes, options.sizes, OverlapShapeNames(), "Default: both");
  AddCount(command, "--tokens", options.tokens, "Of each rank. Default 4096,16384")->delimiter(',');
  command.add_flag("--json", options.json, "Print JSON");
  AddTrace(command, options.trace, "Write a timeline of the last overlapped run, for Perfetto");
  AddTarget(command, options.target);
  ForRanks(AddCount(command, "--ranks", options.ranks,
                    "That share the layer; none is started. Default 8", 2, kMaxRanks));
  ForRanks(command.add_option("--link-speed", options.link_speeds, "Default 50,150,400"), "GB/s")
      ->delimiter(',')
      ->check(Amount());
  AddChunks(command, options.target);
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
  AddRanks(command, options);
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
  CLI::App& bench =
      *app.add_subcommand("bench", "Time a layer, a model or overlap")->group("Commands");
  AddBenchLayer(bench);
  AddBenchModel(bench);
  AddBenchOverlap(bench);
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
