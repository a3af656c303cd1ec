#include "cli/commands.h"
#include "cli/json.h"
#include "engine/cpp/gemm.h"
#include "engine/experimental/gemm.h"

namespace moe::cli {
namespace {

// The rows are ragged, as an MoE layer's are, so the kernels read their sizes from the device.
Json TimeGemm(const GemmShape& shape, bool fp8, const Target& target) {
  GemmOptions options{.groups = shape.groups,
                      .m = GemmSize::Ragged(shape.groups * shape.rows),
                      .n = shape.n,
                      .k = shape.k,
                      .transpose_b = true};
  if (fp8) {
    options.a_type = options.b_type = kFloat8E4M3;
    options.a_scaling = Scaling::k1x128;
    options.b_scaling = Scaling::k128x128;
  }
  const moe_gemm_options settings = internal::ToC(options);
  const moe_target where = internal::ToC(target);
  return Json::parse(
      internal::ReceiveBuffer<std::string>(moe_experimental_gemm_bench, &settings, &where).value());
}

std::vector<GemmShape> GemmShapesOf(const BenchGemmOptions& options, bool cpu) {
  if (!options.shapes.empty()) return options.shapes;
  if (cpu) return {{8, 128, 768, 1024}};
  // Both products of qwen3-30b at 16384 tokens, and the first of deepseek-v3-ep8.
  return {{128, 1024, 1536, 2048}, {128, 1024, 2048, 768}, {32, 4096, 4096, 7168}};
}

}  // namespace

void BenchGemm(const BenchGemmOptions& options) {
  // The smallest product tells which device it is.
  const Json least = TimeGemm({1, 1, 1, 1}, false, options.target);
  Json report = {{"device", least["device"]}, {"device_name", least["device_name"]}};
  if (!options.json) {
    Print(Text(report["device_name"]), "\n", Left("groups x rows x N x K", 26), Left("type", 11),
          Left("variant", 10), Right("us", 12), Right("TFLOP/s", 10), "\n");
  }
  for (const GemmShape& shape : GemmShapesOf(options, report["device"] == "cpu")) {
    const auto [groups, rows, n, k] = shape;
    for (const bool fp8 : {false, true}) {
      const Json timing = TimeGemm(shape, fp8, options.target);
      const double us = timing["us"];
      const Json cell = {{"groups", groups},
                         {"rows", rows},
                         {"n", n},
                         {"k", k},
                         {"type", fp8 ? "block-fp8" : Text(timing["dtype"])},
                         {"variant", timing["variant"]},
                         {"us", us},
                         {"tflops", timing["flops"].get<double>() / us / 1e6}};
      report["results"].push_back(cell);
      if (options.json) continue;
      Print(Left(Cat(groups, "x", rows, "x", n, "x", k), 26), Left(Text(cell["type"]), 11),
            Left(Text(cell["variant"]), 10), Right(Fixed(us, 1), 12),
            Right(Fixed(cell["tflops"], 2), 10), "\n");
    }
  }
  if (options.json) PrintJson(report);
}

}  // namespace moe::cli
