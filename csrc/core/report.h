// How a failure reaches a caller of the C interface: as a result and a message.
#pragma once

#include <cstdarg>
#include <cstdio>
#include <new>

#include "core/error.h"
#include "core/readings.h"

namespace csgan {

// Formats in place, so that refusing a decode allocates nothing.
__attribute__((format(printf, 3, 4))) inline csgan_result report(csgan_error* error,
                                                                 csgan_result result,
                                                                 const char* format, ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
  }
  return result;
}

inline csgan_result report_null(csgan_error* error, const char* names) {
  return report(error, CSGAN_ERROR_ARGUMENT, "%s must not be NULL", names);
}

// `unit` is a power of two.
inline csgan_result check_alignment(const void* array, size_t unit, const char* name,
                                    csgan_error* error) {
  if ((reinterpret_cast<uintptr_t>(array) & (unit - 1)) == 0) return CSGAN_SUCCESS;
  return report(error, CSGAN_ERROR_ARGUMENT, "%s must be aligned to %zu bytes", name, unit);
}

inline csgan_result check_readings(const Readings& readings, size_t length, csgan_error* error) {
  const size_t unit = size_of_type(readings.type);
  if (unit == 0) {
    return report(error, CSGAN_ERROR_ARGUMENT, "readings_type must be a csgan_type; got %d",
                  int(readings.type));
  }
  if (length > PTRDIFF_MAX / sizeof(double)) {
    return report(error, CSGAN_ERROR_ARGUMENT, "readings_length is negative or too large: %zu",
                  length);
  }
  if (length > 0 && !readings.data) return report_null(error, "readings");
  return check_alignment(readings.data, unit, "readings", error);
}

template <class Body>
csgan_result guarded(csgan_error* error, Body body) {
  try {
    body();
    return CSGAN_SUCCESS;
  } catch (const Error& exception) {
    return report(error, exception.result(), "%s", exception.what());
  } catch (const std::bad_alloc&) {
    return report(error, CSGAN_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& exception) {
    return report(error, CSGAN_ERROR_INTERNAL, "%s", exception.what());
  }
}

}  // namespace csgan
