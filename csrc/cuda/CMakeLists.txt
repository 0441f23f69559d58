add_library(csgan_cuda OBJECT
  kernels.cu
  backend.cpp
  block_schedule.cpp
  context.cpp
  device.cpp
  device_program.cpp
  direct_layout.cpp
  layer_launcher.cpp
  layer_path.cpp
  one_launch_path.cpp
  packing.cpp
  path_maker.cpp
  pipeline.cpp
  plan.cpp
  runtime.cpp
  staging.cpp
  tuning.cpp
  waiter.cpp)
target_include_directories(csgan_cuda PRIVATE .. ../include)
target_link_libraries(csgan PRIVATE csgan_cuda ${CMAKE_DL_LIBS})
# The host files are short, and most of their time would go on reading the same headers.
set_target_properties(csgan_cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(kernels.cu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(CSGAN_CUDA STREQUAL "EMULATED")
  add_subdirectory("${PROJECT_SOURCE_DIR}/tests/emulation" "${PROJECT_BINARY_DIR}/tests/emulation")
  # These checks would keep every sum in memory. Bounds and alignment are still checked.
  set(unchecked -fno-sanitize-address-use-after-scope -fno-sanitize=null,pointer-overflow,object-size)
  set_source_files_properties(kernels.cu PROPERTIES
    LANGUAGE CXX COMPILE_OPTIONS "-O2;-fno-strict-aliasing;-Wno-unknown-pragmas;${unchecked}")
  target_link_libraries(csgan_cuda PRIVATE csgan_emulation)
  set(architectures "emulation on the CPU")
  set(driver "$<TARGET_SONAME_FILE_NAME:csgan_emulation>")
else()
  set_target_properties(csgan_cuda PROPERTIES
    CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(csgan_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_options(csgan_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo;--threads=0;$<$<BOOL:${CSGAN_WERROR}>:--Werror=all-warnings>>")
  # The runtime is ours alone, so that it cannot clash with another library's, torch's included.
  set_target_properties(csgan PROPERTIES CUDA_RUNTIME_LIBRARY Static)
  string(REGEX REPLACE "([0-9]+[af]?)-real" "sm_\\1" architectures "${CMAKE_CUDA_ARCHITECTURES}")
  string(REGEX REPLACE "(^|;)([0-9]+[af]?)-virtual" "\\1compute_\\2" architectures "${architectures}")
  string(REGEX REPLACE "(^|;)([0-9]+[af]?)" "\\1sm_\\2 compute_\\2" architectures "${architectures}")
  string(REPLACE ";" " " architectures "${architectures}")
  set(driver libcuda.so.1)
endif()
target_compile_definitions(csgan_cuda PRIVATE
  CSGAN_CUDA_ARCHITECTURES="${architectures}" CSGAN_CUDA_DRIVER="${driver}")
