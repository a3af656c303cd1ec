#include <ranges>

#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"

namespace moe::cli {
namespace {

// Its values are separated by commas, and each goes through `parse`.
template <typename Item, typename Parse>
CLI::Option* AddParsedList(CLI::App& command, const std::string& name, std::vector<Item>& items,
                           Parse parse, const std::string& help) {
  const auto append = [&items, parse](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) items.push_back(parse(text));
  };
  return command.add_option_function<std::vector<std::string>>(name, append, help)->delimiter(',');
}

GemmShape ParseGemmShape(std::string_view text) {
  std::vector<int32_t> sizes;
  for (const auto part : std::views::split(text, 'x')) {
    sizes.push_back(ParseNumber<int32_t>({part.begin(), part.end()}).value_or(0));
  }
  if (sizes.size() == 4 && std::ranges::min(sizes) > 0) {
    return {sizes[0], sizes[1], sizes[2], sizes[3]};
  }
  throw CLI::ValidationError("--shape", Cat("got '", text, "', expected such as 8x1024x1536x2048"));
}

void AddBenchGemm(CLI::App& bench) {
  auto [command, options] =
      AddCommand(bench, "gemm", "Time the grouped product, plain and in block FP8", BenchGemm);
  AddParsedList(command, "--shape", options.shapes, ParseGemmShape,
                "Groups x rows of each x N x K. Default: three on a GPU")
      ->type_name("GxMxNxK");
  command.add_flag("--json", options.json, "Print JSON");
  AddLoneTarget(command, options.target);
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
            "Default: the first four on a GPU, the first on a CPU");
  AddCount(command, "--tokens", options.tokens, "Default 1,16,128, and on a GPU 1024,16384")
      ->delimiter(',');
  CLI::Option* fp8 =
      command.add_flag("--fp8", options.fp8, "With FP8 weights, and rows quantised in each call");
  AddQuantize(command, options.quantisation,
              "With the experts' weights in fp8, int8, int4 or mxfp4")
      ->excludes(fp8);
  command.add_flag("--steps", options.steps, "Also time each launch on its own");
  command.add_flag("--json", options.json, "Print JSON");
  AddLoneTarget(command, options.target);
}

void AddBenchOverlap(CLI::App& bench) {
  auto [command, options] = AddCommand(
      bench, "overlap", "Time one rank's share of a layer, over an emulated link", BenchOverlap);
  AddShapes(command, options.shapes, options.sizes, OverlapShapeNames(), "Default: both");
  AddCount(command, "--tokens", options.tokens, "Of each rank. Default 4096,16384")->delimiter(',');
  command.add_flag("--train", options.train, "Time the backward pass with the forward pass");
  command.add_flag("--padded", options.padded,
                   "Send whole blocks, as NCCL does, not peer memory's rows");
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
  AddParsedList(command, "--prefill", options.prefills, ParsePrompts,
                "Prompts x tokens. Default 4x4096 on a GPU, 1x512 on a CPU")
      ->type_name("BxT");
  AddCount(command, "--batch", options.batches,
           "Sequences in decode. Default 1, and on a GPU 16,64")
      ->delimiter(',');
  AddCount(command, "--context", options.context, "Tokens of each before decode. Default 512");
  AddCount(command, "--decode-steps", options.decode_steps, "Default 64 on a GPU, 16 on a CPU");
  AddCount(command, "--chunk", options.chunk_tokens, "Most tokens in one run of a plan");
  command.add_flag("--json", options.json, "Print JSON");
  AddRanks(command, options);
}

void AddBenchCollective(CLI::App& bench) {
  constexpr int kMostPeers = 16;
  auto [command, options] =
      AddCommand(bench, "collective", "Time collectives over peer memory", BenchCollective);
  options.default_ranks = 4;
  options.group.peer_memory = MOE_PEER_MEMORY_ON;
  command.add_option("--parts", options.parts, "Default: all")
      ->type_name("NAME")
      ->delimiter(',')
      ->check(CLI::IsMember(CollectivePartNames()));
  AddCount(command, "--bytes", options.bytes, "Of the whole matrix. Default 16384,1048576,33554432")
      ->delimiter(',');
  AddCount(command, "--hidden", options.hidden, "Of the fused products' MLP. Default 4096");
  AddCount(command, "--width", options.width, "Of that MLP, over all ranks. Default 14336");
  AddCount(command, "--rows", options.rows, "Of the fused products. Default 16,512,4096")
      ->delimiter(',');
  command.add_flag("--nccl", options.nccl,
                   "Insist on NCCL's rows, even where processes share a GPU");
  command.add_flag("--json", options.json, "Print JSON");
  AddDevice(command, options.target);
  ForRanks(AddCount(command, "--ranks", options.ranks,
                    "Threads, unless a launcher has started processes. Default 4", 2, kMostPeers));
  ForRanks(AddAmount(command, "--timeout", options.group.deadline_seconds, 1,
                     "Of each wait for another rank. Default 60"),
           "SECONDS");
}

}  // namespace

void AddBench(CLI::App& app) {
  CLI::App& bench =
      *app.add_subcommand("bench", "Time a product, a layer, a model, overlap or collectives")
           ->group("Commands");
  AddBenchGemm(bench);
  AddBenchLayer(bench);
  AddBenchModel(bench);
  AddBenchOverlap(bench);
  AddBenchCollective(bench);
  bench.require_subcommand(1);
}

}  // namespace moe::cli
