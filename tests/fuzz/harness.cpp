// Gives libFuzzer's files to the C interface, and decodes with those that it accepts.
//
// Only the stated length and the checksum are repaired. Files get past the test frame honestly:
// most seeds end by blanking their image, and expect a blank (see run.py).
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

#include "core/checksum.h"
#include "core/file_format.h"
#include "csgan.h"

namespace {

struct Tally {
  size_t tried = 0, loaded = 0, started = 0, finished = 0;
} tally;

void report() {
  std::printf("files: %zu tried, %zu loaded, %zu passed their test frame, %zu decoded to the end\n",
              tally.tried, tally.loaded, tally.started, tally.finished);
}

void require(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "finding: %s\n", complaint);
  std::abort();
}

// Returns the checksum, which also serves to vary how the file is run.
uint32_t repair(std::vector<uint8_t>& file) {
  if (file.size() < sizeof(csgan::Header) + csgan::kChecksumBytes) return 0;
  const uint64_t size = file.size(), body = size - csgan::kChecksumBytes;
  std::memcpy(&file[offsetof(csgan::Header, file_size)], &size, sizeof size);
  const uint32_t checksum = csgan::crc32(file.data(), body);
  std::memcpy(&file[body], &checksum, sizeof checksum);
  return checksum;
}

std::vector<std::string> instruction_sets() {
  char text[256];
  csgan_describe(CSGAN_DEVICE_CPU, text, sizeof text, nullptr);
  std::istringstream words(std::strchr(text, ':') + 1);
  std::vector<std::string> names;
  for (std::string name; words >> name;) names.push_back(name);
  return names;
}

struct Use {
  size_t frames;
  bool history, warm;
};

// The first frame's image and residual, or nothing if the decode is long: a file may ask for any
// number of iterations, and then owes only a prompt answer to an interrupt.
std::vector<float> decode(csgan_context* context, const csgan_model_info& info, const Use& use,
                          double others) {
  const size_t frames = use.frames;
  std::vector<double> readings(frames * info.readings, others);
  for (size_t index = 0; index < info.readings; ++index) readings[index] = std::sin(index + 1.0);
  const std::vector<float> previous(use.warm * frames * info.state, 1);
  std::vector<float> next(previous.size());
  std::vector<float> images(frames * info.pixels), residuals(frames);
  std::vector<float> history(use.history * images.size() * info.snapshots);
  std::vector<int32_t> statuses(frames, -1);
  csgan_batch batch = {};
  batch.readings = readings.data(), batch.readings_length = readings.size();
  batch.readings_type = CSGAN_TYPE_DOUBLE;
  batch.previous_state = previous.data(), batch.next_state = next.data();
  batch.state_length = next.size();
  batch.images = images.data(), batch.images_length = images.size();
  batch.residuals = residuals.data(), batch.residuals_length = frames;
  batch.statuses = statuses.data(), batch.statuses_length = frames;
  batch.history = history.data(), batch.history_length = history.size();
  int polls = 0;
  batch.user = &polls;
  batch.interrupted = [](void* user) { return int(++*static_cast<int*>(user) > 1); };

  csgan_error error;
  const csgan_result result = csgan_decode(context, &batch, &error);
  if (result == CSGAN_ERROR_INTERRUPTED) return {};
  require(result == CSGAN_SUCCESS, error.message);
  for (const int32_t status : statuses) require(status >= 0, "a frame has no status");
  images.resize(info.pixels);
  images.push_back(residuals[0]);
  return images;
}

void exercise(csgan_context* context, const csgan_model_info& info, uint32_t choice) {
  constexpr size_t kBatches[] = {1, 1, 2, 3, 3, 5, 9, 25};
  constexpr size_t kMostExtra = 1 << 16;  // the caller allocates these, and only if it wants them
  const Use use = {kBatches[choice % std::size(kBatches)],
                   choice & 8 && info.snapshots * info.pixels <= kMostExtra,
                   choice & 16 && info.state <= kMostExtra};
  // ASan sees the workspace as one array. A kernel that strays within it shows up as a frame that
  // depends on its neighbours or on an earlier call. Invalid frames never keep a loop running.
  const std::vector<float> first = decode(context, info, use, 1e30);
  if (first.empty()) return;
  const std::vector<float> second = decode(context, info, use, NAN);
  const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  require(std::equal(second.begin(), second.end(), first.begin(), same),
          "a frame's result depends on other frames");
  ++tally.finished;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) { return std::atexit(report); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::vector<std::string> kernels = instruction_sets();
  if (size == 0) return 0;
  std::vector<uint8_t> file(data, data + size);
  const uint32_t checksum = repair(file);
  ++tally.tried;

  // Costs alone would give layers as small as these few of the ways to compute them, and one
  // thread.
  const uint32_t way = checksum & 32 ? 1 + (checksum >> 24) : 0;
  std::string name = kernels[(checksum >> 16) % kernels.size()];
  if (way) name += "/" + std::to_string(way);
  const csgan_context_options threads = {way && checksum & 64 ? 4 : 1};
  csgan_model_options options = {};
  options.kernels = name.c_str();
  csgan_error error;
  csgan_model* model;
  csgan_result result = csgan_model_from_memory(file.data(), size, &options, &model, &error);
  require(result == CSGAN_SUCCESS || result == CSGAN_ERROR_FORMAT, error.message);
  if (result != CSGAN_SUCCESS) return 0;
  ++tally.loaded;

  csgan_context* context;
  result = csgan_context_create(model, &threads, &context, &error);
  require(result == CSGAN_SUCCESS || result == CSGAN_ERROR_SELF_TEST, error.message);
  if (result == CSGAN_SUCCESS) {
    ++tally.started;
    exercise(context, *csgan_model_get_info(model), checksum);
  }
  csgan_context_destroy(context);
  csgan_model_destroy(model);
  return 0;
}
