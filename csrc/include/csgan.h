/* The C interface of the pycsgan engine (C99).
 *
 *   csgan_model_load  ->  csgan_context_create  ->  csgan_decode ...
 *                     ->  csgan_context_destroy ->  csgan_model_destroy
 *
 * A model is immutable, and any number of threads may share it. A context owns a workspace and
 * serves one call at a time. Creating them allocates; decoding does not.
 *
 * A zeroed options struct, or NULL, means the defaults. A call that fails returns the kind of
 * failure and, if `error` is not NULL, writes the cause there. No exception leaves the library. */
#ifndef CSGAN_H_
#define CSGAN_H_

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define CSGAN_API __attribute__((visibility("default")))
#else
#define CSGAN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum csgan_result {
  CSGAN_SUCCESS = 0,
  CSGAN_ERROR_ARGUMENT = 1,
  CSGAN_ERROR_IO = 2,
  CSGAN_ERROR_FORMAT = 3, /* damaged, not a decoder, too new, or past a limit */
  CSGAN_ERROR_MEMORY = 4,
  CSGAN_ERROR_DEVICE = 5,    /* the device is missing, or it failed */
  CSGAN_ERROR_SELF_TEST = 6, /* the file's test frame decoded wrongly */
  CSGAN_ERROR_INTERRUPTED = 7,
  CSGAN_ERROR_INTERNAL = 8
} csgan_result;

typedef struct csgan_error {
  char message[512];
} csgan_error;

/* What became of one frame. A bad frame never fails the call or touches another frame. */
typedef enum csgan_status {
  CSGAN_FRAME_OK = 0,
  CSGAN_FRAME_INVALID_INPUT = 1, /* a reading is NaN, infinite or beyond 1e18; outputs are NaN */
  CSGAN_FRAME_DIVERGED = 2,
  CSGAN_FRAME_UNUSUAL = 3,   /* unlike the training data */
  CSGAN_FRAME_OVERFLOW = 4,  /* out of the range of half precision */
  CSGAN_FRAME_SATURATED = 5, /* a raw count reached the detector's limit */
  CSGAN_FRAME_IMPRECISE = 6  /* raw counts too large for a float to have kept their differences */
} csgan_status;

typedef enum csgan_device { CSGAN_DEVICE_CPU = 0, CSGAN_DEVICE_CUDA = 1 } csgan_device;
typedef enum csgan_precision { CSGAN_FLOAT32 = 0, CSGAN_FLOAT16 = 1 } csgan_precision;

typedef struct csgan_model csgan_model;
typedef struct csgan_context csgan_context;

typedef struct csgan_model_options {
  int32_t device;       /* a csgan_device */
  int32_t device_index; /* which GPU */
  int32_t precision;    /* a csgan_precision; half precision is for CUDA only */
  /* Pins the choice of kernels: an instruction set on the CPU ("baseline", "avx2", "avx512"), or
   * on CUDA a value that csgan_context_kernels gave. NULL or "" chooses the fastest. */
  const char* kernels;
} csgan_model_options;

typedef struct csgan_context_options {
  int32_t threads; /* CPU threads for a batch, the caller's included; 0 means 1 */
} csgan_context_options;

typedef struct csgan_model_info {
  size_t readings;  /* m; or the raw counts in a frame, if the decoder has a detector */
  size_t pixels;    /* n, the product of the shape */
  size_t snapshots; /* images in one frame's history */
  size_t rank;
  size_t shape[4];
  const void* file; /* the decoder file, valid as long as the model is */
  size_t file_size;
} csgan_model_info;

/* One call's buffers, frame after frame, none overlapping another. Lengths count elements, and
 * the number of frames is readings_length / m. The last three buffers may be NULL. */
typedef struct csgan_batch {
  const float* readings;
  size_t readings_length; /* frames * m */
  float* images;
  size_t images_length; /* frames * n */
  float* residuals;     /* the Euclidean norm of y - Ax */
  size_t residuals_length;
  int32_t* statuses; /* each a csgan_status */
  size_t statuses_length;
  float* history;
  size_t history_length; /* frames * snapshots * n */
  /* If set, a long csgan_decode calls this on the caller's thread every few milliseconds, and
   * stops with CSGAN_ERROR_INTERRUPTED once it returns non-zero. */
  int (*interrupted)(void* user);
  void* user;
} csgan_batch;

CSGAN_API csgan_result csgan_model_load(const char* path, const csgan_model_options* options,
                                        csgan_model** model, csgan_error* error);
/* Copies the bytes. */
CSGAN_API csgan_result csgan_model_from_memory(const void* data, size_t size,
                                               const csgan_model_options* options,
                                               csgan_model** model, csgan_error* error);
CSGAN_API const csgan_model_info* csgan_model_get_info(const csgan_model* model);
/* Its contexts stay usable. NULL is ignored. */
CSGAN_API void csgan_model_destroy(csgan_model* model);

/* Replays the file's test frame, and fails on a mismatch. */
CSGAN_API csgan_result csgan_context_create(const csgan_model* model,
                                            const csgan_context_options* options,
                                            csgan_context** context, csgan_error* error);
/* The kernels in use, in the form that csgan_model_options.kernels takes. */
CSGAN_API const char* csgan_context_kernels(const csgan_context* context);
CSGAN_API void csgan_context_destroy(csgan_context* context);

/* Decodes frames in host memory, on either device, and returns when they are done. */
CSGAN_API csgan_result csgan_decode(csgan_context* context, const csgan_batch* batch,
                                    csgan_error* error);
/* Enqueues a decode of frames in GPU memory on a cudaStream_t, and returns at once. */
CSGAN_API csgan_result csgan_decode_async(csgan_context* context, const csgan_batch* batch,
                                          void* stream, csgan_error* error);

/* out = x + step * A'(y - Ax) for each frame, with no model. All arrays are row-major and on one
 * device, and `out` and `misfit` overlap nothing. On CUDA the call only enqueues on `stream`. */
typedef struct csgan_gradient_step_args {
  int32_t device;
  int32_t device_index;
  void* stream;
  size_t frames;
  size_t readings;
  size_t pixels;
  float step;
  const float* matrix; /* (readings, pixels) */
  const float* x;      /* (frames, pixels) */
  const float* y;      /* (frames, readings) */
  float* out;          /* (frames, pixels) */
  float* misfit;       /* (frames, readings): receives y - Ax */
} csgan_gradient_step_args;

CSGAN_API csgan_result csgan_gradient_step(const csgan_gradient_step_args* args,
                                           csgan_error* error);

/* Lines of "name: value" on what was built for a device and what was found, cut to fit. */
CSGAN_API csgan_result csgan_describe(int32_t device, char* text, size_t capacity,
                                      csgan_error* error);

#ifdef __cplusplus
}
#endif

#endif /* CSGAN_H_ */
