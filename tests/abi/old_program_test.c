/* Gives the library structs as they were before fields were appended. Each ends where an unreadable
 * page begins, so that a read or a write past it is a crash. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/c_api.h"

static void Require(int holds, const char* cause) {
  if (holds) return;
  fprintf(stderr, "%s\n", cause);
  exit(1);
}

static void Check(moe_error* error) { Require(error == NULL, moe_error_message(error)); }

static void* Shortened(const void* whole, size_t size) {
  const size_t page = sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Require(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0, "no guard page");
  size_t* start = memcpy(pages + page - size, whole, size);
  *start = size;
  return start;
}

#define BEFORE(field, type, ...) ((type*)Shortened(&(type){__VA_ARGS__}, offsetof(type, field)))

static DLTensor Floats(float* data, int rank, int64_t* shape) {
  return (DLTensor){data, {kDLCPU, 0}, rank, {kDLFloat, 32, 1}, shape, NULL, 0};
}

static void RunALayer(const moe_target* target) {
  moe_layer* layer = NULL;
  Check(moe_layer_create(
      BEFORE(caller_routes, moe_layer_options, .hidden = 8, .width = 8, .experts = 1, .top_k = 1),
      target, &layer));
  size_t bytes = 0;
  Check(moe_layer_workspace_bytes(layer, 1, &bytes));
  void* workspace = aligned_alloc(4096, (bytes / 4096 + 1) * 4096);

  float eighths[16 * 8];
  for (int i = 0; i < 16 * 8; ++i) eighths[i] = 0.125F;
  float ones[8] = {1, 1, 1, 1, 1, 1, 1, 1};
  float result[8] = {0};
  int64_t row[] = {1, 8};
  const DLTensor x = Floats(ones, 2, row);
  const DLTensor router = Floats(eighths, 2, row);
  const DLTensor w_in = Floats(eighths, 3, (int64_t[]){1, 16, 8});
  const DLTensor w_out = Floats(eighths, 3, (int64_t[]){1, 8, 8});
  const DLTensor y = Floats(result, 2, row);
  Check(moe_layer_forward(
      layer, BEFORE(expert_ids, moe_layer_call, .x = &x, .router = &router, .w_in = &w_in,
                    .w_out = &w_out, .y = &y, .workspace = workspace, .workspace_bytes = bytes)));
  /* Gate and up are both 1, so every element is sigmoid(1). */
  Require(fabs(result[7] - 0.7310586) < 1e-5, "the layer's result is wrong");
  free(workspace);
  moe_layer_free(layer);
}

static void ReadStats(const char* folder, const moe_target* target) {
  moe_checkpoint* checkpoint = NULL;
  moe_model* model = NULL;
  moe_context* context = NULL;
  Check(moe_checkpoint_open(folder, &checkpoint));
  Check(moe_model_load(checkpoint, target, NULL, NULL, &model));
  Check(moe_context_create(model, NULL, &context));
  moe_context_stats* stats = BEFORE(page_tokens, moe_context_stats, .non_finite_rows = -1);
  Check(moe_context_get_stats(context, stats));
  Require(stats->struct_size == offsetof(moe_context_stats, page_tokens) &&
              stats->free_tokens > 0 && stats->non_finite_rows == 0,
          "the stats are wrong");

  moe_error* error =
      moe_context_get_stats(context, BEFORE(non_finite_rows, moe_context_stats, .free_tokens = 0));
  Require(moe_error_code(error) == MOE_INVALID_ARGUMENT, "a size that never existed is taken");
  moe_error_free(error);
  moe_context_free(context);
  moe_model_free(model);
  moe_checkpoint_free(checkpoint);
}

int main(int argc, char** argv) {
  Require(argc == 2, "usage: old_program_test FIXTURE_FOLDER");
  const moe_target* target = BEFORE(allocator, moe_target, .device = "cpu", .dtype = MOE_F32);
  RunALayer(target);
  ReadStats(argv[1], target);
  return 0;
}
