#include "tests/ops/ranks/products.h"

#include <future>

#include "engine/direct_team_gemm.h"
#include "ops/defs/team/products.h"
#include "tests/support/devices.h"
#include "tests/support/status.h"
#include "tests/support/team_problem.h"

namespace moe::test {
namespace {

void ExpectProduct(Rank& rank, const Target& target, const TeamProblem& problem, bool fused) {
  const TeamShare share(problem, rank.ranks.rank(), rank.ranks.size());
  std::vector<Buffer> memory;
  DirectTeamGemm::Tensors tensors;
  for (const HostMatrix* matrix : {&share.x, &share.weight, &share.bias, &share.y}) {
    const int64_t bytes = std::ssize(matrix->bytes);
    Buffer buffer = Must(target.Allocate(bytes, "a test"));
    Must(rank.stream.Fill(buffer.get(), 0xFF, bytes));
    if (matrix != &share.y && bytes > 0)
      Must(rank.stream.Copy(buffer.get(), matrix->bytes.data(), bytes));
    tensors[memory.size()] = matrix->At(buffer.get());
    memory.push_back(std::move(buffer));
  }
  Must(rank.stream.Synchronize());

  const Dims& weight = share.weight.dims;
  const auto gemm = Must(DirectTeamGemm::Create(
      target, {problem.kind, weight[0], weight[1], problem.rows + 3, problem.biased}));
  if (Must(gemm->IsFused(problem.rows)) != fused)
    Must(Internal(problem.Name(), fused ? " is not fused" : " is fused"));
  const auto run = [&] { return gemm->Run(tensors, rank.stream); };
  Must(run());
  Must(std::async(std::launch::async, run).get());  // On a thread that has made no call to CUDA.
  Must(gemm->Await(rank.stream));

  std::vector<std::byte> got(share.y.bytes.size());
  Must(rank.stream.Copy(got.data(), tensors.back().data, std::ssize(got)));
  Must(rank.stream.Synchronize());
  if (const std::string fault = share.Difference(got.data()); !fault.empty())
    Must(Corrupt(problem.Name(), ": ", fault));
  Must(rank.ranks.AllGather("ending a product", {}, {}));
}

Target OpenFor(Rank& rank, DType dtype, std::string kernels) {
  const DeviceInfo& device = rank.device->info();
  return Must(Target::Open({.device = device.kind == "cuda" ? Cat("cuda:", device.ordinal) : "cpu",
                            .dtype = dtype,
                            .kernels = std::move(kernels),
                            .threads = 1,
                            .ranks = {std::shared_ptr<void>(), &rank.ranks},
                            .probes = {.mode = "skip"}}));
}

}  // namespace

void MultiplyAsTeam(Rank& rank) {
  // No fused kernel takes these sizes.
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Target target = OpenFor(rank, dtype, "auto");
    const TeamProblem odd{
        .rows = 5, .columns = 13, .depth = 75, .operands = dtype, .result = dtype};
    for (const TeamProblem& problem : odd.OfEachKind()) ExpectProduct(rank, target, problem, false);
  }
  const bool fuses = rank.ranks.link().peer_memory && HopperIsOn(*rank.device, "gemm_all_reduce");
  const Target target = OpenFor(rank, DType::kBF16, "auto");
  const TeamProblem even{.rows = 70, .columns = 136, .depth = 24, .biased = false};
  for (const TeamProblem& problem : even.OfEachKind()) ExpectProduct(rank, target, problem, fuses);
}

}  // namespace moe::test
