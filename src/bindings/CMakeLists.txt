# The Python package, importable from <build>/python. _runtime needs only the runtime library, so running a
# model never loads LLVM.

find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  message(STATUS "Skipping the Python package. Set Python_EXECUTABLE to a Python that has nanobind.")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/tensorkiln)
file(MAKE_DIRECTORY ${package} ${PROJECT_BINARY_DIR}/layers/bindings)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/layers/bindings/bindings SYMBOLIC)
file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/tensorkiln/*)
list(FILTER files EXCLUDE REGEX __pycache__)
foreach(file ${files})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

# kiln_extension(<name> <libraries>...): the module _<name>, from <name>_module.cpp.
function(kiln_extension name)
  nanobind_add_module(_${name} NB_STATIC STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN tensorkiln ${name}_module.cpp
    convert.cpp runners.cpp)
  target_include_directories(_${name} PRIVATE ${PROJECT_BINARY_DIR}/layers/bindings)
  target_link_libraries(_${name} PRIVATE ${ARGN})
  set_target_properties(_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
endfunction()

kiln_extension(runtime kiln_runtime)
target_sources(_runtime PRIVATE device_tensors.cpp)
if(NOT KILN_BUILD_COMPILER)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/packaging/runtime/_compiler.py ${package}/_compiler.py SYMBOLIC)
  return()
endif()

file(CREATE_LINK ${PROJECT_BINARY_DIR}/kiln ${package}/kiln SYMBOLIC)
kiln_extension(compiler kiln_cli_layer kiln_compiler kiln_runtime)
target_sources(_compiler PRIVATE attachments.cpp builder.cpp definitions.cpp functions.cpp inclusion.cpp
  inspection.cpp operators.cpp passes.cpp python_host.cpp quantization.cpp text.cpp)
# The headers of the layers that it calls. Linking the layers would copy their objects.
foreach(layer eval frontend driver tune)
  target_include_directories(_compiler PRIVATE $<TARGET_PROPERTY:kiln_${layer}_layer,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
