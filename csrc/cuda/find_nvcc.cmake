# Sets `problem` to why nvcc cannot build the CUDA back end, or to nothing if it can, and `details`
# to what nvcc said. enable_language(CUDA) is no test, since it ends the configuration on failure.
function(find_nvcc problem details)
  if(CMAKE_CUDA_COMPILER)
    set(nvcc "${CMAKE_CUDA_COMPILER}")
  elseif(DEFINED ENV{CUDACXX})
    separate_arguments(nvcc UNIX_COMMAND "$ENV{CUDACXX}")
  else()
    # CMake looks only on PATH, where the toolkit's installer does not put it.
    find_program(nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
                 PATH_SUFFIXES bin NO_CACHE)
    if(NOT nvcc)
      set(${problem} "nvcc was not found" PARENT_SCOPE)
      return()
    endif()
    set(CMAKE_CUDA_COMPILER "${nvcc}" PARENT_SCOPE)
  endif()

  separate_arguments(flags UNIX_COMMAND "$ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    list(APPEND flags "-ccbin=$ENV{CUDAHOSTCXX}")
  elseif(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND flags "-ccbin=${CMAKE_CUDA_HOST_COMPILER}")
  endif()
  execute_process(
    COMMAND ${nvcc} ${flags} -std=c++17 "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/probe.cu" -o nvcc-probe
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}"
    RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT failed)
    set(${problem} "" PARENT_SCOPE)
  elseif(output MATCHES "needs CUDA ([0-9.]+) or later")
    set(${problem} "nvcc is older than ${CMAKE_MATCH_1}" PARENT_SCOPE)
  elseif(output MATCHES "unsupported [A-Za-z]+ version")
    set(${problem} "nvcc rejects the host compiler (CUDAHOSTCXX names another)" PARENT_SCOPE)
  else()
    set(${problem} "nvcc could not build a test program (pip install -v shows why)" PARENT_SCOPE)
  endif()
  set(${details} "${output}" PARENT_SCOPE)
endfunction()
