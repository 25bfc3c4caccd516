# The target kiln_schema gives "format/program_generated.h", which flatc makes from the program schema.

find_program(KILN_FLATC flatc REQUIRED)

set(schema ${PROJECT_SOURCE_DIR}/src/format/program.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/format/program_generated.h
  COMMAND ${KILN_FLATC} --cpp --gen-object-api --scoped-enums -o ${generated}/format ${schema}
  DEPENDS ${schema}
  VERBATIM)
add_library(kiln_schema INTERFACE ${generated}/format/program_generated.h)
target_include_directories(kiln_schema SYSTEM INTERFACE ${generated})
