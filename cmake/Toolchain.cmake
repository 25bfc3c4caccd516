# Warnings, and the optional tools that keep rebuilds short.

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)

find_program(KILN_CCACHE ccache)
if(KILN_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${KILN_CCACHE})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold KILN_HAS_MOLD)
if(KILN_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
