add_executable(csgan_runner runner.c)
target_link_libraries(csgan_runner PRIVATE csgan)
