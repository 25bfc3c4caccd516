# Builds for glibc 2.28, with the packages of toolchain.txt, which scripts/wheels installs.

cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build-manylinux/toolchain)

set(CMAKE_C_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${tools}/include)
# GCC 14 gives these for sound code, such as fmt's.
set(CMAKE_CXX_FLAGS_INIT "-Wno-array-bounds -Wno-dangling-reference")
set(CMAKE_PREFIX_PATH ${tools})
set(CMAKE_DISABLE_FIND_PACKAGE_LibXml2 ON)

# conda's command for linking has every library search the toolchain's folder, so GCC's built-in one is put back.
execute_process(COMMAND ${CMAKE_C_COMPILER} -dumpspecs OUTPUT_VARIABLE specs COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "\\*link_command:(\n[^\n]+)+\n" link_command "${specs}")
file(WRITE ${tools}/built-in.specs "${link_command}")
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-specs=${tools}/built-in.specs -B${tools}/bin -fuse-ld=lld")
endforeach()
set(KILN_HAS_MOLD OFF CACHE INTERNAL "")

set(KILN_CUDA_INCLUDE ${tools}/targets/x86_64-linux/include CACHE PATH "")
set(KILN_LICENCES ${tools}/licenses)
set(KILN_OWN_CXX_LIBRARY ON)
