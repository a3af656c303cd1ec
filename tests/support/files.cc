#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <stdexcept>

namespace moe::test {

std::filesystem::path SourceDir() {
  const char* moved = std::getenv("ENGINE_SOURCE_DIR");
  return moved != nullptr ? moved : MOE_SOURCE_DIR;
}

std::filesystem::path Fixture(std::string_view relative) {
  return SourceDir() / "tests/fixtures" / relative;
}

std::string ReadFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  return {std::istreambuf_iterator<char>(file), {}};
}

void WriteFile(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

TempDir::TempDir() {
  std::string name = std::filesystem::temp_directory_path() / "engine-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace moe::test
