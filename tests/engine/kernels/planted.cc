#include "tests/engine/kernels/planted.h"

#include <cstdlib>
#include <thread>

#include "engine/kernels/devices.h"
#include "graph/layers/feed_forward.h"
#include "graph/passes/precision.h"
#include "ops/base/logging.h"
#include "ops/select/back_end.h"

namespace moe::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe)
void SetVariable(const char* name, const std::optional<std::string>& value) {
  value ? setenv(name, value->c_str(), 1) : unsetenv(name);
}
std::optional<std::string> GetVariable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}
// NOLINTEND(concurrency-mt-unsafe)

Status Misbehave(std::string_view name, const Kernel& sound, Stream& stream, Call call) {
  if (name == "unlaunchable") return Unavailable("no kernel image is available");
  if (name == "starved") return OutOfMemory("out of memory");
  if (name == "hanging") std::this_thread::sleep_for(std::chrono::minutes(2));
  Tensor& y = call.outputs[0];
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address that no process has.
  if (name == "crashing") y.data = reinterpret_cast<void*>(uintptr_t{kBufferAlignment});
  MOE_RETURN_IF_ERROR(sound.launch(stream, call));
  if (name != "wrong" && name != "overrunning") return OkStatus();
  std::byte* const place = y.as<std::byte>() + (name == "wrong" ? 0 : y.bytes());
  return stream.Fill(place, 0x42, 4);
}

class PlantedDevice : public DerivedDevice {
 public:
  PlantedDevice(std::unique_ptr<Device> base, const Planted& planted, std::vector<Variant> variants)
      : DerivedDevice(std::move(base), planted.kind, std::move(variants)), state_(planted.state) {}

  bool IsCapturing(void* native) override {
    return (native != nullptr && state_->capturing) || DerivedDevice::IsCapturing(nullptr);
  }

 private:
  std::shared_ptr<Planted::State> state_;
};

// `planted` lives as long as the process.
StatusOr<std::unique_ptr<Device>> OpenPlanted(const Planted& planted, int threads) {
  MOE_ASSIGN_OR_RETURN(std::unique_ptr<Device> base, moe::OpenDevice(planted.base, threads));
  Device& device = *base;
  std::vector<Variant> variants;
  for (const std::string_view name : planted.variants) {
    const auto prepare = [name, &device, &planted](const Problem& problem) -> StatusOr<Kernel> {
      MOE_ASSIGN_OR_RETURN(const Kernel sound,
                           device.kernels().VariantsOf("linear").back().prepare(problem));
      const auto launch = [=, &device, &planted](Stream& stream, const Call& call) {
        ++planted.state->launches;
        if (!device.info().shares_host_memory) return Misbehave(name, sound, stream, call);
        // A CPU kernel runs on its stream's thread, and so cannot queue on it.
        return device.WithNativeStream(
            nullptr, [&](Stream& here) { return Misbehave(name, sound, here, call); });
      };
      return Kernel{launch, sound.workspace_bytes};
    };
    variants.push_back({.op = "linear", .name = name, .prepare = prepare});
  }
  return std::make_unique<PlantedDevice>(std::move(base), planted, std::move(variants));
}

}  // namespace

Planted::Planted(std::string base, std::vector<std::string> variants, std::string kind)
    : base(std::move(base)), variants(std::move(variants)), kind(std::move(kind)) {
  static int kinds = 0;
  if (this->kind.empty()) this->kind = Cat("planted", ++kinds);
  const auto kept = std::make_shared<const Planted>(*this);
  Must(RegisterBackEnd(this->kind,
                       [kept](int, int threads) { return OpenPlanted(*kept, threads); }));
}

TargetOptions Planted::Options(const std::string& kernels) const {
  TargetOptions options{.device = kind, .dtype = DType::kF32, .kernels = kernels, .threads = 1};
  options.probes = {
      .mode = "here", .cache = "off", .command = {"/proc/self/exe", "probe", kind, base}};
  options.probes.command.insert(options.probes.command.end(), variants.begin(), variants.end());
  return options;
}

Verdicts& Planted::verdicts() const { return *Verdicts::Of(*Must(moe::OpenDevice(kind, 1))); }

StatusOr<std::string> LinearVariant(const TargetOptions& options) {
  MOE_ASSIGN_OR_RETURN(const Target target, Target::Open(options));
  Graph graph = Must(BuildMoeLayer(64, {.experts = 8, .top_k = 2, .width = 32}));
  Must(SetPrecision(graph, options.dtype, [&](const Value&) { return options.dtype; }));
  Sizes bucket;
  bucket[Symbol::kTokens] = 64;
  MOE_ASSIGN_OR_RETURN(const Plan plan, target.MakePlan(graph, bucket));
  return std::string(std::ranges::find(plan.steps, FindOp("linear"), &Step::op)->variant);
}

void ExpectRightLogits(const TargetOptions& options) {
  const FixtureModel fixture(Fixture("models/qwen3_moe"));
  const Tensor ids{const_cast<int32_t*>(fixture.ids.data()), DType::kI32, fixture.dims};
  const NamedResults results = Must(RunModel(fixture.Load(options), {{"input_ids", ids}}));
  EXPECT_LT(RelativeError(ElementsOf<float>(results.at("logits").bytes), fixture.logits), 1e-4);
}

Warnings::Warnings() {
  SetLogHandler([this](Severity severity, std::string_view line) {
    if (severity == Severity::kWarning) lines.emplace_back(line);
  });
}
Warnings::~Warnings() { SetLogHandler(nullptr); }

ScopedVariable::ScopedVariable(const char* name, const std::string& value)
    : name_(name), earlier_(GetVariable(name)) {
  SetVariable(name, value);
}
ScopedVariable::~ScopedVariable() { SetVariable(name_, earlier_); }

}  // namespace moe::test
