#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/shapes.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

constexpr std::array<Shape, 4> kShapes = {{
    kQwen3,
    {"olmoe", {.hidden = 2048, .width = 1024, .experts = 64, .top_k = 8}},
    {"mixtral", {.hidden = 4096, .width = 14336, .experts = 8, .top_k = 2}},
    // What each of eight ranks holds of DeepSeek-V3.
    {"deepseek-v3-ep8", {.hidden = 7168, .width = 2048, .experts = 32, .top_k = 8}},
}};

std::vector<int64_t> TokensOf(const BenchLayerOptions& options, bool cpu) {
  if (!options.tokens.empty()) return options.tokens;
  if (cpu) return {1, 16, 128};
  return {1, 16, 128, 1024, 16384};
}

// The floor is the time of the arithmetic or of the traffic at the device's ceiling, if longer.
void AddFloor(const Json& ceilings, Json& cell) {
  // The ceiling is measured in 16 bits, and a GPU multiplies FP8 at twice that rate.
  const double speed_up = ceilings["fp8"] == true && ceilings["device"] != "cpu" ? 2 : 1;
  const double computing =
      cell["flops"].get<double>() / (speed_up * ceilings["flops_per_second"].get<double>());
  const double moving = cell["bytes"].get<double>() / ceilings["bytes_per_second"].get<double>();
  cell["floor_us"] = 1e6 * std::max(computing, moving);
  cell["bound_by"] = computing > moving ? "compute" : "memory";
}

void PrintHeader(const Json& ceilings) {
  Print(Text(ceilings["device_name"]), ", ", Text(ceilings["dtype"]),
        ceilings["fp8"] == true ? " with FP8 experts" : "", ": dense ",
        Metric(ceilings["flops_per_second"]), "FLOP/s, copy ", Metric(ceilings["bytes_per_second"]),
        "B/s\n", Left("shape", 24), Right("tokens", 10), Right("us", 12), Right("floor us", 12),
        Right("x floor", 9), "  bound by\n");
}

void PrintCell(const Json& cell) {
  const double time = cell["us"];
  const double floor = cell["floor_us"];
  Print(Left(Text(cell["shape"]), 24), Right(Text(cell["tokens"]), 10), Right(Fixed(time, 1), 12),
        Right(Fixed(floor, 1), 12), Right(Fixed(time / floor, 2), 9), "  ", Text(cell["bound_by"]),
        "\n");
  for (const Json& step : cell.value("steps", Json::array())) {
    Print("  ", Left(Text(step["op"]), 22), Left(Text(step["variant"]), 10),
          Right(Fixed(step["us"], 1), 12), "\n");
  }
}

}  // namespace

std::vector<std::string> LayerShapeNames() { return NamesOf(kShapes); }

void BenchLayer(const BenchLayerOptions& options) {
  // Wrong sizes are refused before anything is measured.
  if (options.sizes.hidden > 0) Layer::Create(options.sizes, options.target).value();
  Json report = Json::parse(experimental::MeasureCeilings(options.target).value());
  const bool cpu = report["device"] == "cpu";
  report["fp8"] = options.fp8;
  if (!options.json) PrintHeader(report);

  const auto usual = std::span(kShapes).first(cpu ? 1 : kShapes.size());
  for (Shape& shape : ChooseShapes(kShapes, options.shapes, options.sizes, usual)) {
    if (options.fp8) shape.sizes.quantisation = "fp8";
    auto bench = experimental::LayerBench::Create(shape.sizes, options.target).value();
    for (const int64_t tokens : TokensOf(options, cpu)) {
      Json cell = CellOf(shape, tokens);
      cell.update(Json::parse(bench.Run(tokens, options.steps).value()));
      AddFloor(report, cell);
      if (!options.json) PrintCell(cell);
      report["results"].push_back(std::move(cell));
    }
  }
  if (options.json) PrintJson(report);
}

}  // namespace moe::cli
