# A project of its own, so that the engine is built as it ships, with only the flags added.
cmake_minimum_required(VERSION 3.25)
project(csgan_fuzz LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_BUILD_TYPE None)
set(CSGAN_CUDA OFF CACHE STRING "")
set(CSGAN_SANITIZE address,undefined CACHE STRING "")
add_compile_options(-O1 -g1 -fsanitize=fuzzer-no-link)
add_subdirectory(../.. engine)
# Tracing every comparison would take most of the kernels' time, and guides nothing there.
foreach(name baseline avx2 avx512)
  if(TARGET csgan_${name})
    target_compile_options(csgan_${name} PRIVATE -fno-sanitize-coverage=trace-cmp)
  endif()
endforeach()

add_executable(csgan_fuzz harness.cpp mutator.cpp ../../csrc/core/checksum.cpp)
target_include_directories(csgan_fuzz PRIVATE ../../csrc)
target_compile_options(csgan_fuzz PRIVATE -fno-sanitize=fuzzer-no-link -fsanitize=address)
target_link_options(csgan_fuzz PRIVATE -fsanitize=fuzzer,${CSGAN_SANITIZE})
target_link_libraries(csgan_fuzz PRIVATE csgan)
