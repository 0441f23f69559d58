add_library(csgan_emulation SHARED device.cpp fiber.cpp streams.cpp threads.cpp warp.cpp)
target_include_directories(csgan_emulation PUBLIC include)
# The sanitizers are to see the kernels alone: to them, the scheduler's state would be a race. The
# fibers switch stacks by themselves, which a shadow stack would not allow.
target_compile_options(csgan_emulation PRIVATE -fno-sanitize=all -fcf-protection=none -O2)

# The CPU kernels have a sanitized build of their own, and are very slow to compile that way.
foreach(target IN ITEMS csgan_baseline csgan_avx2 csgan_avx512)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE -fno-sanitize=all)
  endif()
endforeach()

if(CSGAN_TESTS)
  add_executable(csgan_cuda_checks checks.cpp)
  target_link_libraries(csgan_cuda_checks PRIVATE csgan csgan_emulation)
  target_compile_options(csgan_cuda_checks PRIVATE -O1)
endif()
