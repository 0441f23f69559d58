/* An acquisition loop: one thread reads the detector, and the main one takes the images.
 *
 *   pycsgan calibrate mnist-5 --scheme interleaved --dark 100 --gain 800 -o camera.csgan
 *   pycsgan export camera.csgan -o patterns.bin
 *   cmake -S examples/acquire_c -B build/acquire -Dcsgan_DIR="$(pycsgan paths cmake)"
 *   cmake --build build/acquire
 *   build/acquire/acquire camera.csgan patterns.bin 1000
 */
#include <csgan.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "detector.h"

static const double kFramesPerSecond = 500;
enum { kBlock = 64 }; /* the driver's blocks have nothing to do with frames */

typedef struct {
  detector* camera;
  csgan_stream* stream;
  size_t readings; /* still to take */
} Acquisition;

static void check(csgan_result result, const csgan_error* error) {
  if (result == CSGAN_SUCCESS) return;
  fprintf(stderr, "%s: %s\n", csgan_result_name(result), error->message);
  exit(EXIT_FAILURE);
}

static void* acquire(void* argument) {
  Acquisition* run = argument;
  uint16_t counts[kBlock];
  csgan_error error;
  while (run->readings > 0) {
    const size_t length = run->readings < kBlock ? run->readings : kBlock;
    detector_read(run->camera, counts, length);
    check(csgan_stream_push(run->stream, counts, CSGAN_TYPE_UINT16, length, CSGAN_FOREVER, NULL,
                            &error),
          &error);
    run->readings -= length;
  }
  check(csgan_stream_finish(run->stream, &error), &error);
  return NULL;
}

static double squared_error(const float* image, uint64_t sequence) {
  float scene[DETECTOR_PIXELS];
  double sum = 0;
  detector_scene(sequence, scene);
  for (int pixel = 0; pixel < DETECTOR_PIXELS; ++pixel) {
    sum += (image[pixel] - scene[pixel]) * (image[pixel] - scene[pixel]);
  }
  return sum / DETECTOR_PIXELS;
}

int main(int argc, char** argv) {
  if (argc != 4 || atol(argv[3]) < 1) {
    fprintf(stderr, "usage: acquire DECODER PATTERNS FRAMES\n");
    return EXIT_FAILURE;
  }
  csgan_error error;
  csgan_model* model;
  check(csgan_model_load(argv[1], NULL, &model, &error), &error);
  const size_t readings = csgan_model_readings(model);

  const csgan_stream_options options = {.deadline = 1 / kFramesPerSecond};
  Acquisition run = {.readings = readings * (size_t)atol(argv[3])};
  check(csgan_stream_create(model, &options, &run.stream, &error), &error);
  run.camera = detector_open(argv[2], readings, kFramesPerSecond);
  pthread_t thread;
  if (!run.camera || pthread_create(&thread, NULL, acquire, &run)) return EXIT_FAILURE;

  float image[DETECTOR_PIXELS];
  csgan_frame frame;
  csgan_result result;
  double errors = 0;
  while ((result = csgan_stream_pop(run.stream, image, DETECTOR_PIXELS, &frame, CSGAN_FOREVER,
                                    &error)) != CSGAN_END) {
    check(result, &error);
    if (frame.status != CSGAN_FRAME_OK) {
      printf("frame %" PRIu64 " is %s\n", frame.sequence, csgan_status_name(frame.status));
    }
    errors += squared_error(image, frame.sequence); /* or show it, or store it */
  }
  pthread_join(thread, NULL);

  csgan_stream_stats stats;
  check(csgan_stream_get_stats(run.stream, &stats, &error), &error);
  printf("%" PRIu64 " frames, %" PRIu64 " dropped, %" PRIu64 " late\n", stats.popped, stats.dropped,
         stats.late);
  printf("latency: p50 %.2f, p99 %.2f, max %.2f ms\n", 1e3 * stats.latency_p50,
         1e3 * stats.latency_p99, 1e3 * stats.latency_max);
  printf("mean squared error: %.5f\n", errors / (double)stats.popped);
  detector_close(run.camera);
  csgan_stream_destroy(run.stream);
  csgan_model_destroy(model);
  return EXIT_SUCCESS;
}
