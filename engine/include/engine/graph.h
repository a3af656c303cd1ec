/* Graphs of one's own. The conventions are those of engine/c_api.h, except for errors: a call that
 * adds to a graph returns none. The first error sticks, later calls do nothing and give 0, and
 * moe_graph_finish returns it. So a model reads as a plain list of calls.
 *
 * A graph says nothing of devices or precision: its floats are f32 until it is loaded. Layers take
 * and give matrices with a row for each token. Names have letters, digits and _.-/: and are unique
 * among inputs, parameters and outputs. A graph copies all that it is given.
 */
#ifndef ENGINE_GRAPH_H_
#define ENGINE_GRAPH_H_

#include "engine/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One thread at a time. */
typedef struct moe_graph moe_graph;

/* An input, a parameter or a result, of one graph. 0 is none. */
typedef uint64_t moe_value;

MOE_API moe_error* moe_graph_create(moe_graph** graph);
MOE_API void moe_graph_free(moe_graph* graph);

/* ---- Values ---- */

/* As the first extent of an input: any number of rows, one for each token. */
enum { MOE_TOKENS = -1 };

/* `dtype` is f32 or int32. */
MOE_API moe_value moe_graph_input(moe_graph* graph, const char* name, DLDataType dtype,
                                  const int64_t* shape, size_t rank);
MOE_API moe_value moe_graph_parameter(moe_graph* graph, const char* name, const int64_t* shape,
                                      size_t rank);
/* `value` is the result of a layer or an op. */
MOE_API void moe_graph_output(moe_graph* graph, const char* name, moe_value value);

/* The value of that name, such as a layer's parameter. A name that none has is an error. */
MOE_API moe_value moe_graph_find(moe_graph* graph, const char* name);
/* The elements in a row of `value`; 0 after an error. */
MOE_API int64_t moe_graph_columns(moe_graph* graph, moe_value value);

typedef struct moe_initialiser {
  size_t struct_size;
  double mean;
  double deviation;    /* Of a normal distribution. 0 gives the constant `mean`. */
  const float* values; /* Or else all the elements, row-major. */
  size_t value_count;
} moe_initialiser;

/* Says how a parameter starts. By default a matrix is normal, the weight of a norm is 1, and any
 * other vector is 0. */
MOE_API void moe_graph_initialise(moe_graph* graph, moe_value parameter,
                                  const moe_initialiser* initialiser);

/* ---- Layers. Each declares its parameters; `hidden` stands for the columns of `x`. ---- */

/* NAME [vocabulary, hidden] */
MOE_API moe_value moe_graph_embedding(moe_graph* graph, const char* name, moe_value ids,
                                      int64_t vocabulary, int64_t hidden);

typedef enum moe_linear_flags { MOE_BIAS = 1 } moe_linear_flags;
/* NAME [columns, hidden] and, with MOE_BIAS, NAME_bias [columns] */
MOE_API moe_value moe_graph_linear(moe_graph* graph, const char* name, moe_value x, int64_t columns,
                                   uint32_t flags);

/* NAME [hidden]. `epsilon` is usually 1e-6. */
MOE_API moe_value moe_graph_rms_norm(moe_graph* graph, const char* name, moe_value x,
                                     double epsilon);

/* A SwiGLU MLP.
 *   NAME.w_in   [2 * width, hidden]: gate rows, then up rows
 *   NAME.w_out  [hidden, width] */
MOE_API moe_value moe_graph_mlp(moe_graph* graph, const char* name, moe_value x, int64_t width);

typedef struct moe_graph_attention_options {
  size_t struct_size;
  int64_t heads;
  int64_t kv_heads;  /* Default: `heads`. */
  int64_t head_size; /* Even, and at most 256. Default: hidden / heads. */
  int64_t window;    /* The tokens that a token sees, itself included. Default: all. */
  double scale;      /* Of the scores. Default 1 / sqrt(head_size). */
  double rope_theta; /* Default 10000. */
  int32_t qkv_bias;  /* Non-zero: q, k and v have a bias. */
  int32_t qk_norm;   /* Non-zero: each head of q and k has an RMS norm, with epsilon 1e-6. */
} moe_graph_attention_options;

/* Causal self-attention with a rotary embedding. `positions` is an int32 for each token: 0 where a
 * sequence begins, then counting up.
 *   NAME.qkv               [(heads + 2 * kv_heads) * head_size, hidden]
 *   NAME.output            [hidden, heads * head_size]
 *   NAME.rope_frequencies  [head_size / 2], radians a position, which are not trained
 *   NAME.qkv_bias, NAME.q_norm and NAME.k_norm, where the options ask for them */
MOE_API moe_value moe_graph_attention(moe_graph* graph, const char* name, moe_value x,
                                      moe_value positions,
                                      const moe_graph_attention_options* options);

typedef struct moe_graph_moe_options {
  size_t struct_size;
  int64_t experts;      /* At most 1024. */
  int64_t top_k;        /* At most 32. */
  int64_t width;        /* Of one expert. */
  int32_t score;        /* A moe_score. */
  int32_t raw_scores;   /* Non-zero: do not renormalise the chosen scores. */
  double scale;         /* Of the mixing weights. Default 1. */
  int64_t shared_width; /* Of an expert that every token takes. Default: there is none. */
  int64_t shared_gate;  /* Non-zero: weigh that expert by a sigmoid of the token. */
} moe_graph_moe_options;

/* A Mixture-of-Experts layer of SwiGLU experts, which a group of ranks shares out.
 *   NAME.router  [experts, hidden]
 *   NAME.w_in    [experts, 2 * width, hidden]: gate rows, then up rows
 *   NAME.w_out   [experts, hidden, width]
 *   NAME.shared.w_in, NAME.shared.w_out and NAME.shared.gate, where the options ask for them */
MOE_API moe_value moe_graph_moe(moe_graph* graph, const char* name, moe_value x,
                                const moe_graph_moe_options* options);

/* ---- Single ops, which docs/graphs.md lists ---- */

typedef struct moe_attribute {
  const char* name;
  double number;    /* A float, a whole number, or 0 or 1 for a switch. */
  const char* text; /* NULL, unless the attribute is text. */
} moe_attribute;

/* Adds an op that a .moe file can hold, such as "add". An optional operand may be 0, or left off
 * the end. Fills `results` with the op's results, and with 0 beyond those. */
MOE_API void moe_graph_apply(moe_graph* graph, const char* op, const moe_value* operands,
                             size_t operand_count, const moe_attribute* attributes,
                             size_t attribute_count, moe_value* results, size_t result_count);

/* ---- From a graph to a model ---- */

typedef struct moe_graph_finish_options {
  size_t struct_size;
  uint64_t seed;    /* With a parameter's name, it decides that parameter's random values. */
  double deviation; /* Of the matrices that have no initialiser. Default 0.02. */

  /* The rest is for a language model: one whose inputs are input_ids and positions, and whose one
   * output, logits, is a linear layer's. Any other graph that sets them is refused. */
  int64_t context_length; /* Default 2048. */
  const char* tokenizer; /* The path of a tokenizer.json. Default: as moe_checkpoint_from_config. */
  const int32_t* stop_tokens;
  size_t stop_token_count;
} moe_graph_finish_options;

/* The graph with new weights, to run, train or save. It leaves the graph as it is. `options` may be
 * NULL. */
MOE_API moe_error* moe_graph_finish(const moe_graph* graph, const moe_graph_finish_options* options,
                                    moe_checkpoint** checkpoint);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_GRAPH_H_ */
