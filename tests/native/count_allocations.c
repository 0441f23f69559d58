/* Prints how often each stage of decoding calls the allocator. Needs glibc. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "csgan.h"

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

static int calls;

static void* counted(void* block) {
  __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
  return block;
}
void* malloc(size_t size) { return counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void* realloc(void* block, size_t size) { return counted(__libc_realloc(block, size)); }
void* aligned_alloc(size_t unit, size_t size) { return counted(__libc_memalign(unit, size)); }

static void report(const char* stage, csgan_result result, csgan_result expected) {
  if (result != expected) exit(EXIT_FAILURE);
  printf("%s: %d\n", stage, calls);
  calls = 0;
}

int main(int argc, char** argv) {
  enum { kFrames = 50 };
  const csgan_context_options options = {2};
  csgan_model* model;
  csgan_context* context;
  csgan_error error;
  if (argc != 2 || csgan_model_load(argv[1], NULL, &model, &error)) return EXIT_FAILURE;
  const csgan_model_info* info = csgan_model_get_info(model);
  float* readings = calloc(kFrames * info->readings, sizeof(float));
  csgan_batch batch = {.readings = readings,
                       .readings_length = info->readings,
                       .images = calloc(kFrames * info->pixels, sizeof(float)),
                       .images_length = info->pixels};
  report("set-up", csgan_context_create(model, &options, &context, &error), CSGAN_SUCCESS);
  report("first frame", csgan_decode(context, &batch, &error), CSGAN_SUCCESS);
  batch.readings_length *= kFrames;
  batch.images_length *= kFrames;
  report("batch", csgan_decode(context, &batch, &error), CSGAN_SUCCESS);
  readings[0] = NAN;
  report("bad frame", csgan_decode(context, &batch, &error), CSGAN_SUCCESS);
  batch.images_length -= 1;
  report("refusal", csgan_decode(context, &batch, &error), CSGAN_ERROR_ARGUMENT);
  return EXIT_SUCCESS;
}
