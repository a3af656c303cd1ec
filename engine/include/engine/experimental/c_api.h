/* UNSTABLE: calls for tools, which any release may change or remove, as it may the keys of their
 * JSON. The conventions are those of engine/c_api.h; engine/experimental/tools.h wraps them.
 */
#ifndef ENGINE_EXPERIMENTAL_C_API_H_
#define ENGINE_EXPERIMENTAL_C_API_H_

#include "engine/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum moe_experimental_flags {
  MOE_EXPERIMENTAL_DOT = 1,
  MOE_EXPERIMENTAL_DECODE = 2,
  MOE_EXPERIMENTAL_TIME_STEPS = 4
} moe_experimental_flags;

/* Maps the file, which must not change while `tensors` lives. */
MOE_API moe_error* moe_experimental_read_safetensors(const char* path, moe_tensors** tensors);
/* The file appears whole or not at all. */
MOE_API moe_error* moe_experimental_write_safetensors(const char* path,
                                                      const moe_named_tensor* tensors,
                                                      size_t count);

/* The model of a Hugging Face config.json, with random weights that are fit for timing alone. */
MOE_API moe_error* moe_experimental_random_checkpoint(const char* config_json, uint64_t seed,
                                                      moe_checkpoint** checkpoint);

/* The fields of moe_checkpoint_info, with `memory` (what it needs on `target`), `tensors`, `files`,
 * `inputs`, `outputs`, `ops` (counts by name) and `nodes`. It reads no weight. */
MOE_API moe_error* moe_experimental_describe(const moe_checkpoint* checkpoint,
                                             const moe_target* target, moe_buffer** json);

/* The stored graph, a line for each node, or with MOE_EXPERIMENTAL_DOT for Graphviz. */
MOE_API moe_error* moe_experimental_print_graph(const moe_checkpoint* checkpoint, uint32_t flags,
                                                moe_buffer** text);

/* The plan for `tokens` rows: `arena_bytes` and `steps`, each with `op`, `stream` and, for a
 * launch, `variant`, `inputs`, `outputs`, `workspace`, `flops` and `bytes`. A language model's rows
 * are a prompt or, with MOE_EXPERIMENTAL_DECODE, one token of each sequence. It reads no weight. */
MOE_API moe_error* moe_experimental_plan(const moe_checkpoint* checkpoint, const moe_target* target,
                                         int64_t tokens, uint32_t flags, moe_buffer** json);

/* Times a large dense product and a large copy: `flops_per_second`, `bytes_per_second`, `device`
 * and `device_name`. */
MOE_API moe_error* moe_experimental_measure_ceilings(const moe_target* target, moe_buffer** json);

/* One MoE layer with random weights. One thread at a time. */
typedef struct moe_experimental_layer_bench moe_experimental_layer_bench;

/* options->max_tokens is not read. */
MOE_API moe_error* moe_experimental_layer_bench_create(const moe_layer_options* options,
                                                       const moe_target* target,
                                                       moe_experimental_layer_bench** bench);
/* Times a call: `us`, `touched_experts`, and the least `flops` and `bytes` that it could take.
 * MOE_EXPERIMENTAL_TIME_STEPS adds `steps`, each with `op`, `variant` and `us`. */
MOE_API moe_error* moe_experimental_layer_bench_run(moe_experimental_layer_bench* bench,
                                                    int64_t tokens, uint32_t flags,
                                                    moe_buffer** json);
MOE_API void moe_experimental_layer_bench_free(moe_experimental_layer_bench* bench);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EXPERIMENTAL_C_API_H_ */
