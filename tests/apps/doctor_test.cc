#include "tests/apps/command.h"

namespace moe::test {
namespace {

using testing::HasSubstr;

class Doctor : public CommandTest {
 protected:
  static Json Entry(const Json& device, const std::string& op, const std::string& variant) {
    for (const Json& entry : device["variants"]) {
      if (entry["op"] == op && entry["variant"] == variant && entry["type"] == "bf16") return entry;
    }
    return {};
  }
  Words Plan(const std::string& cache) const {
    return {"plan", model_, "--device=cpu", "--json", "--cache", cache};
  }
};

TEST_F(Doctor, GivesEachVariantsVerdictAndFillsTheCache) {
  const Json report = JsonOutput(
      {"doctor", "--json", "--device=cpu", "--cache=kept", "--kernels=-rope:highway,+add:highway"});
  const Json& cpu = report["devices"].at(0);
  EXPECT_EQ(Entry(cpu, "grouped_gemm", "highway")["verdict"], "passed");
  EXPECT_EQ(Entry(cpu, "rope", "highway")["verdict"], "off");
  EXPECT_EQ(Entry(cpu, "add", "highway")["verdict"], "forced");
  for (const Json& entry : cpu["variants"]) EXPECT_NE(entry["reason"], "") << entry;
  EXPECT_THAT(ReadFile(folder_.path() / cpu["cache"].get<std::string>()),
              HasSubstr("passed\tlinear:highway bf16 bf16"));
}

TEST_F(Doctor, SpeaksOfEveryDevice) {
  const std::string text = Output({"doctor", "--probes=skip"});
  EXPECT_THAT(text, testing::ContainsRegex("\ncpu: .*swiglu +highway +f32 bf16 +skipped.*\ncuda"));
}

TEST_F(Doctor, AWarmCacheSparesAllProbes) {
  // Any probe would now be an error.
  const Setting no_prober{
      .environment = {"ENGINE_PROBES=child", "ENGINE_PROBE_PROGRAM=/no/such/program"}};
  ExpectFailure(Engine(Plan("kept"), no_prober), "cannot start /no/such/program");
  const Json cold = JsonOutput(Plan("kept"), {.environment = {"ENGINE_PROBES=child"}});
  EXPECT_EQ(JsonOutput(Plan("kept"), no_prober), cold);
  ExpectFailure(Engine(Plan("off"), no_prober), "cannot start");
}

TEST_F(Doctor, TheCacheLiesInTheUsersCacheFolder) {
  const Words plan = {"plan", model_, "--device=cpu"};
  Output(plan, {.environment = {"ENGINE_CACHE=", "XDG_CACHE_HOME="}});
  EXPECT_TRUE(std::filesystem::exists(folder_ / ".cache/engine"));
  Output(plan, {.environment = {"ENGINE_CACHE=", "XDG_CACHE_HOME=" + (folder_ / "xdg").string()}});
  EXPECT_TRUE(std::filesystem::exists(folder_ / "xdg/engine"));
}

TEST_F(Doctor, AVariantThatIsAskedForMustExist) {
  ExpectFailure(Engine({"plan", model_, "--device=cpu", "--kernels=fast"}),
                "no kernel variant 'fast'");
  ExpectFailure(Engine({"doctor", "--kernels=fast"}), "no kernel variant 'fast'");
  ExpectFailure(Engine({"probe"}), "serves a parent process");
}

}  // namespace
}  // namespace moe::test
