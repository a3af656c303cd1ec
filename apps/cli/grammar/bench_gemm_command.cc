#include <ranges>

#include "cli/bench_gemm.h"
#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"

namespace moe::cli {
namespace {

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

}  // namespace

void AddBenchGemm(CLI::App& bench) {
  auto [command, options] =
      AddCommand(bench, "gemm", "Time the grouped product, plain and in block FP8", BenchGemm);
  const auto set_shapes = [&shapes = options.shapes](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) shapes.push_back(ParseGemmShape(text));
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--shape", set_shapes, "Groups x rows of each x N x K. Default: three on a GPU")
      ->type_name("GxMxNxK")
      ->delimiter(',');
  command.add_flag("--json", options.json, "Print JSON");
  AddLoneTarget(command, options.target);
}

}  // namespace moe::cli
