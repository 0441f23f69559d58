/* Runs out of memory at each allocation in turn, and then out of threads. Needs glibc.
 *
 *   shortages DECODER
 *
 * Every shortage must come back as CSGAN_ERROR_MEMORY, with a NULL handle and nothing leaked. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#include "allocator.h"
#include "csgan.h"
#include "require.h"

static long allocations_left = LONG_MAX, threads_left = LONG_MAX, blocks;

static int may_allocate(void) {
  return __atomic_fetch_sub(&allocations_left, 1, __ATOMIC_RELAXED) > 0;
}
static void count_block(int change) { __atomic_add_fetch(&blocks, change, __ATOMIC_RELAXED); }

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                   void* argument) {
  static __typeof__(pthread_create)* create;
  if (!create) create = (__typeof__(create))dlsym(RTLD_NEXT, "pthread_create");
  return threads_left-- > 0 ? create(thread, attributes, body, argument) : EAGAIN;
}

static csgan_error error;

static csgan_result create_everything(const char* path) {
  const csgan_context_options threading = {3};
  const csgan_stream_options queue = {.batch = 2, .threads = 2};
  csgan_model *model = NULL, *copy = NULL;
  csgan_context* context = NULL;
  csgan_stream* stream = NULL;
  char text[100];
  csgan_result result = csgan_describe(CSGAN_DEVICE_CPU, text, sizeof text, &error);
  if (!result) result = csgan_model_load(path, NULL, &model, &error);
  const csgan_model_info* info = csgan_model_get_info(model);
  if (!result) result = csgan_model_from_memory(info->file, info->file_size, NULL, &copy, &error);
  if (!result) result = csgan_context_create(copy, &threading, &context, &error);
  if (!result) result = csgan_stream_create(model, &queue, &stream, &error);
  REQUIRE((result == CSGAN_SUCCESS) == (stream != NULL));
  csgan_model_destroy(model);
  csgan_model_destroy(copy);
  csgan_context_destroy(context);
  csgan_stream_destroy(stream);
  return result;
}

/* Gives the number of failures before `supply` was enough. */
static long ration(long* supply, const char* path, const char* cause) {
  for (long allowed = 0;; ++allowed) {
    const long before = blocks;
    *supply = allowed;
    const csgan_result result = create_everything(path);
    *supply = LONG_MAX;
    REQUIRE(blocks == before);
    if (result == CSGAN_SUCCESS) return allowed;
    REQUIRE(result == CSGAN_ERROR_MEMORY && strstr(error.message, cause));
  }
}

int main(int argc, char** argv) {
  /* A first run lets the C library make what it keeps for good. */
  REQUIRE(argc == 2 && create_everything(argv[1]) == CSGAN_SUCCESS);
  REQUIRE(ration(&allocations_left, argv[1], "out of memory") > 100);
  REQUIRE(ration(&threads_left, argv[1], "cannot start a thread") == 4);
  return EXIT_SUCCESS;
}
