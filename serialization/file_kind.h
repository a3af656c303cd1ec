#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace moe {

// What people hand a model loader, rightly or by mistake.
enum class FileKind {
  kUnknown,
  kEmpty,
  kMoe,
  kSafetensors,
  kGguf,
  kZip,
  kPickle,
  kGzip,
  kLfsPointer,
  kUtf16,
  kWebPage,
  kJson,
};

// Judges by the first bytes alone.
FileKind KindOf(std::span<const std::byte> file);

// "a GGUF file"
std::string_view Describe(FileKind kind);

}  // namespace moe
