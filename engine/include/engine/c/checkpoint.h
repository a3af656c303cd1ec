/* Checkpoints: a graph and its weights, mapped from disk. Immutable and thread-safe.
 * Part of engine/c_api.h, which states the conventions. */
#ifndef ENGINE_C_CHECKPOINT_H_
#define ENGINE_C_CHECKPOINT_H_

#include "engine/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct moe_checkpoint moe_checkpoint;

typedef struct moe_checkpoint_info {
  size_t struct_size;
  const char* family; /* "" when it has none. Pointers live as long as the checkpoint. */
  int64_t parameters;
  int64_t stored_bytes;
  /* The rest is 0 unless it is a language model. */
  int64_t vocabulary;
  int64_t context_length;
  int64_t moe_layers;
  int64_t experts; /* Of every MoE layer, as is top_k; 0 where they differ. */
  int64_t top_k;
  const int32_t* stop_tokens;
  size_t stop_token_count;
} moe_checkpoint_info;

/* Opens a .moe file or a Hugging Face folder, which must not change while it is open. */
MOE_API moe_error* moe_checkpoint_open(const char* path, moe_checkpoint** checkpoint);
/* The model of a Hugging Face config.json with new weights, drawn as transformers draws them. A
 * tokenizer that lies beside the file is taken along. Without one, a vocabulary of at least 256
 * gets a tokenizer of bytes. */
MOE_API moe_error* moe_checkpoint_from_config(const char* path, uint64_t seed,
                                              moe_checkpoint** checkpoint);
MOE_API moe_error* moe_checkpoint_get_info(const moe_checkpoint* checkpoint,
                                           moe_checkpoint_info* info);
/* The same model with its routed experts' weights in `scheme`: "fp8" is E4M3 with a scale for each
 * block of 128 x 128, and "int8", "int4" and "mxfp4" have one for each 32 along a row. Encoding
 * waits for a save or a load, so this takes no memory and checks only the weights' recorded hashes.
 * An optimiser's state is left out. */
MOE_API moe_error* moe_checkpoint_quantise(const moe_checkpoint* checkpoint, const char* scheme,
                                           moe_progress_callback progress, void* user,
                                           moe_checkpoint** quantised);
/* Writes a .moe file. A failure leaves an earlier file at `path` whole. */
MOE_API moe_error* moe_checkpoint_save(const moe_checkpoint* checkpoint, const char* path,
                                       moe_progress_callback progress, void* user);
typedef enum moe_export_flags { MOE_EXPORT_BF16 = 1, MOE_EXPORT_F32 = 2 } moe_export_flags;
/* Writes a folder that transformers loads. Weights keep their stored type unless `flags` gives one.
 * Quantised ones are widened to bf16 first. */
MOE_API moe_error* moe_checkpoint_export(const moe_checkpoint* checkpoint, const char* folder,
                                         uint32_t flags, moe_progress_callback progress,
                                         void* user);
/* Reads every tensor of a .moe file and compares its hash. A folder is MOE_UNSUPPORTED. */
MOE_API moe_error* moe_checkpoint_verify(const moe_checkpoint* checkpoint,
                                         moe_progress_callback progress, void* user);
MOE_API void moe_checkpoint_free(moe_checkpoint* checkpoint);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_C_CHECKPOINT_H_ */
