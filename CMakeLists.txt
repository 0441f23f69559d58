cmake_minimum_required(VERSION 3.25)
file(STRINGS csrc/include/csgan.h version REGEX "^#define CSGAN_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(csgan VERSION ${version} LANGUAGES C CXX)

set(CSGAN_CUDA AUTO CACHE STRING "The CUDA back end: AUTO, ON, OFF, or EMULATED for tests")
set(CSGAN_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")
option(CSGAN_WERROR "Treat warnings as errors" OFF)
option(CSGAN_CPU "The CPU back end, which only tests of the CUDA one leave out" ON)
option(CSGAN_TESTS "Build the native test programs" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")
if(CSGAN_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>")
endif()
if(CSGAN_SANITIZE)
  add_compile_options(-fsanitize=${CSGAN_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${CSGAN_SANITIZE})
endif()

add_library(csgan SHARED
  csrc/core/api.cpp
  csrc/core/checksum.cpp
  csrc/core/demands.cpp
  csrc/core/file_format.cpp
  csrc/core/memory_plan.cpp
  csrc/core/names.cpp
  csrc/core/program.cpp
  csrc/core/self_test.cpp
  csrc/core/stream.cpp
  csrc/core/stream_api.cpp
  csrc/core/threads.cpp
  csrc/core/validate.cpp)
add_library(csgan::csgan ALIAS csgan)
target_include_directories(csgan
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>" PRIVATE csrc)
set_target_properties(csgan PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# Hidden visibility would still export the standard library's templates. Binding every symbol on
# loading keeps the dynamic linker out of the first decode.
if(APPLE)
  target_link_options(csgan PRIVATE "LINKER:-exported_symbol,_csgan_*")
else()
  target_link_options(csgan PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map" LINKER:-z,now)
endif()
find_package(Threads REQUIRED)
target_link_libraries(csgan PRIVATE Threads::Threads)
if(CSGAN_CPU)
  add_subdirectory(csrc/cpu)
else()
  target_sources(csgan PRIVATE tests/native/no_cpu.cpp)
endif()

set(why_no_cuda "CSGAN_CUDA was OFF")
if(CSGAN_CUDA MATCHES "^(AUTO|ON)$")
  include(csrc/cuda/find_nvcc.cmake)
  find_nvcc(why_no_cuda nvcc_output)
  if(NOT why_no_cuda)
    set(CSGAN_CUDA ON)
  elseif(CSGAN_CUDA STREQUAL "ON")
    message(FATAL_ERROR "CSGAN_CUDA is ON, but ${why_no_cuda}.\n${nvcc_output}")
  else()
    message(NOTICE "Building for the CPU alone, because ${why_no_cuda}.\n${nvcc_output}")
    set(CSGAN_CUDA OFF)
  endif()
endif()
message(STATUS "CUDA back end: ${CSGAN_CUDA}")
if(CSGAN_CUDA STREQUAL "ON")
  # enable_language would otherwise set the compiler's own default, hiding the user's silence.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Code for sm_86 also runs on sm_89.
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 90)
  endif()
  enable_language(CUDA)
endif()
if(CSGAN_CUDA)
  add_subdirectory(csrc/cuda)
else()
  target_sources(csgan PRIVATE csrc/core/no_cuda.cpp)
  # pip hides what a successful build prints, so the library has to be able to say this itself.
  set_source_files_properties(csrc/core/no_cuda.cpp PROPERTIES
    COMPILE_DEFINITIONS CSGAN_WHY_NO_CUDA="${why_no_cuda}")
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_native NO_EXTRAS csrc/python/module.cpp)
  target_link_libraries(_native PRIVATE csgan)
  set_target_properties(_native PROPERTIES
    INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib")
  install(TARGETS _native LIBRARY DESTINATION pycsgan)
endif()
include(cmake/install.cmake)

if(CSGAN_TESTS)
  add_subdirectory(tests/native)
endif()
