#include "ops/select/needs.h"

#include <algorithm>
#include <ostream>

#include "absl/strings/str_join.h"

namespace moe {
namespace {

bool HasRowsOf(const Tensor& tensor, int bytes) {
  return !tensor.present() ||
         tensor.dims[tensor.dims.rank() - 1] * SizeOf(tensor.dtype) % bytes == 0;
}

std::string ArchitectureText(const Needs& needs) {
  std::string least = Cat("sm_", needs.least_capability);
  if (needs.most_capability == needs.least_capability) return least;
  if (needs.most_capability == Needs().most_capability) return least + " or later";
  return Cat(least, " to sm_", needs.most_capability);
}

std::string LibraryText(const Library& least) {
  return Cat(least.name, " ", VersionText(least.version), " or later");
}

}  // namespace

Precision Precision::Of(const Problem& problem) {
  for (size_t i = 0; i < problem.inputs.size() && i < problem.op->inputs.size(); ++i) {
    if (problem.op->inputs[i].element == Element::kWeight && problem.inputs[i].present()) {
      return {problem.activation, problem.inputs[i].dtype};
    }
  }
  return {problem.activation, problem.activation};
}

std::ostream& operator<<(std::ostream& out, const Precision& precision) {
  out << precision.activation;
  return precision.weight == precision.activation ? out : out << "/" << precision.weight;
}

std::string Needs::Unmet(const Platform& platform) const {
  if (platform.capability < least_capability || platform.capability > most_capability) {
    return Cat("needs ", ArchitectureText(*this), ", and this is ", platform.architecture);
  }
  for (const Library& least : libraries) {
    const auto found = std::ranges::find(platform.libraries, least.name, &Library::name);
    if (found == platform.libraries.end()) {
      return Cat("needs ", LibraryText(least), ", which could not be opened");
    }
    if (found->version < least.version) {
      return Cat("needs ", LibraryText(least), ", and this is ", VersionText(found->version));
    }
  }
  return "";
}

bool Needs::Takes(Precision precision) const {
  return std::ranges::count(types, precision.activation) > 0 &&
         std::ranges::count(types, precision.weight) > 0;
}

bool Needs::Takes(const Problem& problem) const {
  for (size_t i = 0; i < problem.inputs.size() && i < problem.op->inputs.size(); ++i) {
    const Element element = problem.op->inputs[i].element;
    const bool matrix =
        element == Element::kActivation || element == Element::kWeight || element == Element::kFp8;
    if (matrix && !HasRowsOf(problem.inputs[i], alignment)) return false;
  }
  return Takes(Precision::Of(problem)) &&
         (problem.outputs.empty() || HasRowsOf(problem.outputs.front(), result_alignment));
}

std::string Needs::ToText() const {
  std::vector<std::string> parts;
  if (least_capability > 0) parts.push_back(ArchitectureText(*this));
  for (const Library& least : libraries) parts.push_back(LibraryText(least));
  parts.push_back(absl::StrJoin(types, ", ", absl::StreamFormatter()));
  if (alignment > 1) parts.push_back(Cat("rows in multiples of ", alignment, " bytes"));
  return absl::StrJoin(parts, "; ");
}

}  // namespace moe
