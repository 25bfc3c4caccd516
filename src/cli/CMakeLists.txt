find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

kiln_layer(cli USES runtime eval frontend driver tune LIBRARIES CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)

add_executable(kiln)
target_link_libraries(kiln PRIVATE kiln_cli_layer kiln_compiler kiln_runtime)
set_target_properties(kiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
