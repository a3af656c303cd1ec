#include "cli/outputs.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "cli/console.h"

namespace moe::cli {
namespace {

namespace fs = std::filesystem;

// Empty if nothing is in the way. The file is made in its folder, and then takes the name.
std::string WhyUnwritable(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status)) return "it is a folder, expected the name of a file";
  if (fs::is_other(status)) return "it is a device, pipe or socket, expected the name of a file";
  if (!path.has_filename()) return "it is not the name of a file";
  if (error == std::errc::filename_too_long) return error.message();
  const fs::path folder = path.parent_path() / ".";
  return access(folder.c_str(), R_OK | W_OK | X_OK) == 0 ? "" : std::strerror(errno);
}

}  // namespace

bool IsSameFile(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const auto resolved = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  const fs::path place = resolved(a);
  return !place.empty() && place == resolved(b);
}

void CheckOutput(std::string_view option, const std::string& path,
                 const std::vector<fs::path>& in_use) {
  for (const fs::path& used : in_use) {
    if (!IsSameFile(path, used)) continue;
    throw Failure(option, " ", path, " would overwrite ", used.string(),
                  ", which this command uses; choose another name");
  }
  const std::string obstacle = WhyUnwritable(path);
  if (!obstacle.empty()) throw Failure("cannot write ", option, " ", path, ": ", obstacle);
}

}  // namespace moe::cli
