/* Decodes files through the C interface, for builds that Python cannot load: sanitized, emulated
 * and cross-compiled ones.
 *
 *   csgan_runner DEVICE PRECISION KERNELS THREADS DECODER...
 *
 * Reads float32 frames from DECODER.in, and writes their images, residuals, statuses and history,
 * one after another, to DECODER.out. A decoder that is refused gets its message in DECODER.error.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "csgan.h"

static FILE* open_beside(const char* decoder, const char* suffix, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s.%s", decoder, suffix);
  FILE* file = fopen(path, mode);
  if (!file) {
    perror(path);
    exit(EXIT_FAILURE);
  }
  return file;
}

static csgan_result decode(const char* decoder, const csgan_model_info* info,
                           csgan_context* context, csgan_error* error) {
  FILE* input = open_beside(decoder, "in", "rb");
  fseek(input, 0, SEEK_END);
  const size_t length = (size_t)ftell(input) / sizeof(float);
  rewind(input);
  float* readings = malloc(length * sizeof(float));
  const size_t frames = length / info->readings;

  /* Each buffer is allocated alone and exactly, so that AddressSanitizer sees any overrun. */
  csgan_batch batch = {0};
  batch.readings = readings;
  batch.readings_length = fread(readings, sizeof(float), length, input);
  batch.images = malloc((batch.images_length = frames * info->pixels) * sizeof(float));
  batch.residuals = malloc((batch.residuals_length = frames) * sizeof(float));
  batch.statuses = malloc((batch.statuses_length = frames) * sizeof(int32_t));
  batch.history_length = frames * info->snapshots * info->pixels;
  batch.history = malloc(batch.history_length * sizeof(float));
  fclose(input);

  /* A back end may go another way without a history, so the images come from such a decode. */
  csgan_batch plain = batch;
  plain.history = NULL;
  plain.history_length = 0;
  csgan_result result = info->snapshots ? csgan_decode(context, &batch, error) : CSGAN_SUCCESS;
  memset(batch.images, 0xff, batch.images_length * sizeof(float));
  memset(batch.residuals, 0xff, frames * sizeof(float));
  memset(batch.statuses, 0xff, frames * sizeof(int32_t));
  if (result == CSGAN_SUCCESS) result = csgan_decode(context, &plain, error);
  if (result == CSGAN_SUCCESS) {
    FILE* output = open_beside(decoder, "out", "wb");
    fwrite(batch.images, sizeof(float), batch.images_length, output);
    fwrite(batch.residuals, sizeof(float), batch.residuals_length, output);
    fwrite(batch.statuses, sizeof(int32_t), batch.statuses_length, output);
    fwrite(batch.history, sizeof(float), batch.history_length, output);
    fclose(output);
  }
  free(readings);
  free(batch.images);
  free(batch.residuals);
  free(batch.statuses);
  free(batch.history);
  return result;
}

int main(int argc, char** argv) {
  if (argc < 6) return EXIT_FAILURE;
  const csgan_model_options model_options = {atoi(argv[1]), 0, atoi(argv[2]), argv[3]};
  const csgan_context_options context_options = {atoi(argv[4])};
  for (int index = 5; index < argc; ++index) {
    const char* decoder = argv[index];
    csgan_model* model = NULL;
    csgan_context* context = NULL;
    csgan_error error;
    if (csgan_model_load(decoder, &model_options, &model, &error) ||
        csgan_context_create(model, &context_options, &context, &error) ||
        decode(decoder, csgan_model_get_info(model), context, &error)) {
      FILE* report = open_beside(decoder, "error", "w");
      fputs(error.message, report);
      fclose(report);
    }
    csgan_context_destroy(context);
    csgan_model_destroy(model);
  }
  return EXIT_SUCCESS;
}
