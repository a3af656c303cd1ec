#include "engine/serving_program.h"

#include <algorithm>

#include "graph/passes/routing.h"
#include "graph/passes/split.h"
#include "graph/validate.h"
#include "ops/defs/paging.h"

namespace moe {
namespace {

constexpr int64_t kMaxCacheTokens = int64_t{1} << 28;

constexpr int64_t kRoomyTableEntries = int64_t{1} << 22;

// Replaces 0 by `fallback`, after checking the range.
Status Settle(std::string_view name, int64_t& option, int64_t fallback, int64_t limit) {
  MOE_REQUIRE(option >= 0 && option <= limit, name, " is ", option, ", expected at most ", limit,
              " and not negative");
  if (option == 0) option = std::min(fallback, limit);
  return OkStatus();
}

StatusOr<ContextOptions> Settled(ContextOptions o, const LanguageInfo& info, const Target& target) {
  MOE_REQUIRE(o.max_length <= info.context_length, "a length of ", o.max_length,
              " tokens is past the model's context length of ", info.context_length);
  MOE_RETURN_IF_ERROR(Settle("max_sequences", o.max_sequences, 1, kMaxSequences));
  MOE_RETURN_IF_ERROR(Settle("max_length", o.max_length, info.context_length, kMaxTokens));
  const int64_t all = o.max_sequences * RoundUp(o.max_length, kPageTokens);
  MOE_RETURN_IF_ERROR(Settle("cache_tokens", o.cache_tokens, all, kMaxCacheTokens));
  // A rank must have room for every rank's tokens, so with many ranks each takes fewer at a time.
  const int ranks = target.planning.ranks;
  const int64_t usual = target.device->info().shares_host_memory ? 512 : 8192;
  const int64_t chunk =
      std::clamp<int64_t>(std::bit_floor<uint64_t>(4 * usual / target.planning.teams()), 64, usual);
  MOE_RETURN_IF_ERROR(Settle("chunk_tokens", o.chunk_tokens, chunk, kMaxTokens));
  MOE_RETURN_IF_ERROR(Settle("chunk_logits", o.chunk_logits, 1, kMaxTokens));
  o.cache_tokens = RoundUp(std::min(o.cache_tokens, all), kPageTokens);
  o.chunk_tokens = std::min(o.chunk_tokens, o.cache_tokens);
  if (ranks > 1) o.chunk_tokens = SplittableSize(o.chunk_tokens);
  o.chunk_logits = std::min(std::max(o.chunk_logits, o.max_sequences), o.chunk_tokens);
  MOE_REQUIRE(
      info.top_k > 0 || !(o.record_routing || o.replay_routing || o.count_load),
      "recording, replaying and counting routing need a model with MoE layers, all of one shape");
  return o;
}

}  // namespace

StatusOr<LanguageInfo> LanguageInfo::Of(const Checkpoint& checkpoint) {
  const Graph& graph = checkpoint.graph;
  const StatusOr<int64_t> vocabulary = VocabularyOf(graph);
  MOE_RETURN_IF_ERROR(Within("the graph is not a language model", vocabulary.status()));
  LanguageInfo info{*vocabulary, checkpoint.metadata.Int("context_length")};
  MOE_REQUIRE(info.context_length > 0, "the model states no context_length");
  for (const Node& node : graph.nodes) {
    if (!node.Is("route")) continue;
    const TensorType& logits = graph.values[node.inputs[0]].type;
    const int64_t top_k = node.attributes.Int("top_k");
    const bool alike =
        logits.symbol == Symbol::kTokens && logits.dims[0] == 1 &&
        (info.moe_layers == 0 || (info.experts == logits.dims[1] && info.top_k == top_k));
    info.experts = alike ? logits.dims[1] : 0;
    info.top_k = alike ? top_k : 0;
    ++info.moe_layers;
  }
  return info;
}

StatusOr<ServingProgram> ServingProgram::Make(const Checkpoint& checkpoint, Graph graph,
                                              const Target& target, const ContextOptions& options) {
  ServingProgram program{.graph = std::move(graph)};
  MOE_ASSIGN_OR_RETURN(program.info, LanguageInfo::Of(checkpoint));
  MOE_ASSIGN_OR_RETURN(program.options, Settled(options, program.info, target));
  program.pages = program.options.cache_tokens / kPageTokens;
  MOE_ASSIGN_OR_RETURN(program.values, PrepareForServing(program.graph));
  if (options.record_routing) program.recorded = RecordRouting(program.graph);
  if (options.replay_routing) program.replayed = ReplayRouting(program.graph);
  if (options.count_load) program.loads = CountLoad(program.graph);
  program.non_finite_rows = CountNonFiniteRows(program.graph);
  return program;
}

Sizes ServingProgram::Bucket(int64_t tokens) const {
  Sizes sizes;
  sizes[Symbol::kTokens] = tokens;
  sizes[Symbol::kSequences] = std::min(tokens, options.max_sequences);
  sizes[Symbol::kOutputs] = std::min(tokens, options.chunk_logits);
  sizes[Symbol::kPages] = pages;
  sizes[Symbol::kTableEntries] = MaxTableEntries();
  return sizes;
}

StatusOr<Plan> ServingProgram::MakePlan(const Target& target, int64_t tokens, bool decode) const {
  Graph step = graph;
  if (decode) SpecialiseForDecode(step);
  return target.MakePlan(std::move(step), Bucket(tokens));
}

int64_t ServingProgram::MaxTableEntries() const {
  const int64_t longest = std::min(pages, CeilDiv(options.max_length, kPageTokens));
  return std::min(options.max_sequences * longest, std::max(pages, kRoomyTableEntries));
}

int64_t ServingProgram::CacheBytes() const {
  int64_t bytes = 0;
  for (const ValueId id : values.caches) bytes += graph.values[id].type.Bytes(Bucket(1));
  return bytes;
}

}  // namespace moe
