#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#ifdef __GLIBCXX__
// libstdc++ 12 takes a variant of our types for never valueless, and so destroys an alternative
// that was never made when a copy runs out of memory.
template <>
struct std::__detail::__variant::_Never_valueless_alt<std::vector<int64_t>> : std::false_type {};
#endif

namespace moe {

using Attribute = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>>;

// "a bool", "an int", "a float", "a string", "a list of ints"
std::string_view TypeNameOf(const Attribute& attribute);
std::string ToText(const Attribute& attribute);

// Named, typed settings of a node or a model. A getter gives zero or empty for a name that is
// missing or has another type; a validated node has every attribute that its op declares.
// Copies share their contents until one is changed, since a planner copies every node many times.
// So a reference from [] must not be kept past the next copy.
class Attributes {
  using Map = std::map<std::string, Attribute, std::less<>>;

 public:
  using value_type = Map::value_type;
  using const_iterator = Map::const_iterator;

  Attributes() = default;
  Attributes(std::initializer_list<value_type> entries) { insert(entries); }

  bool Bool(std::string_view name) const { return Get<bool>(name); }
  int64_t Int(std::string_view name) const { return Get<int64_t>(name); }
  double Float(std::string_view name) const { return Get<double>(name); }
  std::string String(std::string_view name) const { return Get<std::string>(name); }
  std::vector<int64_t> Ints(std::string_view name) const { return Get<std::vector<int64_t>>(name); }

  // The rest are much as those of std::map: what is inserted replaces nothing.
  const_iterator begin() const { return map().begin(); }
  const_iterator end() const { return map().end(); }
  const_iterator find(std::string_view name) const { return map().find(name); }
  bool contains(std::string_view name) const { return find(name) != end(); }
  size_t size() const { return map().size(); }
  bool empty() const { return size() == 0; }

  Attribute& operator[](std::string_view name);
  // Whether the name was new.
  bool emplace(std::string_view name, const Attribute& value);
  void insert(const Attributes& more);
  void insert(std::initializer_list<value_type> more);
  void erase(std::string_view name);
  void EraseStartingWith(std::string_view prefix);

  friend bool operator==(const Attributes& a, const Attributes& b) { return a.map() == b.map(); }

 private:
  const Map& map() const {
    static const Map kNone;
    return shared_ ? *shared_ : kNone;
  }
  Map& Unshared();

  template <typename T>
  T Get(std::string_view name) const {
    const auto found = find(name);
    const T* value = found == end() ? nullptr : std::get_if<T>(&found->second);
    return value == nullptr ? T{} : *value;
  }

  std::shared_ptr<Map> shared_;  // Null is empty.
};

}  // namespace moe
