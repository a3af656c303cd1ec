// The parent sends the name of a device and the seconds that a probe may take, and the child
// answers "ready IDENTITY" or an error. Then each "OP VARIANT ACTIVATION WEIGHT" gets "VERDICT
// REASON".

#include "engine/kernels/child_prober.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "engine/kernels/devices.h"
#include "engine/kernels/local_prober.h"
#include "engine/kernels/this_build.h"

namespace moe {
namespace {

using enum Verdict::Kind;

// Opening a GPU can take long, and is no kernel's fault.
constexpr double kStartSeconds = 120;
// More than one, so that a kernel is split among threads as it will be.
constexpr int kChildThreads = 2;

LineChannel::Clock::time_point After(double seconds) {
  return LineChannel::Clock::now() + std::chrono::milliseconds(std::llround(seconds * 1e3));
}

std::string Greeting(const Device& device) {
  return Cat("ready ", BuildId(), " ", FingerprintOf(device));
}

// A signal from outside, as of Ctrl-C or a lack of memory, says nothing of the kernel.
Verdict VerdictOnDeath(std::optional<int> status) {
  if (!status) return {kFailed, "it ended its process"};
  if (!WIFSIGNALED(*status))
    return {kFailed, Cat("it ended its process with status ", WEXITSTATUS(*status))};
  const int number = WTERMSIG(*status);
  const bool outside = number == SIGKILL || number == SIGINT || number == SIGTERM ||
                       number == SIGHUP || number == SIGQUIT;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc's has been safe since 2.32.
  return {outside ? kDeferred : kFailed,
          Cat(outside ? "its process was stopped: " : "it crashed: ", strsignal(number))};
}

StatusOr<Verdict> Answer(const std::string& request, const Device& device, Prober& prober) {
  const std::vector<std::string> words = absl::StrSplit(request, ' ');
  MOE_REQUIRE(words.size() == 4, "the request ", Quoted(request), " is malformed");
  const Variant* variant = device.kernels().Find(words[0], words[1]);
  const std::optional<DType> activation = ParseDType(words[2]);
  const std::optional<DType> weight = ParseDType(words[3]);
  MOE_REQUIRE(variant != nullptr && activation && weight, "there is no probe ", Quoted(request));
  return prober.Probe(*variant, {*activation, *weight});
}

}  // namespace

Status ChildProber::StartChild() {
  MOE_ASSIGN_OR_RETURN(std::unique_ptr<ChildProcess> child, ChildProcess::Start(command_));
  LineChannel& channel = child->channel();
  channel.Send(Cat(NameOf(device_), " ", std::llround(std::ceil(seconds_))));
  const StatusOr<std::string> greeting = channel.Receive(After(kStartSeconds));
  if (!greeting.ok()) return Unavailable(command_.front(), " does not serve probes");
  if (!greeting->starts_with("ready "))
    return Unavailable(command_.front(), " says ", Quoted(*greeting));
  if (*greeting != Greeting(device_)) {
    return Unavailable(command_.front(), " is of another build, or finds other libraries");
  }
  child_ = std::move(child);
  return OkStatus();
}

Verdict ChildProber::Ask(const std::string& request) {
  child_->channel().Send(request);
  const StatusOr<std::string> answer = child_->channel().Receive(After(seconds_));
  if (absl::IsDeadlineExceeded(answer.status()))
    return {kFailed, Cat("it hung: no answer came in ", seconds_, " s")};
  if (!answer.ok()) return VerdictOnDeath(child_->Reap());
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(*answer, absl::MaxSplits(' ', 1));
  if (parts.first == NameOf(kPassed)) return {kPassed};
  return {parts.first == NameOf(kFailed) ? kFailed : kDeferred, parts.second};
}

StatusOr<Verdict> ChildProber::Probe(const Variant& variant, Precision precision) {
  const std::lock_guard lock(mutex_);
  if (child_ == nullptr) MOE_RETURN_IF_ERROR(Within("probing in a child process", StartChild()));
  Verdict verdict =
      Ask(Cat(variant.op, " ", variant.name, " ", precision.activation, " ", precision.weight));
  if (!verdict.passed()) child_.reset();  // Its memory or its GPU context may be spoilt.
  return verdict;
}

void ChildProber::Rest() {
  const std::lock_guard lock(mutex_);
  child_.reset();
}

Status ServeProbes() {
  LineChannel channel(ChildProcess::kSocket);
  const StatusOr<std::string> opening = channel.Receive(After(kStartSeconds));
  MOE_REQUIRE(opening.ok(), "this serves a parent process, and has none");
  const std::pair<std::string, std::string> words = absl::StrSplit(*opening, ' ');
  unsigned seconds = 0;
  MOE_REQUIRE(absl::SimpleAtoi(words.second, &seconds), "the parent's first line is malformed");
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);

  const StatusOr<std::unique_ptr<Device>> device = OpenDevice(words.first, kChildThreads);
  channel.Send(device.ok() ? Greeting(**device) : Cat(device.status().message()));
  MOE_RETURN_IF_ERROR(device.status());
  LocalProber prober(**device);
  for (auto request = channel.Receive(); request.ok(); request = channel.Receive()) {
    alarm(2 * seconds + 1);  // In case the parent is killed, and so cannot end a hang.
    const StatusOr<Verdict> verdict = Answer(*request, **device, prober);
    alarm(0);
    channel.Send(verdict.ok() ? Cat(NameOf(verdict->kind), " ", verdict->reason)
                              : Cat(NameOf(kDeferred), " ", verdict.status().message()));
  }
  return OkStatus();
}

}  // namespace moe
