#include "tests/fuzz/mutator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>

#include "tests/fuzz/target.h"

namespace moe::fuzz {
namespace {

constexpr size_t kMostParts = 16;
constexpr size_t kLongestRun = 64;

void CollectWords(std::string_view text, std::string_view letters, std::set<std::string>& words) {
  for (size_t end = 0;;) {
    const size_t begin = text.find_first_of(letters, end);
    if (begin == std::string_view::npos) return;
    end = std::min(text.find_first_not_of(letters, begin), text.size());
    if (end - begin > 2) words.emplace(text.substr(begin, end - begin));
  }
}

}  // namespace

Mutator::Mutator(const std::vector<std::string>& seeds, std::string_view words, Guided guided)
    : guided_(guided) {
  std::set<std::string> known = {""};
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    known.emplace(word);
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
  for (const std::string& seed : seeds) {
    CollectWords(seed, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.", known);
    for (const std::string& part : SplitParts(seed, kMostParts)) LearnJson(part);
  }
  words_.assign(known.begin(), known.end());
  std::ranges::sort(members_);
  members_.erase(std::unique(members_.begin(), members_.end()), members_.end());
}

int64_t Mutator::Integer(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);  // Wraps where a signed number would overflow.
  const uint64_t power = uint64_t{1} << Below(64);
  constexpr auto kEdges = std::to_array<int>({8, 16, 31, 32, 62, 63});
  const uint64_t edge = uint64_t{1} << Pick(kEdges);
  const uint64_t small = Below(18) - 1;
  const std::array choices = {bits + 1, bits - 1, bits * 2,  bits / 2, -bits,    small,
                              small,    power,    power - 1, edge,     edge - 1, bits + edge};
  return static_cast<int64_t>(Pick(choices));
}

double Mutator::Real(double value) {
  using Limits = std::numeric_limits<double>;
  const std::array choices = {0.0,
                              -value,
                              value * 2,
                              value / 2,
                              1.0,
                              1e-46,
                              1e39,
                              Limits::max(),
                              Limits::infinity(),
                              Limits::quiet_NaN(),
                              Limits::denorm_min(),
                              static_cast<double>(Integer(1))};
  return Pick(choices);
}

void Mutator::Bytes(std::string& bytes) {
  if (guided_ != nullptr && OneIn(2)) {
    const size_t size = bytes.size();
    bytes.resize(size + kLongestRun);
    bytes.resize(guided_(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
    return;
  }
  const size_t at = Below(bytes.size() + 1);
  const size_t length = 1 + Below(OneIn(2) ? 4 : kLongestRun);
  const std::string run = bytes.substr(Below(bytes.size() + 1), length);
  switch (Below(6)) {
    case 0:
      bytes.replace(at, 1, 1, static_cast<char>(Below(256)));
      break;
    case 1:
      bytes.erase(at, length);
      break;
    case 2:
      bytes.insert(at, run);
      break;
    case 3:  // Repetition is what reaches limits of nesting and count.
      for (size_t times = size_t{1} << Below(8); times > 0; --times) bytes.insert(at, run);
      break;
    case 4:
      bytes.insert(at, Word());
      break;
    default:
      bytes.replace(at, length, Word());
  }
}

}  // namespace moe::fuzz
