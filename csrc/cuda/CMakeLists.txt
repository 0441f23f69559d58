set(kernels
  kernels/data_step.cu
  kernels/float_product.cu
  kernels/half_product.cu
  kernels/layers.cu
  kernels/one_launch.cu)
add_library(csgan_cuda OBJECT ${kernels}
  backend.cpp
  context.cpp
  device.cpp
  device_program.cpp
  direct_layout.cpp
  layer_launcher.cpp
  layer_path.cpp
  one_launch_path.cpp
  packing.cpp
  plan.cpp
  runtime.cpp
  staging.cpp
  tuning.cpp
  waiter.cpp)
target_include_directories(csgan_cuda PRIVATE .. ../include)
target_link_libraries(csgan PRIVATE csgan_cuda)

if(CSGAN_CUDA STREQUAL "EMULATED")
  add_subdirectory("${PROJECT_SOURCE_DIR}/tests/emulation" "${PROJECT_BINARY_DIR}/tests/emulation")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  target_compile_options(csgan_cuda PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
  target_link_libraries(csgan_cuda PRIVATE csgan_emulation)
  set(architectures "emulation on the CPU")
else()
  # Before 12.3, a graph cannot hold kernels that overlap.
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.3)
    message(FATAL_ERROR "The CUDA back end needs nvcc 12.3 or later, and ${CMAKE_CUDA_COMPILER} is "
                        "${CMAKE_CUDA_COMPILER_VERSION}. Set CSGAN_CUDA=OFF to build without it.")
  endif()
  set_target_properties(csgan_cuda PROPERTIES
    CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(csgan_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_options(csgan_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;$<$<BOOL:${CSGAN_WERROR}>:--Werror=all-warnings>>")
  # The runtime is ours alone, so that it cannot clash with another library's, torch's included.
  set_target_properties(csgan PROPERTIES CUDA_RUNTIME_LIBRARY Static)
  target_link_options(csgan PRIVATE LINKER:--exclude-libs,ALL)
  string(REGEX REPLACE "([0-9]+[af]?)-real" "sm_\\1" architectures "${CMAKE_CUDA_ARCHITECTURES}")
  string(REGEX REPLACE "(^|;)([0-9]+[af]?)-virtual" "\\1compute_\\2" architectures "${architectures}")
  string(REGEX REPLACE "(^|;)([0-9]+[af]?)" "\\1sm_\\2 compute_\\2" architectures "${architectures}")
  string(REPLACE ";" " " architectures "${architectures}")
endif()
target_compile_definitions(csgan_cuda PRIVATE CSGAN_CUDA_ARCHITECTURES="${architectures}")
