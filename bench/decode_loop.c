/* Decodes through the C interface, for the benchmarks to time from outside.
 *
 *   decode_loop DECODER DEVICE PRECISION THREADS FRAMES REPEATS
 *
 * For each batch of float32 readings on standard input, decodes it REPEATS times, which dwarfs the
 * cost of the pipes, and writes the images to standard output. */
#include <stdio.h>
#include <stdlib.h>

#include "csgan.h"

static void require(csgan_result result, const csgan_error* error) {
  if (result == CSGAN_SUCCESS) return;
  fprintf(stderr, "%s\n", error->message);
  exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
  if (argc != 7) return EXIT_FAILURE;
  const csgan_model_options placement = {.device = atoi(argv[2]), .precision = atoi(argv[3])};
  const csgan_context_options threading = {.threads = atoi(argv[4])};
  const size_t frames = (size_t)atoi(argv[5]);
  const int repeats = atoi(argv[6]);

  csgan_error error;
  csgan_model* model;
  csgan_context* context;
  require(csgan_model_load(argv[1], &placement, &model, &error), &error);
  require(csgan_context_create(model, &threading, &context, &error), &error);
  const size_t inputs = frames * csgan_model_get_info(model)->readings;
  const size_t outputs = frames * csgan_model_get_info(model)->pixels;
  float* const readings = malloc((inputs + outputs) * sizeof(float));
  if (!readings) return EXIT_FAILURE;
  const csgan_batch batch = {.readings = readings,
                             .readings_length = inputs,
                             .images = readings + inputs,
                             .images_length = outputs};

  while (fread(readings, sizeof(float), inputs, stdin) == inputs) {
    for (int repeat = 0; repeat < repeats; ++repeat) {
      require(csgan_decode(context, &batch, &error), &error);
    }
    fwrite(batch.images, sizeof(float), outputs, stdout);
    fflush(stdout);
  }
  free(readings);
  csgan_context_destroy(context);
  csgan_model_destroy(model);
  return EXIT_SUCCESS;
}
