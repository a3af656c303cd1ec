#include "engine/tools/race.h"

#include <gmock/gmock.h>

#include "ops/cpu/cpu_device.h"
#include "ops/select/back_end.h"
#include "tests/support/status.h"

namespace moe::tools {
namespace {

using test::Must;
using testing::ElementsAre;

// Its kernels take the times that a script gives them, in turn.
class ScriptedDevice : public DerivedDevice {
 public:
  ScriptedDevice() : DerivedDevice(Must(cpu::OpenDevice(1)), "scripted", {}) {}

  StatusOr<double> Time(Stream& stream, const std::function<Status()>& queue) override {
    MOE_RETURN_IF_ERROR(DerivedDevice::Time(stream, queue).status());
    return last_;
  }

  RaceResult Run(const std::vector<std::vector<double>>& scripts) {
    launches_.assign(scripts.size(), 0);
    std::vector<Kernel> kernels;
    kernels.reserve(scripts.size());
    for (size_t i = 0; i < scripts.size(); ++i) {
      kernels.push_back({[&, i](Stream&, const Call&) {
        last_ = scripts[i][launches_[i]++ % scripts[i].size()];
        return OkStatus();
      }});
    }
    std::array<std::byte, 8> ballast{};
    return Must(Race(*this, *Must(CreateStream(Priority::kNormal)), kernels, {}, ballast));
  }
  const std::vector<int>& launches() const { return launches_; }

 private:
  double last_ = 0;
  std::vector<int> launches_;
};

TEST(Race, TakesTheQuickestMedian) {
  const RaceResult result = ScriptedDevice().Run({{10}, {9}, {8, 8, 8, 8, 8, 8, 50}, {12}});
  EXPECT_THAT(result.seconds, ElementsAre(10, 9, 8, 12));
  EXPECT_EQ(result.winner, 2);
}

TEST(Race, KeepsTheDefaultWithinNoise) {
  EXPECT_EQ(ScriptedDevice().Run({{10}, {9.8}}).winner, 0);
  // Its median is good, but it loses a third of the rounds.
  const RaceResult unsteady = ScriptedDevice().Run({{10}, {7, 7, 11}});
  EXPECT_THAT(unsteady.seconds, ElementsAre(10, 7));
  EXPECT_EQ(unsteady.winner, 0);
}

TEST(Race, LetsAHopelessRivalGo) {
  ScriptedDevice device;
  EXPECT_THAT(device.Run({{10}, {100}}).seconds, ElementsAre(10, 100));
  EXPECT_THAT(device.launches(), ElementsAre(8, 3));
}

}  // namespace
}  // namespace moe::tools
