// Checks of the calls that take streams and GPU memory, which csgan_runner does not make.
//
//   csgan_cuda_checks CHECK [DECODER KERNELS]
//
// It prints what went wrong and exits with 1, or exits with 0.
#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "csgan.h"

namespace {

using emulation::counters;

csgan_error error;

void require(bool condition, const char* text, int line) {
  if (condition) return;
  std::fprintf(stderr, "line %d: %s\n%s\n", line, text, error.message);
  std::_Exit(EXIT_FAILURE);
}
#define REQUIRE(condition) require(condition, #condition, __LINE__)
#define SUCCEEDS(call) require((call) == 0, #call, __LINE__)

std::vector<float> noise(size_t size) {
  static std::mt19937 random;
  std::vector<float> values(size);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

// GPU memory that is aligned to four bytes and no more. The host can read it in this emulation.
class Array {
 public:
  explicit Array(const std::vector<float>& values) : size(values.size()) {
    SUCCEEDS(cudaMalloc(&memory_, (size + 1) * sizeof(float)));
    data = static_cast<float*>(memory_) + 1;
    std::copy(values.begin(), values.end(), data);
  }
  explicit Array(size_t count) : Array(std::vector<float>(count, NAN)) {}
  Array(const Array&) = delete;
  ~Array() { SUCCEEDS(cudaFree(memory_)); }

  bool equals(const Array& other) const { return !std::memcmp(data, other.data, 4 * size); }

  const size_t size;
  float* data;

 private:
  void* memory_;
};

struct Stream {
  Stream() { SUCCEEDS(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking)); }
  ~Stream() { cudaStreamDestroy(handle); }
  void finish() const { SUCCEEDS(cudaStreamSynchronize(handle)); }
  void follow(const Stream& other) const {
    cudaEvent_t event;
    SUCCEEDS(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    SUCCEEDS(cudaEventRecord(event, other.handle));
    SUCCEEDS(cudaStreamWaitEvent(handle, event, 0));
    cudaEventDestroy(event);
  }
  // Captures as strictly as torch does, and then enqueues the graph.
  void capture_and_launch(const std::function<void()>& work) const {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    SUCCEEDS(cudaStreamBeginCapture(handle, cudaStreamCaptureModeGlobal));
    work();
    SUCCEEDS(cudaStreamEndCapture(handle, &graph));
    SUCCEEDS(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    SUCCEEDS(cudaGraphLaunch(executable, handle));
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
  }

  cudaStream_t handle;
};

const char* decoder_path;
const char* pinned_kernels;

struct Decoder {
  explicit Decoder(const char* kernels = pinned_kernels, int device = 0) {
    const csgan_model_options options = {CSGAN_DEVICE_CUDA, device, CSGAN_FLOAT32, kernels};
    SUCCEEDS(csgan_model_load(decoder_path, &options, &model, &error));
    SUCCEEDS(csgan_context_create(model, nullptr, &context, &error));
    info = *csgan_model_get_info(model);
  }
  ~Decoder() {
    csgan_model_destroy(model);
    csgan_context_destroy(context);
  }

  csgan_model* model;
  csgan_context* context;
  csgan_model_info info;
};

struct Results {
  Results(const csgan_model_info& info, size_t frames)
      : images(frames * info.pixels),
        residuals(frames),
        statuses(frames),
        history(frames * info.snapshots * info.pixels) {}

  csgan_batch batch(const Array& readings) const {
    return {readings.data,
            readings.size,
            images.data,
            images.size,
            residuals.data,
            residuals.size,
            reinterpret_cast<int32_t*>(statuses.data),
            statuses.size,
            history.size ? history.data : nullptr,
            history.size,
            nullptr,
            nullptr,
            CSGAN_TYPE_FLOAT,
            nullptr,
            nullptr,
            0};
  }

  Array images, residuals, statuses, history;
};

// Random frames, with what csgan_decode makes of them. The conformance tests vouch for that.
class Call {
 public:
  Call(const Decoder& decoder, size_t frames)
      : context_(decoder.context),
        readings_(noise(frames * decoder.info.readings)),
        expected_(decoder.info, frames),
        actual_(decoder.info, frames) {
    const csgan_batch batch = expected_.batch(readings_);
    SUCCEEDS(csgan_decode(context_, &batch, &error));
  }

  csgan_batch batch() const { return actual_.batch(readings_); }
  void enqueue(const Stream& stream) const {
    const csgan_batch arrays = batch();
    const emulation::Counters before = counters;
    SUCCEEDS(csgan_decode_async(context_, &arrays, stream.handle, &error));
    REQUIRE(counters.allocations == before.allocations && counters.waits == before.waits);
  }
  bool is_right() const {
    return actual_.images.equals(expected_.images) && actual_.history.equals(expected_.history) &&
           actual_.residuals.equals(expected_.residuals) &&
           actual_.statuses.equals(expected_.statuses);
  }

 private:
  csgan_context* context_;
  Array readings_;
  Results expected_, actual_;
};

void check_streams() {
  const Decoder decoder;
  // The last is more than a workspace holds.
  const Call calls[] = {{decoder, 1}, {decoder, 3}, {decoder, 21}};
  const Stream streams[3];
  for (int index = 0; index < 3; ++index) calls[index].enqueue(streams[index]);
  REQUIRE(!calls[0].is_right());
  const Call from_host(decoder, 2);
  for (int index = 0; index < 3; ++index) {
    streams[index].finish();
    REQUIRE(calls[index].is_right());
  }
}

void check_capture() {
  const Decoder decoder;
  const Call first(decoder, 1), forked(decoder, 18), eager(decoder, 2), again(decoder, 3);
  const Stream stream, side, other;
  const size_t graph_launches = counters.graph_launches;
  stream.capture_and_launch([&] {
    side.follow(stream);
    first.enqueue(stream);
    forked.enqueue(side);
    stream.follow(side);
    REQUIRE(counters.graph_launches == graph_launches);
  });
  eager.enqueue(other);
  other.finish();
  stream.finish();
  REQUIRE(first.is_right() && forked.is_right() && eager.is_right());

  // Making and dropping a decoder does not spoil a capture.
  stream.capture_and_launch([&] {
    const size_t frees = counters.frees;
    const Decoder newcomer;
    REQUIRE(counters.frees == frees);
    again.enqueue(stream);
  });
  stream.finish();
  REQUIRE(again.is_right());
}

void check_second_gpu() {
  int current;
  const Decoder decoder(pinned_kernels, 1);
  REQUIRE(counters.started[1] && !counters.started[0]);
  REQUIRE(cudaGetDevice(&current) == cudaSuccess && current == 0);
  const Call misplaced(decoder, 1);
  csgan_batch batch = misplaced.batch();
  REQUIRE(csgan_decode_async(decoder.context, &batch, nullptr, &error) == CSGAN_ERROR_ARGUMENT);
  REQUIRE(std::strstr(error.message, "is on GPU 0, and must be on GPU 1"));
  const std::vector<float> host = noise(batch.readings_length);
  batch.readings = host.data();
  REQUIRE(csgan_decode_async(decoder.context, &batch, nullptr, &error) == CSGAN_ERROR_ARGUMENT);
  REQUIRE(std::strstr(error.message, "host memory"));

  cudaSetDevice(1);
  const Call call(decoder, 2);
  const Stream stream;
  cudaSetDevice(0);
  call.enqueue(stream);
  REQUIRE(cudaGetDevice(&current) == cudaSuccess && current == 0);
  stream.finish();
  REQUIRE(call.is_right());

  csgan_model* model;
  const csgan_model_options options = {CSGAN_DEVICE_CUDA, 2, CSGAN_FLOAT32, nullptr};
  REQUIRE(csgan_model_load(decoder_path, &options, &model, &error) == CSGAN_ERROR_DEVICE);
  REQUIRE(std::strstr(error.message, "there is no GPU 2"));
}

// For a decoder of a few thousand instructions.
void check_long_decode() {
  const Decoder decoder;
  REQUIRE(counters.graph_nodes < 2000);
  const Call call(decoder, 1);
  csgan_batch batch = call.batch();
  const auto work_of = [&](int (*interrupted)(void*), csgan_result expected) {
    const size_t before = counters.thread_switches;
    batch.interrupted = interrupted;
    REQUIRE(csgan_decode(decoder.context, &batch, &error) == expected);
    return counters.thread_switches - before;
  };
  const size_t cut_short = work_of([](void*) { return 1; }, CSGAN_ERROR_INTERRUPTED);
  const size_t whole = work_of([](void*) { return 0; }, CSGAN_SUCCESS);
  REQUIRE(3 * cut_short < whole && call.is_right());
}

// For a decoder whose long loop settles early. Only a call without a history may leave it.
void check_settling() {
  const Decoder decoder;
  const Call call(decoder, 3);
  csgan_batch batch = call.batch();
  SUCCEEDS(csgan_decode(decoder.context, &batch, &error));
  const float first_pixel = batch.images[0];
  batch.history = nullptr;
  SUCCEEDS(csgan_decode(decoder.context, &batch, &error));
  REQUIRE(batch.images[0] == 2 * 4 && first_pixel == 2 * 9);
}

// With frames waiting, a stream moves some in and some out while it decodes others.
void check_pipeline() {
  constexpr size_t kFrames = 12;
  const Decoder decoder;
  const Call call(decoder, kFrames);
  const csgan_batch batch = call.batch();
  SUCCEEDS(csgan_decode(decoder.context, &batch, &error));
  csgan_stream* stream;
  SUCCEEDS(csgan_stream_create(decoder.model, nullptr, &stream, &error));
  const size_t allocations = counters.allocations;
  SUCCEEDS(csgan_stream_push(stream, batch.readings, CSGAN_TYPE_FLOAT, batch.readings_length,
                             CSGAN_FOREVER, nullptr, &error));
  std::vector<float> image(decoder.info.pixels);
  for (size_t index = 0; index < kFrames; ++index) {
    csgan_frame frame;
    SUCCEEDS(csgan_stream_pop(stream, image.data(), image.size(), &frame, CSGAN_FOREVER, &error));
    REQUIRE(std::equal(image.begin(), image.end(), batch.images + index * image.size()));
  }
  csgan_stream_destroy(stream);
  REQUIRE(counters.allocations == allocations);
  REQUIRE(counters.copies_overlapped[cudaMemcpyHostToDevice] > 0);
  REQUIRE(counters.copies_overlapped[cudaMemcpyDeviceToHost] > 0);
}

void check_tuning() {
  const Decoder tuned("");
  const std::string kernels = csgan_context_kernels(tuned.context);
  const size_t tuning = counters.kernels_run;
  csgan_context* second;
  SUCCEEDS(csgan_context_create(tuned.model, nullptr, &second, &error));
  REQUIRE(csgan_context_kernels(second) == kernels && counters.kernels_run < tuning * 5 / 4);
  csgan_context_destroy(second);

  const Decoder pinned(kernels.c_str());
  REQUIRE(csgan_context_kernels(pinned.context) == kernels);
  const Call call(tuned, 5);
  const csgan_batch batch = call.batch();
  SUCCEEDS(csgan_decode(pinned.context, &batch, &error));
  REQUIRE(call.is_right());
}

void check_step(size_t frames, size_t m, size_t n, size_t launches) {
  const Array a(noise(m * n)), x(noise(frames * n)), y(noise(frames * m));
  const Array out(frames * n), misfit(frames * m);
  const Stream stream;
  const float step = 1.0f / float(m + n);
  const csgan_gradient_step_args args = {
      CSGAN_DEVICE_CUDA, 0,          stream.handle, frames, m, n, step, a.data, x.data, y.data,
      out.data,          misfit.data};
  const size_t before = counters.kernels_run;
  stream.capture_and_launch([&] { SUCCEEDS(csgan_gradient_step(&args, &error)); });
  stream.finish();
  REQUIRE(counters.kernels_run - before == launches);
  for (size_t frame = 0; frame < frames; ++frame) {
    std::vector<double> expected(x.data + frame * n, x.data + (frame + 1) * n);
    for (size_t i = 0; i < m; ++i) {
      double difference = y.data[frame * m + i];
      for (size_t j = 0; j < n; ++j)
        difference -= double(a.data[i * n + j]) * x.data[frame * n + j];
      REQUIRE(std::fabs(misfit.data[frame * m + i] - difference) < 1e-5 * std::sqrt(n));
      for (size_t j = 0; j < n; ++j) expected[j] += step * difference * a.data[i * n + j];
    }
    for (size_t j = 0; j < n; ++j) REQUIRE(std::fabs(out.data[frame * n + j] - expected[j]) < 1e-5);
  }
}

void check_gradient_step() {
  check_step(1, 1, 1, 1);
  check_step(2, 39, 1089, 1);
  check_step(19, 35, 1089, 1);
  check_step(1, 243, 1089, 2);
  check_step(9, 243, 1089, 2);
}

void describe() {
  char text[1024];
  SUCCEEDS(csgan_describe(CSGAN_DEVICE_CUDA, text, sizeof text, &error));
  std::fputs(text, stdout);
}

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(argc == 2 || argc == 4);
  if (argc == 4) decoder_path = argv[2], pinned_kernels = argv[3];
  const std::map<std::string, void (*)()> checks = {{"streams", check_streams},
                                                    {"capture", check_capture},
                                                    {"second-gpu", check_second_gpu},
                                                    {"long-decode", check_long_decode},
                                                    {"tuning", check_tuning},
                                                    {"gradient-step", check_gradient_step},
                                                    {"settling", check_settling},
                                                    {"pipeline", check_pipeline},
                                                    {"describe", describe}};
  checks.at(argv[1])();
}
