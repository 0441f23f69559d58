// Cuts readings into frames, decodes them on a thread of its own, and hands them out in order.
//
//   push -> partial_ -> waiting_ -> flights_ (in the pipeline) -> decoded_ -> pop
//
// csgan.h gives the contract. Only the constructor allocates or throws.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/frame_queue.h"
#include "core/histogram.h"
#include "core/loaded.h"

namespace csgan {

class Stream {
 public:
  Stream(std::shared_ptr<const Loaded> loaded, const csgan_stream_options& options);
  ~Stream();

  const csgan_model_info& info() const { return loaded_->info; }
  bool drops() const { return options_.overrun == CSGAN_OVERRUN_DROP; }

  csgan_result push(const Readings& readings, size_t length, double timeout, size_t& taken,
                    csgan_error* error);
  csgan_result pop(float* image, csgan_frame& frame, double timeout, csgan_error* error);
  void reset();
  csgan_result finish(csgan_error* error);
  csgan_stream_stats stats() const;

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Label {
    csgan_frame frame;
    Clock::time_point arrival;
    uint64_t resets;  // before it arrived; unlike a mark, a count survives dropped frames
    bool rounded;     // some of its readings came as floats
  };

  // The frames of one job, while the pipeline has them.
  struct Flight {
    Flight(const csgan_model_info& info, size_t frames);

    std::vector<Label> labels;
    std::vector<double> exact;  // the readings are in one of these two
    std::vector<float> rounded;
    std::vector<float> images, residuals;
    std::vector<int32_t> statuses;
    Job job;
    Clock::time_point start, end;
  };

  uint64_t queued() const { return pushed_ - popped_ - dropped_; }
  csgan_result report_failure(csgan_error* error) const;
  void admit();
  void serve();
  void board(Flight& flight);
  void land(Flight& flight);

  const std::shared_ptr<const Loaded> loaded_;
  const csgan_stream_options options_;  // with the defaults filled in

  // The decoding thread's own.
  const std::unique_ptr<Context> context_;
  const std::unique_ptr<Pipeline> pipeline_;
  std::vector<Flight> flights_;
  uint64_t started_ = 0, landed_ = 0, resets_seen_ = 0;
  bool last_was_ok_ = false;

  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable has_room_, has_work_, has_frame_;
  std::vector<double> partial_;
  size_t filled_ = 0;
  bool partial_rounded_ = false;
  FrameQueue<Label, double> waiting_;
  FrameQueue<Label, float> decoded_;
  uint64_t pushed_ = 0, popped_ = 0, dropped_ = 0, late_ = 0, resets_ = 0;
  Clock::duration held_back_{};
  Histogram latencies_;
  bool finished_ = false;
  std::atomic<bool> stopping_{false};  // also read by a running decode
  csgan_result failure_ = CSGAN_SUCCESS;
  csgan_error cause_;

  std::thread thread_;
};

}  // namespace csgan
