# What a wheel holds, or the bundle for a GPU machine: the libraries lie beside the Python modules.

if(NOT TARGET _runtime)
  message(FATAL_ERROR "The Python package needs Python's headers, which Debian has in python3-dev, and nanobind.")
endif()

set(shipped _runtime kiln_runtime)
if(KILN_BUILD_COMPILER)
  set(package tensorkiln)
  list(APPEND shipped _compiler kiln_compiler)
  if(NOT SKBUILD)
    list(APPEND shipped kiln)
  endif()
else()
  # See packaging/runtime/tensorkiln.py.
  set(package _tensorkiln_runtime)
  install(DIRECTORY python/tensorkiln/ DESTINATION ${package} FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
  install(FILES packaging/runtime/_compiler.py DESTINATION ${package})
  install(FILES packaging/runtime/tensorkiln.py DESTINATION .)
endif()

set_target_properties(${shipped} PROPERTIES INSTALL_RPATH $ORIGIN)
# They use each other's private symbols, so LD_LIBRARY_PATH must not bring in a runtime of another release.
set_property(TARGET ${shipped} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
install(TARGETS ${shipped} RUNTIME DESTINATION ${package} LIBRARY DESTINATION ${package} NAMELINK_SKIP)

if(SKBUILD)
  include(cmake/Licences.cmake)
  kiln_install_licences(${SKBUILD_METADATA_DIR}/licenses)
  file(GLOB notice ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${notice} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME nanobind)
endif()
