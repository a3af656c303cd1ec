#include "engine/tools/tune.h"

#include <gmock/gmock.h>

#include "engine/context.h"
#include "engine/kernels/kernel_source.h"
#include "engine/tools/json.h"
#include "engine/tools/plan_report.h"
#include "ops/cpu/cpu_device.h"
#include "ops/select/back_end.h"
#include "tests/engine/fixture_model.h"

namespace moe::tools {
namespace {

using test::Must;
using testing::ElementsAre;
using testing::HasSubstr;

// What the planted kernels have done, and the time that they claim for it.
struct Logbook {
  std::vector<std::string> launches;
  double seconds = 0;
  bool all_alike = false;
};
Logbook& TheLogbook() {
  static Logbook logbook;
  return logbook;
}

// `few` is the quickest for 2 rows, and `usual/wide` from 4 rows on. For 1 it gains too little.
double PlantedSeconds(const std::string& kernel, int64_t rows) {
  if (TheLogbook().all_alike) return 100e-6;
  if (kernel == "few") return rows == 1 ? 99e-6 : rows == 2 ? 70e-6 : 200e-6;
  return kernel == "usual/wide" && rows >= 4 ? 50e-6 : 100e-6;
}

Variant PlantedEmbedding(const Device& cpu, std::string_view name,
                         std::vector<std::string_view> tiles) {
  const auto prepare = [&cpu, name](const Problem& problem) -> StatusOr<Kernel> {
    MOE_ASSIGN_OR_RETURN(Kernel real,
                         cpu.kernels().VariantsOf("embedding").back().prepare(problem));
    const std::string kernel = Cat(name, problem.tile.empty() ? "" : "/", problem.tile);
    // Each wants a workspace of another size, and uses all of it.
    const int64_t bytes = 4096 * std::ssize(kernel);
    const auto launch = [=](Stream& stream, const Call& call) {
      std::memset(call.workspace, 0xFF, bytes);
      TheLogbook().launches.push_back(kernel);
      TheLogbook().seconds = PlantedSeconds(kernel, call.outputs[0].dims[0]);
      return real.launch(stream, call);
    };
    return Kernel{launch, bytes};
  };
  return {.op = "embedding", .name = name, .prepare = prepare, .tiles = std::move(tiles)};
}

// By its clock every kernel that is not planted takes a millisecond.
class PlantedDevice : public DerivedDevice {
 public:
  PlantedDevice(const Device& cpu, std::unique_ptr<Device> owned)
      : DerivedDevice(
            std::move(owned), "planted",
            {PlantedEmbedding(cpu, "usual", {"wide"}), PlantedEmbedding(cpu, "few", {})}) {}

  StatusOr<double> Time(Stream& stream, const std::function<Status()>& queue) override {
    MOE_RETURN_IF_ERROR(stream.Synchronize());
    TheLogbook().seconds = 1e-3;
    MOE_RETURN_IF_ERROR(DerivedDevice::Time(stream, queue).status());
    return TheLogbook().seconds;
  }
};

StatusOr<std::unique_ptr<Device>> OpenPlantedDevice(int /*ordinal*/, int /*threads*/) {
  MOE_ASSIGN_OR_RETURN(std::unique_ptr<Device> cpu, cpu::OpenDevice(1));
  const Device& base = *cpu;
  return std::make_unique<PlantedDevice>(base, std::move(cpu));
}

class Tuning : public testing::Test {
 protected:
  static constexpr TuneRequest kSmall = {.batch = 4, .length = 5, .chunk_tokens = 8};

  void SetUp() override {
    if (FindBackEnd("planted") == nullptr) {
      ASSERT_TRUE(RegisterBackEnd("planted", OpenPlantedDevice).ok());
    }
    TheLogbook() = {};
  }

  // Targets have nothing in common but the cache and the verdicts.
  Target Open(const std::string& kernels = "auto", const std::string& device = "planted") const {
    return Must(Target::Open({.device = device,
                              .dtype = device == "cuda" ? DType::kBF16 : DType::kF32,
                              .kernels = kernels,
                              .probes = {.cache = folder_ / "cache"}}));
  }
  Json Run(const Target& target, const TuneRequest& request = kSmall) const {
    return Json::parse(Must(Tune(fixture_.checkpoint, target, request)));
  }
  std::string Refusal(const Target& target, const TuneRequest& request = kSmall) const {
    return std::string(Tune(fixture_.checkpoint, target, request).status().message());
  }

  // The kernel that a new context launches for a prompt of 1, 2, 4 and 8 tokens.
  std::vector<std::string> Launched(const std::string& kernels = "auto") const {
    const auto model = Must(Model::Load(fixture_.checkpoint, Open(kernels)));
    const auto context = Must(Context::Create(model, {.max_sequences = 3, .max_length = 40}));
    TheLogbook().launches.clear();
    for (const int64_t tokens : {1, 2, 4, 8}) {
      const Extension prompt{0, std::span(fixture_.ids).first(tokens), Logits::kNone};
      EXPECT_TRUE(context->Step({&prompt, 1}, {}).ok());
    }
    return TheLogbook().launches;
  }

  static std::vector<Json> ProblemsOf(const Json& report, std::string_view op) {
    std::vector<Json> problems = report["problems"];
    std::erase_if(problems, [&](const Json& problem) { return problem["op"] != op; });
    return problems;
  }

  test::TempDir folder_;
  test::FixtureModel fixture_{test::Fixture("models/granitemoe")};
};

TEST_F(Tuning, LaterTargetsUseTheQuickerVariantOrTile) {
  EXPECT_THAT(Launched(), ElementsAre("usual", "usual", "usual", "usual"));
  const std::vector<Json> problems = ProblemsOf(Run(Open()), "embedding");
  ASSERT_EQ(problems.size(), 4);
  const auto two =
      std::ranges::find_if(problems, [](const Json& p) { return p["shapes"][0][0] == 2; });
  ASSERT_NE(two, problems.end());
  EXPECT_EQ((*two)["default"]["kernel"], "usual");
  EXPECT_EQ((*two)["chosen"]["kernel"], "few");
  EXPECT_DOUBLE_EQ((*two)["chosen"]["us"].get<double>(), 70);
  EXPECT_EQ((*two)["rivals"].size(), 4);

  EXPECT_THAT(Launched(), ElementsAre("usual", "few", "usual/wide", "usual/wide"));
  const Json step =
      Json::parse(Must(PlanAsJson(*fixture_.checkpoint, Open(), {.tokens = 8})))["steps"][0];
  EXPECT_EQ(step["variant"], "usual");
  EXPECT_EQ(step["tile"], "wide");
}

TEST_F(Tuning, APolicyOverrulesAChoice) {
  Run(Open());
  EXPECT_THAT(Launched("-few"), ElementsAre("usual", "usual", "usual/wide", "usual/wide"));
  EXPECT_THAT(Launched("few"), ElementsAre("few", "few", "few", "few"));
}

TEST_F(Tuning, StoresNothingWhereThePolicyLeavesARivalOut) {
  Run(Open());
  EXPECT_TRUE(ProblemsOf(Run(Open("-usual")), "embedding").empty());
  EXPECT_THAT(Launched(), ElementsAre("usual", "few", "usual/wide", "usual/wide"));
}

TEST_F(Tuning, DropsAChoiceThatNoLongerWins) {
  Run(Open());
  TheLogbook().all_alike = true;
  for (const Json& problem : ProblemsOf(Run(Open()), "embedding")) {
    EXPECT_EQ(problem["default"]["kernel"], "usual");
  }
  EXPECT_TRUE(Open().kernels->selector().tuned().empty());
}

TEST_F(Tuning, IgnoresAChoiceThatNamesNoRival) {
  Run(Open());
  for (const char* unknown : {"gone", "usual/gone", "few/wide", "reference", "/"}) {
    const Target target = Open();
    TunedChoices choices = target.kernels->selector().tuned();
    ASSERT_EQ(choices.size(), 3);
    for (auto& [key, choice] : choices) choice = unknown;
    ASSERT_TRUE(target.kernels->StoreChoices(choices).ok());
    EXPECT_THAT(Launched(), ElementsAre("usual", "usual", "usual", "usual")) << unknown;
  }
}

TEST_F(Tuning, KeysDoNotDependOnTheSizeOfTheCache) {
  const Target target = Open();
  const auto model = Must(Model::Load(fixture_.checkpoint, target));
  const auto keys = [&](int64_t length) {
    std::set<std::string> all;
    target.kernels->Interpose([&](const Problem& problem, const Choice& choice) {
      all.insert(KeyOf(problem));
      return choice.Prepare(problem);
    });
    Must(Context::Create(model, {.max_length = length, .chunk_tokens = 4}));
    target.kernels->Interpose(nullptr);
    return all;
  };
  EXPECT_EQ(keys(16), keys(48));
}

TEST_F(Tuning, CoversAStepOfTraining) {
  const Json report = Run(Open(), {.batch = 2, .length = 3, .train = true});
  EXPECT_EQ(ProblemsOf(report, "embedding").size(), 1);
  const Json plan =
      Json::parse(Must(PlanAsJson(*fixture_.checkpoint, Open(), {.tokens = 6, .train = true})));
  EXPECT_EQ(
      std::ranges::count_if(plan["steps"], [](const Json& step) { return step["tile"] == "wide"; }),
      1);
}

TEST_F(Tuning, RefusesWhatItCannotDo) {
  EXPECT_THAT(Refusal(Open("invariant")), HasSubstr("nothing to tune"));
  EXPECT_THAT(Refusal(Open("portable")), HasSubstr("nothing to tune"));
  EXPECT_THAT(Refusal(Open(), {.batch = -1}), HasSubstr("the batch is -1"));
  EXPECT_THAT(Refusal(Open(), {.length = 1 << 20}), HasSubstr("the length is 1048576"));
  EXPECT_THAT(Refusal(Open(), {.recompute = true}), HasSubstr("only training"));
  EXPECT_THAT(Refusal(Open(), {.chunk_tokens = 8, .train = true}), HasSubstr("no chunks"));
  EXPECT_THAT(Refusal(Must(Target::Open({.device = "planted", .probes = {.cache = "off"}}))),
              HasSubstr("no cache"));
  EXPECT_TRUE(TheLogbook().launches.empty());
}

// Decoding is captured there, and must be timed all the same.
TEST_F(Tuning, TimesDecodingAndPromptsOn_cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const auto device, "cuda");
  std::set<int64_t> rows;
  for (const Json& problem : ProblemsOf(Run(Open("auto", "cuda")), "linear")) {
    rows.insert(problem["shapes"][0][0].get<int64_t>());
    EXPECT_GT(problem["chosen"]["us"], 0);
  }
  EXPECT_THAT(rows, ElementsAre(1, 2, 4, 8));
}

}  // namespace
}  // namespace moe::tools
