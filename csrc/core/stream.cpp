#include "core/stream.h"

#include <cmath>

#include "core/report.h"
#include "core/threads.h"

namespace csgan {
namespace {

using Seconds = std::chrono::duration<double>;

csgan_stream_options with_defaults(csgan_stream_options options, const csgan_model_info& info) {
  constexpr size_t kUsualCapacity = 256, kUsualBytes = 16 << 20, kLeastUsualCapacity = 4;
  constexpr size_t kMaxCapacity = 1 << 20, kMaxBytes = size_t(4) << 30;
  const size_t frame_bytes = sizeof(double) * info.readings + sizeof(float) * info.pixels;
  const int32_t most = int32_t(std::min(kMaxCapacity, kMaxBytes / frame_bytes));
  const auto require = [](bool condition, const auto&... cause) {
    if (!condition) fail(CSGAN_ERROR_ARGUMENT, cause...);
  };
  if (options.batch == 0) options.batch = 1;
  if (options.capacity == 0) {
    const size_t usual = std::clamp(kUsualBytes / frame_bytes, kLeastUsualCapacity, kUsualCapacity);
    options.capacity = std::min(std::max(int32_t(usual), options.batch), most);
  }
  require(options.capacity >= 1 && options.capacity <= most, "capacity must be from 1 to ", most,
          " frames for this decoder; got ", options.capacity);
  require(options.batch >= 1 && options.batch <= options.capacity,
          "batch must be from 1 to the capacity, ", options.capacity, "; got ", options.batch);
  require(options.overrun == CSGAN_OVERRUN_WAIT || options.overrun == CSGAN_OVERRUN_DROP,
          "overrun must be a csgan_overrun; got ", options.overrun);
  require(options.deadline >= 0, "deadline must be a time in seconds; got ", options.deadline);
  require(!options.warm_start || info.state > 0,
          "this decoder has no warm start, since its program keeps nothing for the next frame");
  require(!options.warm_start || options.batch == 1,
          "a warm start takes frames one at a time, so batch must be 1; got ", options.batch);
  if (options.deadline == 0) options.deadline = INFINITY;
  return options;
}

// One call's limit on waiting, however often it waits.
class Patience {
 public:
  explicit Patience(double timeout) : timeout_(timeout) {}

  // Whether `ready` came true in time.
  template <class Ready>
  bool wait(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Ready ready) {
    constexpr double kLongest = 1e9;  // beyond this the clock's count could overflow
    if (timeout_ == 0) return ready();
    if (timeout_ > 0 && timeout_ < kLongest) {
      const auto span = std::chrono::duration_cast<Clock::duration>(Seconds(timeout_));
      return signal.wait_until(lock, start_ + span, ready);
    }
    signal.wait(lock, ready);
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  const double timeout_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace

Stream::Flight::Flight(const csgan_model_info& info, size_t frames)
    : labels(frames),
      exact(frames * info.readings),
      rounded(frames * info.readings),
      images(frames * info.pixels),
      residuals(frames),
      statuses(frames) {}

Stream::Stream(std::shared_ptr<const Loaded> loaded, const csgan_stream_options& options)
    : loaded_(std::move(loaded)),
      options_(with_defaults(options, info())),
      context_(loaded_->model->create_context({options_.threads})),
      pipeline_(context_->create_pipeline(options_.batch)),
      flights_(pipeline_->depth(), Flight(info(), options_.batch)),
      partial_(info().readings),
      waiting_(options_.capacity, info().readings),
      decoded_(options_.capacity, info().pixels) {
  thread_ = start_thread([this] {
    csgan_error cause;
    const csgan_result result = guarded(&cause, [this] { serve(); });
    if (result == CSGAN_SUCCESS) return;
    const Lock lock(mutex_);
    failure_ = result;
    cause_ = cause;
    has_room_.notify_all();
    has_frame_.notify_all();
  });
}

Stream::~Stream() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

csgan_result Stream::report_failure(csgan_error* error) const {
  return report(error, failure_, "%s", cause_.message);
}

csgan_result Stream::push(const Readings& readings, size_t length, double timeout, size_t& taken,
                          csgan_error* error) {
  Patience patience(timeout);
  Lock lock(mutex_);
  const auto may_go_on = [&] {
    return drops() || queued() < uint64_t(options_.capacity) || finished_ || failure_;
  };
  for (taken = 0;;) {
    if (failure_) return report_failure(error);
    if (finished_) return report(error, CSGAN_END, "the stream is finished, and takes no readings");
    if (taken == length) return CSGAN_SUCCESS;
    if (!may_go_on()) {
      const Clock::time_point start = Clock::now();
      const bool in_time = patience.wait(has_room_, lock, may_go_on);
      held_back_ += Clock::now() - start;
      if (in_time) continue;
      return report(error, CSGAN_TIMEOUT, "the stream is full, and took %zu of the %zu readings",
                    taken, length);
    }
    const size_t count = std::min(length - taken, partial_.size() - filled_);
    for (size_t index = 0; index < count; ++index) partial_[filled_++] = readings[taken++];
    partial_rounded_ |= readings.type == CSGAN_TYPE_FLOAT;
    if (filled_ == partial_.size()) admit();
  }
}

void Stream::admit() {
  if (waiting_.full()) {
    waiting_.drop();
    ++dropped_;
  }
  Label label{{}, Clock::now(), resets_, partial_rounded_};
  label.frame.sequence = pushed_++;
  waiting_.push(label, partial_.data());
  filled_ = 0;
  partial_rounded_ = false;
  has_work_.notify_one();
}

csgan_result Stream::pop(float* image, csgan_frame& frame, double timeout, csgan_error* error) {
  Patience patience(timeout);
  Lock lock(mutex_);
  const auto has_answer = [&] { return !decoded_.empty() || failure_ || (finished_ && !queued()); };
  if (!patience.wait(has_frame_, lock, has_answer)) {
    return report(error, CSGAN_TIMEOUT, "no frame was ready in time");
  }
  if (decoded_.empty()) {
    return failure_ ? report_failure(error) : report(error, CSGAN_END, "the stream has ended");
  }
  const Label label = decoded_.pop(image);
  frame = label.frame;
  frame.latency = Seconds(Clock::now() - label.arrival).count();
  latencies_.add(frame.latency);
  late_ += frame.latency > options_.deadline;
  ++popped_;
  has_room_.notify_all();
  if (finished_) has_frame_.notify_all();
  return CSGAN_SUCCESS;
}

void Stream::reset() {
  const Lock lock(mutex_);
  ++resets_;
}

csgan_result Stream::finish(csgan_error* error) {
  const Lock lock(mutex_);
  finished_ = true;
  has_room_.notify_all();
  has_frame_.notify_all();
  if (filled_ == 0) return CSGAN_SUCCESS;
  return report(error, CSGAN_ERROR_PARTIAL_FRAME,
                "the readings end inside a frame, with %zu of its %zu", filled_, partial_.size());
}

csgan_stream_stats Stream::stats() const {
  const Lock lock(mutex_);
  return {pushed_,
          popped_,
          dropped_,
          queued(),
          late_,
          filled_,
          uint64_t(options_.capacity),
          Seconds(held_back_).count(),
          latencies_.quantile(0.5),
          latencies_.quantile(0.99),
          latencies_.longest()};
}

// Starts jobs while the pipeline has room and frames wait, and otherwise finishes the oldest.
void Stream::serve() {
  Lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return stopping_ || !waiting_.empty() || landed_ < started_; });
    if (stopping_) return;
    if (!waiting_.empty() && started_ - landed_ < flights_.size()) {
      Flight& flight = flights_[started_ % flights_.size()];
      board(flight);
      ++started_;
      lock.unlock();
      flight.start = Clock::now();
      pipeline_->start(flight.job);
      lock.lock();
    } else {
      Flight& flight = flights_[landed_++ % flights_.size()];
      lock.unlock();
      pipeline_->finish(flight.job);
      flight.end = Clock::now();
      lock.lock();
      land(flight);
      lock.unlock();
      has_frame_.notify_all();
      lock.lock();
    }
  }
}

void Stream::board(Flight& flight) {
  const bool rounded = waiting_.front().rounded;
  Job& job = flight.job = Job();
  while (job.frames < flight.labels.size() && !waiting_.empty() &&
         waiting_.front().rounded == rounded) {
    const size_t offset = job.frames * info().readings;
    flight.labels[job.frames++] =
        rounded ? waiting_.pop(&flight.rounded[offset]) : waiting_.pop(&flight.exact[offset]);
  }
  job.readings = rounded ? Readings{flight.rounded.data(), CSGAN_TYPE_FLOAT}
                         : Readings{flight.exact.data(), CSGAN_TYPE_DOUBLE};
  job.images = flight.images.data();
  job.residuals = flight.residuals.data();
  job.statuses = flight.statuses.data();
  job.interrupted = [](void* self) { return int(static_cast<Stream*>(self)->stopping_.load()); };
  job.user = this;
  if (!options_.warm_start) return;
  const uint64_t resets = flight.labels[0].resets;
  if (started_ > 0 && resets == resets_seen_) job.previous_state = pipeline_->state(started_ % 2);
  job.next_state = pipeline_->state((started_ + 1) % 2);
  resets_seen_ = resets;
}

void Stream::land(Flight& flight) {
  for (size_t index = 0; index < flight.job.frames; ++index) {
    csgan_frame& frame = flight.labels[index].frame;
    frame.decode_time = Seconds(flight.end - flight.start).count();
    frame.residual = flight.residuals[index];
    frame.status = flight.statuses[index];
    frame.warm = flight.job.previous_state && last_was_ok_;
    last_was_ok_ = frame.status == CSGAN_FRAME_OK;
    if (decoded_.full()) {
      decoded_.drop();
      ++dropped_;
    }
    decoded_.push(flight.labels[index], &flight.images[index * info().pixels]);
  }
}

}  // namespace csgan
