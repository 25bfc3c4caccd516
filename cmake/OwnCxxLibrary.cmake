# Links the C++ library into the runtime, for systems whose own is too old. It needs GCC 13 and binutils 2.39.
#
# Other copies will be in the process, such as PyTorch's. Neither may use a part of the other, since each has its own
# locales, streams and exceptions in flight.

# A hidden inline function would hide the C++ library's own copy of it. The lists of exports decide instead.
set_target_properties(kiln_support_layer kiln_format_layer kiln_runtime_layer PROPERTIES VISIBILITY_INLINES_HIDDEN OFF)

if(NOT KILN_INSTALL_PACKAGE)
  # Only the C interface is used, so all else is hidden.
  if(TARGET _runtime OR KILN_BUILD_COMPILER)
    message(FATAL_ERROR "With its own C++ library, the C library is built without the compiler and without Python.")
  endif()
  target_link_options(kiln_runtime PRIVATE -static-libstdc++ LINKER:--gc-sections LINKER:--no-undefined
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/c_library.exports)
  return()
endif()

# The package's libraries throw to each other, so they share the runtime's copy, under a symbol version that no other
# has. The loader would join "unique" symbols whatever their version, so those are made weak.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
  OUTPUT_VARIABLE archive OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_NM} --portability ${archive}
  OUTPUT_VARIABLE symbols ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^ \n]+ u " unique "${symbols}")
list(TRANSFORM unique REPLACE "(.+) u " "--weaken-symbol=\\1\n")
list(JOIN unique "" options)
file(CONFIGURE OUTPUT generated/weaken.txt CONTENT "${options}")
set(weakened ${PROJECT_BINARY_DIR}/generated/libstdc++.a)
add_custom_command(OUTPUT ${weakened} COMMAND ${CMAKE_OBJCOPY} @generated/weaken.txt ${archive} ${weakened}
  DEPENDS ${archive} ${PROJECT_BINARY_DIR}/generated/weaken.txt VERBATIM)
add_custom_target(kiln_cxx_library DEPENDS ${weakened})
add_dependencies(kiln_runtime kiln_cxx_library)
target_link_libraries(kiln_runtime PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,${weakened}> PUBLIC m)
target_link_options(kiln_runtime PUBLIC -nostdlib++ PRIVATE LINKER:--gc-sections LINKER:--no-undefined
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/package_runtime.exports)

# The loader must not take the C library for it, if a program has that loaded.
set_target_properties(kiln_runtime PROPERTIES OUTPUT_NAME kiln_runtime_private)
