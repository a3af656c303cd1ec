#include <algorithm>
#include <array>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/rank.h"
#include "engine/experimental/heap.h"
#include "engine/experimental/team.h"

namespace moe::cli {
namespace {

Json TimeTileCollectives(const Rank& rank, const BenchCollectiveOptions& options) {
  const moe_experimental_collective_bench_options wanted = {
      sizeof wanted, options.bytes.data(), options.bytes.size(), options.nccl ? 1 : 0};
  const moe_target where = internal::ToC(rank.target());
  return Json::parse(
      internal::ReceiveBuffer<std::string>(moe_experimental_collective_bench, &wanted, &where)
          .value());
}

std::string SeatingOf(const Json& report) {
  if (report["ranks_per_gpu"] == 1) return "a GPU each";
  if (report["one_process"] == false) return "processes that TAKE TURNS on a GPU";
  return Cat("SHARING a GPU, with ", report["multiprocessors"], " SMs each; no link is measured");
}

void PrintTileCollectives(const Rank& rank, const Json& report) {
  Print(Text(report["device_name"]), ", bf16: ", rank.size(), " ranks, ", SeatingOf(report), "\n",
        Right("bytes", 11), "  ", Left("op", 16), Left("algorithm", 10), Right("us", 11),
        Right("bus GB/s", 10), "\n");
  for (const Json& cell : report["results"]) {
    Print(Right(Bytes(cell["bytes"]), 11), "  ", Left(Text(cell["op"]), 16),
          Left(Text(cell["algorithm"]), 10), Right(Fixed(cell["us"], 1), 11),
          Right(Fixed(cell["bus_bytes_per_second"].get<double>() / 1e9, 1), 10), "\n");
  }
  Print(report.contains("nccl") ? "nccl is version " + Text(report["nccl"])
                                : "NCCL was not timed: " + Text(report["no_nccl"]),
        "\n");
}

Json TimeFusedProducts(const Rank& rank, const BenchCollectiveOptions& options) {
  const moe_experimental_team_bench_options wanted = {sizeof wanted, options.hidden, options.width,
                                                      options.rows.data(), options.rows.size()};
  const moe_target where = internal::ToC(rank.target());
  return Json::parse(
      internal::ReceiveBuffer<std::string>(moe_experimental_team_bench, &wanted, &where).value());
}

void PrintFusedProducts(const Rank& rank, const Json& report) {
  if (report.contains("not_timed")) {
    Print("The fused products were not timed: ", Text(report["not_timed"]), "\n");
    return;
  }
  Print(Text(report["device_name"]), ", bf16: ", rank.size(), " ranks, ", SeatingOf(report), "\n",
        Left("op", 21), Right("rows", 7), Right("weight", 14), Right("fused us", 11),
        Right("unfused us", 12), Right("product alone us", 18), "  a plan takes\n");
  for (const Json& cell : report["results"]) {
    Print(Left(Text(cell["op"]), 21), Right(Cat(cell["rows"]), 7),
          Right(Cat(cell["weight"][0], " x ", cell["weight"][1]), 14),
          Right(Fixed(cell["fused_us"], 1), 11), Right(Fixed(cell["unfused_us"], 1), 12),
          Right(Fixed(cell["product_us"], 1), 18), "  ", Text(cell["planned"]), "\n");
  }
}

// A table of the command. All ranks time it, and rank 0 prints it.
struct CollectivePart {
  const char* name;
  Json (*time)(const Rank&, const BenchCollectiveOptions&);
  void (*print)(const Rank&, const Json&);
};

constexpr std::array kCollectiveParts = {
    CollectivePart{"tiles", TimeTileCollectives, PrintTileCollectives},
    CollectivePart{"fused", TimeFusedProducts, PrintFusedProducts},
};

}  // namespace

std::vector<std::string> CollectivePartNames() {
  std::vector<std::string> names(kCollectiveParts.size());
  std::ranges::transform(kCollectiveParts, names.begin(), &CollectivePart::name);
  return names;
}

void BenchCollective(const BenchCollectiveOptions& options) {
  // With CUDA's default of 8 hardware queues, a rank could be queued behind one that waits for it.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  OnEachRank(options, [&](const Rank& rank) {
    Json report = {{"ranks", rank.size()}};
    for (const CollectivePart& part : kCollectiveParts) {
      if (!options.parts.empty() && std::ranges::count(options.parts, part.name) == 0) continue;
      report[part.name] = part.time(rank, options);
      if (rank.leads() && !options.json) part.print(rank, report[part.name]);
    }
    if (rank.leads() && options.json) PrintJson(report);
  });
}

}  // namespace moe::cli
