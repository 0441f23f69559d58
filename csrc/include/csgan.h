/* The C interface of the pycsgan engine (C99). docs/embedding.md is its guide.
 *
 *   csgan_model_load -> csgan_context_create -> csgan_decode_frame ... -> csgan_context_destroy
 *                    -> csgan_stream_create  -> csgan_stream_push, csgan_stream_pop ...
 *                                            -> csgan_stream_finish -> csgan_stream_destroy
 *                    -> csgan_model_destroy
 *
 * A model is immutable, and any number of threads may share it. A context owns a workspace and
 * serves one call at a time. A stream is a context with a thread and a queue. Creating them
 * allocates. With one CPU thread, a decode makes no allocation, takes no lock and makes no system
 * call, even if it is the first or is refused.
 *
 * Every array is the caller's, and every length counts elements, not bytes. A zeroed options
 * struct, or NULL, means the defaults. A call that fails returns the kind of failure and, if
 * `error` is not NULL, writes the cause there. The library never throws, exits or aborts. */
#ifndef CSGAN_H_
#define CSGAN_H_

#include <stddef.h>
#include <stdint.h>

/* Releases that share the first two numbers share their binary interface. */
#define CSGAN_VERSION "0.1.0"

#if defined(__GNUC__)
#define CSGAN_API __attribute__((visibility("default")))
#else
#define CSGAN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Results and statuses. */

typedef enum csgan_result {
  CSGAN_SUCCESS = 0,
  CSGAN_ERROR_ARGUMENT = 1,
  CSGAN_ERROR_IO = 2,
  CSGAN_ERROR_FORMAT = 3,    /* damaged, not a decoder, too new, or past a limit */
  CSGAN_ERROR_MEMORY = 4,    /* no memory, or no thread, was to be had */
  CSGAN_ERROR_DEVICE = 5,    /* the device is missing, or it failed */
  CSGAN_ERROR_SELF_TEST = 6, /* the file's test frame decoded wrongly */
  CSGAN_ERROR_INTERRUPTED = 7,
  CSGAN_ERROR_INTERNAL = 8,
  CSGAN_ERROR_PARTIAL_FRAME = 9, /* a stream's readings stopped inside a frame */
  CSGAN_TIMEOUT = 10,            /* a stream had no room, or no frame, in the time given */
  CSGAN_END = 11                 /* the stream is finished */
} csgan_result;

typedef struct csgan_error {
  char message[512]; /* ends with a zero byte */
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

/* These give static text, such as "0.1.0", "timeout" and "saturated", or "unknown". */
CSGAN_API const char* csgan_version(void);
CSGAN_API const char* csgan_result_name(int32_t result);
CSGAN_API const char* csgan_status_name(int32_t status);

/* ---- Models. */

typedef enum csgan_device { CSGAN_DEVICE_CPU = 0, CSGAN_DEVICE_CUDA = 1 } csgan_device;
typedef enum csgan_precision { CSGAN_FLOAT32 = 0, CSGAN_FLOAT16 = 1 } csgan_precision;

typedef struct csgan_model csgan_model;

typedef struct csgan_model_options {
  int32_t device;       /* a csgan_device */
  int32_t device_index; /* which GPU */
  int32_t precision;    /* a csgan_precision; half precision is for CUDA only */
  /* Pins the choice of kernels: an instruction set on the CPU ("baseline", "avx2", "avx512"), or
   * on CUDA a value that csgan_context_kernels gave. NULL or "" chooses the fastest. */
  const char* kernels;
} csgan_model_options;

typedef struct csgan_model_info {
  size_t readings;  /* m; or the raw counts in a frame, if the decoder has a detector */
  size_t pixels;    /* n, the product of the shape */
  size_t snapshots; /* images in one frame's history */
  size_t state;     /* floats that a frame hands on for a warm start; 0 if the decoder has none */
  size_t rank;
  size_t shape[4];  /* an image is in C order: the last axis varies fastest */
  const void* file; /* the decoder file */
  size_t file_size;
} csgan_model_info;

/* On failure, these two set *model to NULL. */
CSGAN_API csgan_result csgan_model_load(const char* path, const csgan_model_options* options,
                                        csgan_model** model, csgan_error* error);
/* Copies the `size` bytes. */
CSGAN_API csgan_result csgan_model_from_memory(const void* data, size_t size,
                                               const csgan_model_options* options,
                                               csgan_model** model, csgan_error* error);
/* Valid as long as the model is. NULL gives NULL. */
CSGAN_API const csgan_model_info* csgan_model_get_info(const csgan_model* model);
/* The info's first two fields, for languages in which structs are awkward. NULL gives 0. */
CSGAN_API size_t csgan_model_readings(const csgan_model* model);
CSGAN_API size_t csgan_model_pixels(const csgan_model* model);
/* Its contexts and streams stay usable. Every destroy function ignores NULL. */
CSGAN_API void csgan_model_destroy(csgan_model* model);

/* ---- Contexts and decoding. */

typedef struct csgan_context csgan_context;

typedef struct csgan_context_options {
  int32_t threads; /* CPU threads, the caller's included; 0 means 1 */
} csgan_context_options;

/* The type of an array of readings, in the machine's byte order. Pass raw counts as they are: a
 * detector's calibration then uses all their digits, which a float holds only up to 2^24. */
typedef enum csgan_type {
  CSGAN_TYPE_FLOAT = 0,
  CSGAN_TYPE_DOUBLE = 1,
  CSGAN_TYPE_UINT8 = 2,
  CSGAN_TYPE_INT8 = 3,
  CSGAN_TYPE_UINT16 = 4,
  CSGAN_TYPE_INT16 = 5,
  CSGAN_TYPE_UINT32 = 6,
  CSGAN_TYPE_INT32 = 7
} csgan_type;

/* One call's arrays, frame after frame. Each is aligned for its type, and none overlaps another.
 * The number of frames is readings_length / m. All but `readings` and `images` may be NULL. */
typedef struct csgan_batch {
  const void* readings;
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
   * stops with CSGAN_ERROR_INTERRUPTED once it returns non-zero. It must not throw or jump. */
  int (*interrupted)(void* user);
  void* user;
  int32_t readings_type; /* a csgan_type */
  /* For a warm start, give as `previous_state` what the last call left in `next_state`. A frame
   * starts cold if its state is all zeros, or was left by a frame that was not OK. */
  const float* previous_state;
  float* next_state;
  size_t state_length; /* frames * state */
} csgan_batch;

/* Replays the file's test frame, and fails on a mismatch. On failure, sets *context to NULL. */
CSGAN_API csgan_result csgan_context_create(const csgan_model* model,
                                            const csgan_context_options* options,
                                            csgan_context** context, csgan_error* error);
/* The kernels in use, in the form that csgan_model_options.kernels takes. */
CSGAN_API const char* csgan_context_kernels(const csgan_context* context);
CSGAN_API void csgan_context_destroy(csgan_context* context);

/* Decodes frames in host memory, on either device, and returns when they are done. */
CSGAN_API csgan_result csgan_decode(csgan_context* context, const csgan_batch* batch,
                                    csgan_error* error);
/* The same for exactly one frame, with no struct. `residual` and `status` may be NULL. */
CSGAN_API csgan_result csgan_decode_frame(csgan_context* context, const void* readings,
                                          int32_t readings_type, size_t readings_length,
                                          float* image, size_t image_length, float* residual,
                                          int32_t* status, csgan_error* error);
/* Enqueues a decode of frames in GPU memory on a cudaStream_t, and returns at once. */
CSGAN_API csgan_result csgan_decode_async(csgan_context* context, const csgan_batch* batch,
                                          void* cuda_stream, csgan_error* error);

/* ---- Streams: readings go in as chunks of any length, and frames come out in order.
 *
 * One thread may push while another pops, and any thread may make the other calls, except that
 * none may be under way during csgan_stream_destroy. Nothing is allocated after creation. Times
 * are in seconds. A timeout of 0 never waits, and a negative one has no limit. */

#define CSGAN_FOREVER (-1.0)

typedef struct csgan_stream csgan_stream;

/* What a full stream does. */
typedef enum csgan_overrun {
  CSGAN_OVERRUN_WAIT = 0, /* holds the producer back, and loses nothing */
  CSGAN_OVERRUN_DROP = 1  /* drops its oldest frame, and counts it */
} csgan_overrun;

typedef struct csgan_stream_options {
  /* Frames that may be pushed and not yet popped, up to 2^20. When dropping, this many may wait to
   * be decoded, and as many again to be popped, so it should hold the longest chunk. 0 means 256,
   * or fewer if they would pass 16 MiB. */
  int32_t capacity;
  int32_t overrun;    /* a csgan_overrun */
  int32_t warm_start; /* non-zero starts each frame from the last one that was decoded */
  /* The most waiting frames to decode in one go; 0 means 1. More clears a backlog sooner, but the
   * last bits of an image then depend on timing. It must be 1 for a warm start. */
  int32_t batch;
  int32_t threads; /* CPU threads that decode; 0 means 1 */
  double deadline; /* a frame whose latency is longer counts as late; 0 means none */
} csgan_stream_options;

typedef struct csgan_frame {
  uint64_t sequence;  /* counts whole frames pushed, from 0, so a drop leaves a gap */
  double latency;     /* from the stream taking its last reading until it was popped */
  double decode_time; /* the part of that spent decoding it, or its batch */
  float residual;
  int32_t status; /* a csgan_status */
  int32_t warm;   /* whether it started from an earlier frame */
} csgan_frame;

/* At any moment, pushed = popped + dropped + queued. */
typedef struct csgan_stream_stats {
  uint64_t pushed; /* whole frames */
  uint64_t popped;
  uint64_t dropped;
  uint64_t queued;
  uint64_t late;     /* of those popped */
  uint64_t partial;  /* readings of a frame that is not yet whole */
  uint64_t capacity; /* as given, or as chosen */
  double held_back;  /* the time that pushes have spent waiting for room */
  /* Of all the frames popped, or 0 before the first. The quantiles are up to 1.6% high. */
  double latency_p50;
  double latency_p99;
  double latency_max;
} csgan_stream_stats;

/* Its thread takes the caller's priority and affinity. On failure, sets *stream to NULL. */
CSGAN_API csgan_result csgan_stream_create(const csgan_model* model,
                                           const csgan_stream_options* options,
                                           csgan_stream** stream, csgan_error* error);
/* Copies in readings. After CSGAN_TIMEOUT or CSGAN_END only the first *taken went in, and the rest
 * are still the caller's. `taken` may be NULL only if there is no timeout or the stream drops.
 * Only a pop makes room, so a thread that does both must push with a timeout, such as 0. */
CSGAN_API csgan_result csgan_stream_push(csgan_stream* stream, const void* readings,
                                         int32_t readings_type, size_t readings_length,
                                         double timeout, size_t* taken, csgan_error* error);
/* Copies out the next frame. Gives CSGAN_END once a finished stream is empty. If decoding has
 * failed, gives the frames before that and then the failure, which pushes give too. */
CSGAN_API csgan_result csgan_stream_pop(csgan_stream* stream, float* image, size_t image_length,
                                        csgan_frame* frame, double timeout, csgan_error* error);
/* The next frame to become whole starts cold. No reading or frame is lost. */
CSGAN_API csgan_result csgan_stream_reset(csgan_stream* stream, csgan_error* error);
/* Ends the input and wakes a waiting push. Whole frames can still be popped, even if this gives
 * CSGAN_ERROR_PARTIAL_FRAME. */
CSGAN_API csgan_result csgan_stream_finish(csgan_stream* stream, csgan_error* error);
CSGAN_API csgan_result csgan_stream_get_stats(const csgan_stream* stream, csgan_stream_stats* stats,
                                              csgan_error* error);
/* Abandons the frames that were not popped. */
CSGAN_API void csgan_stream_destroy(csgan_stream* stream);

/* ---- Without a model. */

/* out = x + step * A'(y - Ax) for each frame. All arrays are row-major and on one device, and
 * `out` and `misfit` overlap nothing. On CUDA the call only enqueues on `stream`. */
typedef struct csgan_gradient_step_args {
  int32_t device;
  int32_t device_index;
  void* stream; /* a cudaStream_t */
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
