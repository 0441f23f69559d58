// The exception that the engine throws. report.h turns it into a result and a message.
#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

#include "csgan.h"

namespace csgan {

class Error : public std::runtime_error {
 public:
  Error(csgan_result result, const std::string& message)
      : std::runtime_error(message), result_(result) {}
  csgan_result result() const { return result_; }

 private:
  csgan_result result_;
};

// Joins text and numbers.
template <class... Parts>
std::string join(const Parts&... parts) {
  const auto text = [](const auto& part) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(part)>>) {
      return std::to_string(part);
    } else {
      return std::string(part);
    }
  };
  return (text(parts) + ...);
}

template <class... Parts>
[[noreturn]] void fail(csgan_result result, const Parts&... parts) {
  throw Error(result, join(parts...));
}

}  // namespace csgan
