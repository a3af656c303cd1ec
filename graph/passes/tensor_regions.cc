#include "graph/passes/tensor_regions.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>

#include "ops/base/arithmetic.h"
#include "ops/defs/rotation.h"

namespace moe {
namespace {

constexpr int64_t kColumnGranule = 8;

using Bands = std::vector<Band>;

// The same cut of `heads`, when each has `size` columns.
Band Scaled(const Band& heads, int64_t size) {
  return {0, heads.length * size, heads.width * size, heads.copies};
}

// The reverse, if every piece is whole heads.
std::optional<Band> InHeads(const Band& columns, int64_t size) {
  if (columns.length % size != 0 || columns.width % size != 0) return {};
  return Band{0, columns.length / size, columns.width / size, columns.copies};
}

// Walks back from the closing linear. Each node is told which columns of its results a rank is to
// have, and asks in turn for those of its operands.
class RegionFinder {
 public:
  RegionFinder(const Graph& graph, const Uses& uses, const TensorTeam& team)
      : graph_(graph), uses_(uses), team_(team) {}

  std::optional<TensorRegion> Find(int closer) && {
    const Node& linear = graph_.nodes[closer];
    if (!linear.Is("linear") || uses_.producer[linear.inputs[0]] < 0) return {};
    const Node& core = graph_.nodes[uses_.producer[linear.inputs[0]]];
    if (!core.Is("attention") && !core.Is("swiglu")) return {};
    const int64_t columns = ColumnsOf(linear.inputs[0]);
    Band band = EvenBand(columns, team_.size);
    if (core.Is("attention")) {
      const Band heads = HeadsOf(core).queries;
      band = Scaled(heads, columns / heads.length);
    }
    if (!Cut(linear.inputs[1], 1, {band}) || !Ask(linear.inputs[0], {band})) return {};
    while (!pending_.empty()) {
      if (!Visit(pending_.extract(pending_.begin()).value())) return {};
    }
    region_.closer = closer;
    return std::move(region_);
  }

 private:
  struct Heads {
    Band queries;
    Band keys;
  };
  struct Request {
    Bands bands;
    size_t readers = 0;
    std::vector<int> slices;  // Those among the readers.
  };

  int64_t ColumnsOf(ValueId id) const { return graph_.values[id].type.dims[1]; }

  // A key head stays with its query heads, or with an equal share of them on each of its copies.
  Heads HeadsOf(const Node& attention) const {
    const int64_t size = attention.attributes.Int("head_size");
    const int64_t queries = ColumnsOf(attention.inputs[0]) / size;
    const int64_t keys = ColumnsOf(attention.inputs[1]) / size;
    int copies = team_.disjoint ? 1 : std::max(1, static_cast<int>(team_.size / keys));
    while (queries / keys % copies != 0) --copies;
    const int64_t own = CeilDiv(keys, team_.size);
    return {{0, queries, own * (queries / keys) / copies}, {0, keys, own, copies}};
  }

  bool Cut(ValueId weight, int axis, Bands bands) {
    if (weight == kAbsent) return true;
    const Value& value = graph_.values[weight];
    region_.shards[weight] = {value.type.dims, axis, std::move(bands)};
    return value.role == Role::kParameter && uses_.consumers[weight].size() == 1;
  }

  bool Ask(ValueId id, const Bands& bands) {
    if (graph_.values[id].role != Role::kTemporary) return false;
    Request& request = requests_[id];
    request.bands.insert(request.bands.end(), bands.begin(), bands.end());
    ++request.readers;
    pending_.insert(uses_.producer[id]);
    return true;
  }

  // Empty unless all readers of `id` have asked, and together for each column once.
  Bands Granted(ValueId id) {
    Request& request = requests_[id];
    if (request.readers != uses_.consumers[id].size()) return {};
    std::ranges::sort(request.bands, {}, &Band::first);
    int64_t end = 0, own_end = 0;
    for (const Band& band : request.bands) {
      if (band.first != end) return {};
      for (const int slice : request.slices) {
        if (graph_.nodes[slice].attributes.Int("begin") == end)
          region_.slices[slice] = {own_end, band.width};
      }
      end += band.length;
      own_end += band.width;
    }
    return end == ColumnsOf(id) ? request.bands : Bands();
  }

  bool Visit(int index) {
    const Node& node = graph_.nodes[index];
    const Bands bands = Granted(node.outputs[0]);
    if (bands.empty()) return false;
    if (node.Is("linear")) return Cut(node.inputs[1], 0, bands) && Cut(node.inputs[2], 0, bands);
    if (node.Is("clamp")) return Ask(node.inputs[0], bands);
    if (bands.size() > 1) return false;
    Band band = bands.front();
    if (node.Is("attention")) return VisitAttention(node, band);
    if (node.Is("latent_heads")) return VisitLatentHeads(node, band);
    if (node.Is("rms_norm")) return VisitNorm(index, band);
    if (node.Is("rope")) {
      const int64_t pairs = graph_.values[node.inputs[2]].type.dims[0];
      return InHeads(band, RopeShapeOf(node.attributes, pairs).head_size) &&
             Ask(node.inputs[0], bands);
    }
    if (node.Is("swiglu")) {
      band.first = band.length;
      return Ask(node.inputs[0], {bands.front(), band});
    }
    if (!node.Is("slice")) return false;
    band.first = node.attributes.Int("begin");
    requests_[node.inputs[0]].slices.push_back(index);
    return Ask(node.inputs[0], {band});
  }

  bool VisitAttention(const Node& node, const Band& band) {
    const auto [queries, keys] = HeadsOf(node);
    const int64_t size = node.attributes.Int("head_size");
    const int64_t value_size = ColumnsOf(node.inputs[2]) / keys.length;
    return band == Scaled(queries, value_size) && Ask(node.inputs[0], {Scaled(queries, size)}) &&
           Ask(node.inputs[1], {Scaled(keys, size)}) &&
           Ask(node.inputs[2], {Scaled(keys, value_size)}) && Cut(node.inputs[4], 0, {queries});
  }

  // The shared key, like the latent, stays whole.
  bool VisitLatentHeads(const Node& node, const Band& keys) {
    const int64_t key_size = node.attributes.Int("key_size");
    const int64_t value_size = node.attributes.Int("value_size");
    const std::optional<Band> heads = InHeads(keys, key_size + ColumnsOf(node.inputs[1]));
    return heads && Granted(node.outputs[1]) == Bands{Scaled(*heads, value_size)} &&
           Ask(node.inputs[0], {Scaled(*heads, key_size + value_size)});
  }

  bool VisitNorm(int index, const Band& band) {
    const Node& node = graph_.nodes[index];
    const int64_t length = graph_.values[node.inputs[1]].type.dims[0];
    // A head of padding is all zeros, which only epsilon keeps finite.
    if (InHeads(band, length))
      return node.attributes.Float("epsilon") > 0 && Ask(node.inputs[0], {band});
    region_.norms[index] = band.length * band.copies;
    return length == band.length && Cut(node.inputs[1], 0, {band}) && Ask(node.inputs[0], {band});
  }

  const Graph& graph_;
  const Uses& uses_;
  const TensorTeam& team_;
  TensorRegion region_;
  std::map<ValueId, Request> requests_;
  std::set<int, std::greater<>> pending_;  // The last first, so that its readers have all asked.
};

}  // namespace

Band EvenBand(int64_t length, int ranks) {
  return {0, length, RoundUp(CeilDiv(length, ranks), kColumnGranule)};
}

std::vector<TensorRegion> FindRegions(const Graph& graph, const TensorTeam& team) {
  const Uses uses(graph);
  std::vector<TensorRegion> regions;
  std::set<ValueId> cut;
  for (int index = 0; index < graph.nodes.size(); ++index) {
    std::optional<TensorRegion> region = RegionFinder(graph, uses, team).Find(index);
    // A linear that closes one region cannot open the next.
    const auto taken = [&](const auto& shard) { return cut.contains(shard.first); };
    if (!region || std::ranges::any_of(region->shards, taken)) continue;
    for (const auto& [id, shard] : region->shards) cut.insert(id);
    regions.push_back(*std::move(region));
  }
  return regions;
}

}  // namespace moe
