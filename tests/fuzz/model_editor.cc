#include "tests/fuzz/model_editor.h"

#include <algorithm>
#include <array>

#include "graph/validate.h"
#include "serialization/initial_weights.h"
#include "serialization/storable.h"

namespace moe::fuzz {
namespace {

constexpr int64_t kLargestTensor = 4096;
constexpr std::array kEditedTypes = {DType::kF32, DType::kF32, DType::kI32, DType::kI64};
constexpr std::array kEditedRoles = {Role::kInput, Role::kOutput, Role::kParameter,
                                     Role::kTemporary};

// Works out the types of a node's results anew. False if its op refuses it.
bool Reinfer(Graph& graph, Node& node) {
  const auto is_valid = [&](ValueId id) {
    return id == kAbsent || ValidateType(graph.values[id].type).ok();
  };
  if (!std::ranges::all_of(node.inputs, is_valid)) return false;
  if (!CompleteAttributes(*node.op, node.attributes).ok()) return false;
  const OutputTypes types = graph.Infer(node);
  if (!types.ok()) return false;
  for (size_t i = 0; i < types->size(); ++i) {
    if (i == node.outputs.size()) node.outputs.push_back(graph.Add({}));
    graph.values[node.outputs[i]].type = (*types)[i];
  }
  return true;
}

class GraphEditor {
 public:
  GraphEditor(Mutator& mutator, Graph& graph) : mutator_(mutator), graph_(graph) {}

  void Edit() {
    const size_t at = mutator_.Below(graph_.nodes.size());
    switch (mutator_.Below(7)) {
      case 0:
        return EditValue(mutator_.Pick(graph_.values));
      case 1:
        return EditAttributes(mutator_, graph_.nodes[at].attributes);
      case 2:
        return ReplaceExtent();
      case 3:
        return Rewire(at);
      case 4:
        return Bypass(at);
      default:
        return InsertNode(at);
    }
  }

 private:
  int64_t Extent(int64_t old) {
    return mutator_.OneIn(3) ? mutator_.Integer(old) : 1 + mutator_.Below(8);
  }

  void EditValue(Value& value) {
    std::vector dims(value.type.dims.begin(), value.type.dims.end());
    switch (mutator_.Below(7)) {
      case 0:
        value.name = mutator_.Word();
        break;
      case 1:
        value.role = mutator_.Pick(kEditedRoles);
        if (value.name.empty()) value.name = Cat("v", mutator_.Below(1000));
        break;
      case 2:
        value.type.dtype = mutator_.Pick(kEditedTypes);
        break;
      case 3:
        value.type.symbol = mutator_.OneIn(2) ? Symbol::kNone : Symbol::kTokens;
        break;
      case 4:
        dims.resize(1 + mutator_.Below(kMaxRank), 1);
        break;
      default:
        int64_t& extent = mutator_.Pick(dims);
        extent = Extent(extent);
    }
    value.type.dims = Dims(dims);
  }

  // Everywhere, as another hidden size or number of experts would.
  void ReplaceExtent() {
    const int64_t old = mutator_.Pick(mutator_.Pick(graph_.values).type.dims);
    const int64_t extent = Extent(old);
    for (Value& value : graph_.values) {
      std::vector dims(value.type.dims.begin(), value.type.dims.end());
      std::ranges::replace(dims, old, extent);
      value.type.dims = Dims(dims);
    }
    for (Node& node : graph_.nodes) {
      for (const auto& [name, attribute] : Attributes(node.attributes)) {
        if (attribute == Attribute(old)) node.attributes[name] = extent;
      }
    }
  }

  // The values that the node at `at` may read.
  std::vector<ValueId> Readable(size_t at) const {
    std::vector<ValueId> ids = graph_.WithRole(Role::kParameter);
    for (const ValueId id : graph_.WithRole(Role::kInput)) ids.push_back(id);
    for (const Node& node : std::span(graph_.nodes).first(at)) {
      ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
    }
    return ids;
  }

  // Gives the node other operands, until its op takes them or the tries run out.
  bool FindOperands(Node& node, size_t at) {
    const std::vector<ValueId> readable = Readable(at);
    const ValueIds before = node.inputs;
    for (int tries = 0; tries < 16; ++tries) {
      node.inputs = before;
      do {
        const ValueId id = mutator_.OneIn(8) ? kAbsent : mutator_.Pick(readable);
        mutator_.Pick(node.inputs) = id;
      } while (mutator_.OneIn(2));
      if (Reinfer(graph_, node)) return true;
    }
    return false;
  }

  void Rewire(size_t at) { FindOperands(graph_.nodes[at], at); }

  // Its readers get its first operand instead.
  void Bypass(size_t at) {
    if (graph_.nodes.size() == 1) return;
    const Node gone = graph_.nodes[at];
    graph_.nodes.erase(graph_.nodes.begin() + at);
    for (Node& node : graph_.nodes)
      std::ranges::replace(node.inputs, gone.outputs[0], gone.inputs[0]);
  }

  // A second node of an op that is there. Its result is an output, feeds later nodes, or is unused.
  void InsertNode(size_t at) {
    Node node = graph_.nodes[at];
    const ValueId twin = node.outputs.front();
    node.outputs.clear();
    if (mutator_.OneIn(2)) at += mutator_.Below(graph_.nodes.size() - at);
    if (!(mutator_.OneIn(3) ? Reinfer(graph_, node) : FindOperands(node, at + 1))) return;
    const ValueId result = node.outputs.front();
    if (mutator_.OneIn(3)) {
      graph_.values[result].name = Cat("v", result);
      graph_.values[result].role = Role::kOutput;
    }
    for (Node& later : std::span(graph_.nodes).subspan(at + 1)) {
      if (mutator_.OneIn(2)) std::ranges::replace(later.inputs, twin, result);
    }
    graph_.nodes.insert(graph_.nodes.begin() + at + 1, std::move(node));
  }

  Mutator& mutator_;
  Graph& graph_;
};

void EditAttribute(Mutator& mutator, Attribute& attribute) {
  if (auto* flag = std::get_if<bool>(&attribute)) {
    *flag = !*flag;
  } else if (auto* integer = std::get_if<int64_t>(&attribute)) {
    *integer = mutator.Integer(*integer);
  } else if (auto* real = std::get_if<double>(&attribute)) {
    *real = mutator.Real(*real);
  } else if (auto* list = std::get_if<std::vector<int64_t>>(&attribute)) {
    if (list->empty() || mutator.OneIn(3)) list->resize(1 + mutator.Below(list->size() + 1));
    int64_t& entry = mutator.Pick(*list);
    entry = mutator.Integer(entry);
  } else if (auto& text = std::get<std::string>(attribute); text.starts_with('{')) {
    mutator.Json(text);
  } else if (mutator.OneIn(2)) {
    mutator.Bytes(text);
  } else {
    text = mutator.Word();
  }
}

// Any bits will do for a weight, and integers among them may be used as indices.
void EditTensor(Mutator& mutator, StoredTensor& tensor, Checkpoint& model) {
  constexpr std::array kFloats = {DType::kF32, DType::kBF16, DType::kF16};
  const DType dtype = IsFloat(tensor.dtype()) ? mutator.Pick(kFloats) : tensor.dtype();
  const auto bytes = std::make_shared<std::vector<std::byte>>(tensor.elements() * SizeOf(dtype));
  constexpr std::array kFills = {0x00, 0x01, 0x3C, 0x7F, 0x80, 0xFF};
  const int fill = mutator.Pick(kFills);
  for (std::byte& byte : *bytes) byte = std::byte(mutator.OneIn(8) ? mutator.Below(256) : fill);
  model.storage.push_back(bytes);
  tensor = {{{dtype, *bytes}}};
}

}  // namespace

void EditAttributes(Mutator& mutator, Attributes& attributes) {
  if (attributes.empty() || mutator.OneIn(8)) {
    const std::array<Attribute, 5> kinds = {true, int64_t{1}, 1.0, std::string("a"),
                                            std::vector<int64_t>{}};
    const std::string name =
        attributes.empty() || mutator.OneIn(2) ? mutator.Word() : mutator.Pick(attributes).first;
    attributes[name] = mutator.Pick(kinds);
  } else if (mutator.OneIn(8)) {
    attributes.erase(std::string(mutator.Pick(attributes).first));
  } else {
    EditAttribute(mutator, attributes[mutator.Pick(attributes).first]);
  }
}

void EditModel(Mutator& mutator, Checkpoint& model) {
  auto& tensors = model.state.empty() || mutator.OneIn(2) ? model.tensors : model.state;
  if (mutator.OneIn(10)) return EditAttributes(mutator, model.metadata);
  if (!tensors.empty() && mutator.OneIn(10)) {
    auto& [name, tensor] = mutator.Pick(tensors);
    if (!mutator.OneIn(4)) return EditTensor(mutator, tensor, model);
    tensors.erase(std::string(name));
    return;
  }
  GraphEditor(mutator, model.graph).Edit();
  if (mutator.OneIn(8)) return;
  for (Node& node : model.graph.nodes) {
    if (!Reinfer(model.graph, node)) break;
  }
  FitTensors(model);
}

void FitTensors(Checkpoint& model) {
  static constexpr std::array<int64_t, kLargestTensor> kZeros = {};
  const auto fit = [&](std::string_view parameter, StoredTensor& tensor) {
    const ValueId id = model.graph.Find(parameter);
    if (id == kAbsent || model.graph.values[id].role != Role::kParameter) return false;
    const TensorType& type = model.graph.values[id].type;
    if (!ValidateType(type).ok() || type.dims.Count() > kLargestTensor) return false;
    const int64_t count = type.dims.Count();
    if (!IsFloat(type.dtype)) {
      if (tensor.dtype() == type.dtype && tensor.elements() == count) return true;
      tensor = {{{type.dtype, std::as_bytes(std::span(kZeros)).first(type.Bytes())}}};
    } else if (!IsFloat(tensor.dtype()) || tensor.elements() != count) {
      tensor = NormalTensor(0, parameter, count, 0.5, 0.1);
    }
    return true;
  };
  for (const ValueId id : model.graph.WithRole(Role::kParameter)) {
    model.tensors.try_emplace(model.graph.values[id].name);
  }
  for (auto* tensors : {&model.tensors, &model.state}) {
    for (auto entry = tensors->begin(); entry != tensors->end();) {
      auto& [name, tensor] = *entry;
      const bool fits = fit(tensors == &model.state ? ParameterOfMoment(name) : name, tensor);
      entry = fits ? std::next(entry) : tensors->erase(entry);
    }
  }
}

}  // namespace moe::fuzz
