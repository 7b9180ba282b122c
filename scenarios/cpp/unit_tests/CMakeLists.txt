cmake_minimum_required(VERSION 3.16)
project(unit_tests CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(npusim CONFIG REQUIRED HINTS "$ENV{ASCEND_HOME_PATH}")
find_package(GTest REQUIRED)

add_executable(scale_test scale.cpp scale_test.cpp launch_on_npusim.cpp)
target_compile_options(scale_test PRIVATE -g -Wall -Wextra)
target_link_libraries(scale_test PRIVATE npusim::npusim GTest::GTest GTest::Main)

enable_testing()
add_test(NAME scale_test COMMAND scale_test)
