#include "engine/train/batch.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "graph/passes/differentiate.h"
#include "graph/passes/loss.h"

namespace moe {
namespace {

using Integers = std::vector<int64_t>;

Tensor ViewOf(const Integers& integers) {
  return {const_cast<int64_t*>(integers.data()), DType::kI64, {std::ssize(integers)}};
}

// Removes an input of integers of the given shape, if there is one.
StatusOr<std::optional<Integers>> TakeIntegers(NamedViews& inputs, std::string_view name,
                                               const Dims& dims) {
  const auto found = inputs.find(name);
  if (found == inputs.end()) return std::nullopt;
  const Tensor tensor = inputs.extract(found).mapped();
  MOE_REQUIRE(!IsFloat(tensor.dtype) && tensor.dims == dims, name, " is ", tensor.dtype,
              tensor.dims, ", expected int32 or int64 of the shape ", dims);
  Integers integers(dims.Count());
  Convert(tensor.dtype, tensor.data, DType::kI64, integers.data(), dims.Count());
  return integers;
}

// A language model's inputs, a token after another.
struct Sequences {
  static StatusOr<Sequences> Take(NamedViews& inputs, const LanguageInfo& info, bool has_loss) {
    const auto found = inputs.find("input_ids");
    MOE_REQUIRE(found != inputs.end(), "the input input_ids is missing");
    const Dims dims = found->second.dims;
    MOE_REQUIRE(dims.rank() == 1 || dims.rank() == 2, "input_ids is ", dims,
                ", expected [batch, length] or [length]");
    MOE_ASSIGN_OR_RETURN(auto ids, TakeIntegers(inputs, "input_ids", dims));
    MOE_ASSIGN_OR_RETURN(auto mask, TakeIntegers(inputs, "mask", dims));
    MOE_ASSIGN_OR_RETURN(auto positions, TakeIntegers(inputs, "positions", dims));
    Sequences all{ids.value_or(Integers()), mask.value_or(Integers(dims.Count(), 1))};
    MOE_RETURN_IF_ERROR(all.SetPositions(positions, dims[dims.rank() - 1], info.context_length));
    if (!has_loss) return all;
    MOE_ASSIGN_OR_RETURN(auto targets, TakeIntegers(inputs, "targets", dims));
    MOE_RETURN_IF_ERROR(all.SetTargets(targets, info.vocabulary));
    return all;
  }

  // Padding becomes sequences of one token, which nothing else sees.
  Status SetPositions(const std::optional<Integers>& given, int64_t length,
                      int64_t context_length) {
    positions.resize(ids.size());
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      if (mask[i] == 0) {
        ids[i] = 0;
        continue;
      }
      const int64_t next = i % length == 0 || mask[i - 1] == 0 ? 0 : positions[i - 1] + 1;
      positions[i] = given ? (*given)[i] : next;
      MOE_REQUIRE(positions[i] == 0 || positions[i] == next, "position ", positions[i],
                  " (element ", i,
                  ") neither begins a sequence at 0 nor follows the one before it");
      MOE_REQUIRE(positions[i] < context_length,
                  "a sequence is longer than the model's context length of ", context_length);
    }
    return OkStatus();
  }

  Status SetTargets(const std::optional<Integers>& given, int64_t vocabulary) {
    targets.assign(ids.size(), kIgnoredTarget);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (mask[i] == 0) continue;
      if (given) {
        targets[i] = (*given)[i];
        MOE_REQUIRE(targets[i] == kIgnoredTarget || (targets[i] >= 0 && targets[i] < vocabulary),
                    "target ", targets[i], " (element ", i, ") is out of range, expected 0 to ",
                    vocabulary - 1, ", or ", kIgnoredTarget, " to ignore it");
      } else if (i + 1 < ids.size() && positions[i + 1] > 0) {
        targets[i] = ids[i + 1];
      }
    }
    return OkStatus();
  }

  Integers ids;
  Integers mask;
  Integers positions;
  Integers targets;
};

HostTensor Floats(std::initializer_list<double> values) {
  HostTensor tensor = HostTensor::Zeros(DType::kF32, {std::ssize(values)});
  std::ranges::transform(values, tensor.elements<float>().begin(),
                         [](double value) { return static_cast<float>(value); });
  return tensor;
}

// The leading axes of `given` may be several, as [batch, length] for the tokens.
StatusOr<HostTensor> Scaled(std::string_view name, const Tensor& given, DType dtype,
                            const Dims& dims, double scale) {
  MOE_REQUIRE(given.present() && IsFloat(given.dtype) && given.dims.Count() == dims.Count() &&
                  given.dims[given.dims.rank() - 1] == dims[dims.rank() - 1],
              "the gradient of ", name, " is ", given.dtype, given.dims,
              ", expected floats of the shape ", dims);
  HostTensor wide = HostTensor::Of(given, DType::kF32);
  for (float& element : wide.elements<float>()) element *= static_cast<float>(scale);
  return HostTensor::Of({wide.bytes.data(), DType::kF32, dims}, dtype);
}

}  // namespace

StatusOr<Batch> Batch::Make(const TrainingProgram& program, NamedViews inputs) {
  Batch batch;
  const Graph& graph = program.interface;
  const auto is_empty = [](const auto& input) { return input.second.dims.Count() == 0; };
  if (std::ranges::all_of(inputs, is_empty)) return batch;

  Sequences sequences;
  if (program.language) {
    MOE_ASSIGN_OR_RETURN(sequences, Sequences::Take(inputs, *program.language, program.has_loss));
    inputs["input_ids"] = ViewOf(sequences.ids);
    inputs["positions"] = ViewOf(sequences.positions);
  }
  MOE_ASSIGN_OR_RETURN(const Sizes sizes, SizesOf(graph, inputs));
  batch.rows = sizes[Symbol::kTokens];
  if (!program.language) {
    std::optional<Integers> mask;
    if (graph.Find("mask") == kAbsent) {
      MOE_ASSIGN_OR_RETURN(mask, TakeIntegers(inputs, "mask", {batch.rows}));
    }
    sequences.mask = mask.value_or(Integers(batch.rows, 1));
  }
  MOE_RETURN_IF_ERROR(CheckInputs(graph, inputs));

  const std::vector<Value>& values = program.evaluation.values;
  for (const auto& [name, tensor] : inputs) {
    batch.tensors[name] = HostTensor::Of(tensor, values[graph.Find(name)].type.dtype);
  }
  if (program.routers.mask != kAbsent) {
    batch.tensors[values[program.routers.mask].name] =
        HostTensor::Of(ViewOf(sequences.mask), DType::kI32);
  }
  if (program.has_loss)
    batch.tensors["targets"] = HostTensor::Of(ViewOf(sequences.targets), DType::kI32);
  if (program.padding_token >= 0) {
    std::ranges::replace(sequences.ids, program.padding_token, int64_t{-1});
    batch.tensors[kLearningIds] = HostTensor::Of(ViewOf(sequences.ids), DType::kI32);
  }
  batch.tokens = batch.rows - std::ranges::count(sequences.mask, 0);
  batch.targets =
      std::ssize(sequences.targets) - std::ranges::count(sequences.targets, kIgnoredTarget);
  return batch;
}

StatusOr<NamedResults> OutputGradients(const TrainingProgram& program,
                                       const OptimiserConfig& optimiser, const NamedViews& given,
                                       int64_t rows, double scale) {
  MOE_REQUIRE(std::isfinite(scale), "scale is ", scale, ", expected a finite number");
  MOE_REQUIRE(program.has_loss || rows == 0 || !given.empty(),
              "the graph has no loss of its own, so backward needs the gradient of an output");
  const Graph& graph = program.differentiated;
  Sizes sizes;
  sizes[Symbol::kTokens] = rows;
  NamedResults gradients;

  for (const ValueId id : program.interface.WithRole(Role::kOutput)) {
    const std::string& name = graph.values[id].name;
    const TensorType& type = graph.values[id].type;
    if (graph.values[id].role != Role::kOutput || !IsFloat(type.dtype)) continue;
    HostTensor& gradient = gradients[GradientName(name)];
    const auto found = given.find(name);
    if (found == given.end()) {
      gradient = HostTensor::Zeros(type.dtype, type.Resolve(sizes));
      continue;
    }

    MOE_ASSIGN_OR_RETURN(gradient,
                         Scaled(name, found->second, type.dtype, type.Resolve(sizes), scale));
  }
  for (const auto& [name, tensor] : given) {
    MOE_REQUIRE(
        gradients.contains(GradientName(name)), "the trainer has no float output ", Quoted(name),
        program.has_loss ? "; a language model gives its logits only under a loss of one's own"
                         : "");
  }
  if (program.has_loss) gradients[GradientName("loss")] = Floats({scale});
  if (program.routers.losses != kAbsent) {
    gradients[GradientName(graph.values[program.routers.losses].name)] =
        Floats({scale * optimiser.balance_loss, scale * optimiser.z_loss});
  }
  return gradients;
}

}  // namespace moe
