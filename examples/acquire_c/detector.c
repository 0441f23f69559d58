#define _POSIX_C_SOURCE 200809L
#include "detector.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* In counts. The decoder is calibrated with the first two. */
static const double kDark = 100, kGain = 800, kNoise = 2;

struct detector {
  size_t count;
  double period; /* between readings */
  double start;
  uint64_t taken;
  float scene[DETECTOR_PIXELS];
  float patterns[];
};

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void detector_scene(uint64_t frame, float scene[DETECTOR_PIXELS]) {
  const double slant = 0.4 * sin((double)frame / 40);
  for (int row = 0; row < DETECTOR_SIDE; ++row) {
    for (int column = 0; column < DETECTOR_SIDE; ++column) {
      const double across = fabs(column - 14 + slant * (row - 14));
      const double light = row >= 5 && row < 24 ? fmin(fmax(2 - across, 0), 1) : 0;
      scene[row * DETECTOR_SIDE + column] = (float)light;
    }
  }
}

detector* detector_open(const char* path, size_t count, double frames_per_second) {
  const size_t values = count * DETECTOR_PIXELS;
  detector* camera = calloc(1, sizeof(detector) + values * sizeof(float));
  FILE* file = fopen(path, "rb");
  const int fits = camera && file &&
                   fread(camera->patterns, sizeof(float), values, file) == values &&
                   fgetc(file) == EOF;
  if (file) fclose(file);
  if (!fits) {
    fprintf(stderr, "cannot read %s as %zu float32 patterns of 28x28\n", path, count);
    free(camera);
    return NULL;
  }
  camera->count = count;
  camera->period = 1 / (frames_per_second * (double)count);
  camera->start = now();
  return camera;
}

void detector_read(detector* camera, uint16_t* counts, size_t length) {
  for (size_t index = 0; index < length; ++index, ++camera->taken) {
    const size_t shown = camera->taken % camera->count;
    if (shown == 0) detector_scene(camera->taken / camera->count, camera->scene);
    const float* pattern = camera->patterns + shown * DETECTOR_PIXELS;
    float light = 0;
    for (int pixel = 0; pixel < DETECTOR_PIXELS; ++pixel) {
      light += pattern[pixel] * camera->scene[pixel];
    }
    const double noise = kNoise * (2.0 * rand() / RAND_MAX - 1);
    counts[index] = (uint16_t)fmin(fmax(round(kDark + kGain * light + noise), 0), UINT16_MAX);
  }
  const double early = camera->start + (double)camera->taken * camera->period - now();
  if (early <= 0) return;
  const struct timespec pause = {(time_t)early, (long)(1e9 * fmod(early, 1))};
  nanosleep(&pause, NULL);
}

void detector_close(detector* camera) { free(camera); }
