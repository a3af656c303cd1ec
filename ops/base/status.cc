#include "ops/base/status.h"

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace moe {

Status Within(std::string_view context, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), Cat(context, ": ", status.message())};
}

std::string Quoted(std::string_view text) {
  size_t shown = std::min<size_t>(text.size(), 200);
  while (shown > 0 && shown < text.size() && (text[shown] & 0xC0) == 0x80) --shown;
  return Cat("'", absl::Utf8SafeCHexEscape(std::string(text.substr(0, shown))),
             shown < text.size() ? "...'" : "'");
}

std::string ByteCount(int64_t bytes) {
  if (bytes < 1024) return Cat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return absl::StrFormat("%.2f %s", amount, kUnits[unit]);
}

}  // namespace moe
