add_library(csgan_emulation SHARED device.cpp fiber.cpp streams.cpp threads.cpp warp.cpp)
target_include_directories(csgan_emulation PUBLIC include)
# The sanitizers are to see the kernels alone: to them, the scheduler's state would be a race. The
# fibers switch stacks by themselves, which a shadow stack would not allow.
target_compile_options(csgan_emulation PRIVATE -fno-sanitize=all -fcf-protection=none)
set_source_files_properties(fiber.cpp threads.cpp warp.cpp PROPERTIES COMPILE_OPTIONS -O2)

if(CSGAN_TESTS)
  add_executable(csgan_cuda_checks checks.cpp)
  target_link_libraries(csgan_cuda_checks PRIVATE csgan csgan_emulation)
  target_compile_options(csgan_cuda_checks PRIVATE -fno-sanitize=all)
endif()
