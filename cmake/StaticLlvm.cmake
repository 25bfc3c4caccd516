# The target kiln_llvm: LLVM and lld as static archives.
#
# A shared LLVM aborts when another copy is in the process, as it is beside PyTorch. lld's own CMake targets
# pull in the shared one, so its archives are named by path.

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_library(KILN_LLD_ELF liblldELF.a HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
find_library(KILN_LLD_COMMON liblldCommon.a HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
llvm_map_components_to_libnames(llvm_archives ${LLVM_TARGETS_TO_BUILD} passes lto dtlto option debuginfodwarf)

add_library(kiln_llvm INTERFACE)
target_link_libraries(kiln_llvm INTERFACE ${KILN_LLD_ELF} ${KILN_LLD_COMMON} ${llvm_archives})
