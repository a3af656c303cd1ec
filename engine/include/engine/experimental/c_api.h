/* UNSTABLE: calls for tools, which any release may change or remove, as it may the keys of their
 * JSON. The conventions are those of engine/c_api.h; engine/experimental/tools.h wraps them.
 * A call that takes a moe_target refuses one with a group.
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
  MOE_EXPERIMENTAL_TIME_STEPS = 4,
  MOE_EXPERIMENTAL_TRAIN = 8,
  MOE_EXPERIMENTAL_AS_H100 = 16,
  MOE_EXPERIMENTAL_SUMMARY = 32,
  MOE_EXPERIMENTAL_TRACE = 64,
  MOE_EXPERIMENTAL_PADDED = 4096,
  MOE_EXPERIMENTAL_RECOMPUTE = 128
} moe_experimental_flags;

/* Maps the file, which must not change while `tensors` lives. BOOL is read as int32. */
MOE_API moe_error* moe_experimental_read_safetensors(const char* path, moe_tensors** tensors);
/* The file appears whole or not at all. */
MOE_API moe_error* moe_experimental_write_safetensors(const char* path,
                                                      const moe_named_tensor* tensors,
                                                      size_t count);

/* Likewise. */
MOE_API moe_error* moe_experimental_write_file(const char* path, const void* data, size_t bytes);

/* The model of a Hugging Face config.json, with random weights that are fit for timing alone. */
MOE_API moe_error* moe_experimental_random_checkpoint(const char* config_json, uint64_t seed,
                                                      moe_checkpoint** checkpoint);

/* The fields of moe_checkpoint_info, with `memory` (what it needs on `target`), `tensors`, `files`,
 * `inputs`, `outputs`, `ops` (counts by name) and `nodes`. It reads no weight. */
MOE_API moe_error* moe_experimental_describe(const moe_checkpoint* checkpoint,
                                             const moe_target* target, moe_buffer** json);

/* The settings of generation_config.json that would change what transformers generates and that the
 * engine ignores, as in "do_sample, repetition_penalty". Empty if there are none. */
MOE_API moe_error* moe_experimental_ignored_settings(const moe_checkpoint* checkpoint,
                                                     moe_buffer** text);
/* Likewise, those of config.json that would change how it trains, as in "attention_dropout 0.1". */
MOE_API moe_error* moe_experimental_ignored_training_settings(const moe_checkpoint* checkpoint,
                                                              moe_buffer** text);

/* The stored graph, a line for each node, or with MOE_EXPERIMENTAL_DOT for Graphviz. */
MOE_API moe_error* moe_experimental_print_graph(const moe_checkpoint* checkpoint, uint32_t flags,
                                                moe_buffer** text);

typedef struct moe_experimental_plan_options {
  size_t struct_size;
  int64_t tokens; /* Rows of each rank. Default 1. */
  int32_t ranks;  /* Default 1, at most 1024. None is started. */
  /* MOE_EXPERIMENTAL_DECODE     a language model's rows are a token of each sequence, not a prompt
   * MOE_EXPERIMENTAL_TRAIN      forward and backward, as a trainer runs them
   * MOE_EXPERIMENTAL_RECOMPUTE  and as it does with MOE_RECOMPUTE
   * MOE_EXPERIMENTAL_AS_H100    predict for an H100, whatever the target's device
   * MOE_EXPERIMENTAL_SUMMARY    leave out `steps` */
  uint32_t flags;
  double link_bytes_per_second; /* Out of one rank. Default: a round figure for the device. */
  double link_latency_seconds;  /* Likewise. */
  int64_t fp8;                  /* With MOE_EXPERIMENTAL_TRAIN, a moe_fp8_recipe. */
} moe_experimental_plan_options;

/* Rank 0's plan: `arena_bytes`, `saved_bytes` (for backward), `chunks`, `sent_bytes`, the cost
 * model's `predicted_us` and, of the serial plan, `predicted_serial_us`, `predicted_compute_us` and
 * `predicted_transfer_us`. `steps` holds its launches and collectives, each with `op`, `stream`,
 * `chunk`, `waits_for` (a step of the other stream, or null), `variant`, `inputs`, `outputs`,
 * `workspace`, `flops`, `bytes`, `sent_bytes`, `predicted_start_us` and `predicted_us`. It reads no
 * weight. */
MOE_API moe_error* moe_experimental_plan(const moe_checkpoint* checkpoint, const moe_target* target,
                                         const moe_experimental_plan_options* options,
                                         moe_buffer** json);

/* The times of a model's steps on one rank, by the device's clock. The ranks together keep 2^18
 * steps, and only count later ones. One thread at a time. */
typedef struct moe_experimental_trace moe_experimental_trace;

MOE_API moe_error* moe_experimental_trace_create(const moe_model* model,
                                                 moe_experimental_trace** trace);
/* moe_model_run on the trace's model, traced. Collective. */
MOE_API moe_error* moe_experimental_trace_run(moe_experimental_trace* trace,
                                              const moe_named_tensor* inputs, size_t input_count,
                                              uint32_t flags, moe_tensors** results);
/* Traces the later steps of a context of that model, which are then launched one by one and never
 * replayed from a CUDA graph. A NULL trace ends that. */
MOE_API moe_error* moe_experimental_trace_context(moe_experimental_trace* trace,
                                                  moe_context* context);
/* Collective. The steps of all ranks on one clock, for Perfetto or chrome://tracing. */
MOE_API moe_error* moe_experimental_trace_to_json(const moe_experimental_trace* trace,
                                                  moe_buffer** json);
MOE_API void moe_experimental_trace_free(moe_experimental_trace* trace);

/* Times a large dense product and a large copy: `flops_per_second`, `bytes_per_second`, `device`
 * and `device_name`. */
MOE_API moe_error* moe_experimental_measure_ceilings(const moe_target* target, moe_buffer** json);

/* One MoE layer with random weights. One thread at a time. */
typedef struct moe_experimental_layer_bench moe_experimental_layer_bench;

/* options->max_tokens is not read. */
MOE_API moe_error* moe_experimental_layer_bench_create(const moe_layer_options* options,
                                                       const moe_target* target,
                                                       moe_experimental_layer_bench** bench);
/* The same with biases on the router and the experts, and with swiglu's three settings. */
MOE_API moe_error* moe_experimental_layer_bench_create_biased(const moe_layer_options* options,
                                                              double limit, double slope,
                                                              double shift,
                                                              const moe_target* target,
                                                              moe_experimental_layer_bench** bench);
/* Times a call: `us`, `touched_experts`, and the least `flops` and `bytes` that it could take.
 * MOE_EXPERIMENTAL_TIME_STEPS adds `steps`, each with `op`, `variant` and `us`. */
MOE_API moe_error* moe_experimental_layer_bench_run(moe_experimental_layer_bench* bench,
                                                    int64_t tokens, uint32_t flags,
                                                    moe_buffer** json);
MOE_API void moe_experimental_layer_bench_free(moe_experimental_layer_bench* bench);

/* One rank's share of an MoE layer on `ranks` ranks, with random weights. Its link is emulated: the
 * bytes really move, within the device, as slowly as a link would carry them. One thread at a time.
 */
typedef struct moe_experimental_overlap_bench moe_experimental_overlap_bench;

/* `options` describes the whole layer. The target's `chunks` apply to the overlapped plan. */
MOE_API moe_error* moe_experimental_overlap_bench_create(const moe_layer_options* options,
                                                         int32_t ranks, const moe_target* target,
                                                         moe_experimental_overlap_bench** bench);
/* Times a call: `compute_us` and `transfer_us` (each alone), `serial_us`, `overlapped_us`,
 * `predicted_us`, `hidden_share`, `sent_bytes`, `chunks` and `keeps_own`. MOE_EXPERIMENTAL_TRACE
 * adds `trace`, the text of a trace of one overlapped run. MOE_EXPERIMENTAL_TRAIN times forward and
 * backward. A GPU runs the kernels of the peer-memory transport, unless MOE_EXPERIMENTAL_PADDED
 * asks for whole blocks, as NCCL sends them. `transport` says which, and `follows` and `slices`
 * what the plan makes of it. */
MOE_API moe_error* moe_experimental_overlap_bench_run(moe_experimental_overlap_bench* bench,
                                                      int64_t tokens, double link_bytes_per_second,
                                                      uint32_t flags, moe_buffer** json);
MOE_API void moe_experimental_overlap_bench_free(moe_experimental_overlap_bench* bench);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_EXPERIMENTAL_C_API_H_ */
