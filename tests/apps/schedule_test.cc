// The commands that show a schedule: as planned, and as it ran.

#include <map>
#include <set>

#include "tests/apps/launcher.h"

namespace moe::test {
namespace {

using enum Launcher;
using testing::ElementsAre;
using testing::HasSubstr;

class Schedule : public LaunchTest {
 protected:
  Json PlanOf(const Words& options) const {
    return JsonOutput(Words{"plan", model_, "--tokens=256", "--json"} + options);
  }
};

std::set<std::string> OpsOn(const Json& plan, const std::string& stream) {
  std::set<std::string> ops;
  for (const Json& step : plan["steps"]) {
    if (step["stream"] == stream) ops.insert(step["op"].get<std::string>());
  }
  return ops;
}

double EndOf(const Json& step) {
  return step["predicted_start_us"].get<double>() + step["predicted_us"].get<double>();
}

TEST_F(Schedule, ExchangesAreOnTheCollectiveStream) {
  const Json plan = PlanOf({"--ranks=4", "--chunks=2"});
  EXPECT_EQ(plan["chunks"], 2);
  EXPECT_THAT(OpsOn(plan, "collective"), ElementsAre("ep_combine", "ep_dispatch", "ep_prepare"));
  double sent = 0;
  int waits = 0;
  for (const Json& step : plan["steps"]) {
    sent += step["sent_bytes"].get<double>();
    EXPECT_LE(EndOf(step), plan["predicted_us"].get<double>() + 1e-6);
    if (step["waits_for"].is_null()) continue;
    const Json& awaited = plan["steps"][step["waits_for"].get<int>()];
    EXPECT_NE(awaited["stream"], step["stream"]);
    EXPECT_LE(EndOf(awaited), step["predicted_start_us"].get<double>() + 1e-6);
    ++waits;
  }
  EXPECT_GT(waits, 0);
  EXPECT_GT(sent, 0);
  EXPECT_EQ(plan["sent_bytes"], sent);
}

TEST_F(Schedule, APlanIsForTheBucketThatAContextWouldUse) {
  const Json plan =
      JsonOutput({"plan", model_, "--tokens=255", "--ranks=4", "--chunks=2", "--json"});
  EXPECT_EQ(plan["bucket_tokens"], 256);
  EXPECT_EQ(plan["chunks"], 2);
  EXPECT_EQ(JsonOutput({"plan", model_, "--tokens=255", "--json"})["bucket_tokens"], 255);
  ExpectFailure(Engine({"plan", model_, "--tokens=16777217"}), "from 1 to 16777216", 2);
}

TEST_F(Schedule, TrainingAddsTheExchangesOfGradients) {
  EXPECT_THAT(OpsOn(PlanOf({"--ranks=4", "--train"}), "collective"),
              ElementsAre("all_reduce", "ep_combine", "ep_combine_grad", "ep_dispatch",
                          "ep_dispatch_grad", "ep_prepare", "reduce_scatter"));
  EXPECT_THAT(Output({"plan", Fixture("models/llama"), "--train"}), HasSubstr("a training step"));
  // At least the input of each of two layers: 256 rows of 48 in bf16.
  EXPECT_GT(PlanOf({"--train"}).at("saved_bytes"), 2 * 256 * 48 * 2);
}

TEST_F(Schedule, BenchOverlapSendsGradientsTooWhenItTrains) {
  const Words command = {"bench",          "overlap",      "--hidden=64", "--width=32",
                         "--experts=8",    "--top-k=2",    "--ranks=4",   "--tokens=64",
                         "--link-speed=1", "--device=cpu", "--json"};
  const double forward = JsonOutput(command)["results"][0]["sent_bytes"];
  EXPECT_GT(JsonOutput(command + Words{"--train"})["results"][0]["sent_bytes"], 1.5 * forward);
}

TEST_F(Schedule, TheChosenPlanIsPredictedToBeNoSlowerThanTheSerial) {
  const Json serial = PlanOf({"--ranks=4", "--overlap=off"});
  const Json chosen = PlanOf({"--ranks=4"});
  EXPECT_EQ(serial["chunks"], 1);
  EXPECT_EQ(chosen["predicted_serial_us"], serial["predicted_us"]);
  EXPECT_LE(chosen["predicted_us"], serial["predicted_us"]);
  EXPECT_THAT(Output({"plan", model_, "--ranks=1024"}), HasSubstr("for the serial plan"));
}

TEST_F(Schedule, PredictionsFollowTheLink) {
  const Json slow = PlanOf({"--predict", "--link-speed=1"})["predictions"];
  const Json fast = PlanOf({"--predict", "--link-speed=400"})["predictions"];
  ASSERT_EQ(slow.size(), 6);
  for (int i = 0; i < 6; ++i) {
    EXPECT_EQ(slow[i]["ranks"], 8 << i);
    EXPECT_EQ(slow[i]["predicted_for"], "H100");
    EXPECT_GT(slow[i]["predicted_transfer_us"], fast[i]["predicted_transfer_us"]);
  }
  EXPECT_THAT(Output({"plan", model_, "--predict", "--device=cpu"}),
              testing::AllOf(HasSubstr("PREDICTION"), HasSubstr("one CPU")));
}

TEST_F(Schedule, BenchOverlapReportsEachCellOfAnEmulatedLink) {
  const Words command = {"bench",     "overlap",   "--hidden=64", "--width=32", "--experts=8",
                         "--top-k=2", "--ranks=4", "--tokens=64", "--chunks=2", "--device=cpu"};
  const Json report =
      JsonOutput(command + Words{"--link-speed=0.02,0.01", "--json", "--trace=trace"});
  ASSERT_EQ(report["results"].size(), 2);
  for (const Json& cell : report["results"]) {
    const double compute = cell["compute_us"];
    const double transfer = cell["transfer_us"];
    EXPECT_EQ(cell["chunks"], 2);
    EXPECT_GT(cell["sent_bytes"], 0);
    EXPECT_TRUE(cell["sent_bytes"].is_number_integer());
    EXPECT_GT(transfer, 0.9e6 * cell["sent_bytes"].get<double>() /
                            cell["link_bytes_per_second"].get<double>());
    EXPECT_NEAR(cell["hidden_share"].get<double>() * std::min(compute, transfer),
                compute + transfer - cell["overlapped_us"].get<double>(), 1e-3);
  }
  EXPECT_THAT(ReadFile(folder_ / "trace"), HasSubstr("ep_dispatch"));
  const std::string table = Output(command + Words{"--link-speed=1,1000,1000000"});
  EXPECT_THAT(table, HasSubstr("EMULATED"));
  for (size_t end = table.find('%'); end != std::string::npos; end = table.find('%', end + 1)) {
    EXPECT_NEAR(std::stoi(table.substr(table.rfind(' ', end))), 50, 75) << table;
  }
}

class Traces : public LaunchTest, public testing::WithParamInterface<Launch> {
 protected:
  void SetUp() override { Require(GetParam()); }

  // The slices of one lane of the file `trace`.
  std::vector<Json> Lane(int rank, const std::string& stream) const {
    const Json trace = Json::parse(ReadFile(folder_ / "trace"));
    Json lane;
    std::vector<Json> slices;
    for (const Json& event : trace["traceEvents"]) {
      if (event["pid"] != rank) continue;
      if (event["name"] == "thread_name" && event["args"]["name"] == stream) lane = event["tid"];
      if (event["ph"] == "X" && event["tid"] == lane) slices.push_back(event);
    }
    return slices;
  }

  static double End(const Json& slice) {
    return slice["ts"].get<double>() + slice["dur"].get<double>();
  }
};

TEST_P(Traces, HoldEachStreamOfEachRankOnOneClock) {
  WriteInput(4, 32);
  LaunchedOutput(GetParam(),
                 {"run", model_, "-i", "in", "-o", "out", "--chunks=2", "--trace=trace"});
  for (int rank = 0; rank < GetParam().ranks; ++rank) {
    for (const char* stream : {"compute", "collective"}) {
      std::set<int> chunks;
      double time = 0;
      for (const Json& slice : Lane(rank, stream)) {
        EXPECT_GE(slice["ts"].get<double>(), time - 1) << slice;
        time = End(slice);
        chunks.insert(slice["args"]["chunk"].get<int>());
      }
      EXPECT_THAT(chunks, ElementsAre(0, 1)) << stream << " of rank " << rank;
    }
  }

  // No exchange ends on one rank before it has begun on another. A GPU's clock is set against the
  // host's by waiting, which a process that shares the GPU can hold up.
  const double slack = GetParam().device == "cpu" ? 100 : 5000;
  const std::vector<Json> ours = Lane(0, "collective");
  const std::vector<Json> theirs = Lane(1, "collective");
  ASSERT_EQ(ours.size(), theirs.size());
  for (size_t i = 0; i < ours.size(); ++i) {
    EXPECT_EQ(ours[i]["name"], theirs[i]["name"]);
    EXPECT_GE(End(ours[i]) + slack, theirs[i]["ts"].get<double>()) << ours[i];
    EXPECT_GE(End(theirs[i]) + slack, ours[i]["ts"].get<double>()) << ours[i];
  }
}

TEST_P(Traces, HoldEveryStepOfAnAnswer) {
  LaunchedOutput(GetParam(), {"generate", Endless(), "--raw", "--prompt=a", "--max-tokens=5",
                              "--overlap=off", "--trace=trace"});
  const auto is_dispatch = [](const Json& slice) { return slice["name"] == "ep_dispatch"; };
  EXPECT_EQ(std::ranges::count_if(Lane(1, "collective"), is_dispatch), 5 * 2);  // Two layers.
}

INSTANTIATE_TEST_SUITE_P(Ranks, Traces,
                         testing::Values(Launch{kThreads, 3}, Launch{kTorchrun, 2},
                                         Launch{kThreads, 2, "cuda"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace moe::test
