#include "scheduler/timeline.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>

namespace moe {
namespace {

// A product that follows a transfer starts when this share of the transfer is over, and has this
// share of its own work left when all of it is.
constexpr double kFollowersLag = 0.1;
// It must gather its rows, however busy its experts are.
constexpr double kFollowersRate = 0.9;
// And the transfer must first put them in order.
constexpr double kSortingSeconds = 1e-5;

std::vector<double> Durations(const Graph& graph, const Sizes& sizes, const CostModel& model,
                              bool overlapped) {
  std::vector<double> seconds;
  seconds.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    seconds.push_back(
        model.Seconds(CostOf(graph.ProblemOf(node, sizes)), node, graph.activation, overlapped));
  }
  return seconds;
}

// For each node, the later ones that must follow it.
std::vector<NodeList> Successors(const Graph& graph) {
  std::vector<NodeList> successors(graph.nodes.size());
  std::vector<NodeList> writers(graph.values.size());
  std::vector<NodeList> readers(graph.values.size());
  for (int index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const OperandDef& operand = node.op->inputs[i];
      if (id == kAbsent || operand.counter) continue;
      // A part of a value that was written whole has no writers of its own.
      for (const int writer : writers[writers[id].empty() ? graph.Root(id) : id])
        successors[writer].push_back(index);
      if (!operand.updated) {
        readers[id].push_back(index);
        continue;
      }
      for (const int reader : readers[id]) successors[reader].push_back(index);
      readers[id].clear();
      writers[id] = {index};
    }
    for (const ValueId id : node.outputs) {
      writers[id] = {index};
      if (graph.Root(id) != id) writers[graph.Root(id)].push_back(index);
    }
  }
  return successors;
}

// The least time from the start of each node to the start of a collective that depends on it.
std::vector<double> TimesToCollective(const Graph& graph, const std::vector<NodeList>& successors,
                                      const std::vector<double>& seconds) {
  std::vector<double> times(graph.nodes.size(), std::numeric_limits<double>::infinity());
  for (int index = static_cast<int>(times.size()) - 1; index >= 0; --index) {
    if (graph.nodes[index].stream == StreamKind::kCollective) times[index] = 0;
    for (const int next : successors[index])
      times[index] = std::min(times[index], seconds[index] + times[next]);
  }
  return times;
}

// The nodes whose inputs are all queued. It holds back those that lie too far ahead. Otherwise work
// that nothing waits for would be put off to the end, and its operands, of all layers, kept until
// then.
class Window {
 public:
  explicit Window(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      ++waiting_[keys_.emplace_back(node.stage.backward, node.stage.index)];
    }
  }

  bool empty() const { return admitted_.empty() && held_.empty(); }

  void Add(int index) {
    if (Admits(keys_[index])) {
      admitted_.push_back(index);
    } else {
      held_.emplace(keys_[index], index);
    }
  }

  // Removes the node of the least `rank`. One that is held back comes only if no other can.
  template <typename Rank>
  int Take(Rank rank) {
    int index = 0;
    if (admitted_.empty()) {
      const auto best =
          std::ranges::min_element(held_, {}, [&](const auto& held) { return rank(held.second); });
      index = best->second;
      held_.erase(best);
    } else {
      const auto best = std::ranges::min_element(admitted_, {}, rank);
      index = *best;
      admitted_.erase(best);
    }
    if (--waiting_[keys_[index]] == 0) waiting_.erase(keys_[index]);
    for (; !held_.empty() && Admits(held_.begin()->first); held_.erase(held_.begin())) {
      admitted_.push_back(held_.begin()->second);
    }
    return index;
  }

 private:
  using Key = std::pair<bool, int>;

  bool Admits(const Key& key) const {
    const auto [backward, index] = waiting_.begin()->first;
    return key.first == backward && key.second <= index + 1;
  }

  std::vector<Key> keys_;
  std::map<Key, int> waiting_;  // How many nodes of each stage are still to be taken.
  std::vector<int> admitted_;
  std::multimap<Key, int> held_;
};

}  // namespace

double CostModel::Seconds(const Cost& cost, const Node& node, DType activation,
                          bool beside_transfers) const {
  const double wire = node.op->collective ? cost.sent_bytes / link.bytes_per_second : 0;
  if (node.op->collective && cost.flops == 0)
    return link.latency_seconds + wire + (node.gate != kAbsent ? kSortingSeconds : 0);
  double rate = activation == DType::kF32 ? speeds.f32_flops_per_second : speeds.flops_per_second;
  if (beside_transfers && speeds.multiprocessors > 0)
    rate *= 1 - static_cast<double>(link.multiprocessors) / speeds.multiprocessors;
  if (node.gate != kAbsent) rate *= kFollowersRate;
  // Arithmetic and memory traffic hide each other only in part. The root of the squares fits the
  // grouped GEMM within a tenth from one row an expert to thousands.
  const double arithmetic = cost.flops / rate;
  const double memory = cost.bytes / speeds.bytes_per_second;
  const double work = std::sqrt(arithmetic * arithmetic + memory * memory);
  // A collective with a product in it sends while it multiplies.
  return node.op->collective ? link.latency_seconds + std::max(work, wire)
                             : speeds.launch_seconds + work;
}

Timeline SerialTimeline(const Graph& graph, const Sizes& sizes, const CostModel& model) {
  Timeline timeline{.seconds = Durations(graph, sizes, model, /*overlapped=*/false)};
  for (const double seconds : timeline.seconds) {
    timeline.starts.push_back(std::exchange(timeline.total, timeline.total + seconds));
  }
  return timeline;
}

Timeline ScheduleNodes(Graph& graph, const Sizes& sizes, const CostModel& model) {
  const std::vector<double> seconds = Durations(graph, sizes, model, /*overlapped=*/true);
  const std::vector<NodeList> successors = Successors(graph);
  const std::vector<double> urgency = TimesToCollective(graph, successors, seconds);
  std::vector<int> awaited(graph.nodes.size());
  for (const NodeList& list : successors) {
    for (const int next : list) ++awaited[next];
  }
  Window ready(graph);
  for (int index = 0; index < awaited.size(); ++index) {
    if (awaited[index] == 0) ready.Add(index);
  }

  std::vector<double> inputs_done(graph.nodes.size());
  std::vector<double> fed(graph.nodes.size());  // When the compute stream has done its part.
  std::vector<double> least_end(graph.nodes.size());
  std::array<double, kStreamCount> free_at{};
  const auto stream_of = [&](int index) { return static_cast<int>(graph.nodes[index].stream); };
  const auto start_of = [&](int index) {
    return std::max(inputs_done[index], free_at[stream_of(index)]);
  };
  Timeline timeline;
  std::vector<Node> ordered;
  ordered.reserve(graph.nodes.size());
  while (!ready.empty()) {
    const int index = ready.Take([&](int index) {
      // Among collectives, the one that has waited longest, though for another collective.
      const bool collective = graph.nodes[index].stream == StreamKind::kCollective;
      return std::tuple(start_of(index), !collective, collective ? fed[index] : urgency[index],
                        index);
    });
    if (!ordered.empty() && ordered.back().stage.backward != graph.nodes[index].stage.backward) {
      free_at.fill(timeline.total);
    }
    const double start = timeline.starts.emplace_back(start_of(index));
    const double end =
        start + timeline.seconds.emplace_back(std::max(seconds[index], least_end[index] - start));
    const ValueId gate = graph.nodes[index].gate;
    free_at[stream_of(index)] = end;
    timeline.total = std::max(timeline.total, end);
    for (const int next : successors[index]) {
      const bool follows = gate != kAbsent && graph.nodes[next].gate == gate;
      if (graph.nodes[index].stream == StreamKind::kCompute) fed[next] = end;
      if (!follows) {
        inputs_done[next] = std::max(inputs_done[next], end);
      } else if (graph.nodes[next].occupancy > 0) {  // One without rows waits for none.
        inputs_done[next] = std::max(inputs_done[next], start + kFollowersLag * seconds[index]);
        least_end[next] = end + kFollowersLag * seconds[next];
      }
      if (--awaited[next] == 0) ready.Add(next);
    }
    ordered.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(ordered);
  return timeline;
}

}  // namespace moe
