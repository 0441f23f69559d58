cmake_minimum_required(VERSION 3.25)
project(acquire LANGUAGES C)

find_package(csgan 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(acquire acquire.c detector.c)
target_compile_features(acquire PRIVATE c_std_99)
target_link_libraries(acquire PRIVATE csgan::csgan Threads::Threads m)
