target_sources(fabscope_commands PRIVATE
  conditions.cpp definition.cpp launcher.cpp outcome.cpp progress.cpp summary.cpp
  summary_text.cpp suite_command.cpp)

# The program finds the suites and their models in ../share, both here and where it is installed.
install(DIRECTORY ../suites DESTINATION share/fabscope)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/fabscope")
foreach(folder examples suites)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/launch/${folder}"
    "${PROJECT_BINARY_DIR}/share/fabscope/${folder}" SYMBOLIC)
endforeach()
