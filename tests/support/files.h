#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace moe::test {

// The checkout: $ENGINE_SOURCE_DIR when tests run away from where they were built.
std::filesystem::path SourceDir();
std::filesystem::path Fixture(std::string_view relative);

std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

// A fresh folder, removed with all that it holds.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace moe::test
