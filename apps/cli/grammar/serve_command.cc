#include "cli/grammar/grammar.h"
#include "cli/grammar/shared_options.h"
#include "cli/serve.h"

namespace moe::cli {
namespace {

constexpr int64_t kMaxServedBatch = 2048;  // Half of a context's sequences.
constexpr int64_t kMaxServedReplicas = 1024;
constexpr int64_t kMaxServedQueue = 1 << 16;
constexpr int64_t kMaxServedBody = 64 << 20;  // The tokenizer takes no longer text.

void AddServedSizes(CLI::App& command, serve::ServerOptions& server) {
  serve::Capacity& sizes = server.capacity;
  for (CLI::Option* option : {
           AddCount(command, "--batch", sizes.batch,
                    "Sequences that run at once, on each rank. Default 64", 1, kMaxServedBatch),
           AddCount(command, "--queue", server.queue,
                    Cat("Sequences that may wait; more get 429. Default ", server.queue), 0,
                    kMaxServedQueue),
           AddCount(command, "--context", sizes.context,
                    "Tokens of a prompt and its answer. Default: the model's, up to 8192\n"
                    "(CPU) or 32768 (GPU)",
                    2),
           AddCount(command, "--cache-tokens", sizes.cache_tokens,
                    "Of each rank's KV cache. Default: 256 (CPU) or 2048 (GPU) for each\n"
                    "of the batch, and at least the context",
                    2),
           AddCount(command, "--chunk-tokens", sizes.chunk_tokens,
                    "Of a step that reads prompts. Default 256 (CPU) or 2048 (GPU)", 1,
                    kMaxStepTokens),
           AddCount(command, "--max-body-bytes", server.http.max_body_bytes,
                    Cat("A larger request gets 413. Default ", server.http.max_body_bytes), 1,
                    kMaxServedBody),
       }) {
    option->group("Sizes");
  }
}

}  // namespace

void AddServe(CLI::App& app) {
  auto [command, options] = AddCommand(app, "serve", "Answer OpenAI's API over HTTP", Serve);
  command.footer("SIGTERM or Ctrl-C lets the open requests finish.");
  serve::ServerOptions& server = options.server;
  AddModel(command, options.model);
  AddCount(command, "--port", server.http.port,
           Cat("0 takes a free one, and prints it. Default ", server.http.port), 0, 65535);
  command.add_option("--host", server.http.host, Cat("To listen on. Default ", server.http.host))
      ->type_name("ADDRESS")
      ->check([](const std::string& host) { return host.empty() ? "it is empty" : ""; });
  AddOptional(command, "--api-key", options.api_key,
              "Clients must send it. Default: $ENGINE_API_KEY, which `ps` does not show")
      ->type_name("KEY");
  command.add_option("--name", server.name, "Of the model in requests. Default: from MODEL")
      ->type_name("NAME");
  CLI::Option* invariant = command.add_flag("--batch-invariant", options.batch_invariant,
                                            "A request's bits do not depend on its batch");
  AddAmount(command, "--drain-timeout", server.drain_seconds, 1,
            Cat("For open requests after a signal. Default ", server.drain_seconds))
      ->type_name("SECONDS");
  AddServedSizes(command, server);
  AddRanks(command, options);
  CLI::Option* balances =
      AddCount(command, "--balance-every", server.balance_steps,
               "Move experts to even out the ranks' work, after every so many steps", 1);
  AddCount(command, "--expert-replicas", options.expert_replicas,
           "Extra copies of a layer's busiest experts, on all ranks. Default 0", 0,
           kMaxServedReplicas)
      ->needs(balances);
  invariant->excludes("--kernels", balances);
}

}  // namespace moe::cli
