#include "cuda/tuning.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "cuda/one_launch_path.h"
#include "cuda/path_maker.h"

namespace csgan::cuda {
namespace {

// Enough passes for a loop's body to outweigh what comes before and after it.
constexpr int32_t kTuningLoopLimit = 4;
// A time is the least of up to kTrials, but a slow candidate gets only two: the first run of a
// kernel includes loading it.
constexpr int kTrials = 5;
constexpr float kEnoughMilliseconds = 2;
// A short kernel is timed several times over in one graph, or the launch would hide it.
constexpr int kShortKernelRepeats = 8;
constexpr double kShortKernelWork = 2e8;

// The letters to choose among, each set a fallback for the one before.
using LetterFilter = bool (*)(char);
constexpr LetterFilter kLetterFilters[] = {[](char) { return true; },
                                           [](char letter) { return !is_half(letter); },
                                           [](char letter) { return !uses_tensor_cores(letter); },
                                           [](char letter) { return letter == kDirectLetter; }};

class Tuner {
 public:
  explicit Tuner(const DeviceProgram& program) : program_(program) {
    const size_t frames = program.capacities.back();
    const float* test_frame = program.program.floats(program.program.test_readings);
    std::vector<float> readings;
    for (size_t frame = 0; frame < frames; ++frame) {
      readings.insert(readings.end(), test_frame, test_frame + program.layout.reading_count);
    }
    readings_ = upload(readings.data(), sizeof(float) * readings.size(), stream_.get());
    images_ = allocate_device(sizeof(float) * frames * program.layout.pixel_count);
  }

  Plan choose_plan(uint32_t capacity) {
    Batch batch{};
    batch.readings = {readings_.get(), CSGAN_TYPE_FLOAT};
    batch.images = static_cast<float*>(images_.get());
    batch.frames = capacity;
    batch.loop_limit = kTuningLoopLimit;
    Plan best;
    float least = INFINITY;
    const auto consider = [&](const Plan& plan) {
      return attempt(plan, [&] {
        const std::unique_ptr<Path> path = maker_.make(plan, capacity, kTuningLoopLimit);
        const float taken = time([&] { path->run(batch, {stream_.get()}); });
        if (taken >= least) return;
        maker_.test(plan, capacity, staging_);
        best = plan;
        least = taken;
      });
    };
    std::string letters;
    for (const LetterFilter allows : kLetterFilters) {
      if (!letters.empty() && std::all_of(letters.begin(), letters.end(), allows)) continue;
      letters = choose_letters(batch, allows);
      if (!consider({0, false, letters})) continue;
      if (program_.device.has_overlap) consider({0, true, letters});
      break;
    }
    for (const int size : kClusterSizes) {
      // Clusters cost time unless they put idle multiprocessors to work.
      const bool may_help = size == 1 || int(capacity) * size <= program_.device.multiprocessors;
      if (may_help && OneLaunchPath::fits(program_, size)) consider({size, false, ""});
    }
    if (least == INFINITY) throw failures_.back().second;
    return best;
  }

  void report_failures() const {
    for (const auto& [kernels, error] : failures_) {
      std::fprintf(stderr, "pycsgan: passed over the CUDA kernels \"%s\": %s\n", kernels.c_str(),
                   error.what());
    }
  }

 private:
  // Whether `work`, which tries `plan`, succeeded.
  bool attempt(const Plan& plan, const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      if (error.result() == CSGAN_ERROR_MEMORY) throw;
      const std::string kernels = format_plans({plan});
      // A refused launch is forgotten. After a kernel has faulted, every call fails.
      if (cudaStreamSynchronize(stream_.get()) != cudaSuccess) {
        fail(CSGAN_ERROR_DEVICE, error.what(), ", while trying the CUDA kernels \"", kernels,
             "\". This process cannot use the GPU again; in a new one, pin other kernels");
      }
      const auto is_same = [&](const auto& failure) { return failure.first == kernels; };
      if (std::none_of(failures_.begin(), failures_.end(), is_same)) {
        failures_.emplace_back(kernels, error);
      }
      return false;
    }
  }

  float time(const std::function<void()>& run) {
    float least = INFINITY, total = 0;
    for (int trial = 0; trial < kTrials && (trial < 2 || total < kEnoughMilliseconds); ++trial) {
      CSGAN_CUDA_CHECK(cudaEventRecord(start_.get(), stream_.get()));
      run();
      CSGAN_CUDA_CHECK(cudaEventRecord(end_.get(), stream_.get()));
      CSGAN_CUDA_CHECK(cudaEventSynchronize(end_.get()));
      float milliseconds;
      CSGAN_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()));
      least = std::min(least, milliseconds);
      total += milliseconds;
    }
    return least;
  }

  // Shapes are taken last to first, so a data step's first product is timed together with the
  // best kernel for its second, which the fused kernel replaces too.
  std::string choose_letters(const Batch& batch, LetterFilter allows) {
    std::string letters(program_.shapes.size(), kDirectLetter);
    LayerLauncher launcher(program_, batch.frames, letters);
    LayerLaunch launch = launcher.prepare(maker_.workspace(), stream_.get(), false);
    launcher.launch_begin(launch, batch);
    for (size_t shape = letters.size(); shape-- > 0;) {
      const size_t first = program_.shapes[shape];
      const size_t end = first + (program_.infos[first].fusable() ? 2 : 1);
      const Step& step = program_.steps[first];
      const double work =
          double(batch.frames) * step.size * program_.phases[step.product.first_phase].depth;
      const auto launch_steps = [&] {
        for (int repeat = work < kShortKernelWork ? kShortKernelRepeats : 1; repeat > 0; --repeat) {
          for (size_t index = first; index < end;) index += launcher.launch_step(launch, index);
        }
      };
      float least = INFINITY;
      for (const char letter : promising_letters(program_, shape, batch.frames)) {
        if (!allows(letter)) continue;
        launcher.set_letter(shape, letter);
        const auto time_letter = [&] {
          const Graph graph = capture_graph(launch.stream, launch_steps);
          const float taken =
              time([&] { CSGAN_CUDA_CHECK(cudaGraphLaunch(graph.get(), launch.stream)); });
          if (taken < least) letters[shape] = letter;
          least = std::min(least, taken);
        };
        for (const bool overlap : {true, false}) {
          if (overlap && !program_.device.has_overlap) continue;
          launch.overlap = overlap;
          if (attempt({0, overlap, {letter}}, time_letter)) break;
        }
      }
      launcher.set_letter(shape, letters[shape]);
    }
    return letters;
  }

  const DeviceProgram& program_;
  const Stream stream_ = make_stream();
  const Event start_ = make_event(cudaEventDefault);
  const Event end_ = make_event(cudaEventDefault);
  PathMaker maker_{program_, stream_.get(), false};
  Staging staging_{program_};
  DeviceMemory readings_;
  DeviceMemory images_;
  std::vector<std::pair<std::string, Error>> failures_;  // the first of each candidate
};

}  // namespace

std::vector<Plan> tune(const DeviceProgram& program) {
  Tuner tuner(program);
  std::vector<Plan> plans;
  for (const uint32_t capacity : program.capacities) plans.push_back(tuner.choose_plan(capacity));
  tuner.report_failures();
  return plans;
}

}  // namespace csgan::cuda
