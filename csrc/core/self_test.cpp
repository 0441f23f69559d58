#include "core/self_test.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace csgan {

void replay_test_frame(const Program& program, size_t frames,
                       const std::function<void(const Job&)>& decode, float least_tolerance) {
  const size_t pixels = program.pixel_count();
  const float* frame = program.floats(program.test_readings);
  std::vector<float> readings, images(frames * pixels, NAN);
  for (size_t copy = 0; copy < frames; ++copy) {
    readings.insert(readings.end(), frame, frame + program.reading_count());
  }
  Job job;
  job.frames = frames;
  job.readings = {readings.data(), CSGAN_TYPE_FLOAT};
  job.images = images.data();
  job.loop_limit = kTestLoopLimit;
  decode(job);

  const float* expected = program.floats(program.test_image);
  const double tolerance = std::max(program.test_tolerance, least_tolerance);
  for (size_t copy = 0; copy < frames; ++copy) {
    double error = 0, norm = 0;
    for (size_t pixel = 0; pixel < pixels; ++pixel) {
      const double wanted = expected[pixel], difference = images[copy * pixels + pixel] - wanted;
      error += difference * difference;
      norm += wanted * wanted;
    }
    if (!(error <= tolerance * tolerance * norm)) {
      fail(CSGAN_ERROR_SELF_TEST, "the decoder's test frame came out wrong on this device: its ",
           "relative error is ", std::sqrt(error / norm), " and at most ", tolerance,
           " is allowed");
    }
  }
}

}  // namespace csgan
