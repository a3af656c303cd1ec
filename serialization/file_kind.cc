#include "serialization/file_kind.h"

#include <array>
#include <utility>

#include "serialization/mapped_file.h"
#include "serialization/moe_layout.h"

namespace moe {

FileKind KindOf(std::span<const std::byte> file) {
  using namespace std::string_view_literals;
  const std::string_view text = AsText(file);
  if (text.empty()) return FileKind::kEmpty;
  // A 64-bit length, whose low bytes could spell anything, and then a JSON object.
  if (text.size() > 8 && text.substr(4, 5) == "\0\0\0\0{"sv) return FileKind::kSafetensors;

  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, FileKind>>({
      {kMoeMagic, FileKind::kMoe},
      {"GGUF", FileKind::kGguf},
      {"PK\x03\x04", FileKind::kZip},
      {"\x80\x02", FileKind::kPickle},
      {"\x80\x03", FileKind::kPickle},
      {"\x80\x04", FileKind::kPickle},
      {"\x80\x05", FileKind::kPickle},
      {"\x1F\x8B", FileKind::kGzip},
      {"version https://git-lfs", FileKind::kLfsPointer},
      {"\xFF\xFE", FileKind::kUtf16},
      {"\xFE\xFF", FileKind::kUtf16},
      {"<!", FileKind::kWebPage},
      {"<html", FileKind::kWebPage},
      {"{", FileKind::kJson},
      {"\xEF\xBB\xBF{", FileKind::kJson},
  });
  for (const auto& [signature, kind] : kSignatures) {
    if (text.starts_with(signature)) return kind;
  }
  return FileKind::kUnknown;
}

std::string_view Describe(FileKind kind) {
  switch (kind) {
    case FileKind::kEmpty:
      return "an empty file";
    case FileKind::kMoe:
      return "a .moe file";
    case FileKind::kSafetensors:
      return "a safetensors file";
    case FileKind::kGguf:
      return "a GGUF file";
    case FileKind::kZip:
      return "a PyTorch checkpoint or another zip archive";
    case FileKind::kPickle:
      return "a PyTorch checkpoint or another pickle";
    case FileKind::kGzip:
      return "a gzip archive";
    case FileKind::kLfsPointer:
      return "a Git LFS pointer (`git lfs pull` fetches its data)";
    case FileKind::kUtf16:
      return "text in UTF-16 (save it as UTF-8)";
    case FileKind::kWebPage:
      return "a web page";
    case FileKind::kJson:
      return "a JSON file";
    case FileKind::kUnknown:
      break;
  }
  return "a file of an unknown kind";
}

}  // namespace moe
