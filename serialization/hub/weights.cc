#include "serialization/hub/weights.h"

#include <algorithm>
#include <cstring>

#include "graph/passes/fp8.h"
#include "ops/base/logging.h"
#include "serialization/hub/block_fp8.h"
#include "serialization/hub/mxfp4.h"
#include "serialization/hub/order.h"
#include "serialization/mapped_file.h"

namespace moe::hub {
namespace {

using Tensors = decltype(Shards::tensors);

// A model saved without its head has no "model." before its names.
void RestorePrefix(Tensors& tensors) {
  const auto has_prefix = [](const auto& entry) { return entry.first.starts_with("model."); };
  if (std::ranges::any_of(tensors, has_prefix)) return;
  Tensors renamed;
  for (auto& [name, tensor] : tensors) {
    renamed.emplace(name == kHeadTensor ? name : "model." + name, std::move(tensor));
  }
  tensors = std::move(renamed);
}

// Of floats only: a BOOL tensor is a copy on the heap, which dropping its pages would erase.
bool AreEqualFloats(const NamedTensor& a, const NamedTensor& b) {
  if (!IsFloat(a.dtype) || a.dtype != b.dtype || a.dims != b.dims) return false;
  constexpr size_t kStep = size_t{4} << 20;
  for (size_t offset = 0; offset < a.bytes.size(); offset += kStep) {
    const size_t size = std::min(kStep, a.bytes.size() - offset);
    if (std::memcmp(&a.bytes[offset], &b.bytes[offset], size) != 0) return false;
    DropPages(a.bytes.subspan(offset, size));
    DropPages(b.bytes.subspan(offset, size));
  }
  return true;
}

// A tied matrix may be saved under either name or both. As in transformers, two that differ are not
// tied, whatever the config says.
void SettleTiedHead(Tensors& tensors, DecoderConfig& model) {
  const auto head = tensors.find(kHeadTensor);
  if (!model.tied_head || head == tensors.end()) return;
  const auto embedding = tensors.emplace(kEmbeddingTensor, head->second);
  model.tied_head = embedding.second || AreEqualFloats(embedding.first->second, head->second);
  if (model.tied_head) tensors.erase(head);
}

void DropDraftLayers(Tensors& tensors, const ModelSpec& spec) {
  for (int64_t draft = 0; draft < spec.draft_layers; ++draft) {
    const std::string prefix = Cat("model.layers.", std::ssize(spec.decoder.layers) + draft, ".");
    std::erase_if(tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }
}

// Removes the tensors of a parameter from `tensors`. Of its layouts, the one that is most nearly
// there decides what counts as missing.
StatusOr<std::vector<StoredTensor>> Take(const std::vector<Layout>& layouts, const ModelSpec& spec,
                                         Tensors& tensors) {
  const Layout& layout = *std::ranges::max_element(layouts, {}, [&](const Layout& candidate) {
    return std::ranges::count_if(
        candidate, [&](const HubTensor& tensor) { return tensors.contains(tensor.name); });
  });
  std::vector<StoredTensor> parts;
  for (const auto& [name, dims, order] : layout) {
    const auto entry = tensors.extract(name);
    MOE_REQUIRE(!entry.empty(), "tensor ", Quoted(name), " is missing; config.json asks for ",
                dims);
    const NamedTensor& tensor = entry.mapped();
    MOE_REQUIRE(tensor.dims == dims, "tensor ", Quoted(name), " is ", tensor.dims,
                ", but config.json asks for ", dims);
    MOE_REQUIRE(IsFloat(tensor.dtype), "tensor ", Quoted(name), " is ", tensor.dtype,
                ", expected bf16, f16 or f32");
    if (!IsFp8(tensor.dtype)) {
      parts.push_back(InOurOrder(tensor, order));
      continue;
    }
    if (!order.plain()) {
      return Unsupported("tensor ", Quoted(name), " is ", tensor.dtype, ", but the experts of ",
                         spec.family->model_type, " cannot be FP8");
    }
    const auto scales = tensors.extract(Cat(name, kScalesSuffix));
    MOE_ASSIGN_OR_RETURN(
        parts.emplace_back(),
        PairWithScales(tensor, scales ? &scales.mapped() : nullptr, spec.quantisation));
  }
  return parts;
}

// As Take, for experts that are MXFP4. Nothing if they are not.
StatusOr<std::optional<StoredTensor>> TakeMxfp4(const HubTensor& wanted, const ModelSpec& spec,
                                                Tensors& tensors) {
  if (wanted.dims.rank() != 3) return std::nullopt;
  const auto blocks = tensors.extract(Cat(wanted.name, kBlocksSuffix));
  if (!blocks) return std::nullopt;
  const auto scales = tensors.extract(Cat(wanted.name, kBlockScalesSuffix));
  return FromMxfp4(wanted, blocks.mapped(), scales ? &scales.mapped() : nullptr, spec.quantisation);
}

}  // namespace

StatusOr<Checkpoint> BuildWithWeights(ModelSpec spec, Shards shards) {
  Tensors& tensors = shards.tensors;
  RestorePrefix(tensors);
  // Old versions saved these buffers, which follow from the config.
  std::erase_if(tensors,
                [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });
  DropDraftLayers(tensors, spec);
  SettleTiedHead(tensors, spec.decoder);

  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint, BuildWithoutWeights(spec));
  const std::vector<ValueId> experts = QuantisableWeights(checkpoint.graph);
  int widened = 0;
  for (ValueId id = 0; id < checkpoint.graph.values.size(); ++id) {
    const Value& value = checkpoint.graph.values[id];
    if (value.role != Role::kParameter || checkpoint.tensors.contains(value.name)) continue;
    const std::vector<Layout> layouts = LayoutsOf(value, spec.decoder, spec.family->spellings);
    if (layouts.empty()) return Internal(spec.family->model_type, " has no name for ", value.name);
    MOE_ASSIGN_OR_RETURN(auto packed, TakeMxfp4(layouts[0][0], spec, tensors));
    if (packed) {
      checkpoint.tensors[value.name] = *std::move(packed);
      continue;
    }
    MOE_ASSIGN_OR_RETURN(const std::vector<StoredTensor> parts, Take(layouts, spec, tensors));
    const bool of_experts = std::ranges::binary_search(experts, id);
    const StoredTensor& joined = checkpoint.tensors[value.name] =
        JoinParts(parts, value.type.dims, of_experts);
    if (of_experts && parts.front().quantised && !joined.quantised) ++widened;
  }
  if (widened > 0) {
    Log(Severity::kWarning, widened, " of the ", experts.size(),
        " tensors of experts are widened to bf16, ",
        "since their FP8 parts do not join into blocks of 128 x 128");
  }
  MOE_REQUIRE(tensors.empty(), "tensor ", Quoted(tensors.begin()->second.name),
              tensors.size() > 1 ? Cat(" and ", tensors.size() - 1, " more are") : " is",
              " not used by the ", spec.family->model_type, " model of config.json");
  std::ranges::move(shards.storage, std::back_inserter(checkpoint.storage));
  return checkpoint;
}

}  // namespace moe::hub
