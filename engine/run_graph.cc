#include "engine/run_graph.h"

#include <algorithm>

#include "engine/context.h"
#include "engine/value_block.h"
#include "graph/passes/routing.h"
#include "graph/validate.h"
#include "scheduler/executor.h"

namespace moe {
namespace {

// Sequences in flight, and rows of logits in a run, when a language model scores a batch.
constexpr int64_t kSequencesAtOnce = 64;
constexpr int64_t kLogitsAtOnce = 2048;

HostTensor MakeHostTensor(DType dtype, const Dims& dims) {
  return {dtype, dims, std::vector<std::byte>(dims.Count() * SizeOf(dtype))};
}

HostTensor Converted(const Tensor& tensor, DType dtype) {
  HostTensor result = MakeHostTensor(dtype, tensor.dims);
  Convert(tensor.dtype, tensor.data, dtype, result.bytes.data(), tensor.dims.Count());
  return result;
}

template <typename T>
std::span<T> Elements(HostTensor& tensor) {
  return {reinterpret_cast<T*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(T)};
}

Dims Extended(const Dims& dims, std::initializer_list<int64_t> more) {
  std::vector<int64_t> extents(dims.begin(), dims.end());
  extents.insert(extents.end(), more);
  return Dims(extents);
}

// Checks indices at their full width, before they are narrowed to 32 bits.
Status CheckIndices(std::string_view name, const Tensor& tensor, int64_t limit,
                    std::string_view what) {
  MOE_REQUIRE(!IsFloat(tensor.dtype), name, " is ", tensor.dtype, ", expected int32 or int64");
  HostTensor wide = Converted(tensor, DType::kI64);
  const std::span<const int64_t> indices = Elements<int64_t>(wide);
  const auto bad =
      std::ranges::find_if(indices, [&](int64_t index) { return index < 0 || index >= limit; });
  MOE_REQUIRE(bad == indices.end(), what, " ", *bad, " (element ", bad - indices.begin(), " of ",
              name, ") is out of range, expected 0 to ", limit - 1);
  return OkStatus();
}

StatusOr<NamedResults> RunLanguageModel(const std::shared_ptr<const Model>& model,
                                        const LanguageInfo& info, const NamedViews& inputs,
                                        const RunOptions& options) {
  MOE_REQUIRE(inputs.contains("input_ids"), "the input input_ids is missing");
  for (const auto& [name, tensor] : inputs) {
    MOE_REQUIRE(name == "input_ids" || name == "routing", "the model has no input ", Quoted(name),
                "; it takes input_ids, and routing to replay");
  }
  const Tensor& given = inputs.at("input_ids");
  const Dims& dims = given.dims;
  MOE_REQUIRE((dims.rank() == 1 || dims.rank() == 2) && dims.Count() > 0, "input_ids is ", dims,
              ", expected [batch, length] with at least one token");
  MOE_RETURN_IF_ERROR(CheckIndices("input_ids", given, info.vocabulary, "token id"));
  HostTensor ids = Converted(given, DType::kI32);
  const int64_t length = dims[dims.rank() - 1];
  const int64_t batch = dims.Count() / length;

  const auto replay = inputs.find("routing");
  const int64_t at_once =
      std::clamp<int64_t>(kLogitsAtOnce / length, 1, std::min(batch, kSequencesAtOnce));
  MOE_ASSIGN_OR_RETURN(const auto context,
                       Context::Create(model, {.max_sequences = at_once,
                                               .max_length = length,
                                               .chunk_logits = kLogitsAtOnce,
                                               .record_routing = options.record_routing,
                                               .replay_routing = replay != inputs.end()}));
  const Dims routing_dims = Extended(dims, {info.moe_layers, info.top_k});
  HostTensor replayed;
  if (replay != inputs.end()) {
    MOE_REQUIRE(replay->second.dims == routing_dims, "routing is ", replay->second.dims,
                ", expected ", routing_dims);
    MOE_RETURN_IF_ERROR(CheckIndices("routing", replay->second, info.experts, "expert"));
    replayed = Converted(replay->second, DType::kI32);
  }
  HostTensor logits = MakeHostTensor(DType::kF32, Extended(dims, {info.vocabulary}));
  HostTensor recorded =
      options.record_routing ? MakeHostTensor(DType::kI32, routing_dims) : HostTensor{};

  for (int64_t first = 0; first < batch; first += at_once) {
    const int64_t count = std::min(at_once, batch - first);
    const auto share = [&](auto all) {
      return all.subspan(all.size() / batch * first, all.size() / batch * count);
    };
    std::vector<Extension> extensions;
    for (int sequence = 0; sequence < count; ++sequence) {
      MOE_RETURN_IF_ERROR(context->Truncate(sequence, 0));
      extensions.push_back({sequence,
                            Elements<int32_t>(ids).subspan((first + sequence) * length, length),
                            Logits::kAll});
    }
    MOE_RETURN_IF_ERROR(
        context->Step(extensions, {.logits = share(Elements<float>(logits)),
                                   .recorded_routing = share(Elements<int32_t>(recorded)),
                                   .replayed_routing = share(Elements<int32_t>(replayed))}));
  }
  NamedResults results;
  results.emplace("logits", std::move(logits));
  if (options.record_routing) results.emplace("routing", std::move(recorded));
  return results;
}

// The number of tokens, which the first open input gives and the others must share.
StatusOr<Sizes> SizesOf(const Graph& graph, const NamedViews& inputs) {
  std::optional<Sizes> sizes;
  for (const ValueId id : graph.WithRole(Role::kInput)) {
    const auto& [name, role, type] = graph.values[id];
    const auto found = inputs.find(name);
    MOE_REQUIRE(found != inputs.end(), "the input ", name, " (", type, ") is missing");
    const Tensor& given = found->second;
    if (!sizes && type.symbol != Symbol::kNone)
      sizes.emplace()[type.symbol] = given.dims[0] / type.dims[0];
    MOE_REQUIRE(IsFloat(given.dtype) == IsFloat(type.dtype) &&
                    given.dims == type.Resolve(sizes.value_or(Sizes{})),
                "the input ", name, " is ", given.dtype, given.dims, ", expected ", type);
  }
  const int64_t tokens = sizes.value_or(Sizes{})[Symbol::kTokens];
  MOE_REQUIRE(tokens >= 1 && tokens <= kMaxTokens, "the inputs have ", tokens,
              " tokens, expected 1 to ", kMaxTokens);
  return sizes.value_or(Sizes{});
}

// Refuses inputs that the graph lacks, and ids that an op would quietly ignore.
Status CheckInputs(const Graph& graph, const NamedViews& inputs) {
  for (const auto& [name, tensor] : inputs) {
    const ValueId id = graph.Find(name);
    MOE_REQUIRE(id != kAbsent && graph.values[id].role == Role::kInput, "the graph has no input ",
                Quoted(name));
    for (const Node& node : graph.nodes) {
      if (node.Is("embedding") && node.inputs[0] == id) {
        MOE_RETURN_IF_ERROR(
            CheckIndices(name, tensor, graph.values[node.inputs[1]].type.dims[0], "token id"));
      } else if (node.Is("route") && node.inputs[2] == id) {
        MOE_RETURN_IF_ERROR(
            CheckIndices(name, tensor, graph.values[node.inputs[0]].type.dims[1], "expert"));
      }
    }
  }
  return OkStatus();
}

StatusOr<NamedResults> RunPlainGraph(const Model& model, const NamedViews& inputs,
                                     const RunOptions& options) {
  Graph graph = model.graph();
  if (inputs.contains("routing.0") && graph.Find("routing.0") == kAbsent) {
    const std::vector<ValueId> replayed = ReplayRouting(graph);
    for (size_t i = 0; i < replayed.size(); ++i)
      graph.values[replayed[i]].name = Cat("routing.", i);
  }
  MOE_ASSIGN_OR_RETURN(const Sizes sizes, SizesOf(graph, inputs));
  MOE_RETURN_IF_ERROR(CheckInputs(graph, inputs));
  if (options.record_routing) RecordRouting(graph);
  const Target& target = model.target();
  MOE_ASSIGN_OR_RETURN(const Plan plan, target.MakePlan(graph, sizes));

  ValueBlock block;
  block.Reserve(plan.arena_bytes);
  block.Add(graph, graph.WithRole(Role::kInput), sizes);
  block.Add(graph, graph.WithRole(Role::kOutput), sizes);
  MOE_ASSIGN_OR_RETURN(const Buffer memory,
                       target.Allocate(block.bytes(), Cat(sizes[Symbol::kTokens], " tokens")));
  std::vector<void*> addresses = model.Addresses(graph);
  block.Bind(memory.get(), addresses);

  Executor executor;
  MOE_RETURN_IF_ERROR(executor.Reserve(*target.device, plan));
  MOE_ASSIGN_OR_RETURN(const auto stream, target.device->CreateStream(Priority::kNormal));
  for (const ValueId id : graph.WithRole(Role::kInput)) {
    const HostTensor host =
        Converted(inputs.at(graph.values[id].name), graph.values[id].type.dtype);
    MOE_RETURN_IF_ERROR(stream->Copy(addresses[id], host.bytes.data(), std::ssize(host.bytes)));
    MOE_RETURN_IF_ERROR(stream->Synchronize());
  }
  MOE_RETURN_IF_ERROR(executor.Run(plan, {addresses, memory.get(), sizes}, *stream));
  NamedResults results;
  for (const ValueId id : graph.WithRole(Role::kOutput)) {
    const auto& [name, role, type] = graph.values[id];
    HostTensor host = MakeHostTensor(type.dtype, type.Resolve(sizes));
    MOE_RETURN_IF_ERROR(stream->Copy(host.bytes.data(), addresses[id], std::ssize(host.bytes)));
    MOE_RETURN_IF_ERROR(stream->Synchronize());
    results[name] = Converted({host.bytes.data(), host.dtype, host.dims},
                              IsFloat(type.dtype) ? DType::kF32 : type.dtype);
  }
  return results;
}

}  // namespace

StatusOr<NamedResults> RunModel(const std::shared_ptr<const Model>& model, const NamedViews& inputs,
                                const RunOptions& options) {
  const StatusOr<LanguageInfo> info = LanguageInfo::Of(model->checkpoint());
  return info.ok() ? RunLanguageModel(model, *info, inputs, options)
                   : RunPlainGraph(*model, inputs, options);
}

}  // namespace moe
