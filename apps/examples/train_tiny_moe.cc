// Builds a small MoE language model over bytes, teaches it one sentence, and saves it. Then:
//   engine generate tiny.moe --raw -p "A mixture" --max-tokens 55 --ranks 2

#include <iostream>
#include <string_view>
#include <vector>

#include "engine/engine.h"

int main(int argc, char** argv) try {
  auto g = moe::Graph::Create().value();
  const moe::Value ids = g.Input("input_ids", moe::kInt32, {moe::kTokens});
  const moe::Value positions = g.Input("positions", moe::kInt32, {moe::kTokens});
  moe::Value x = g.Embedding("embedding", ids, /*vocabulary=*/256, /*hidden=*/64);
  x = g.Add(x, g.Attention("attention", g.RmsNorm("norm1", x), positions, {.heads = 2}));
  x = g.Add(x, g.Moe("moe", g.RmsNorm("norm2", x), {.experts = 4, .top_k = 2, .width = 64}));
  g.Output("logits", g.Linear("head", g.RmsNorm("norm3", x), 256));
  const moe::Checkpoint start = g.Finish({.seed = 1, .context_length = 128}).value();

  const std::string_view text = "A mixture of experts sends each token to a few of its many MLPs.";
  const std::vector<int32_t> tokens(text.begin(), text.end());
  const moe::TensorView batch(tokens.data(), moe::kInt32, {1, std::ssize(tokens)});

  const moe::Optimiser adamw{.learning_rate = 5e-3, .max_norm = 1, .balance_loss = 0.01};
  auto trainer = moe::Trainer::Create(start, {.max_tokens = 128, .optimiser = adamw}).value();
  for (int step = 0; step <= 100; ++step) {
    const double loss = trainer.Forward({{"input_ids", batch}}).value().cross_entropy;
    trainer.Backward().value();
    trainer.Update().value();
    if (step % 20 == 0) std::cout << "step " << step << ": loss " << loss << '\n';
  }
  trainer.Save(argc > 1 ? argv[1] : "tiny.moe").value();
} catch (const std::exception& error) {  // value() throws a moe::Error.
  std::cerr << error.what() << '\n';
  return 1;
}
