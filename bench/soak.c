/* Streams frames at a steady rate through the C interface, and prints what happened as JSON.
 * soak.py builds and runs it. Needs Linux.
 *
 *   soak DECODER READINGS SECONDS RATE    READINGS holds float32 frames, which are used in turn
 *   soak DECODER                          decodes one frame, and writes the clock's time */
#define _GNU_SOURCE
#include <csgan.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { kMostScenes = 64, kStarts = 21, kMemorySamples = 20, kFramesPerControl = 4 };

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "soak: %s\n", what);
  exit(EXIT_FAILURE);
}

#define CHECK(function, ...)                                                \
  do {                                                                      \
    csgan_error error;                                                      \
    require(function(__VA_ARGS__, &error) == CSGAN_SUCCESS, error.message); \
  } while (0)

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Every page is touched, so that filling it later does not look like a leak. */
static float* floats(size_t count) {
  float* values = malloc(count * sizeof(float));
  require(values != NULL, "out of memory");
  for (size_t index = 0; index < count; ++index) values[index] = 1;
  return values;
}

static long resident_kib(void) {
  char text[128] = {0};
  long pages = 0;
  const int file = open("/proc/self/statm", O_RDONLY);
  require(read(file, text, sizeof text - 1) > 0 && sscanf(text, "%*d %ld", &pages) == 1,
          "no statm");
  close(file);
  return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

static int ascending(const void* first, const void* second) {
  return (*(const float*)first > *(const float*)second) -
         (*(const float*)first < *(const float*)second);
}

static void print_times(const char* name, float* seconds, size_t count) {
  qsort(seconds, count, sizeof(float), ascending);
  printf("\"%s\": {\"p50\": %g, \"p99\": %g, \"max\": %g},\n", name, seconds[count / 2],
         seconds[count * 99 / 100], seconds[count - 1]);
}

/* ---- From the start of a process to its first image. */

static int decode_one_frame(const char* path) {
  csgan_model* model;
  csgan_context* context;
  CHECK(csgan_model_load, path, NULL, &model);
  CHECK(csgan_context_create, model, NULL, &context);
  const size_t m = csgan_model_readings(model), n = csgan_model_pixels(model);
  CHECK(csgan_decode_frame, context, floats(m), CSGAN_TYPE_FLOAT, m, floats(n), n, NULL, NULL);
  const double done = now();
  return write(STDOUT_FILENO, &done, sizeof done) != sizeof done;
}

static float time_a_start(char* program, char* path) {
  char* arguments[] = {program, path, NULL};
  int ends[2];
  pid_t child;
  double done;
  posix_spawn_file_actions_t actions;
  require(!pipe(ends) && !posix_spawn_file_actions_init(&actions), "no pipe");
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const double start = now();
  require(!posix_spawn(&child, program, &actions, NULL, arguments, environ), "cannot start");
  close(ends[1]);
  require(read(ends[0], &done, sizeof done) == sizeof done, "the new process gave no frame");
  close(ends[0]);
  waitpid(child, NULL, 0);
  posix_spawn_file_actions_destroy(&actions);
  return (float)(done - start);
}

/* ---- The control: always the same multiply-adds on the same 256 KiB, with no library in it. Its
 * spread is the machine's own. */

enum { kControlFloats = 1 << 16, kControlRow = 1024 };
static float* control_weights;
static float control_sums[kControlRow];

static float time_control(size_t rows) {
  const double start = now();
  for (size_t row = 0; row < rows; ++row) {
    const float* restrict weights = control_weights + row * kControlRow % kControlFloats;
    for (int index = 0; index < kControlRow; ++index) {
      control_sums[index] = 0.5f * control_sums[index] + weights[index];
    }
    __asm__ volatile("" : : "r"(control_sums) : "memory");
  }
  return (float)(now() - start);
}

static size_t rows_that_take(double seconds) {
  enum { kRows = 1000 };
  float least = 1;
  control_weights = floats(kControlFloats);
  for (int trial = 0; trial < 20; ++trial) {
    const float taken = time_control(kRows);
    if (taken < least) least = taken;
  }
  return 1 + (size_t)(kRows * seconds / least);
}

/* ---- The soak. */

static struct {
  csgan_stream* stream;
  float* readings;
  size_t m, scenes, frames;
  double rate;
} rig;

/* A producer that has fallen behind catches up at once, as a driver's buffer would make it. */
static void* produce(void* unused) {
  const double start = now();
  for (size_t frame = 0; frame < rig.frames; ++frame) {
    const double due = start + (double)frame / rig.rate;
    const struct timespec time = {(time_t)due, (long)(1e9 * (due - (double)(time_t)due))};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
    CHECK(csgan_stream_push, rig.stream, rig.readings + frame % rig.scenes * rig.m,
          CSGAN_TYPE_FLOAT, rig.m, CSGAN_FOREVER, NULL);
  }
  CHECK(csgan_stream_finish, rig.stream);
  return unused;
}

/* Decodes each scene with no stream, and gives the least time that one took. */
static double decode_directly(const csgan_model* model, float* images) {
  const size_t n = csgan_model_pixels(model);
  csgan_context* context;
  double least = 1e9;
  CHECK(csgan_context_create, model, NULL, &context);
  for (size_t scene = 0; scene < rig.scenes; ++scene) {
    const double start = now();
    CHECK(csgan_decode_frame, context, rig.readings + scene * rig.m, CSGAN_TYPE_FLOAT, rig.m,
          images + scene * n, n, NULL, NULL);
    const double taken = now() - start;
    if (taken < least) least = taken;
  }
  csgan_context_destroy(context);
  return least;
}

int main(int argc, char** argv) {
  if (argc == 2) return decode_one_frame(argv[1]);
  require(argc == 5, "usage: soak DECODER READINGS SECONDS RATE");
  float starts[kStarts];
  for (int trial = 0; trial < kStarts; ++trial) starts[trial] = time_a_start(argv[0], argv[1]);

  csgan_model* model;
  CHECK(csgan_model_load, argv[1], NULL, &model);
  const size_t n = csgan_model_pixels(model);
  rig.m = csgan_model_readings(model);
  rig.rate = atof(argv[4]);
  rig.frames = (size_t)(atof(argv[3]) * rig.rate);
  rig.readings = floats(kMostScenes * rig.m);
  FILE* file = fopen(argv[2], "rb");
  rig.scenes = file ? fread(rig.readings, rig.m * sizeof(float), kMostScenes, file) : 0;
  require(rig.scenes > 0 && rig.frames >= kMemorySamples, "too few readings or frames");
  float *expected = floats(rig.scenes * n), *image = floats(n);
  /* The control fits between two decodes, so that neither disturbs the other. */
  const double decode = decode_directly(model, expected), gap = (1 / rig.rate - decode) / 2;
  const size_t control_rows = rows_that_take(gap > 0 && gap < decode ? gap : decode);
  float *decodes = floats(rig.frames), *controls = floats(rig.frames / kFramesPerControl + 1);

  const csgan_stream_options options = {.deadline = 1 / rig.rate};
  CHECK(csgan_stream_create, model, &options, &rig.stream);
  long memory[kMemorySamples];
  size_t received = 0, reordered = 0, wrong = 0, controlled = 0, sampled = 0;
  uint64_t next = 0;
  csgan_frame frame;
  pthread_t producer;
  resident_kib(); /* brings in its own code */
  const double start = now();
  require(!pthread_create(&producer, NULL, produce, NULL), "no thread");
  while (received < rig.frames &&
         csgan_stream_pop(rig.stream, image, n, &frame, CSGAN_FOREVER, NULL) == CSGAN_SUCCESS) {
    reordered += frame.sequence != next;
    next = frame.sequence + 1;
    wrong += memcmp(image, expected + received % rig.scenes * n, n * sizeof(float)) != 0;
    if (received % kFramesPerControl == 0) controls[controlled++] = time_control(control_rows);
    decodes[received++] = (float)frame.decode_time;
    if (2 * received * kMemorySamples > (2 * sampled + 1) * rig.frames) {
      memory[sampled++] = resident_kib();
    }
  }
  const double seconds = now() - start;
  pthread_join(producer, NULL);
  csgan_stream_stats stats;
  CHECK(csgan_stream_get_stats, rig.stream, &stats);
  require(received > 0, "no frame came out");

  printf("{\"frames\": %zu, \"seconds\": %g, \"lost\": %zu, \"reordered\": %zu, \"wrong\": %zu,\n",
         rig.frames, seconds, rig.frames - received, reordered, wrong);
  printf("\"late\": %" PRIu64 ", \"held_back\": %g,\n", stats.late, stats.held_back);
  printf("\"latency\": {\"p50\": %g, \"p99\": %g, \"max\": %g},\n", stats.latency_p50,
         stats.latency_p99, stats.latency_max);
  print_times("decode", decodes, received);
  print_times("control", controls, controlled);
  print_times("start", starts, kStarts);
  printf("\"resident_kib\": [");
  for (size_t index = 0; index < sampled; ++index)
    printf("%s%ld", index ? ", " : "", memory[index]);
  printf("]}\n");
  csgan_stream_destroy(rig.stream);
  csgan_model_destroy(model);
  return EXIT_SUCCESS;
}
