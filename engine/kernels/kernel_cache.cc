// A file is lines of text, with tabs between fields: its identity; "passed KEY", "failed KEY
// REASON" and "choice KEY CHOICE"; and a hash of all that.

#include "engine/kernels/kernel_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/kernels/this_build.h"
#include "serialization/atomic_file.h"
#include "serialization/listing.h"

namespace moe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxCacheBytes = 4 << 20;
constexpr size_t kMaxCacheFiles = 64;
constexpr std::string_view kCachePrefix = "kernels-";
constexpr std::string_view kCacheSuffix = ".txt";
constexpr size_t kHashDigits = 16;

std::string HashText(std::string_view text) {
  return absl::StrFormat("%016x", XXH3_64bits(text.data(), text.size()));
}

// Empty unless it is a plain file of a fitting size. A pipe in its place must not hold us up.
std::string ReadSmallFile(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat about{};
  if (fstat(file.get(), &about) != 0 || !S_ISREG(about.st_mode) || about.st_size > kMaxCacheBytes)
    return "";
  std::string text(about.st_size, '\0');
  return read(file.get(), text.data(), text.size()) == about.st_size ? text : "";
}

std::string CacheLine(std::string_view kind, const std::string& key, const std::string& value) {
  const auto field = [](const std::string& text) {
    return absl::StrReplaceAll(text, {{"\t", " "}, {"\n", " "}});
  };
  return Cat(kind, "\t", field(key), "\t", field(value), "\n");
}

// Writers take turns if that is quick, and otherwise go ahead.
Descriptor LockBriefly(const fs::path& folder) {
  Descriptor lock(
      open((folder / "lock").c_str(), O_RDONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0666));
  for (int tries = 0;
       tries < 50 && flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return lock;
}

// Every build and driver leaves a file, so the oldest go.
void RemoveOldCaches(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  std::error_code error;
  for (const std::string& name : NamesIn(folder).value_or(std::vector<std::string>())) {
    if (name.size() == kCachePrefix.size() + kHashDigits + kCacheSuffix.size() &&
        name.starts_with(kCachePrefix) && name.ends_with(kCacheSuffix)) {
      files.emplace_back(fs::last_write_time(folder / name, error), folder / name);
    }
  }
  std::ranges::sort(files, std::greater());
  for (size_t i = kMaxCacheFiles; i < files.size(); ++i) fs::remove(files[i].second, error);
}

}  // namespace

KernelCache::KernelCache(const fs::path& folder, const Device& device)
    : identity_(Cat("engine build ", BuildId(), "; ", FingerprintOf(device), "\n")),
      path_(folder / Cat(kCachePrefix, HashText(identity_), kCacheSuffix)) {}

KernelFacts KernelCache::Read() const {
  std::string text = ReadSmallFile(path_);
  if (BuildId().empty() || text.size() < identity_.size() + kHashDigits + 1 ||
      !text.starts_with(identity_))
    return {};
  const std::string hash = text.substr(text.size() - kHashDigits - 1, kHashDigits);
  text.resize(text.size() - kHashDigits - 1);
  if (HashText(text) != hash) return {};

  KernelFacts facts;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    if (fields.size() != 3) continue;
    if (fields[0] == "choice") facts.choices[fields[1]] = fields[2];
    for (const Verdict::Kind kind : {Verdict::Kind::kPassed, Verdict::Kind::kFailed}) {
      if (fields[0] == NameOf(kind)) facts.verdicts[fields[1]] = {kind, fields[2]};
    }
  }
  return facts;
}

Status KernelCache::Add(const KernelFacts& news) const {
  if (BuildId().empty())
    return Unsupported("the engine was linked without --build-id, so it keeps no cache");
  const fs::path folder = path_.parent_path();
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return SystemError(Cat("make the folder ", folder.string()), error.value());

  const Descriptor lock = LockBriefly(folder);
  KernelFacts facts = Read();
  if (facts.empty()) RemoveOldCaches(folder);
  for (const auto& [key, verdict] : news.verdicts) facts.verdicts[key] = verdict;
  for (const auto& [key, choice] : news.choices) facts.choices[key] = choice;

  std::string text = identity_;
  for (const auto& [key, verdict] : facts.verdicts)
    text += CacheLine(NameOf(verdict.kind), key, verdict.reason);
  for (const auto& [key, choice] : facts.choices) {
    if (!choice.empty()) text += CacheLine("choice", key, choice);
  }
  text += HashText(text) + "\n";
  MOE_REQUIRE(std::ssize(text) <= kMaxCacheBytes, path_.string(), " would exceed ",
              ByteCount(kMaxCacheBytes), "; remove it");

  AtomicFile file;
  Status status = file.Open(path_, std::ssize(text));
  if (status.ok()) status = file.Write(0, std::as_bytes(std::span(text)));
  if (status.ok()) status = file.Commit();
  return Within(path_.string(), status);
}

}  // namespace moe
