#include "engine/kernels/this_build.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <span>

#include "absl/strings/escaping.h"
#include "ops/base/arithmetic.h"

namespace moe {
namespace {

const char kAnchor = 0;

// Gives nothing if these notes hold no build id.
absl::string_view BuildIdIn(std::span<const char> notes) {
  ElfW(Nhdr) header;
  for (size_t at = 0; at + sizeof header <= notes.size();) {
    std::memcpy(&header, &notes[at], sizeof header);
    const size_t text = at + sizeof header + RoundUp(header.n_namesz, 4U);
    at = text + RoundUp(header.n_descsz, 4U);
    if (header.n_type == NT_GNU_BUILD_ID && at <= notes.size()) {
      return {&notes[text], header.n_descsz};
    }
  }
  return "";
}

// It runs under the loader's lock, so it must not throw.
int FindBuildId(dl_phdr_info* object, size_t /*size*/, void* result) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const auto holds_us = [&](const ElfW(Phdr) & segment) {
    const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    return segment.p_type == PT_LOAD &&
           reinterpret_cast<uintptr_t>(&kAnchor) - start < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_us)) return 0;
  absl::string_view& id = *static_cast<absl::string_view*>(result);
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    id = BuildIdIn({notes, segment.p_memsz});
  }
  return 1;
}

// The loader noted a library's folder as it loaded it, so that holds after a change of directory.
std::filesystem::path OwnFile() {
  Dl_info symbol{};
  link_map* object = nullptr;
  if (dladdr1(&kAnchor, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0 ||
      *object->l_name == '\0') {
    return "/proc/self/exe";
  }
  std::array<char, PATH_MAX> folder{};
  dlinfo(object, RTLD_DI_ORIGIN, folder.data());
  return std::filesystem::path(folder.data()) / std::filesystem::path(object->l_name).filename();
}

}  // namespace

const std::string& BuildId() {
  static const std::string& id = *[] {
    absl::string_view found;
    dl_iterate_phdr(FindBuildId, &found);
    return new std::string(absl::BytesToHexString(found));
  }();
  return id;
}

std::filesystem::path EngineProgram() {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(OwnFile(), error).parent_path();
  // Debian keeps libraries one folder deeper.
  const std::filesystem::path beside = folder.parent_path() / "bin/engine";
  const std::filesystem::path above = folder.parent_path().parent_path() / "bin/engine";
  return !std::filesystem::exists(beside, error) && std::filesystem::exists(above, error) ? above
                                                                                          : beside;
}

}  // namespace moe
