/* Checks streams, warm starts, raw counts and refusals through the C interface.
 *
 *   csgan_interface_checks DECODER DEVICE KERNELS FRAMES
 *
 * DECODER is `running_sum` of tests/small_decoders.py. Its image is the difference within each pair
 * of counts, plus the previous image if the frame is warm, so every right answer is known here. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "csgan.h"
#include "require.h"

enum { kPixels = 5, kReadings = 2 * kPixels, kState = 1 + kPixels };

static csgan_model_options placement;
static csgan_model* model;
static size_t frames;
static uint32_t* counts; /* so large that a float keeps none of their differences */

static float difference(size_t frame, size_t pixel) {
  return (float)((frame * 7 + pixel * 3) % 101) - 50;
}

/* Whether `image` is the sum of frames `first` to `last`. */
static int is_sum(const float* image, size_t first, size_t last) {
  for (size_t pixel = 0; pixel < kPixels; ++pixel) {
    float sum = 0;
    for (size_t frame = first; frame <= last; ++frame) sum += difference(frame, pixel);
    if (image[pixel] != sum) return 0;
  }
  return 1;
}

static csgan_stream* create(csgan_stream_options options) {
  csgan_stream* stream;
  REQUIRE(csgan_stream_create(model, &options, &stream, NULL) == CSGAN_SUCCESS);
  return stream;
}

static csgan_result push(csgan_stream* stream, size_t start, size_t length) {
  return csgan_stream_push(stream, counts + start, CSGAN_TYPE_UINT32, length, CSGAN_FOREVER, NULL,
                           NULL);
}

static csgan_result pop(csgan_stream* stream, float* image, csgan_frame* frame) {
  return csgan_stream_pop(stream, image, kPixels, frame, CSGAN_FOREVER, NULL);
}

static csgan_stream_stats stats_of(const csgan_stream* stream) {
  csgan_stream_stats stats;
  REQUIRE(csgan_stream_get_stats(stream, &stats, NULL) == CSGAN_SUCCESS);
  REQUIRE(stats.pushed == stats.popped + stats.dropped + stats.queued);
  return stats;
}

static void* produce(void* stream) {
  for (size_t start = 0, turn = 0, length; start < frames * kReadings; start += length) {
    length = turn++ * 13 % 47;
    if (length > frames * kReadings - start) length = frames * kReadings - start;
    REQUIRE(push(stream, start, length) == CSGAN_SUCCESS);
  }
  REQUIRE(csgan_stream_finish(stream, NULL) == CSGAN_SUCCESS);
  return NULL;
}

static void* watch(void* stream) {
  for (int look = 0; look < 50; ++look) {
    stats_of(stream);
    sched_yield();
  }
  return NULL;
}

static void check_three_threads(csgan_stream_options options) {
  csgan_stream* stream = create(options);
  const int drops = options.overrun == CSGAN_OVERRUN_DROP;
  pthread_t producer, watcher;
  REQUIRE(!pthread_create(&producer, NULL, produce, stream));
  REQUIRE(!pthread_create(&watcher, NULL, watch, stream));
  float image[kPixels];
  csgan_frame frame;
  csgan_result result;
  uint64_t next = 0, gaps = 0;
  for (; (result = pop(stream, image, &frame)) == CSGAN_SUCCESS; next = frame.sequence + 1) {
    REQUIRE(frame.sequence >= next && frame.status == CSGAN_FRAME_OK);
    REQUIRE(is_sum(image, options.warm_start ? 0 : frame.sequence, frame.sequence));
    REQUIRE(frame.warm == (options.warm_start && frame.sequence > 0));
    REQUIRE(frame.latency >= frame.decode_time && frame.decode_time >= 0);
    REQUIRE(drops || stats_of(stream).queued <= (uint64_t)options.capacity);
    gaps += frame.sequence - next;
  }
  pthread_join(producer, NULL);
  pthread_join(watcher, NULL);
  const csgan_stream_stats stats = stats_of(stream);
  REQUIRE(result == CSGAN_END && next == frames && stats.pushed == frames && stats.queued == 0);
  REQUIRE(stats.dropped == gaps && (gaps > 0) == drops);
  csgan_stream_destroy(stream);
}

static void check_cold_starts(void) {
  csgan_stream* stream = create((csgan_stream_options){.warm_start = 1});
  const double spoiled[kReadings] = {NAN};
  REQUIRE(!push(stream, 0, 2 * kReadings + 1) && !csgan_stream_reset(stream, NULL));
  REQUIRE(!push(stream, 2 * kReadings + 1, 2 * kReadings - 1));
  REQUIRE(!csgan_stream_push(stream, spoiled, CSGAN_TYPE_DOUBLE, kReadings, -1, NULL, NULL));
  REQUIRE(!push(stream, 5 * kReadings, 2 * kReadings));
  const size_t firsts[] = {0, 0, 2, 2, 2, 5, 5};
  for (size_t index = 0; index < 7; ++index) {
    float image[kPixels];
    csgan_frame frame;
    REQUIRE(pop(stream, image, &frame) == CSGAN_SUCCESS && frame.warm == (firsts[index] < index));
    REQUIRE(index == 4 ? frame.status == CSGAN_FRAME_INVALID_INPUT
                       : is_sum(image, firsts[index], index));
  }
  csgan_stream_destroy(stream);
}

static void* push_until_finished(void* stream) {
  REQUIRE(push(stream, 0, 3 * kReadings) == CSGAN_END);
  return NULL;
}

static void check_full_stream(void) {
  csgan_stream* stream = create((csgan_stream_options){.capacity = 2});
  float image[kPixels];
  csgan_frame frame;
  size_t taken;
  REQUIRE(csgan_stream_pop(stream, image, kPixels, &frame, 0.001, NULL) == CSGAN_TIMEOUT);
  REQUIRE(csgan_stream_push(stream, counts, CSGAN_TYPE_UINT32, 25, 0.001, &taken, NULL) ==
          CSGAN_TIMEOUT);
  REQUIRE(taken == 20 && stats_of(stream).held_back > 0 && !pop(stream, image, &frame));
  pthread_t producer;
  REQUIRE(!pthread_create(&producer, NULL, push_until_finished, stream));
  while (stats_of(stream).pushed < 3) sched_yield();
  REQUIRE(csgan_stream_finish(stream, NULL) == CSGAN_SUCCESS);
  pthread_join(producer, NULL);
  csgan_stream_destroy(stream); /* with frames still in it */
}

/* Two frames a call, each with a state of its own. The second one's first frame is invalid. */
static void check_states_without_a_stream(csgan_context* context) {
  float images[2][kPixels], states[2][2][kState] = {{{0}}};
  double readings[2][kReadings];
  for (size_t frame = 0; frame < 3; ++frame) {
    for (size_t index = 0; index < kReadings; ++index) {
      readings[0][index] = readings[1][index] = counts[frame * kReadings + index];
    }
    if (frame == 0) readings[1][3] = INFINITY;
    const csgan_batch batch = {.readings = readings,
                               .readings_type = CSGAN_TYPE_DOUBLE,
                               .readings_length = 2 * kReadings,
                               .images = *images,
                               .images_length = 2 * kPixels,
                               .previous_state = *states[frame % 2],
                               .next_state = *states[1 - frame % 2],
                               .state_length = 2 * kState};
    REQUIRE(csgan_decode(context, &batch, NULL) == CSGAN_SUCCESS && is_sum(images[0], 0, frame));
    REQUIRE(frame == 0 ? isnan(images[1][0]) : is_sum(images[1], 1, frame));
  }
}

static void check_types(csgan_context* context) {
#define CHECK_TYPE(Type, code, first, second, expected)                                          \
  do {                                                                                           \
    const Type pairs[kReadings] = {0, 0, first, second};                                         \
    float image[kPixels];                                                                        \
    REQUIRE(                                                                                     \
        !csgan_decode_frame(context, pairs, code, kReadings, image, kPixels, NULL, NULL, NULL)); \
    REQUIRE(image[1] == expected);                                                               \
  } while (0)
  CHECK_TYPE(uint8_t, CSGAN_TYPE_UINT8, 3, 255, -252);
  CHECK_TYPE(int8_t, CSGAN_TYPE_INT8, -128, 127, -255);
  CHECK_TYPE(uint16_t, CSGAN_TYPE_UINT16, 3, 65535, -65532);
  CHECK_TYPE(int16_t, CSGAN_TYPE_INT16, -32768, 5, -32773);
  CHECK_TYPE(uint32_t, CSGAN_TYPE_UINT32, UINT32_MAX - 2, UINT32_MAX, -2);
  CHECK_TYPE(int32_t, CSGAN_TYPE_INT32, INT32_MIN + 3, INT32_MIN + 5, -2);
  CHECK_TYPE(double, CSGAN_TYPE_DOUBLE, 1e12 + 0.25, 1e12 + 3, -2.75);
  CHECK_TYPE(float, CSGAN_TYPE_FLOAT, 0.5, 3, -2.5);
}

#define REFUSED(call, cause) REQUIRE((call) == CSGAN_ERROR_ARGUMENT && strstr(error.message, cause))

static void check_refusals(csgan_context* context) {
  csgan_error error;
  csgan_model* no_model = model;
  csgan_context* no_context = context;
  csgan_stream *stream = create((csgan_stream_options){0}), *no_stream = stream;
  float image[kPixels];
  csgan_frame frame;
  REFUSED(csgan_model_load(NULL, NULL, &no_model, &error), "NULL");
  REFUSED(csgan_model_from_memory(NULL, 9, NULL, NULL, &error), "NULL");
  REFUSED(csgan_context_create(NULL, NULL, &no_context, &error), "NULL");
  REFUSED(csgan_stream_create(NULL, NULL, &no_stream, &error), "NULL");
  REQUIRE(!no_model && !no_context && !no_stream);
  REQUIRE(!csgan_model_get_info(NULL) && !csgan_model_readings(NULL) && !csgan_model_pixels(NULL));
  REQUIRE(csgan_model_load("", &placement, &no_model, NULL) == CSGAN_ERROR_IO);
  REQUIRE(csgan_model_from_memory(image, 0, &placement, &no_model, NULL) == CSGAN_ERROR_FORMAT);
  REFUSED(csgan_decode_frame(context, counts, 0, 4, image, kPixels, NULL, NULL, &error),
          "10 and 5");
  REFUSED(csgan_decode_frame(context, counts, -1, 10, image, 5, NULL, NULL, &error), "csgan_type");
  REFUSED(csgan_decode_frame(context, NULL, 0, 10, image, 5, NULL, NULL, &error), "NULL");
  REFUSED(csgan_decode_frame(context, counts, 0, 10, image, 5, image, NULL, &error), "share");
  REFUSED(csgan_gradient_step(NULL, &error), "NULL");
  REFUSED(csgan_describe(0, NULL, 0, &error), "NULL");

  const csgan_stream_options wrong[] = {{.capacity = -1}, {.capacity = INT32_MAX},
                                        {.overrun = 2},   {.capacity = 2, .batch = 3},
                                        {.batch = -1},    {.warm_start = 1, .batch = 2},
                                        {.deadline = NAN}};
  for (size_t index = 0; index < sizeof wrong / sizeof *wrong; ++index) {
    REFUSED(csgan_stream_create(model, &wrong[index], &no_stream, &error), "; got ");
  }
  REFUSED(csgan_stream_push(NULL, counts, 0, 1, -1, NULL, &error), "NULL");
  REFUSED(csgan_stream_push(stream, NULL, 0, 1, -1, NULL, &error), "NULL");
  REFUSED(csgan_stream_push(stream, counts, 0, (size_t)-1, -1, NULL, &error), "too large");
  REFUSED(csgan_stream_push(stream, counts, 0, 1, 0, NULL, &error), "taken");
  REFUSED(csgan_stream_push(stream, (char*)counts + 1, 0, 1, -1, NULL, &error), "aligned");
  REFUSED(csgan_stream_pop(stream, image, kPixels - 1, &frame, 0, &error), "must be 5");
  REFUSED(csgan_stream_pop(stream, image, kPixels, NULL, 0, &error), "NULL");
  REFUSED(csgan_stream_pop(stream, image, kPixels, &frame, NAN, &error), "NaN");
  REFUSED(csgan_stream_get_stats(stream, NULL, &error), "NULL");
  REFUSED(csgan_stream_reset(NULL, &error), "NULL");
  REFUSED(csgan_stream_finish(NULL, &error), "NULL");

  REQUIRE(!push(stream, 0, 13) && csgan_stream_finish(stream, &error) == CSGAN_ERROR_PARTIAL_FRAME);
  REQUIRE(strstr(error.message, "3 of its 10") && push(stream, 0, 1) == CSGAN_END);
  REQUIRE(!csgan_stream_pop(stream, image, kPixels, &frame, INFINITY, NULL) && is_sum(image, 0, 0));
  REQUIRE(pop(stream, image, &frame) == CSGAN_END);
  csgan_stream_destroy(stream);
  csgan_stream_destroy(NULL);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 5 && (frames = (size_t)atoi(argv[4])) >= 7);
  counts = malloc(frames * kReadings * sizeof *counts);
  for (size_t pair = 0; pair < frames * kPixels; ++pair) {
    counts[2 * pair + 1] = 4000000000u + (uint32_t)pair * 77;
    counts[2 * pair] = counts[2 * pair + 1] + (int)difference(pair / kPixels, pair % kPixels);
  }
  placement = (csgan_model_options){.device = atoi(argv[2]), .kernels = argv[3]};
  csgan_context* context;
  REQUIRE(csgan_model_load(argv[1], &placement, &model, NULL) == CSGAN_SUCCESS);
  REQUIRE(csgan_model_get_info(model)->state == kState);
  REQUIRE(csgan_context_create(model, NULL, &context, NULL) == CSGAN_SUCCESS);

  check_types(context);
  check_states_without_a_stream(context);
  check_refusals(context);
  check_cold_starts();
  check_full_stream();
  check_three_threads((csgan_stream_options){.capacity = 1});
  check_three_threads((csgan_stream_options){.capacity = 5, .warm_start = 1});
  check_three_threads((csgan_stream_options){.capacity = 9, .batch = 4, .threads = 2});
  check_three_threads((csgan_stream_options){.capacity = 2, .overrun = CSGAN_OVERRUN_DROP});
  csgan_context_destroy(context);
  csgan_model_destroy(model);
  free(counts);
  return EXIT_SUCCESS;
}
