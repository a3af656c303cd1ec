#include "tests/apps/launcher.h"

#include <array>
#include <cstdlib>
#include <random>
#include <sstream>

#include "engine/experimental/tools.h"
#include "tests/support/devices.h"

namespace moe::test {
namespace {

constexpr int kSmallestVocabulary = 88;

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Empty when there is none.
std::string FindMpirun() {
  std::istringstream path(Environment("PATH"));
  for (std::string folder; std::getline(path, folder, ':');) {
    if (std::filesystem::exists(folder + "/mpirun")) return folder + "/mpirun";
  }
  return "";
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Launch& launch) {
  constexpr std::array kNames = {"threads", "mpirun", "torchrun"};
  return out << launch.device << "_" << kNames[static_cast<int>(launch.launcher)] << "_"
             << launch.ranks;
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void LaunchTest::Require(const Launch& launch) {
  if (launch.launcher == Launcher::kMpirun && FindMpirun().empty()) {
    if (Environment("CI") == "true") FAIL() << "mpirun is not on the PATH";
    GTEST_SKIP() << "mpirun is not on the PATH";
  }
  if (launch.device == "cpu") return;
  if (const auto device = OpenDevice(launch.device); !device.ok()) {
    ReportMissingDevice(launch.device, device.status());
  }
}

std::vector<std::unique_ptr<Process>> LaunchTest::StartAsTorchrun(
    const std::vector<Words>& commands, int ranks, const Setting& setting) const {
  const std::string size = std::to_string(ranks);
  // The engine listens on the one after torchrun's own.
  const int port = ports_.emplace_back().number() - 1;
  const Words common = {"WORLD_SIZE=" + size, "LOCAL_WORLD_SIZE=" + size, "MASTER_ADDR=127.0.0.1",
                        "MASTER_PORT=" + std::to_string(port), "NCCL_SOCKET_IFNAME=lo"};
  std::vector<std::unique_ptr<Process>> processes;
  for (const Words& command : commands) {
    const std::string rank = std::to_string(processes.size());
    Setting own = processes.empty() ? setting : Setting{};
    own.environment = common + Words{"RANK=" + rank, "LOCAL_RANK=" + rank};
    processes.push_back(Start(command, own));
  }
  return processes;
}

Outcome LaunchTest::Launched(const Launch& launch, const Words& arguments,
                             const Setting& setting) const {
  const Words command = arguments + Words{"--device", launch.device};
  const std::string ranks = std::to_string(launch.ranks);
  if (launch.launcher == Launcher::kThreads)
    return Engine(command + Words{"--ranks", ranks}, setting);
  if (launch.launcher == Launcher::kMpirun) {
    Setting under = setting;
    under.launcher = {FindMpirun(), "--allow-run-as-root", "--oversubscribe", "-np", ranks};
    // These keep Open MPI on this machine, and off its network cards.
    under.environment = {"OMPI_MCA_plm=isolated", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader",
                         "OMPI_MCA_oob_tcp_if_include=lo", "NCCL_SOCKET_IFNAME=lo"};
    return Engine(command, under);
  }
  Outcome all{};
  for (const auto& process :
       StartAsTorchrun(std::vector(launch.ranks, command), launch.ranks, setting)) {
    const Outcome one = process->Wait();
    all = {all.status != 0 ? all.status : one.status, all.out + one.out, all.err + one.err};
  }
  return all;
}

std::string LaunchTest::LaunchedOutput(const Launch& launch, const Words& arguments,
                                       const Setting& setting) const {
  const Outcome outcome = Launched(launch, arguments, setting);
  if (outcome.status == 0) return outcome.out;
  throw std::runtime_error("status " + std::to_string(outcome.status) + ": " + outcome.err);
}

void LaunchTest::WriteInput(int64_t batch, int64_t length) const {
  std::mt19937 random;
  Tokens ids(batch * length);
  for (int32_t& id : ids) id = static_cast<int32_t>(random() % kSmallestVocabulary);
  experimental::WriteSafetensors(folder_ / "in",
                                 {{"input_ids", {ids.data(), kInt32, {batch, length}}}})
      .value();
}

}  // namespace moe::test
