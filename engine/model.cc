#include "engine/model.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "engine/agreement.h"
#include "engine/tensor_team.h"
#include "engine/value_block.h"
#include "graph/passes/fp8.h"
#include "graph/passes/packed.h"
#include "graph/passes/placement.h"
#include "graph/passes/precision.h"
#include "graph/text_form.h"
#include "serialization/mapped_file.h"
#include "serialization/quantisation.h"

namespace moe {
namespace {

// The stored bytes of a tensor, if kernels can read them as `dtype` where they lie; else null.
const std::byte* InPlace(const StoredTensor& stored, DType dtype, const DeviceInfo& device) {
  if (!device.shares_host_memory || stored.pieces.size() != 1) return nullptr;
  const Piece& piece = stored.pieces.front();
  const bool aligned = reinterpret_cast<uintptr_t>(piece.bytes.data()) % SizeOf(dtype) == 0;
  return piece.dtype == dtype && aligned ? piece.bytes.data() : nullptr;
}

// Kernels would fault the pages in a few at a time, which is far slower than reading ahead. Weights
// that do not fit would only push one another out.
Status PrefetchIfAllFit(std::span<const std::span<const std::byte>> mapped, Device& device) {
  if (mapped.empty()) return OkStatus();
  MOE_ASSIGN_OR_RETURN(int64_t room, device.FreeBytes());
  for (const auto bytes : mapped) room -= std::ssize(bytes);
  if (room >= 0) std::ranges::for_each(mapped, Prefetch);
  return OkStatus();
}

// The matrices of `experts`, which ascend, out of a tensor with `each` elements for every expert.
StoredTensor ShareOf(const StoredTensor& stored, int64_t each, std::span<const int32_t> experts) {
  StoredTensor share;
  for (size_t i = 0; i < experts.size();) {
    // A run of consecutive experts stays in one piece, where it was in one.
    const int64_t first = experts[i] * each;
    int64_t end = first;
    for (; i < experts.size() && experts[i] * each == end; ++i) end += each;
    StoredTensor run = stored.Part(first, end - first);
    std::ranges::move(run.pieces, std::back_inserter(share.pieces));
  }
  return share;
}

StoredTensor Owning(const std::vector<int32_t>& table) {
  const auto make = [table](int64_t first, std::span<std::byte> elements) {
    std::memcpy(elements.data(), &table[first], elements.size());
    return OkStatus();
  };
  return {{{.dtype = DType::kI32, .make = make, .count = std::ssize(table)}}};
}

// Fills a shard in device memory from the whole tensor there. Its padding stays as it is.
Status CopyShard(const Tensor& whole, const TensorShard& shard, int index, std::byte* own,
                 Stream& stream) {
  const int64_t size = SizeOf(whole.dtype);
  for (const auto& [first, count, at] : shard.RunsOf(index, 0, whole.dims[0])) {
    MOE_RETURN_IF_ERROR(
        stream.Copy(own + at * size, whole.as<std::byte>() + first * size, count * size));
  }
  return OkStatus();
}

// The graph with its attributes.
std::string FingerprintOf(const Graph& graph) {
  std::string text = ToText(graph);
  for (const Node& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      // The text form may round them.
      if (const auto* number = std::get_if<double>(&attribute))
        text += Cat(" ", std::bit_cast<uint64_t>(*number));
    }
  }
  return text;
}

// A few short runs of every tensor, evenly spaced, which tell one model from another with nearly
// nothing read. They are widened, so that the way in which a tensor is stored plays no part.
std::string SampleOfWeights(const Checkpoint& checkpoint) {
  constexpr int64_t kRuns = 8;
  constexpr int64_t kRunLength = 16;
  std::string sample;
  for (const auto& [name, stored] : checkpoint.tensors) {
    const int64_t elements = stored.elements();
    if (elements == 0) continue;
    if (stored.quantised) sample += stored.quantised->scheme.name;
    const int64_t length = std::min(elements, kRunLength);
    const int64_t last =
        std::min<int64_t>(elements / length - 1, std::numeric_limits<int32_t>::max());
    std::vector<int32_t> runs = {0};
    const int64_t gaps = std::min(kRuns - 1, last);
    for (int64_t run = 1; run <= gaps; ++run)
      runs.push_back(static_cast<int32_t>(run * last / gaps));
    const auto append = [&](std::span<const std::byte> bytes) {
      sample.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      return OkStatus();
    };
    // What cannot be read fails again when the weights are loaded.
    ShareOf(stored, length, runs)
        .Read(IsFloat(stored.dtype()) ? DType::kF32 : DType::kI64, append)
        .IgnoreError();
  }
  return sample;
}

// One rank makes no use of the table, but a wrong one is no less wrong there.
Status CheckExpertRanks(const Graph& graph, const PlanOptions& planning) {
  if (planning.expert_ranks.empty()) return OkStatus();
  for (const Node& node : graph.nodes) {
    if (!node.Is("ep_prepare")) continue;
    MOE_RETURN_IF_ERROR(
        Placement::Make(node.attributes.Int("experts"), planning.ranks, planning.expert_ranks)
            .status());
  }
  return OkStatus();
}

}  // namespace

StatusOr<Graph> GraphFor(const Checkpoint& checkpoint, const Target& target, TensorShards* shards) {
  MOE_RETURN_IF_ERROR(CheckExpertRanks(checkpoint.graph, target.planning));
  Graph graph = checkpoint.graph;
  MOE_ASSIGN_OR_RETURN(TensorShards cut, ShardTensors(graph, TensorTeamOf(target)));
  if (shards != nullptr) *shards = std::move(cut);
  const bool widens = target.device->info().widens_weights && !target.writable_weights;
  MOE_RETURN_IF_ERROR(SetPrecision(graph, target.dtype, [&](const Value& weight) {
    const bool stored_as_bf16 = checkpoint.tensors.at(weight.name).dtype() == DType::kBF16;
    return widens && stored_as_bf16 ? DType::kBF16 : target.dtype;
  }));
  // Weights that may be overwritten are widened.
  if (target.writable_weights) return graph;
  for (const ValueId id : QuantisableWeights(graph)) {
    const Quantised* stored = checkpoint.tensors.at(graph.values[id].name).quantised.get();
    if (stored == nullptr) continue;
    if (stored->scheme.packing) {
      MOE_RETURN_IF_ERROR(MakePacked(graph, id, *stored->scheme.packing));
    } else {
      MakeFp8(graph, id);
    }
  }
  return graph;
}

StatusOr<std::shared_ptr<const Model>> Model::Load(std::shared_ptr<const Checkpoint> checkpoint,
                                                   Target target, const Progress& progress,
                                                   const std::set<std::string>& left_out) {
  auto model = std::make_shared<Model>();
  model->checkpoint_ = std::move(checkpoint);
  model->target_ = std::move(target);
  const auto load = [&]() -> Status {
    MOE_ASSIGN_OR_RETURN(model->graph_,
                         GraphFor(*model->checkpoint_, model->target_, &model->shards_));
    MOE_RETURN_IF_ERROR(PrepareForBalancing(model->graph_, model->target_));
    MOE_ASSIGN_OR_RETURN(Weights weights, model->ChooseWeights());
    std::erase_if(weights, [&](const auto& entry) {
      return left_out.contains(model->graph_.values[entry.first].name);
    });
    return model->PlaceWeights(weights, progress);
  };
  Communicator* ranks = model->target_.ranks.get();
  const Checkpoint& source = *model->checkpoint_;
  MOE_RETURN_IF_ERROR(
      Agree(ranks, "loading a model", load(),
            {{"the model's graph or its settings", ranks ? FingerprintOf(source.graph) : ""},
             {"the model's weights", ranks ? SampleOfWeights(source) : ""}}));
  return model;
}

StatusOr<Model::Weights> Model::ChooseWeights() {
  Weights weights;
  for (const ValueId id : checkpoint_->graph.WithRole(Role::kParameter))
    weights[id] = checkpoint_->tensors.at(graph_.values[id].name);
  for (const auto& [codes, scales] : ScalesOfWeights(graph_)) {
    const std::shared_ptr<const Quantised> stored = weights[codes].quantised;
    weights[codes] = stored->codes;
    weights[scales] = stored->scales;
  }
  if (target_.expert_replicas) balancer_ = std::make_unique<Balancer>(graph_, target_, weights);
  const PlanOptions& planning = target_.planning;
  if (planning.ranks == 1) return weights;

  for (const auto& [id, shard] : shards_)
    weights[id] = ShardOf(weights[id], shard, planning.index_in_team());
  for (const Node& node : graph_.nodes) {
    if (!node.Is("ep_prepare")) continue;
    const int64_t experts = node.attributes.Int("experts");
    if (placements_.contains(experts)) continue;
    MOE_ASSIGN_OR_RETURN(placements_[experts],
                         Placement::Make(experts, planning.ranks, planning.expert_ranks));
    weights[HomesParameter(graph_, experts)] =
        Owning(placements_[experts].HomesFor(planning.rank, planning.tensor_ranks));
  }
  expert_weights_ = ExpertWeights(graph_);
  for (const ValueId id : expert_weights_) {
    if (!weights.contains(id))
      return Unsupported("experts' weights must be parameters to run on several ranks");
    weights[id] = OwnShareOf(id, std::move(weights[id]));
  }
  return weights;
}

StoredTensor Model::OwnShareOf(ValueId id, StoredTensor whole) const {
  if (const auto shard = shards_.find(id); shard != shards_.end())
    return ShardOf(whole, shard->second, target_.planning.index_in_team());
  const Dims& dims = graph_.values[id].type.dims;
  if (!std::ranges::binary_search(expert_weights_, id)) return whole;
  return ShareOf(whole, dims.Count(1), placements_.at(dims[0]).ExpertsOf(target_.planning.rank));
}

Status Model::UpdateWeight(std::string_view name, const Tensor& whole, bool on_device,
                           Stream& stream) const {
  MOE_REQUIRE(target_.writable_weights, "the model was loaded without writable_weights");
  if (!checkpoint_->tensors.contains(name))
    return NotFound("the model has no parameter ", Quoted(name));
  MOE_REQUIRE(!IsFp8(whole.dtype), name, " is ", whole.dtype,
              ", which means nothing without scales");
  const ValueId id = graph_.Find(name);
  const auto shard = shards_.find(id);
  TensorType type = graph_.values[id].type;
  if (shard != shards_.end()) type.dims = shard->second.whole;
  MOE_REQUIRE(whole.dims == type.dims && (on_device ? whole.dtype == type.dtype
                                                    : IsFloat(whole.dtype) == IsFloat(type.dtype)),
              name, " is ", whole.dtype, whole.dims, ", expected ", type);
  auto* next = static_cast<std::byte*>(addresses_[id]);
  if (on_device && shard != shards_.end())
    return CopyShard(whole, shard->second, target_.planning.index_in_team(), next, stream);
  const StoredTensor share = OwnShareOf(
      id, {{{whole.dtype, {whole.as<std::byte>(), static_cast<size_t>(whole.bytes())}}}});
  // Bytes of the right type are handed on unread, so they may be the device's.
  return share.Read(type.dtype, [&](std::span<const std::byte> chunk) {
    MOE_RETURN_IF_ERROR(
        stream.Copy(std::exchange(next, next + chunk.size()), chunk.data(), chunk.size()));
    return on_device ? OkStatus() : stream.Synchronize();
  });
}

StatusOr<Balance> Model::Rebalance(std::span<const int64_t> load) const {
  MOE_REQUIRE(balancer_ != nullptr, "the model was loaded without balance_experts");
  return balancer_->Rearrange(load, addresses_);
}

Status Model::PlaceWeights(const Weights& weights, const Progress& progress) {
  const DeviceInfo& device = target_.device->info();
  addresses_.resize(graph_.values.size());
  std::map<ValueId, int64_t> offsets;  // Of the copies.
  ValueBlock block;
  int64_t total = 0;
  std::vector<std::span<const std::byte>> mapped;  // Of the weights that are read in place.
  for (const auto& [id, stored] : weights) {
    const DType dtype = graph_.values[id].type.dtype;
    // Plans never write a parameter.
    if (!target_.writable_weights && !(balancer_ && balancer_->Rewrites(id)))
      addresses_[id] = const_cast<std::byte*>(InPlace(stored, dtype, device));
    if (addresses_[id] != nullptr) {
      if (stored.pieces.front().mapped) mapped.push_back(stored.pieces.front().bytes);
      continue;
    }
    // A rank without experts still has an address for them.
    offsets[id] = block.Reserve(std::max<int64_t>(stored.elements() * SizeOf(dtype), 1));
    total += stored.elements() * SizeOf(dtype);
  }
  MOE_ASSIGN_OR_RETURN(
      copies_, target_.Allocate(block.bytes(), device.shares_host_memory
                                                   ? "weights that must be joined or converted (an "
                                                     "imported bf16 .moe file is read in place)"
                                                   : "the weights"));

  MOE_ASSIGN_OR_RETURN(const auto stream, target_.device->CreateStream(Priority::kNormal));
  int64_t done = 0;
  for (const auto& [id, offset] : offsets) {
    std::byte* next = copies_.get() + offset;
    addresses_[id] = next;
    MOE_RETURN_IF_ERROR(
        weights.at(id).Read(graph_.values[id].type.dtype, [&](std::span<const std::byte> chunk) {
          MOE_RETURN_IF_ERROR(stream->Copy(next, chunk.data(), chunk.size()));
          MOE_RETURN_IF_ERROR(stream->Synchronize());
          next += chunk.size();
          done += chunk.size();
          return !progress || progress(done, total) ? OkStatus()
                                                    : absl::CancelledError("loading was cancelled");
        }));
  }
  copied_bytes_ = total;
  return PrefetchIfAllFit(mapped, *target_.device);
}

std::vector<void*> Model::Addresses(const Graph& derived) const {
  std::vector<void*> addresses = addresses_;
  addresses.resize(derived.values.size());
  return addresses;
}

}  // namespace moe
