#include <nlohmann/json.hpp>

#include "serialization/json.h"
#include "tests/fuzz/mutator.h"

namespace moe::fuzz {

using nlohmann::json;

namespace {

std::string DumpJson(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace

class JsonEditor {
 public:
  explicit JsonEditor(Mutator& mutator) : mutator_(mutator) {}

  // A walk from the root, so that a setting is chosen as often as a whole vocabulary.
  void Edit(json& node, bool is_root) {
    const bool has_children = node.is_structured() && !node.empty();
    if (has_children && !mutator_.OneIn(4)) return Edit(mutator_.Pick(node), false);
    if (!is_root && mutator_.OneIn(5)) {
      node = Fresh();
    } else if (node.is_object()) {
      EditObject(node);
    } else if (node.is_array()) {
      EditArray(node);
    } else if (node.is_string()) {
      EditString(node.get_ref<std::string&>());
    } else if (node.is_number_integer()) {
      node = mutator_.Integer(node.get<int64_t>());
    } else if (node.is_number()) {
      node = mutator_.Real(node.get<double>());
    } else {
      node = node.is_boolean() ? json(!node.get<bool>()) : Fresh();
    }
  }

  void Learn(const json& node) {
    // The entries of a large table are all alike.
    constexpr size_t kLargestRecord = 48;
    if (!node.is_structured() || node.size() > kLargestRecord) return;
    for (const auto& [key, value] : node.items()) {
      if (node.is_object()) mutator_.members_.push_back(DumpJson(json::object({{key, value}})));
      Learn(value);
    }
  }

 private:
  json Member() {
    if (!mutator_.members_.empty() && !mutator_.OneIn(3)) {
      return *ParseJson(mutator_.Pick(mutator_.members_));
    }
    json value = Fresh();
    return json::object({{mutator_.Word(), std::move(value)}});
  }

  json Fresh() {
    switch (mutator_.Below(9)) {
      case 0:
        return nullptr;
      case 1:
        return mutator_.OneIn(2);
      case 2:
        return mutator_.Integer(1);
      case 3:
        return mutator_.Real(0.5);
      case 4:
        return mutator_.Word();
      case 5:
        return mutator_.OneIn(2) ? json::array() : json::array({Fresh()});
      case 6:
        return mutator_.OneIn(2) ? json::object() : Member();
      default:
        return Member().front();
    }
  }

  void EditObject(json& node) {
    if (node.empty() || !mutator_.OneIn(3)) return node.update(Member());
    const auto chosen = std::next(node.begin(), mutator_.Below(node.size()));
    if (mutator_.OneIn(2)) {
      std::string key = chosen.key();
      EditString(key);
      node.emplace(std::move(key), *chosen);
    }
    node.erase(chosen);
  }

  void EditArray(json& node) {
    if (node.empty() || mutator_.OneIn(4)) return node.push_back(Fresh());
    const size_t at = mutator_.Below(node.size());
    if (mutator_.OneIn(2)) return node.erase(at);
    const json copy = mutator_.Pick(node);
    node.insert(node.begin() + at, mutator_.OneIn(8) ? mutator_.Below(70) : 1, copy);
  }

  void EditString(std::string& text) {
    if (mutator_.OneIn(3)) {
      text = mutator_.Word();
    } else {
      mutator_.Bytes(text);
    }
  }

  Mutator& mutator_;
};

void Mutator::LearnJson(std::string_view text) {
  if (const StatusOr<json> value = ParseJson(text); value.ok()) JsonEditor(*this).Learn(*value);
}

void Mutator::Json(std::string& text) {
  if (OneIn(16)) return Bytes(text);
  StatusOr<json> value = ParseJson(text);
  if (!value.ok()) return Bytes(text);
  JsonEditor(*this).Edit(*value, /*is_root=*/true);
  text = DumpJson(*value);
}

}  // namespace moe::fuzz
