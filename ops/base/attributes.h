#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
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

// "bool", "int", "float", "string", "ints"
std::string_view TypeNameOf(const Attribute& attribute);
std::string ToText(const Attribute& attribute);

// Named, typed settings of a node or a model. A getter gives zero or empty for a name that is
// missing or has another type; a validated node has every attribute that its op declares.
class Attributes : public std::map<std::string, Attribute, std::less<>> {
 public:
  using map::map;

  bool Bool(std::string_view name) const { return Get<bool>(name); }
  int64_t Int(std::string_view name) const { return Get<int64_t>(name); }
  double Float(std::string_view name) const { return Get<double>(name); }
  std::string String(std::string_view name) const { return Get<std::string>(name); }
  std::vector<int64_t> Ints(std::string_view name) const { return Get<std::vector<int64_t>>(name); }

 private:
  template <typename T>
  T Get(std::string_view name) const {
    const auto found = find(name);
    const T* value = found == end() ? nullptr : std::get_if<T>(&found->second);
    return value == nullptr ? T{} : *value;
  }
};

}  // namespace moe
