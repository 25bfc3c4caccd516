# kiln_install_licences(<destination>): those of what is linked into the libraries.
#
# They are Debian's files, unless KILN_LICENCES names a folder that has one folder for each package of conda-forge.
function(kiln_install_licences destination)
  set(debian libdlpack-dev libflatbuffers-dev libfmt-dev libxxhash-dev)
  set(conda dlpack flatbuffers fmt xxhash libstdcxx)
  if(KILN_BUILD_COMPILER)
    list(APPEND debian libcli11-dev libprotozero-dev libzstd-dev llvm-22-dev nlohmann-json3-dev)
    list(APPEND conda cli11 protozero zstd-static llvmdev lld nlohmann_json)
  endif()

  if(KILN_LICENCES)
    list(TRANSFORM conda PREPEND ${KILN_LICENCES}/)
    install(DIRECTORY ${conda} DESTINATION ${destination})
  else()
    foreach(name ${debian})
      install(FILES /usr/share/doc/${name}/copyright DESTINATION ${destination} RENAME ${name} OPTIONAL)
    endforeach()
  endif()
endfunction()
