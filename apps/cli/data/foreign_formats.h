#pragma once

// Files that people give in place of text.

#include <array>
#include <string_view>

#include "cli/console.h"

namespace moe::cli {

struct ForeignFormat {
  std::string_view magic;
  std::string_view advice;
};
inline constexpr std::array kForeignFormats = {
    ForeignFormat{"\xFF\xFE", "it is UTF-16; save it as UTF-8"},
    ForeignFormat{"\xFE\xFF", "it is UTF-16; save it as UTF-8"},
    ForeignFormat{"\x1F\x8B", "it is compressed with gzip; unpack it"},
    ForeignFormat{"\x28\xB5\x2F\xFD", "it is compressed with zstd; unpack it"},
    ForeignFormat{"PK\x03\x04", "it is a zip archive; unpack it"},
    ForeignFormat{"PAR1\x15", "it is Parquet; convert it to JSON Lines"},
    ForeignFormat{"version https://git-lfs",
                  "it is a Git LFS pointer; `git lfs pull` fetches its data"},
};

// `head` is the start of the file at `path`.
inline void RefuseForeignFormat(std::string_view path, std::string_view head) {
  for (const auto& [magic, advice] : kForeignFormats) {
    if (head.starts_with(magic)) throw Failure(path, ": ", advice);
  }
}

}  // namespace moe::cli
