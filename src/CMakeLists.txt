# The layers, lowest first.

kiln_layer(support LIBRARIES fmt::fmt-header-only)
kiln_layer(format USES support LIBRARIES kiln_schema)
kiln_layer(runtime USES support format LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(kiln_runtime_layer PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(kiln_runtime_layer PRIVATE KILN_VERSION="${PROJECT_VERSION}")

# All that a deployed model needs. Its worker threads never exit, so it is never unloaded.
add_library(kiln_runtime SHARED)
target_link_libraries(kiln_runtime PUBLIC kiln_support_layer kiln_format_layer kiln_runtime_layer)
target_link_options(kiln_runtime PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(kiln_runtime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

kiln_layer(sym USES support)
kiln_layer(ir USES sym)
kiln_layer(ops USES ir)
kiln_layer(eval USES ir)
kiln_layer(passes USES ops eval)
kiln_layer(frontend USES ops eval)
