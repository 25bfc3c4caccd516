# The tests run in the trees that scripts/test-sanitized builds. The main tree only lists them, for clang-tidy,
# but builds tune, which needs the whole compiler, and those with tests that take minutes unless optimised.

find_package(GTest REQUIRED)

# kiln_test(<folder> <libraries>...): one test program from the sources in tests/cpp/<folder>.
function(kiln_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
  target_compile_options(${name}_test PRIVATE -O0)
  if(KILN_SANITIZE OR name MATCHES "^(sym|ops|passes|tune)$")
    add_test(NAME ${name} COMMAND ${name}_test)
  else()
    set_target_properties(${name}_test PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

add_test(NAME system_calls COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-system-calls)

kiln_test(support kiln_runtime GTest::gmock)
kiln_test(format kiln_runtime GTest::gmock)
kiln_test(runtime kiln_runtime GTest::gmock)

# Two libraries of hand-written kernels stand in for the compiler in the runtime's tests.
foreach(stamp 1 2)
  add_library(test_kernels_${stamp} MODULE EXCLUDE_FROM_ALL runtime/kernels.c)
  target_compile_definitions(test_kernels_${stamp} PRIVATE STAMP=${stamp})
  target_compile_options(test_kernels_${stamp} PRIVATE -Wno-unused-parameter)
  target_compile_definitions(runtime_test PRIVATE KERNELS_${stamp}="$<TARGET_FILE:test_kernels_${stamp}>")
  add_dependencies(runtime_test test_kernels_${stamp})
endforeach()

# The mock is found as libcuda.so.1: here by being linked, and in Python's tests through LD_LIBRARY_PATH.
add_library(mock_cuda SHARED mock_cuda/graphs.cpp mock_cuda/kernels.cpp mock_cuda/memory.cpp mock_cuda/modules.cpp
  mock_cuda/streams.cpp mock_cuda/world.cpp)
target_include_directories(mock_cuda PRIVATE ${PROJECT_BINARY_DIR}/layers/runtime ${PROJECT_BINARY_DIR}/layers/support)
target_compile_options(mock_cuda PRIVATE -O0)
set_target_properties(mock_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock_cuda)
kiln_test(gpu kiln_runtime mock_cuda GTest::gmock)
target_compile_options(gpu_test PRIVATE "-idirafter${KILN_CUDA_INCLUDE}")

set(graph_layers kiln_support_layer kiln_sym_layer kiln_ir_layer kiln_ops_layer kiln_eval_layer)
kiln_test(sym kiln_support_layer kiln_sym_layer)
target_compile_definitions(sym_test PRIVATE FORMULAS=$<IF:$<CONFIG:Sanitized>,200,6000>)
kiln_test(ir ${graph_layers} GTest::gmock)
kiln_test(ops ${graph_layers} GTest::gmock)
kiln_test(eval ${graph_layers} GTest::gmock)
kiln_test(passes ${graph_layers} kiln_passes_layer GTest::gmock)
kiln_test(frontend ${graph_layers} kiln_frontend_layer)

if(NOT KILN_BUILD_COMPILER)
  return()
endif()
kiln_test(tune kiln_compiler kiln_runtime GTest::gmock)
target_include_directories(tune_test PRIVATE $<TARGET_PROPERTY:kiln_tune_layer,INTERFACE_INCLUDE_DIRECTORIES>)

add_library(mock_libraries MODULE mock_cuda/libraries.cpp)
target_link_libraries(mock_libraries PRIVATE mock_cuda)
target_compile_options(mock_libraries PRIVATE -O0 "-idirafter${KILN_CUDA_INCLUDE}")
set_target_properties(mock_libraries PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock_cuda)
