#include <array>
#include <cmath>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/outputs.h"
#include "cli/shapes.h"
#include "engine/experimental/tools.h"

namespace moe::cli {
namespace {

constexpr std::array kWholeLayers = {
    kQwen3, Shape{"deepseek-v3", {.hidden = 7168, .width = 2048, .experts = 256, .top_k = 8}}};

void PrintOverlapHeader(const Json& cell, const BenchOverlapOptions& options) {
  Print(Text(cell["device_name"]), ", ", Text(cell["dtype"]), ": one rank of ", options.ranks,
        options.train ? ", forward and backward" : "", ", over an EMULATED link (",
        Text(cell["transport"]), "); times in us\n", Left("shape", 12), Right("tokens", 7),
        Right("GB/s", 6), Right("sent", 9), Right("compute", 10), Right("transfer", 10),
        Right("serial", 10), Right("overlapped", 12), Right("chunks", 13), Right("predicted", 11),
        Right("hidden", 8), "\n");
}

// A share far outside 0 to 1 is only the noise of the longer stream, over a much shorter one.
std::string HiddenShare(const Json& cell) {
  const double share = cell["hidden_share"];
  return share >= -0.25 && share <= 1.25 ? Cat(std::lround(100 * share), "%") : "-";
}

// "1+gate+4s": one chunk, whose first product follows its dispatch, and whose second has 4 slices.
std::string ScheduleOf(const Json& cell) {
  return Cat(cell["chunks"], cell["keeps_own"] ? "+own" : "", cell["follows"] ? "+gate" : "",
             cell["slices"] > 1 ? Cat("+", cell["slices"], "s") : "");
}

void PrintOverlapCell(const Json& cell) {
  const auto time = [&](const char* key, int width) { return Right(Fixed(cell[key], 1), width); };
  Print(Left(Text(cell["shape"]), 12), Right(Text(cell["tokens"]), 7),
        Right(cell["link_bytes_per_second"].get<double>() / 1e9, 6),
        Right(Metric(cell["sent_bytes"]) + "B", 9), time("compute_us", 10), time("transfer_us", 10),
        time("serial_us", 10), time("overlapped_us", 12), Right(ScheduleOf(cell), 13),
        time("predicted_us", 11), Right(HiddenShare(cell), 8), "\n");
}

}  // namespace

std::vector<std::string> OverlapShapeNames() { return NamesOf(kWholeLayers); }

void BenchOverlap(const BenchOverlapOptions& options) {
  if (options.trace) CheckOutput("--trace", *options.trace, {});
  const std::vector<Shape> shapes =
      ChooseShapes(kWholeLayers, options.shapes, options.sizes, kWholeLayers);
  const size_t cells = shapes.size() * options.tokens.size() * options.link_speeds.size();
  Json results = Json::array();
  std::string trace;
  for (const Shape& shape : shapes) {
    auto bench =
        experimental::OverlapBench::Create(shape.sizes, options.ranks, options.target).value();
    for (const int64_t tokens : options.tokens) {
      for (const double speed : options.link_speeds) {
        const bool traced = options.trace && results.size() + 1 == cells;
        Json& cell = results.emplace_back(CellOf(shape, tokens));
        cell.update(Json::parse(
            bench.Run(tokens, 1e9 * speed, traced, options.train, options.padded).value()));
        trace = cell.value("trace", "");
        cell.erase("trace");
        if (options.json) continue;
        if (results.size() == 1) PrintOverlapHeader(cell, options);
        PrintOverlapCell(cell);
      }
    }
  }
  if (options.json) {
    PrintJson({{"link", "emulated"},
               {"ranks", options.ranks},
               {"train", options.train},
               {"results", results}});
  } else {
    Print("hidden = (compute + transfer - overlapped) / min(compute, transfer); - is noise\n");
  }
  if (options.trace) experimental::WriteFile(*options.trace, trace).value();
}

}  // namespace moe::cli
