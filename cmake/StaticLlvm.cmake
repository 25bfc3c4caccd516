# The target kiln_llvm: LLVM and lld as static archives.
#
# A shared LLVM aborts when another copy is in the process, as it is beside PyTorch. lld's own CMake targets
# pull in the shared one, so its archives are named by path.

find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_library(KILN_LLD_ELF liblldELF.a HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
find_library(KILN_LLD_COMMON liblldCommon.a HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
set(used_targets X86 AArch64)
llvm_map_components_to_libnames(llvm_archives ${used_targets} passes lto dtlto option debuginfodwarf)

# Users need not have zstd or Z3. The compiler calls nothing that uses Z3, so --as-needed drops that.
if(TARGET zstd::libzstd_static)
  get_target_property(libraries LLVMSupport INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM libraries REPLACE "libzstd_shared" "libzstd_static")
  set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
endif()

# lld registers every target that LLVM was built with, which would double the library. The others register nothing.
set(unused_targets ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_targets ${used_targets})
set(definitions "")
foreach(target ${unused_targets})
  foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
    string(APPEND definitions "void LLVMInitialize${target}${part}(void) {}\n")
  endforeach()
endforeach()

# To remove its temporary files, lld would take over the program's signal handlers for good, SIGUSR1's among them.
set(remove_file_on_signal
  _ZN4llvm3sys18RemoveFileOnSignalENS_9StringRefEPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)
string(APPEND definitions "_Bool __wrap_${remove_file_on_signal}(void) { return 0; }\n")

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/llvm_stand_ins.c CONTENT "${definitions}")
add_library(kiln_llvm STATIC ${PROJECT_BINARY_DIR}/generated/llvm_stand_ins.c)
target_link_libraries(kiln_llvm INTERFACE ${KILN_LLD_ELF} ${KILN_LLD_COMMON} ${llvm_archives})
target_link_options(kiln_llvm INTERFACE LINKER:--wrap=${remove_file_on_signal})
