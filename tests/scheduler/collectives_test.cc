// The collectives that are not the MoE layer's, as plans on ranks that are threads.

#include <thread>

#include "graph/passes/shard.h"
#include "graph/validate.h"
#include "ops/defs/collectives.h"
#include "ops/ranks/threads.h"
#include "scheduler/executor.h"
#include "scheduler/planner.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"

#ifdef MOE_CUDA
#include "ops/cuda/cuda_stream.h"
#endif

namespace moe {
namespace {

using test::Must;

Graph OneCollective(std::string_view op, const Dims& dims, int ranks) {
  Graph graph;
  ValueIds inputs = {graph.Add({"x", Role::kInput, {DType::kF32, dims}})};
  if (op == "all_to_all") inputs.insert(inputs.begin(), kFirstPayload, kAbsent);
  graph.nodes = {CollectiveNode(op, inputs, {graph.Add({"y", Role::kOutput})}, ranks)};
  Must(InferTypes(graph));
  return graph;
}

float Element(int rank, int64_t index) { return static_cast<float>(1000 * rank + index); }

std::vector<float> RunOnRank(const std::string& kind, const Graph& graph, Communicator& group) {
  const std::shared_ptr<Device> device = Must(test::OpenDevice(kind));
  Must(group.Attach(device));
  const Plan plan =
      Must(MakePlan(graph, {}, Selector(device->kernels()),
                    {.rank = group.rank(), .ranks = group.size(), .link = group.link()}));
  for (const Step& step : plan.steps)
    EXPECT_TRUE(!step.works() || step.stream == StreamKind::kCollective);

  std::vector<float> x(graph.values[0].type.dims.Count());
  std::vector<float> y(graph.values[1].type.dims.Count());
  for (size_t i = 0; i < x.size(); ++i) x[i] = Element(group.rank(), i);
  const Buffer input = Must(device->Allocate(x.size() * 4, Memory::kDevice));
  const Buffer output = Must(device->Allocate(y.size() * 4, Memory::kDevice));
  const Buffer arena = Must(device->Allocate(plan.arena_bytes + 1, Memory::kDevice));
  const std::vector<void*> addresses = {input.get(), output.get()};
  Executor executor(&group);
  Must(executor.Reserve(*device, plan));
  const auto stream = Must(device->CreateStream(Priority::kNormal));
  Must(stream->Copy(input.get(), x.data(), x.size() * 4));
  Must(executor.Run(plan, {addresses, arena.get()}, *stream));
  Must(executor.Await(*stream));
  Must(stream->Copy(y.data(), output.get(), y.size() * 4));
  Must(stream->Synchronize());
  return y;
}

class Collectives : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { MOE_OPEN_DEVICE_OR_SKIP(const auto device, GetParam()); }

  // want(rank, i) is element i of that rank's result, which has `count` of them.
  static void Check(std::string_view op, const Dims& dims, int ranks, int64_t count,
                    const std::function<float(int, int64_t)>& want) {
    const Graph graph = OneCollective(op, dims, ranks);
    std::vector<std::jthread> threads;
    for (const auto& group : Must(CreateThreadRanks(ranks, std::chrono::seconds(30)))) {
      threads.emplace_back([&, group] {
        const std::vector<float> y = RunOnRank(GetParam(), graph, *group);
        ASSERT_EQ(y.size(), count);
        for (int64_t i = 0; i < count; ++i)
          ASSERT_EQ(y[i], want(group->rank(), i)) << op << dims << " at " << i;
      });
    }
  }
};

TEST_P(Collectives, EachGivesWhatItsNameSays) {
  for (const int ranks : {2, 3, 4}) {
    for (const int64_t columns : {5, 24}) {
      const int64_t block = 3 * columns;
      const Dims blocks{3 * ranks, columns};
      const auto sum = [&](int64_t index) {
        return ranks * (Element(0, index) + Element(ranks - 1, index)) / 2;
      };
      Check("all_to_all", blocks, ranks, ranks * block,
            [&](int rank, int64_t i) { return Element(i / block, rank * block + i % block); });
      Check("all_gather", {3, columns}, ranks, ranks * block,
            [&](int, int64_t i) { return Element(i / block, i % block); });
      Check("reduce_scatter", blocks, ranks, block,
            [&](int rank, int64_t i) { return sum(rank * block + i); });
      Check("all_reduce", {3, columns}, ranks, block, [&](int, int64_t i) { return sum(i); });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Collectives, ::testing::Values("cpu", "cuda"),
                         [](const auto& named) { return named.param; });

TEST(CollectiveStream, HasTheHighestPriorityAndKeepsItInACapture_cuda) {
  MOE_OPEN_DEVICE_OR_SKIP(const auto device, "cuda");
#ifdef MOE_CUDA
  // One kernel on each stream.
  Graph graph;
  const TensorType type{DType::kF32, {4, 8}};
  const ValueId x = graph.Add({"x", Role::kInput, type});
  const ValueId sum = graph.Add({.type = type});
  graph.nodes = {{FindOp("add"), {x, x}, {sum}, {{"scale", 1.0}}},
                 {FindOp("add"),
                  {sum, x},
                  {graph.Add({"y", Role::kOutput, type})},
                  {{"scale", 1.0}},
                  StreamKind::kCollective}};
  const Plan plan = Must(MakePlan(graph, {}, Selector(device->kernels()), {}));
  Executor executor;
  Must(executor.Reserve(*device, plan));
  int lowest = 0;
  int highest = 0;
  int priority = 0;
  ASSERT_EQ(cudaDeviceGetStreamPriorityRange(&lowest, &highest), cudaSuccess);
  ASSERT_EQ(cudaStreamGetPriority(cuda::CudaStream::QueueOf(*executor.collective_stream()).stream,
                                  &priority),
            cudaSuccess);
  EXPECT_EQ(priority, highest);
  EXPECT_LT(highest, lowest);

  const Buffer memory = Must(device->Allocate(4096, Memory::kDevice));
  const std::vector<void*> addresses = {memory.get(), nullptr, memory.get() + 1024};
  const auto stream = Must(device->CreateStream(Priority::kNormal));
  std::vector<int> priorities;
  const auto recording = Must(stream->Capture([&] {
    MOE_RETURN_IF_ERROR(executor.Run(plan, {addresses, memory.get() + 2048}, *stream));
    cudaStreamCaptureStatus status{};
    cudaGraph_t captured = nullptr;
    EXPECT_EQ(cudaStreamGetCaptureInfo(cuda::CudaStream::QueueOf(*stream).stream, &status, nullptr,
                                       &captured),
              cudaSuccess);
    std::array<cudaGraphNode_t, 4> nodes{};
    size_t count = nodes.size();
    EXPECT_EQ(cudaGraphGetNodes(captured, nodes.data(), &count), cudaSuccess);
    for (cudaGraphNode_t node : std::span(nodes).first(count)) {
      cudaKernelNodeAttrValue value{};
      EXPECT_EQ(cudaGraphKernelNodeGetAttribute(node, cudaKernelNodeAttributePriority, &value),
                cudaSuccess);
      priorities.push_back(value.priority);
    }
    return OkStatus();
  }));
  EXPECT_THAT(priorities, ::testing::UnorderedElementsAre(lowest, highest));
#endif
}

}  // namespace
}  // namespace moe
