cmake_minimum_required(VERSION 3.25)
project(TensorKiln VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

option(KILN_BUILD_TESTS "Build the C++ tests" ON)

include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)
include(cmake/Schema.cmake)

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(src)
add_subdirectory(examples)
if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
