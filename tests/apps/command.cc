#include "tests/apps/command.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace moe::test {
namespace {

namespace fs = std::filesystem;

std::vector<char*> Pointers(Words& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

void Limit(int resource, rlim_t most) {
  const rlimit limit = {most, most};
  if (most != RLIM_INFINITY) setrlimit(resource, &limit);
}

int Await(pid_t child, const Setting& setting, const fs::path& output) {
  int status = 0;
  while (setting.control_c && fs::file_size(output) == 0) {
    if (waitpid(child, &status, WNOHANG) == child) throw std::runtime_error("it printed nothing");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (setting.control_c) kill(child, SIGINT);
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace

void ExpectFailure(const Outcome& outcome, const std::string& text, int status) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_THAT(outcome.err, testing::StartsWith("engine: "));
  EXPECT_THAT(outcome.err, testing::HasSubstr(text));
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
  EXPECT_EQ(outcome.out, "");
}

Outcome CommandTest::Engine(const Words& arguments, const Setting& setting) const {
  Words words = {fs::read_symlink("/proc/self/exe").replace_filename("engine")};
  words.insert(words.end(), arguments.begin(), arguments.end());
  Words environment = setting.environment;
  environment.push_back("HOME=" + folder_.path().string());
  environment.push_back("PATH=" + (folder_ / "bin").string());
  if (const char* path = std::getenv("LD_LIBRARY_PATH")) {
    environment.push_back(std::string("LD_LIBRARY_PATH=") + path);
  }
  const std::vector<char*> argv = Pointers(words);
  const std::vector<char*> envp = Pointers(environment);

  const TempDir streams;
  const std::array paths = {streams / "in", streams / "out", streams / "err"};
  for (const fs::path& path : paths) WriteFile(path, path == paths[0] ? setting.input : "");
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child == 0) {
    for (int i = 0; i < 3; ++i) dup2(open(paths[i].c_str(), O_RDWR), i);
    if (setting.output >= 0) dup2(setting.output, STDOUT_FILENO);
    std::signal(SIGINT, SIG_DFL);
    Limit(RLIMIT_AS, setting.memory);
    Limit(RLIMIT_FSIZE, setting.file_size);
    if (chdir(folder_.path().c_str()) == 0) execve(argv[0], argv.data(), envp.data());
    _exit(127);
  }
  return {Await(child, setting, paths[1]), ReadFile(paths[1]), ReadFile(paths[2])};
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
