#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace moe::fuzz {

// Makes one small change at a time. A seed gives the same changes on every platform.
class Mutator {
 public:
  // libFuzzer's own, which has seen what the code compares its input with.
  using Guided = size_t (*)(uint8_t* data, size_t size, size_t capacity);

  // Learns words and JSON values from the seeds.
  Mutator(const std::vector<std::string>& seeds, std::string_view words, Guided guided = nullptr);

  void Seed(uint64_t seed) { random_.seed(seed); }
  size_t Below(size_t bound) { return random_() % bound; }
  bool OneIn(size_t odds) { return Below(odds) == 0; }
  template <typename List>
  auto& Pick(List& list) {
    return *std::next(std::begin(list), Below(std::distance(std::begin(list), std::end(list))));
  }

  // A neighbour or multiple of `value`, a small number, or an edge of an integer type.
  int64_t Integer(int64_t value);
  double Real(double value);
  const std::string& Word() { return Pick(words_); }

  void Bytes(std::string& bytes);
  // Changes, adds or removes a value, so that the text stays JSON. Now and then, or if it is not
  // JSON, changes its bytes.
  void Json(std::string& text);

 private:
  friend class JsonEditor;

  void LearnJson(std::string_view text);

  std::mt19937_64 random_;
  Guided guided_;
  std::vector<std::string> words_;
  std::vector<std::string> members_;  // Objects of one member, as text.
};

}  // namespace moe::fuzz
