#include "serialization/hub/random_checkpoint.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/passes/fp8.h"
#include "graph/validate.h"
#include "ops/base/arithmetic.h"
#include "serialization/hub/companions.h"
#include "serialization/hub/model_spec.h"
#include "serialization/in_file.h"
#include "serialization/mapped_file.h"

namespace moe {
namespace {

constexpr int64_t kPieceElements = int64_t{1} << 20;
constexpr int64_t kPoolElements = 2 * kPieceElements;
constexpr int64_t kMaxParameters = int64_t{1} << 40;
constexpr double kBiasDeviation = 0.02;
constexpr double kRopeTheta = 10000;

// Draws tensors as runs of a few pools, one for each distribution.
class Pools {
 public:
  Pools(uint64_t seed, Checkpoint& owner) : random_(seed), normal_(kPoolElements), owner_(owner) {
    std::normal_distribution<float> distribution;
    for (float& value : normal_) value = distribution(random_);
  }

  StoredTensor Draw(int64_t elements, double mean, double deviation) {
    const std::span<const uint16_t> pool = Pool(mean, deviation);
    // A tensor of one piece could be used in place, where all would share the same cache lines and
    // flatter a benchmark.
    const int64_t piece_elements = std::min(kPieceElements, CeilDiv(elements, 2));
    StoredTensor tensor;
    for (int64_t done = 0; done < elements; done += piece_elements) {
      const int64_t count = std::min(piece_elements, elements - done);
      const uint64_t start = random_() % (kPoolElements - count + 1);
      tensor.pieces.push_back({DType::kBF16, std::as_bytes(pool.subspan(start, count))});
    }
    return tensor;
  }

  StoredTensor Keep(std::vector<float> values) {
    const auto kept = std::make_shared<const std::vector<float>>(std::move(values));
    owner_.storage.push_back(kept);
    return {.pieces = {{DType::kF32, std::as_bytes(std::span(*kept))}}};
  }

 private:
  std::span<const uint16_t> Pool(double mean, double deviation) {
    std::span<const uint16_t>& pool = pools_[{mean, deviation}];
    if (pool.empty()) {
      const auto values = std::make_shared<std::vector<uint16_t>>(kPoolElements);
      std::ranges::transform(normal_, values->begin(), [&](float value) {
        return FloatToBf16(static_cast<float>(mean + deviation * value));
      });
      owner_.storage.push_back(values);
      pool = *values;
    }
    return pool;
  }

  std::mt19937_64 random_;
  std::vector<float> normal_;
  std::map<std::pair<double, double>, std::span<const uint16_t>> pools_;
  Checkpoint& owner_;
};

// `reader` is the first op that reads the parameter.
StoredTensor DrawParameter(const Dims& dims, std::string_view reader, Pools& pools) {
  if (reader == "embedding") return pools.Draw(dims.Count(), 0, 1);
  if (dims.rank() > 1) return pools.Draw(dims.Count(), 0, 1 / std::sqrt(dims[dims.rank() - 1]));
  if (reader == "rms_norm") return pools.Draw(dims[0], 1, 0);
  if (reader == "rope") return pools.Keep(hub::RopeFrequencies(kRopeTheta, 2 * dims[0]));
  return pools.Draw(dims[0], 0, kBiasDeviation);
}

// Draws every parameter that has no tensor yet.
Status DrawMissing(Checkpoint& checkpoint, uint64_t seed) {
  const Graph& graph = checkpoint.graph;
  const std::vector<ValueId> parameters = graph.WithRole(Role::kParameter);
  int64_t total = 0;
  for (const ValueId id : parameters) {
    const TensorType& type = graph.values[id].type;
    MOE_REQUIRE(IsFloat(type.dtype), graph.Label(id), " is ", type, "; only floats can be drawn");
    total += type.dims.Count();
    MOE_REQUIRE(total <= kMaxParameters, "the model has more than the limit of ", kMaxParameters,
                " parameters");
  }

  const Uses uses(graph);
  Pools pools(seed, checkpoint);
  for (const ValueId id : parameters) {
    const Value& value = graph.values[id];
    if (checkpoint.tensors.contains(value.name)) continue;
    const NodeList& readers = uses.consumers[id];
    const std::string_view reader = readers.empty() ? "" : graph.nodes[readers.front()].op->name;
    checkpoint.tensors[value.name] = DrawParameter(value.type.dims, reader, pools);
  }
  return OkStatus();
}

StatusOr<Checkpoint> DrawFromConfig(const std::filesystem::path& config_json, uint64_t seed) {
  MOE_ASSIGN_OR_RETURN(const MappedFile file, MapFile(config_json));
  MOE_ASSIGN_OR_RETURN(const hub::ModelSpec spec, hub::ReadModelSpec(AsText(file.bytes)));
  MOE_ASSIGN_OR_RETURN(Checkpoint checkpoint, hub::BuildWithoutWeights(spec));
  hub::KeepBlob(checkpoint, hub::kConfigFile, std::string(AsText(file.bytes)));
  MOE_RETURN_IF_ERROR(DrawMissing(checkpoint, seed));
  if (!spec.quantisation || QuantisableWeights(checkpoint.graph).empty()) return checkpoint;
  return QuantiseExperts(std::move(checkpoint), spec.quantisation->name);
}

}  // namespace

StatusOr<Checkpoint> RandomWeights(Graph graph, uint64_t seed) {
  MOE_RETURN_IF_ERROR(ValidateLogical(graph));
  Checkpoint checkpoint{.graph = std::move(graph)};
  MOE_RETURN_IF_ERROR(DrawMissing(checkpoint, seed));
  return checkpoint;
}

StatusOr<Checkpoint> RandomCheckpoint(const std::filesystem::path& config_json, uint64_t seed) {
  return InFile(config_json, DrawFromConfig(config_json, seed));
}

}  // namespace moe
