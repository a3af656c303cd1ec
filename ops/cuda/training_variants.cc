// The optimisers, the routers' losses and the rows that are kept for backward.

#include "ops/cuda/kernels/training_launchers.h"
#include "ops/cuda/preparing.h"
#include "ops/cuda/variants.h"

namespace moe::cuda {
namespace {

RouterLossOptions RouterLossOptionsOf(const Problem& problem) {
  return {.top_k = static_cast<int>(problem.attributes.Int("top_k")),
          .sigmoid = problem.attributes.String("score") == "sigmoid",
          .weight = Float(problem, "weight")};
}

}  // namespace

void AddTrainingVariants(KernelTable& table) {
  const Adder add(table);
  add("adamw",
      [](const Problem& problem) { return Calling(Adamw, problem.attributes.Bool("decays")); });
  add("add_into", Taking(AddInto));
  add("sgd",
      [](const Problem& problem) { return Calling(Sgd, problem.attributes.Bool("decays")); });
  add("sum_squares", [](const Problem& problem) {
    return WithWorkspace(SumSquaresWorkspace(problem.inputs[0].dims), Calling(SumSquares));
  });

  add("count_choices", [](const Problem& problem) {
    return WithWorkspace(CountChoicesWorkspace(problem.inputs[0].dims, problem.outputs[0].dims[0]),
                         Calling(CountChoices));
  });
  add("router_losses", [](const Problem& problem) {
    return WithWorkspace(RouterLossesWorkspace(problem.inputs[0].dims),
                         Calling(RouterLosses, RouterLossOptionsOf(problem)));
  });
  add("router_losses_grad", [](const Problem& problem) {
    return Calling(RouterLossesGrad, RouterLossOptionsOf(problem));
  });

  add("keep_rows", Taking(KeepRows));
  add("later_offsets", Taking(LaterOffsets));
  add("restore_rows", Taking(RestoreRows));
}

}  // namespace moe::cuda
