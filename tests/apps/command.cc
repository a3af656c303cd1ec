#include "tests/apps/command.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <thread>

namespace moe::test {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPatience{120};

std::vector<char*> Pointers(Words& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

void Limit(int resource, rlim_t most) {
  const rlimit limit = {most, most};
  if (most != RLIM_INFINITY) setrlimit(resource, &limit);
}

// Gives false if `done` does not come to hold in time.
bool Poll(std::chrono::seconds patience, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace

Process::Process(Words words, Words environment, const fs::path& folder, const Setting& setting) {
  const std::vector<char*> argv = Pointers(words);
  const std::vector<char*> envp = Pointers(environment);
  const std::array paths = {streams_ / "in", streams_ / "out", streams_ / "err"};
  for (const fs::path& path : paths) WriteFile(path, path == paths[0] ? setting.input : "");
  id_ = fork();
  if (id_ < 0) throw std::runtime_error("cannot fork");
  if (id_ > 0) return;
  for (int i = 0; i < 3; ++i) dup2(open(paths[i].c_str(), O_RDWR), i);
  if (setting.input_descriptor >= 0) dup2(setting.input_descriptor, STDIN_FILENO);
  if (setting.output >= 0) dup2(setting.output, STDOUT_FILENO);
  std::signal(SIGINT, SIG_DFL);
  Limit(RLIMIT_AS, setting.memory);
  Limit(RLIMIT_FSIZE, setting.file_size);
  if (chdir(folder.c_str()) == 0) execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

Process::~Process() {
  // A launcher needs the chance to end what it has started.
  for (const int signal : {SIGTERM, SIGCONT}) Signal(signal);
  if (Poll(std::chrono::seconds(5), [&] { return Ended(); })) return;
  Signal(SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Process::LimitFileSize(rlim_t bytes) const {
  const rlimit limit = {bytes, bytes};
  ASSERT_EQ(prlimit(id_, RLIMIT_FSIZE, &limit, nullptr), 0);
}

void Process::Signal(int signal) const {
  if (!status_) kill(id_, signal);
}

bool Process::Ended() {
  if (int status = 0; !status_ && waitpid(id_, &status, WNOHANG) == id_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  return status_.has_value();
}

void Process::AwaitOutput() {
  const auto printed = [&] { return fs::file_size(streams_ / "out") > 0; };
  Poll(kPatience, [&] { return printed() || Ended(); });
  if (!printed()) throw std::runtime_error("it printed nothing: " + ReadFile(streams_ / "err"));
}

Outcome Process::Wait() {
  if (!Poll(kPatience, [&] { return Ended(); })) {
    throw std::runtime_error("it does not end: " + ReadFile(streams_ / "err"));
  }
  return {*status_, ReadFile(streams_ / "out"), ReadFile(streams_ / "err")};
}

void ExpectFailure(const Outcome& outcome, const std::string& text, int status) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_THAT(outcome.err, testing::StartsWith("engine: "));
  EXPECT_THAT(outcome.err, testing::HasSubstr(text));
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
  EXPECT_EQ(outcome.out, "");
}

std::unique_ptr<Process> CommandTest::Start(const Words& arguments, const Setting& setting) const {
  Words words = setting.launcher;
  words.push_back(fs::read_symlink("/proc/self/exe").replace_filename("engine"));
  words.insert(words.end(), arguments.begin(), arguments.end());
  Words environment = setting.environment;
  environment.push_back("HOME=" + folder_.path().string());
  environment.emplace_back("ENGINE_CACHE=off");
  environment.push_back("PATH=" + (folder_ / "bin").string());
  for (const std::string name :
       {"LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "ENGINE_NCCL_LIBRARY", "ENGINE_KERNELS",
        "NCCL_DEBUG", "NCCL_DEBUG_FILE", "ASAN_OPTIONS", "TSAN_OPTIONS"}) {
    if (const char* value = std::getenv(name.c_str())) environment.push_back(name + "=" + value);
  }
  return std::make_unique<Process>(words, environment, folder_.path(), setting);
}

Outcome CommandTest::Engine(const Words& arguments, const Setting& setting) const {
  const std::unique_ptr<Process> process = Start(arguments, setting);
  if (setting.control_c) {
    process->AwaitOutput();
    process->Signal(SIGINT);
  }
  return process->Wait();
}

std::string CommandTest::Output(const Words& arguments, const Setting& setting) const {
  const Outcome outcome = Engine(arguments, setting);
  if (outcome.status == 0) return outcome.out;
  throw std::runtime_error("status " + std::to_string(outcome.status) + ": " + outcome.err);
}

Json CommandTest::JsonOutput(const Words& arguments, const Setting& setting) const {
  return Json::parse(Output(arguments, setting));
}

std::string CommandTest::Patched(const std::string& name, const std::string& file,
                                 const Json& patch) const {
  const fs::path copy = folder_ / name;
  if (!fs::exists(copy)) fs::copy(model_, copy);
  Json json = Json::parse(ReadFile(copy / file));
  json.merge_patch(patch);
  fs::remove(copy / file);  // It may be read-only.
  WriteFile(copy / file, json.dump());
  return copy;
}

std::string CommandTest::Endless() const {
  Patched("endless", "generation_config.json", {{"eos_token_id", Json::array()}});
  return Patched("endless", "config.json",
                 {{"eos_token_id", Json::array()}, {"max_position_embeddings", 1 << 20}});
}

}  // namespace moe::test
