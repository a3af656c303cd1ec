/* Generates through the C interface, from strict C99, and compares with transformers' tokens. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/c_api.h"
#include "engine/einsum.h" /* This and the last two, only to hold them to C99. */
#include "engine/experimental/c_api.h"
#include "engine/graph.h"
#include "engine/train.h"

enum { kPromptTokens = 8, kGreedyTokens = 16 };

static void Fail(const char* cause) {
  fprintf(stderr, "%s\n", cause);
  exit(1);
}

static void Check(moe_error* error) {
  if (error != NULL) Fail(moe_error_message(error));
}

static const int32_t* Find(const moe_tensors* tensors, const char* name) {
  const moe_named_tensor* all = moe_tensors_data(tensors);
  for (size_t i = 0; i < moe_tensors_count(tensors); ++i) {
    if (strcmp(all[i].name, name) == 0) return all[i].tensor.data;
  }
  fprintf(stderr, "there is no tensor %s\n", name);
  exit(1);
}

static moe_context* OpenContext(const char* folder) {
  const moe_target target = {.struct_size = sizeof target, .device = "cpu", .dtype = MOE_F32};
  moe_checkpoint* checkpoint = NULL;
  moe_model* model = NULL;
  moe_context* context = NULL;
  Check(moe_checkpoint_open(folder, &checkpoint));
  Check(moe_model_load(checkpoint, &target, NULL, NULL, &model));
  Check(moe_context_create(model, NULL, &context));
  /* The context keeps both alive. */
  moe_checkpoint_free(checkpoint);
  moe_model_free(model);
  return context;
}

int main(int argc, char** argv) {
  if (argc != 2) Fail("usage: c99_test FIXTURE_FOLDER");
  if (moe_abi_version() < MOE_ABI_VERSION) Fail("the library is older than its header");
  char path[4096];
  snprintf(path, sizeof path, "%s/expected.safetensors", argv[1]);
  moe_tensors* expected = NULL;
  Check(moe_experimental_read_safetensors(path, &expected));
  moe_context* context = OpenContext(argv[1]);

  int32_t last = 0;
  int32_t next = 0;
  moe_extension extension = {.struct_size = sizeof extension,
                             .tokens = Find(expected, "input_ids"),
                             .token_count = kPromptTokens};
  const moe_step_buffers buffers = {
      .struct_size = sizeof buffers, .next_tokens = &next, .next_token_count = 1};
  for (int i = 0; i < kGreedyTokens; ++i) {
    Check(moe_context_step(context, &extension, 1, &buffers));
    if (next != Find(expected, "greedy")[i]) Fail("a token differs from transformers'");
    last = next;
    extension.tokens = &last;
    extension.token_count = 1;
  }
  moe_context_free(context);
  moe_tensors_free(expected);
  return 0;
}
