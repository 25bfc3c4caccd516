find_package(GTest REQUIRED)

# kiln_test(<folder> <libraries>...): one test program from the sources in tests/cpp/<folder>.
function(kiln_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
