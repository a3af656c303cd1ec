#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/shapes.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

constexpr std::string_view kGptOss = "gpt-oss-20b";

constexpr size_t kUsualShapes = 4;
constexpr std::array<Shape, 5> kShapes = {{
    kQwen3,
    {"olmoe", {.hidden = 2048, .width = 1024, .experts = 64, .top_k = 8}},
    {"mixtral", {.hidden = 4096, .width = 14336, .experts = 8, .top_k = 2}},
    // What each of eight ranks holds of DeepSeek-V3.
    {"deepseek-v3-ep8", {.hidden = 7168, .width = 2048, .experts = 32, .top_k = 8}},
    {kGptOss, {.hidden = 2880, .width = 2880, .experts = 32, .top_k = 4}},
}};

experimental::LayerBench BenchOf(const Shape& shape, const Target& target) {
  using experimental::LayerBench;
  if (shape.name != kGptOss) return LayerBench::Create(shape.sizes, target).value();
  return LayerBench::CreateBiased(shape.sizes, /*limit=*/7, /*slope=*/1.702, /*shift=*/1, target)
      .value();
}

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

void PrintHeader(const Json& ceilings, const std::string& scheme) {
  Print(Text(ceilings["device_name"]), ", ", Text(ceilings["dtype"]),
        scheme.empty() ? "" : " with " + (scheme == "fp8" ? "FP8" : scheme) + " experts",
        ": dense ", Metric(ceilings["flops_per_second"]), "FLOP/s, copy ",
        Metric(ceilings["bytes_per_second"]), "B/s\n", Left("shape", 24), Right("tokens", 10),
        Right("us", 12), Right("floor us", 12), Right("x floor", 9), "  bound by\n");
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
  const std::string scheme = options.fp8 ? "fp8" : options.quantisation.value_or("");
  const auto quantised = [&](LayerOptions sizes) {
    if (!scheme.empty()) sizes.quantisation = scheme.c_str();
    return sizes;
  };
  // Wrong sizes are refused before anything is measured.
  if (options.sizes.hidden > 0) Layer::Create(quantised(options.sizes), options.target).value();
  Json report = Json::parse(experimental::MeasureCeilings(options.target).value());
  const bool cpu = report["device"] == "cpu";
  report["fp8"] = scheme == "fp8";
  report["quantisation"] = scheme.empty() ? Json() : Json(scheme);
  if (!options.json) PrintHeader(report, scheme);

  const auto usual = std::span(kShapes).first(cpu ? 1 : kUsualShapes);
  for (const Shape& shape : ChooseShapes(kShapes, options.shapes, options.sizes, usual)) {
    auto bench = BenchOf({shape.name, quantised(shape.sizes)}, options.target);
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
