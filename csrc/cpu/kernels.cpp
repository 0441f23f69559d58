// Finds which instruction sets this processor runs.
#include "cpu/kernels.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "core/error.h"

namespace csgan::cpu {

// clang-format off
namespace baseline { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
// clang-format on

std::vector<const Kernels*> available_kernels() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
#if !defined(CSGAN_NO_AVX512)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      found.push_back(&avx512::kKernels);
    }
#endif
    found.push_back(&avx2::kKernels);
  }
#endif
  found.push_back(&baseline::kKernels);
  return found;
}

const Kernels& choose_kernels(const std::string& name) {
  const char* forced = std::getenv("CSGAN_CPU_KERNELS");
  const std::string wanted = name.empty() && forced ? forced : name;
  std::string names;
  for (const Kernels* kernels : available_kernels()) {
    if (wanted.empty() || wanted == kernels->name) return *kernels;
    names += join(names.empty() ? "" : ", ", kernels->name);
  }
  fail(CSGAN_ERROR_ARGUMENT, name.empty() ? "CSGAN_CPU_KERNELS" : "kernels", " is '", wanted,
       "', but this processor runs: ", names);
}

// Any ending but a positive number stays in the name, and is refused with it.
KernelsOption KernelsOption::parse(std::string text) {
  const size_t slash = std::min(text.find('/'), text.size());
  size_t shuffle = 0;
  const char* const end = text.data() + text.size();
  if (slash < text.size() && std::from_chars(&text[slash + 1], end, shuffle).ptr == end && shuffle)
    text.resize(slash);
  return {choose_kernels(text), shuffle};
}

std::string KernelsOption::name() const {
  return shuffle ? join(kernels.name, "/", shuffle) : kernels.name;
}

}  // namespace csgan::cpu
