// The CPU's models and contexts: a plan, and workers that share out a batch.
#include "core/backend.h"

#include <algorithm>

#include "core/error.h"
#include "core/self_test.h"
#include "cpu/denormals.h"
#include "cpu/matrix_layers.h"
#include "cpu/thread_pool.h"
#include "cpu/worker.h"

namespace csgan::cpu {
namespace {

// A batch as groups of nearly equal size.
class Groups final : public Tasks {
 public:
  Groups(std::vector<Worker>& workers, const Schedule& schedule, const Job& job, size_t threads,
         const Team* team)
      : count(std::min(job.frames, round_up(divide_up(job.frames, schedule.frames), threads))),
        interruption(job),
        workers_(workers),
        schedule_(schedule),
        job_(job),
        team_(team) {}

  void run(size_t thread, size_t group) override {
    if (interruption.raised()) return;
    const size_t size = job_.frames / count, larger = job_.frames % count;
    workers_[thread].run(schedule_, job_, group * size + std::min(group, larger),
                         size + (group < larger), interruption, team_);
  }
  void idle() override { interruption.poll(); }

  const size_t count;
  Interruption interruption;

 private:
  std::vector<Worker>& workers_;
  const Schedule& schedule_;
  const Job& job_;
  const Team* const team_;
};

// The CPU has no copies to overlap, so a job runs when it is to be finished.
class SerialPipeline final : public Pipeline {
 public:
  SerialPipeline(Context& context, size_t state_size)
      : context_(context),
        states_{AlignedArray<float>(state_size), AlignedArray<float>(state_size)} {}

  size_t depth() const override { return 1; }
  float* state(size_t which) const override { return states_[which].data(); }
  void start(const Job&) override {}
  void finish(const Job& job) override { context_.decode(job); }

 private:
  Context& context_;
  const AlignedArray<float> states_[2];
};

class CpuContext final : public Context {
 public:
  CpuContext(const Plan& plan, const std::string& name, size_t threads)
      : plan_(plan), name_(name), pool_(threads), team_{pool_, {}} {
    workers_.reserve(threads);
    while (workers_.size() < threads) {
      team_.scratches.push_back(workers_.emplace_back(plan, workers_.empty()).scratch());
    }
    for (const Schedule* schedule : {&plan.grouped(), &plan.single()}) {
      replay_test_frame(plan.program, 1, [&](const Job& job) { run(*schedule, job); });
    }
  }

  bool decode(const Job& job) override { return run(plan_.schedule_for(job.frames), job); }
  std::unique_ptr<Pipeline> create_pipeline(size_t) override {
    return std::make_unique<SerialPipeline>(*this, plan_.state_size);
  }
  const std::string& kernels() const override { return name_; }

 private:
  bool run(const Schedule& schedule, const Job& job) {
    // Waking a thread takes about this many cycles. Sharing each layer costs more than sharing out
    // frames does, so it is for large frames that would leave at least half of the threads idle.
    constexpr double kCyclesToWake = 2.5e5, kLeastGain = 1.3;
    const bool large = plan_.shuffled || plan_.sharing_gain() >= kLeastGain * job.frames;
    const bool together = large && 2 * job.frames <= workers_.size();
    const double worthwhile = plan_.frame_cycles() * job.frames / kCyclesToWake;
    const size_t threads =
        together ? 1 : size_t(std::clamp<double>(worthwhile, 1, workers_.size()));
    Groups groups(workers_, schedule, job, threads, together ? &team_ : nullptr);
    if (threads > 1 && groups.count > 1) {
      pool_.run(groups, groups.count);
    } else {
      for (size_t group = 0; group < groups.count; ++group) groups.run(0, group);
    }
    return !groups.interruption.raised();
  }

  const Plan& plan_;
  const std::string name_;
  std::vector<Worker> workers_;
  ThreadPool pool_;
  Team team_;
};

class CpuModel final : public Model {
 public:
  CpuModel(const KernelsOption& option, const Program& program)
      : name_(option.name()), plan_(option.kernels, program, option.shuffle) {}

  std::unique_ptr<Context> create_context(const csgan_context_options& options) const override {
    constexpr int32_t kMaxThreads = 1024;
    if (options.threads < 0 || options.threads > kMaxThreads) {
      fail(CSGAN_ERROR_ARGUMENT, "threads must be from 1 to ", kMaxThreads, "; got ",
           options.threads);
    }
    return std::make_unique<CpuContext>(plan_, name_, std::max(options.threads, 1));
  }

 private:
  const std::string name_;
  const Plan plan_;
};

std::unique_ptr<Model> create_model(const Program& program, const csgan_model_options& options) {
  if (options.precision != CSGAN_FLOAT32) {
    fail(CSGAN_ERROR_ARGUMENT, "half precision needs the CUDA device; the CPU runs in float32");
  }
  const FlushDenormals flush;
  return std::make_unique<CpuModel>(KernelsOption::parse(options.kernels), program);
}

void gradient_step(const csgan_gradient_step_args& args) {
  static const Kernels& kernels = choose_kernels("");
  const FlushDenormals flush;
  const size_t m = args.readings, n = args.pixels;
  for (size_t first = 0; first < args.frames; first += kMaxGroup) {
    run_data_step(kernels, {std::min(kMaxGroup, args.frames - first), m, n, args.matrix,
                            args.matrix, args.step, m, n, args.x + first * n, args.y + first * m,
                            args.misfit + first * m, args.out + first * n, args.frames == 1});
  }
}

std::string describe() {
  std::string text = "instruction sets:";
  for (const Kernels* kernels : available_kernels()) text += join(" ", kernels->name);
  return text + "\n";
}

}  // namespace
}  // namespace csgan::cpu

const csgan::Backend& csgan::cpu_backend() {
  static constexpr Backend backend = {cpu::create_model, cpu::gradient_step, cpu::describe};
  return backend;
}
