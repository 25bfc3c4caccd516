# What `cmake --install` gives C and C++ programs: the runtime, its headers, a CMake package, a pkg-config file,
# and the command if the compiler is built.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_file(KILN_DLPACK_HEADER dlpack/dlpack.h REQUIRED)
file(GLOB headers ${PROJECT_SOURCE_DIR}/include/kiln/*.h)
install(FILES ${headers} ${KILN_DLPACK_HEADER} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kiln)

set_target_properties(kiln_runtime PROPERTIES EXPORT_NAME runtime)
install(TARGETS kiln_runtime EXPORT TensorKiln INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

if(KILN_BUILD_COMPILER)
  # The compiler has no public interface, so it stays out of the linker's way.
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(kiln PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries}/tensorkiln;$ORIGIN/${libraries}")
  set_target_properties(kiln_compiler PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS kiln_compiler DESTINATION ${CMAKE_INSTALL_LIBDIR}/tensorkiln)
  install(TARGETS kiln EXPORT TensorKiln)
endif()

include(cmake/Licences.cmake)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
kiln_install_licences(${CMAKE_INSTALL_DOCDIR}/licenses)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/TensorKiln)
install(EXPORT TensorKiln NAMESPACE TensorKiln:: FILE TensorKilnConfig.cmake DESTINATION ${package})
write_basic_package_version_file(generated/TensorKilnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/TensorKilnConfigVersion.cmake DESTINATION ${package})

# Its paths are relative to the file, so that the tree can be installed anywhere and moved.
file(RELATIVE_PATH includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT generated/tensorkiln.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@includes@

Name: TensorKiln
Description: Runs neural networks that TensorKiln has compiled
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lkiln_runtime
]])
install(FILES ${PROJECT_BINARY_DIR}/generated/tensorkiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
