#include "engine/balancer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/agreement.h"
#include "engine/kernels/kernel_source.h"

namespace moe {
namespace {

// So that the sum over all ranks cannot overflow.
constexpr int64_t kMaxLoad = int64_t{1} << 52;

}  // namespace

Status PrepareForBalancing(Graph& graph, const Target& target) {
  if (!target.expert_replicas) return OkStatus();
  MOE_REQUIRE(target.planning.expert_ranks.empty(),
              "balancing places the experts itself, so it takes no expert_ranks");
  MOE_REQUIRE(
      !target.writable_weights && !target.trains,
      "balancing copies experts from the checkpoint, so weights cannot be written or trained");
  MOE_REQUIRE(!target.kernels->selector().policy().invariant_only,
              "balancing changes a token's bits, so it does not go with the invariant kernels");
  const int ranks = target.planning.ranks;
  if (ranks == 1) return OkStatus();
  const auto slots_for = [&](int64_t experts) {
    return Arrangement::SlotCount(experts, ranks, *target.expert_replicas);
  };
  return AddReplicas(graph, slots_for, ranks);
}

Balancer::Balancer(const Graph& graph, const Target& target, Weights& weights)
    : graph_(graph), target_(target) {
  for (SlottedLayer& values : SlottedLayers(graph)) {
    const Arrangement first(values.experts, target.planning.ranks, values.slots);
    const Layer& layer = layers_.emplace_back(Layer{std::move(values), first, TableOf(first)});
    weights[layer.values.table] = {{{DType::kI32, std::as_bytes(std::span(layer.table))}}};
    for (const ValueId id : layer.values.weights) {
      sources_[id] = std::exchange(weights[id], {});
      for (const int32_t expert : first.experts_by_slot()) {
        StoredTensor one = ExpertOf(id, expert);
        std::ranges::move(one.pieces, std::back_inserter(weights[id].pieces));
      }
    }
  }
}

bool Balancer::Rewrites(ValueId id) const {
  return sources_.contains(id) ||
         std::ranges::any_of(layers_, [&](const Layer& layer) { return layer.values.table == id; });
}

StoredTensor Balancer::ExpertOf(ValueId id, int64_t expert) const {
  const int64_t each = graph_.values[id].type.dims.Count(1);
  return sources_.at(id).Part(expert * each, each);
}

// The ranks of a tensor team have the same tokens, and must send each to the same slot.
std::vector<int32_t> Balancer::TableOf(const Arrangement& arrangement) const {
  return arrangement.Table(target_.planning.team());
}

StatusOr<std::vector<int64_t>> Balancer::Total(std::span<const int64_t> load) const {
  const auto check = [&]() -> Status {
    int64_t expected = 0;
    for (const Layer& layer : layers_) expected += layer.values.experts;
    MOE_REQUIRE(std::ssize(load) == expected, "count is ", load.size(),
                ", expected moe_layers * experts (", expected, ")");
    for (const int64_t tokens : load)
      MOE_REQUIRE(tokens >= 0 && tokens <= kMaxLoad, "a load is ", tokens, ", expected 0 to 2^52");
    return OkStatus();
  };
  Communicator& ranks = *target_.ranks;
  MOE_RETURN_IF_ERROR(Agree(&ranks, "balancing", check()));
  std::vector<int64_t> all(load.size() * ranks.size());
  MOE_RETURN_IF_ERROR(ranks.AllGather("the experts' load", std::as_bytes(load),
                                      std::as_writable_bytes(std::span(all))));
  std::vector<int64_t> total(load.size());
  for (size_t i = 0; i < all.size(); ++i) total[i % total.size()] += all[i];
  return total;
}

Status Balancer::Adopt(Layer& layer, const Arrangement& next, std::span<void* const> addresses,
                       Stream& stream) const {
  const int64_t per_rank = layer.values.slots / target_.planning.ranks;
  const int64_t first = target_.planning.rank * per_rank;
  for (int64_t own = 0; own < per_rank; ++own) {
    const int32_t expert = next.experts_by_slot()[first + own];
    if (expert == layer.arrangement.experts_by_slot()[first + own]) continue;
    for (const ValueId id : layer.values.weights) {
      const TensorType& type = graph_.values[id].type;
      auto* to =
          static_cast<std::byte*>(addresses[id]) + own * type.dims.Count(1) * SizeOf(type.dtype);
      MOE_RETURN_IF_ERROR(
          ExpertOf(id, expert).Read(type.dtype, [&](std::span<const std::byte> chunk) {
            MOE_RETURN_IF_ERROR(
                stream.Copy(std::exchange(to, to + chunk.size()), chunk.data(), chunk.size()));
            return stream.Synchronize();
          }));
    }
  }
  layer.arrangement = next;
  layer.table = TableOf(next);
  MOE_RETURN_IF_ERROR(stream.Copy(addresses[layer.values.table], layer.table.data(),
                                  std::span(layer.table).size_bytes()));
  return stream.Synchronize();
}

StatusOr<Balance> Balancer::Rearrange(std::span<const int64_t> load,
                                      std::span<void* const> addresses) {
  if (target_.ranks == nullptr) return Balance{};
  MOE_ASSIGN_OR_RETURN(const std::vector<int64_t> total, Total(load));
  const double mean = std::accumulate(total.begin(), total.end(), 0.0) / target_.planning.ranks;
  if (mean == 0) return Balance{};

  Balance balance{.before = 0, .after = 0};
  const auto rearrange = [&]() -> Status {
    MOE_ASSIGN_OR_RETURN(const auto stream, target_.device->CreateStream(Priority::kNormal));
    std::span<const int64_t> rest = total;
    for (Layer& layer : layers_) {
      const std::span<const int64_t> tokens = rest.first(layer.values.experts);
      rest = rest.subspan(tokens.size());
      const Arrangement next = layer.arrangement.Balanced(tokens);
      balance.before += layer.arrangement.BusiestRank(tokens) / mean;
      balance.after += next.BusiestRank(tokens) / mean;
      const int64_t moved_before = balance.moved;
      for (int64_t slot = 0; slot < layer.values.slots; ++slot)
        balance.moved += next.experts_by_slot()[slot] != layer.arrangement.experts_by_slot()[slot];
      if (balance.moved > moved_before) MOE_RETURN_IF_ERROR(Adopt(layer, next, addresses, *stream));
    }
    return OkStatus();
  };
  Status done = Agree(target_.ranks.get(), "moving experts", rearrange());
  if (done.ok()) return balance;
  // The ranks' tables may now differ from their weights, so no step must follow.
  target_.ranks->Abort(done);
  return done;
}

}  // namespace moe
