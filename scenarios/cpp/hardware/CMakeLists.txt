# Programs whose output on hardware is known. Nothing here names npusim: the same file builds them
# against the toolkit.
cmake_minimum_required(VERSION 3.16)
project(hardware_runs CXX)

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-g -Wall -Wextra)
include_directories("$ENV{ASCEND_HOME_PATH}/include")
link_directories("$ENV{ASCEND_HOME_PATH}/lib64")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  get_filename_component(program "${source}" NAME_WE)
  add_executable(${program} "${source}")
  target_link_libraries(${program} ascendcl nnopbase opapi pthread)
endforeach()
