# Warnings, and the optional tools that keep rebuilds short.

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)

if(KILN_SANITIZE)
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${KILN_SANITIZE})
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  # Clang warns of what libstdc++ 12 uses itself.
  add_compile_options(-Wno-deprecated-declarations)
endif()

find_program(KILN_CCACHE ccache)
if(KILN_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${KILN_CCACHE})
endif()

# The cache of torch.compile tells builds apart by it.
add_link_options(LINKER:--build-id)

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold KILN_HAS_MOLD)
if(KILN_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# Most of a file's time goes to headers and their templates, so files are compiled in batches. Names that are local
# to a file must therefore differ within a target. -DCMAKE_UNITY_BUILD=OFF makes rebuilding one file quicker.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile source files in batches")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16 CACHE STRING "Files in each batch")
