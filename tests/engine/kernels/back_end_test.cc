// A third kind of device, from outside ops/. docs/probes.md follows this one.

#include "ops/select/back_end.h"

#include "ops/cpu/cpu_device.h"
#include "ops/defs/glu.h"
#include "tests/engine/kernels/planted.h"
#include "tests/engine/train/training.h"

namespace moe::test {
namespace {

std::atomic<int> own_launches = 0;

// The gradient of y = silu(gate) * up, where a row of x holds the gates and then the ups.
Status OwnSwigluGrad(Stream& /*stream*/, const Call& call) {
  ++own_launches;
  const Tensor& dy = call.inputs[0];
  const int64_t width = dy.columns();
  for (int64_t row = 0; row < dy.rows().Live(); ++row) {
    const float* x = call.inputs[1].as<float>() + 2 * row * width;
    float* dx = call.outputs[0].as<float>() + 2 * row * width;
    for (int64_t i = 0; i < width; ++i) {
      const float incoming = dy.as<float>()[row * width + i];
      const float sigmoid = 1 / (1 + std::exp(-x[i]));
      dx[i] = incoming * x[width + i] * sigmoid * (1 + x[i] * (1 - sigmoid));
      dx[width + i] = incoming * x[i] * sigmoid;
    }
  }
  return OkStatus();
}

class ThirdDevice : public DerivedDevice {
 public:
  explicit ThirdDevice(std::unique_ptr<Device> cpu)
      : DerivedDevice(std::move(cpu), "third",
                      {{.op = "swiglu_grad",
                        .name = "own",
                        .needs = {.types = {DType::kF32}},
                        .supports = [](const Problem& p) { return GluOf(p.attributes).plain(); },
                        .prepare = [](const Problem&) { return Kernel{OwnSwigluGrad}; }}}) {
    Must(table().DeclareUnfit("rope", "highway", "its sines are imprecise"));
  }
};

StatusOr<std::unique_ptr<Device>> OpenThird(int /*ordinal*/, int threads) {
  MOE_ASSIGN_OR_RETURN(std::unique_ptr<Device> cpu, cpu::OpenDevice(threads));
  return std::make_unique<ThirdDevice>(std::move(cpu));
}

class BackEnd : public Training {
 protected:
  void SetUp() override {
    if (FindBackEnd("third") == nullptr) Must(RegisterBackEnd("third", OpenThird));
  }

  std::map<std::string_view, std::string_view> VariantsOfAStep() const {
    std::map<std::string_view, std::string_view> variants;
    OnRanks(1, Family("qwen2_moe"), options_, [&](Trainer& trainer) {
      const auto& program = trainer.program();
      const Graph graph = Must(program.StepGraph(/*add=*/false));
      for (const Step& step :
           Must(trainer.machine().target().MakePlan(graph, program.bucket)).steps) {
        if (step.op != nullptr) variants[step.op->name] = step.variant;
      }
    });
    return variants;
  }
};

TEST_P(BackEnd, TrainsAsTransformersDoes) {
  const std::vector<float> want = recorded_.Get<float>("qwen2_moe.losses");
  OnRanks(1, Family("qwen2_moe"), options_, [&](Trainer& trainer) {
    own_launches = 0;
    const std::vector<double> losses = TrainUntil(trainer, Recorded::kSteps);
    for (size_t step = 0; step < losses.size(); ++step)
      EXPECT_NEAR(losses[step] / want[4 * step], 1, 1e-4);
  });
  EXPECT_GE(own_launches, Recorded::kSteps);
}

TEST_P(BackEnd, OverridesOneOpAndInheritsTheRest) {
  auto variants = VariantsOfAStep();
  EXPECT_EQ(variants.at("swiglu_grad"), "own");
  EXPECT_EQ(variants.at("swiglu"), "highway");
  EXPECT_EQ(variants.at("route"), "reference");
  EXPECT_EQ(variants.at("rope"), "reference");

  target_.kernels = "+rope:highway";
  EXPECT_EQ(VariantsOfAStep().at("rope"), "highway");
  EXPECT_ERROR(Target::Open({.device = "third", .kernels = "rope:highway"}),
               "it is unfit: its sines are imprecise");
  EXPECT_ERROR(Target::Open({.device = "third", .kernels = "own"}),
               "cannot be used in bf16: it needs f32");
}

TEST_P(BackEnd, CannotTakeAnothersName) {
  EXPECT_ERROR(RegisterBackEnd("third", OpenThird), "there is already");
  EXPECT_ERROR(RegisterBackEnd("cuda", OpenThird), "there is already");
  EXPECT_ERROR(RegisterBackEnd("a:1", OpenThird), "letters and digits");
}

INSTANTIATE_TEST_SUITE_P(Devices, BackEnd, testing::Values("third"),
                         [](const auto& named) { return named.param; });

}  // namespace
}  // namespace moe::test
