/* Times steps of one token. On a tiny model, nearly all of that is the host's own work. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "engine/c_api.h"

enum { kSteps = 4000, kLength = 16 };

static void Check(moe_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", moe_error_message(error));
  exit(1);
}

static double Microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static int Ascending(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fprintf(stderr, "usage: step_time MODEL [DEVICE]\n");
    return 2;
  }
  const moe_target target = {.struct_size = sizeof target, .device = argv[2], .threads = 1};
  moe_checkpoint* checkpoint = NULL;
  moe_model* model = NULL;
  moe_context* context = NULL;
  Check(moe_checkpoint_open(argv[1], &checkpoint));
  Check(moe_model_load(checkpoint, &target, NULL, NULL, &model));
  Check(moe_context_create(model, NULL, &context));

  const int32_t token = 1;
  int32_t next = 0;
  const moe_extension extension = {
      .struct_size = sizeof extension, .tokens = &token, .token_count = 1};
  const moe_step_buffers buffers = {
      .struct_size = sizeof buffers, .next_tokens = &next, .next_token_count = 1};
  static double times[kSteps];
  for (int i = 0; i < kSteps; ++i) {
    Check(moe_context_truncate(context, 0, i % kLength));
    const double start = Microseconds();
    Check(moe_context_step(context, &extension, 1, &buffers));
    times[i] = Microseconds() - start;
  }
  qsort(times, kSteps, sizeof *times, Ascending);
  printf("%s: median %.1f us a step, first decile %.1f\n", moe_model_device_kind(model),
         times[kSteps / 2], times[kSteps / 10]);
  moe_context_free(context);
  moe_model_free(model);
  moe_checkpoint_free(checkpoint);
  return 0;
}
