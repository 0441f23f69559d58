/* Decodes with the allocator, locks and system calls all forbidden. Needs Linux and glibc.
 *
 *   real_time MODE KERNELS DECODER...
 *
 * It exits with kAllocated or kLocked on the first such call, and a system call kills it with
 * SIGSYS. MODE is "clean"; or "allocate", "lock" or "call", which show that each is caught; or
 * "threads" or "stream", which forbid only the allocator. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "allocator.h"
#include "csgan.h"

enum { kNoSeccomp = 9, kAllocated = 10, kLocked = 11, kWrongResult = 12, kFrames = 27 };

static volatile int forbid_allocation, forbid_locks;

static int may_allocate(void) {
  if (forbid_allocation) _exit(kAllocated);
  return 1;
}
static void count_block(int change) {
  if (change < 0) may_allocate();
}

/* A lock that nobody contends makes no system call, so the kernel would not see it. */
#define FORBID(name, Type)                                    \
  int name(Type* object) {                                    \
    if (forbid_locks) _exit(kLocked);                         \
    return ((int (*)(Type*))dlsym(RTLD_NEXT, #name))(object); \
  }
FORBID(pthread_mutex_lock, pthread_mutex_t)
FORBID(pthread_mutex_trylock, pthread_mutex_t)
FORBID(pthread_rwlock_rdlock, pthread_rwlock_t)
FORBID(pthread_rwlock_wrlock, pthread_rwlock_t)
FORBID(pthread_spin_lock, pthread_spinlock_t)
FORBID(sem_wait, sem_t)
FORBID(__cxa_guard_acquire, void) /* the first use of a C++ function's static */

static void forbid_system_calls(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)};
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  const struct rlimit no_core = {0, 0};
  if (setrlimit(RLIMIT_CORE, &no_core) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
    _exit(kNoSeccomp);
  }
}

static void expect(csgan_result result, csgan_result expected) {
  if (result != expected) _exit(kWrongResult);
}

typedef struct {
  csgan_model* model;
  csgan_context* context;
  csgan_stream* stream;
  csgan_batch batch; /* with every array, for kFrames frames of doubles */
} Decoder;

static int is(const char* mode, const char* name) { return strcmp(mode, name) == 0; }

static Decoder prepare(const char* path, const char* kernels, const char* mode) {
  const csgan_model_options placement = {.kernels = kernels};
  const csgan_context_options threading = {is(mode, "threads") ? 2 : 1};
  const csgan_stream_options queue = {.capacity = kFrames, .warm_start = 1};
  Decoder decoder = {0};
  expect(csgan_model_load(path, &placement, &decoder.model, NULL), CSGAN_SUCCESS);
  expect(csgan_context_create(decoder.model, &threading, &decoder.context, NULL), CSGAN_SUCCESS);
  if (is(mode, "stream")) {
    expect(csgan_stream_create(decoder.model, &queue, &decoder.stream, NULL), CSGAN_SUCCESS);
  }
  const csgan_model_info* info = csgan_model_get_info(decoder.model);
  csgan_batch* batch = &decoder.batch;
  double* readings = calloc(batch->readings_length = kFrames * info->readings, sizeof(double));
  for (size_t index = 0; index < batch->readings_length; ++index) readings[index] = sin(index);
  readings[batch->readings_length - 1] = NAN;
  batch->readings = readings;
  batch->readings_type = CSGAN_TYPE_DOUBLE;
  batch->images = calloc(batch->images_length = kFrames * info->pixels, 4);
  batch->residuals = calloc(batch->residuals_length = kFrames, 4);
  batch->statuses = calloc(batch->statuses_length = kFrames, 4);
  batch->history = calloc(batch->history_length = batch->images_length * info->snapshots, 4);
  if (info->state) {
    batch->previous_state = calloc(batch->state_length = kFrames * info->state, 4);
    batch->next_state = calloc(batch->state_length, 4);
  }
  return decoder;
}

static void decode_every_way(const Decoder* decoder) {
  csgan_context* context = decoder->context;
  const csgan_batch whole = decoder->batch;
  const size_t m = csgan_model_readings(decoder->model), n = csgan_model_pixels(decoder->model);
  csgan_error error;
  for (int32_t type = CSGAN_TYPE_FLOAT; type <= CSGAN_TYPE_INT32; ++type) {
    expect(csgan_decode_frame(context, whole.readings, type, m, whole.images, n, whole.residuals,
                              whole.statuses, &error),
           CSGAN_SUCCESS);
  }
  expect(csgan_decode(context, &whole, &error), CSGAN_SUCCESS);
  if (whole.statuses[kFrames - 1] != CSGAN_FRAME_INVALID_INPUT) _exit(kWrongResult);
  csgan_batch warm = whole;
  warm.previous_state = whole.next_state;
  warm.next_state = NULL;
  expect(csgan_decode(context, &warm, &error), CSGAN_SUCCESS);

  csgan_batch wrong[] = {whole, whole, whole, whole, whole, whole};
  wrong[0].images_length -= 1;
  wrong[1].readings_length = (size_t)-1;
  wrong[2].readings = NULL;
  wrong[3].readings_type = 99;
  wrong[4].residuals = whole.images;
  wrong[5].readings = (const char*)whole.readings + 1;
  for (size_t index = 0; index < sizeof wrong / sizeof *wrong; ++index) {
    expect(csgan_decode(context, &wrong[index], &error), CSGAN_ERROR_ARGUMENT);
  }
  expect(csgan_decode(NULL, NULL, &error), CSGAN_ERROR_ARGUMENT);
  expect(csgan_decode_async(context, &whole, NULL, &error), CSGAN_ERROR_ARGUMENT);
  expect(csgan_decode_frame(context, whole.readings, 0, m + 1, whole.images, n, NULL, NULL, &error),
         CSGAN_ERROR_ARGUMENT);
}

static int stop(void* mode) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  if (is(mode, "lock")) pthread_mutex_lock(&mutex);
  if (is(mode, "call")) sched_yield();
  return 1;
}

/* The callback is asked after a certain amount of work, however many calls that takes. */
static void decode_until_interrupted(Decoder* decoder, char* mode) {
  csgan_error error;
  csgan_result result;
  decoder->batch.interrupted = stop;
  decoder->batch.user = mode;
  do result = csgan_decode(decoder->context, &decoder->batch, &error);
  while (result == CSGAN_SUCCESS);
  expect(result, CSGAN_ERROR_INTERRUPTED);
}

static void stream_frames(const Decoder* decoder) {
  const csgan_batch batch = decoder->batch;
  csgan_error error;
  csgan_frame frame;
  csgan_stream_stats stats;
  csgan_result result;
  expect(csgan_stream_push(decoder->stream, batch.readings, batch.readings_type,
                           batch.readings_length, CSGAN_FOREVER, NULL, &error),
         CSGAN_SUCCESS);
  expect(csgan_stream_finish(decoder->stream, &error), CSGAN_SUCCESS);
  do {
    result = csgan_stream_pop(decoder->stream, batch.images, batch.images_length / kFrames, &frame,
                              CSGAN_FOREVER, &error);
  } while (result == CSGAN_SUCCESS);
  expect(result, CSGAN_END);
  expect(csgan_stream_get_stats(decoder->stream, &stats, &error), CSGAN_SUCCESS);
  if (stats.popped != kFrames) _exit(kWrongResult);
}

int main(int argc, char** argv) {
  if (argc < 4) return kWrongResult;
  char* mode = argv[1];
  const int count = argc - 3;
  Decoder* decoders = calloc(count, sizeof(Decoder));
  for (int index = 0; index < count; ++index) {
    decoders[index] = prepare(argv[index + 3], argv[2], mode);
  }
  if (!is(mode, "threads") && !is(mode, "stream")) {
    forbid_system_calls();
    forbid_locks = 1;
  }
  forbid_allocation = 1;

  for (int index = 0; index < count; ++index) decode_every_way(&decoders[index]);
  if (is(mode, "stream")) stream_frames(decoders);
  if (is(mode, "allocate")) csgan_context_create(decoders->model, NULL, &decoders->context, NULL);
  decode_until_interrupted(decoders, mode);
  _exit(0);
}
