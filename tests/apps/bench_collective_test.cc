#include <set>

#include "tests/apps/launcher.h"

namespace moe::test {
namespace {

class BenchCollective : public LaunchTest {
 protected:
  // The rows' names. Each must have a time, and the bandwidth that follows from it.
  std::set<std::string> RowsOf(const Launch& launch, const Words& options) const {
    const Words command = {"bench", "collective", "--parts=tiles", "--bytes=1000", "--json"};
    const Json report = Json::parse(LaunchedOutput(launch, command + options));
    EXPECT_EQ(report["ranks"], 2);
    std::set<std::string> rows;
    for (const Json& cell : report["tiles"]["results"]) {
      const std::string op = cell["op"];
      EXPECT_EQ(cell["bytes"], 1024);
      EXPECT_NEAR(cell["bus_bytes_per_second"].get<double>() * cell["us"].get<double>() / 1e6,
                  op == "all_reduce" ? 1024 : 512, 1e-6);
      rows.insert(op + " " + cell["algorithm"].get<std::string>());
    }
    return rows;
  }
};

TEST_F(BenchCollective, NeedsAGpuAndSeveralRanks) {
  const Outcome on_cpu = Engine({"bench", "collective", "--device=cpu"});
  EXPECT_EQ(on_cpu.status, 1);
  EXPECT_THAT(on_cpu.err, testing::ContainsRegex("need a GPU, and the device is cpu|has no CUDA"));
  ExpectFailure(Engine({"bench", "collective", "--ranks=1"}), "from 2 to 16", 2);
  ExpectFailure(Engine({"bench", "collective", "--bytes=0"}), "--bytes", 2);
}

TEST_F(BenchCollective, TimesEachAlgorithmOnThreads_cuda) {
  const Launch launch = {Launcher::kThreads, 2, "cuda"};
  Require(launch);
  if (IsSkipped() || HasFailure()) return;
  EXPECT_THAT(RowsOf(launch, {}), testing::IsSupersetOf({"all_reduce auto", "all_reduce one_shot",
                                                         "all_reduce two_shot", "all_reduce ring",
                                                         "all_gather push", "reduce_scatter push",
                                                         "all_to_all push", "exchange_rows push"}));
}

TEST_F(BenchCollective, SetsEachFusedProductBesideItsUnfusedForm_cuda) {
  const Launch launch = {Launcher::kThreads, 2, "cuda"};
  Require(launch);
  if (IsSkipped() || HasFailure()) return;
  const Words command = {"bench",       "collective",  "--parts=fused", "--rows=3",
                         "--hidden=60", "--width=256", "--json"};
  const Json report = Json::parse(LaunchedOutput(launch, command))["fused"];
  if (report.contains("not_timed")) GTEST_SKIP() << report["not_timed"];
  std::vector<std::string> rows;
  for (const Json& cell : report["results"]) {
    for (const char* form : {"fused_us", "unfused_us"}) EXPECT_GT(cell[form].get<double>(), 0);
    rows.push_back(cell["op"].get<std::string>() + cell["weight"].dump());
  }
  EXPECT_THAT(rows, testing::ElementsAre("gemm_all_reduce[64,128]", "gemm_reduce_scatter[64,128]",
                                         "gemm_all_gather[128,64]", "all_gather_gemm[128,64]"));
}

TEST_F(BenchCollective, SetsNcclBesideThemOnProcesses_cuda) {
  const Launch launch = {Launcher::kTorchrun, 2, "cuda"};
  Require(launch);
  if (IsSkipped() || HasFailure()) return;
  EXPECT_THAT(RowsOf(launch, {"--nccl"}),
              testing::IsSupersetOf({"all_reduce auto", "all_reduce nccl", "all_gather nccl",
                                     "reduce_scatter nccl", "all_to_all nccl"}));
}

}  // namespace
}  // namespace moe::test
