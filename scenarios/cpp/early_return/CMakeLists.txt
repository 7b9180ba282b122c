# Written as the toolkit's samples are, with no word of npusim.
cmake_minimum_required(VERSION 3.14)
project(early_return CXX)

add_compile_options(-std=c++11 -g -Wall)
if(NOT "$ENV{ASCEND_HOME_PATH}" STREQUAL "")
  set(ASCEND_PATH "$ENV{ASCEND_HOME_PATH}")
else()
  set(ASCEND_PATH /usr/local/Ascend/ascend-toolkit/latest)
endif()
include_directories("${ASCEND_PATH}/include" "${ASCEND_PATH}/include/aclnn")

foreach(program early_return early_return_fixed)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE
    "${ASCEND_PATH}/lib64/libascendcl.so"
    "${ASCEND_PATH}/lib64/libnnopbase.so"
    "${ASCEND_PATH}/lib64/libopapi.so"
    pthread)
endforeach()
