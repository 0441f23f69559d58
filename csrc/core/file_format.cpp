#include "core/file_format.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "core/checksum.h"
#include "core/demands.h"
#include "core/error.h"
#include "core/size_limits.h"
#include "core/validate.h"

namespace csgan {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are read in place");
static_assert(sizeof(Instruction) == 136, "an instruction is laid out as in the file");

constexpr char kMagic[8] = {'\x89', 'C', 'S', 'G', 'A', 'N', '\r', '\n'};
constexpr uint32_t kVersion = 1;

// Hands out consecutive parts of the file, and never one that passes its end.
class Cursor {
 public:
  Cursor(const uint8_t* data, size_t size) : data_(data), size_(size) {}

  const uint8_t* take(size_t bytes, const char* what) {
    if (bytes > size_ - offset_) {
      fail(CSGAN_ERROR_FORMAT, "invalid decoder: the file ends inside its ", what);
    }
    offset_ += bytes;
    return data_ + offset_ - bytes;
  }
  template <class Record>
  std::vector<Record> records(int32_t count, const char* what) {
    if (count < 1 || count > kMaxRecords) {
      fail(CSGAN_ERROR_FORMAT, "invalid decoder: it has ", count, " ", what, "; the limit is ",
           kMaxRecords);
    }
    const uint8_t* bytes = take(count * sizeof(Record), what);
    std::vector<Record> result(count);
    std::memcpy(result.data(), bytes, count * sizeof(Record));
    return result;
  }
  void align() { take(round_up(offset_, kCacheLine) - offset_, "padding"); }
  bool at_end() const { return offset_ == size_; }

 private:
  const uint8_t* data_;
  size_t size_;
  size_t offset_ = 0;
};

// Looks only at the first bytes, so that a large file of another kind is refused unread.
Header read_header(const void* start, uint64_t file_size) {
  Header header = {};
  if (file_size == 0) fail(CSGAN_ERROR_FORMAT, "not a decoder file: it is empty");
  std::memcpy(&header, start, std::min<uint64_t>(file_size, sizeof header));
  if (std::memcmp(header.magic, kMagic, std::min<uint64_t>(file_size, sizeof kMagic)) != 0) {
    fail(CSGAN_ERROR_FORMAT, "not a decoder file: it does not start with the .csgan signature");
  }
  if (file_size < sizeof header + kChecksumBytes) {
    fail(CSGAN_ERROR_FORMAT, "the decoder file is cut short: it has only ", file_size, " bytes");
  }
  if (header.version != kVersion) {
    fail(CSGAN_ERROR_FORMAT, "the decoder file has format version ", header.version,
         " and this library reads version ", kVersion,
         "; it is damaged, or it was saved by a newer pycsgan");
  }
  const uint64_t stated = header.file_size;
  if (stated != file_size) {
    fail(CSGAN_ERROR_FORMAT, "the decoder file is ", stated > file_size ? "cut short or " : "",
         "damaged: it has ", file_size, " bytes and should have ", stated);
  }
  if (file_size > kMaxFileBytes) {
    fail(CSGAN_ERROR_FORMAT, "the decoder file has ", file_size, " bytes; the limit is ",
         kMaxFileBytes);
  }
  return header;
}

Program parse(AlignedArray<uint8_t> file) {
  const Header header = read_header(file.data(), file.size());
  const size_t body = file.size() - kChecksumBytes;
  uint32_t checksum;
  std::memcpy(&checksum, file.data() + body, kChecksumBytes);
  if (checksum != crc32(file.data(), body)) {
    fail(CSGAN_ERROR_FORMAT, "the decoder file is damaged: its checksum does not match");
  }
  if (header.rank < 1 || header.rank > kMaxRank) {
    fail(CSGAN_ERROR_FORMAT, "invalid decoder: its images have ", header.rank, " axes");
  }
  if (header.metadata_bytes < 0 || header.metadata_bytes > kMaxMetadataBytes) {
    fail(CSGAN_ERROR_FORMAT, "invalid decoder: it has ", header.metadata_bytes,
         " bytes of metadata; the limit is ", kMaxMetadataBytes);
  }

  Program program;
  Cursor cursor(file.data(), body);
  cursor.take(sizeof header, "header");
  program.buffers = cursor.records<int32_t>(header.buffers, "buffers");
  const auto constants = cursor.records<ConstantRecord>(header.constants, "constants");
  program.instructions = cursor.records<Instruction>(header.instructions, "instructions");
  cursor.take(header.metadata_bytes, "metadata");
  for (const ConstantRecord& record : constants) {
    if (record.size < 1 || (record.type != 0 && record.type != 1)) {
      fail(CSGAN_ERROR_FORMAT, "invalid decoder: constant ", program.constants.size(), " has type ",
           record.type, " and size ", record.size);
    }
    cursor.align();
    const size_t size = record.size;
    program.constants.push_back({cursor.take(4 * size, "constants"), size, record.type == 1});
  }
  if (!cursor.at_end()) fail(CSGAN_ERROR_FORMAT, "invalid decoder: bytes follow its constants");

  program.file = std::move(file);
  program.shape.assign(header.shape, header.shape + header.rank);
  program.readings = header.readings;
  program.image = header.image;
  program.residual = header.residual;
  program.matrix = header.matrix;
  program.test_readings = header.test_readings;
  program.test_image = header.test_image;
  program.test_tolerance = header.test_tolerance;
  program.snapshots = validate(program);
  check_demands(program);
  return program;
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

}  // namespace

Program load_program(const char* path) {
  const auto cannot_read = [&](const std::string& cause) {
    fail(CSGAN_ERROR_IO, "cannot read ", path, ": ", cause);
  };
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) cannot_read(error.message());
  const std::unique_ptr<std::FILE, CloseFile> stream(std::fopen(path, "rb"));
  if (!stream) cannot_read(std::generic_category().message(errno));
  const auto read_start = [&](void* destination, size_t bytes) {
    std::rewind(stream.get());
    if (std::fread(destination, 1, bytes, stream.get()) != bytes) cannot_read("the read failed");
  };

  Header start;
  read_start(&start, std::min<uint64_t>(size, sizeof start));
  read_header(&start, size);
  auto file = AlignedArray<uint8_t>::streamed(size);
  read_start(file.data(), size);
  return parse(std::move(file));
}

Program parse_program(const void* data, size_t size) {
  read_header(data, size);
  auto file = AlignedArray<uint8_t>::streamed(size);
  std::memcpy(file.data(), data, size);
  return parse(std::move(file));
}

}  // namespace csgan
