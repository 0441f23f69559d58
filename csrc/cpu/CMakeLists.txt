target_sources(csgan PRIVATE
  backend.cpp
  choices.cpp
  direct_layer.cpp
  kernels.cpp
  layer.cpp
  matrix_layers.cpp
  plan.cpp
  row_layer.cpp
  scatter_layer.cpp
  small_layers.cpp
  sparse_layer.cpp
  thread_pool.cpp
  winograd_axis.cpp
  winograd_layer.cpp
  winograd_weights.cpp
  worker.cpp)

# The same kernels, once for each instruction set. On Arm the baseline is NEON.
function(add_instruction_set name)
  add_library(csgan_${name} OBJECT simd/instruction_set.cpp)
  target_include_directories(csgan_${name} PRIVATE .. ../include)
  target_compile_definitions(csgan_${name} PRIVATE CSGAN_ISA=${name})
  if(CSGAN_SANITIZE MATCHES "thread")
    target_compile_definitions(csgan_${name} PRIVATE CSGAN_TSAN)
  endif()
  # Clang takes many minutes to sanitize the unrolled loops.
  if(CSGAN_SANITIZE AND CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    target_compile_definitions(csgan_${name} PRIVATE CSGAN_UNROLL=)
  endif()
  # The loops are unrolled by hand; -O3 would only multiply the code. Never add -ffast-math.
  target_compile_options(csgan_${name} PRIVATE
    $<$<CONFIG:Release>:-O2> -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(csgan PRIVATE csgan_${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  # Sanitized kernels are slow to compile, and pointless if this processor cannot run them.
  if(CSGAN_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    include(CheckCSourceRuns)
    check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx512f\"); }" has_avx512)
  else()
    set(has_avx512 ON)
  endif()
  if(has_avx512)
    add_instruction_set(avx512 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma)
  else()
    set_source_files_properties(kernels.cpp TARGET_DIRECTORY csgan
      PROPERTIES COMPILE_DEFINITIONS CSGAN_NO_AVX512)
  endif()
endif()
