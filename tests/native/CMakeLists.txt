add_executable(csgan_runner runner.c)
target_link_libraries(csgan_runner PRIVATE csgan)

add_executable(csgan_interface_checks interface_checks.c)
target_link_libraries(csgan_interface_checks PRIVATE csgan Threads::Threads)
