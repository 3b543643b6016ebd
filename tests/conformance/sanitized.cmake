# Copies of the plugin and of its tests under each sanitizer, which only tests/sanitize builds.
# The analysis merely reads their traces, so they link its ordinary build.

# Adds the sources of other targets.
function(copy_sources name)
  foreach(original IN LISTS ARGN)
    get_target_property(folder ${original} SOURCE_DIR)
    get_property(sources TARGET ${original} PROPERTY SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cpp$")
    list(FILTER sources EXCLUDE REGEX rank_tour)  # No sanitized test uses it.
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${folder}")
      target_sources(${name} PRIVATE "${source}")
    endforeach()
  endforeach()
endfunction()

function(add_sanitized kind sanitizers)
  set(plugin ${kind}-plugin)
  add_library(${plugin}-objects OBJECT)
  copy_sources(${plugin}-objects fabscope_plugin fabscope_health fabscope_summary)
  target_compile_definitions(${plugin}-objects PRIVATE FABSCOPE_LINKED=)
  target_include_directories(${plugin}-objects SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
  target_link_libraries(${plugin}-objects PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
  join_sources(${plugin}-objects plugin/c_api.cpp plugin/profiler/profiler.cpp)

  # With the shared C++ runtime, whose guards and exceptions the sanitizers must see.
  add_library(${plugin} SHARED)
  copy_sources(${plugin} nccl-net-fabscope)
  set_target_properties(${plugin} PROPERTIES OUTPUT_NAME nccl-net-fabscope)
  target_link_libraries(${plugin} PRIVATE ${plugin}-objects)
  target_link_options(${plugin} PRIVATE "LINKER:-z,nodelete"
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/plugin/exports.map")

  add_library(${kind}-verbs-double SHARED)
  copy_sources(${kind}-verbs-double verbs_double)
  target_include_directories(${kind}-verbs-double SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
  target_link_options(${kind}-verbs-double PRIVATE "$<TARGET_PROPERTY:verbs_double,LINK_OPTIONS>")

  add_library(${kind}-support STATIC)
  copy_sources(${kind}-support fabscope_test_support)
  target_compile_definitions(${kind}-support PUBLIC
    FABSCOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
    FABSCOPE_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
    FABSCOPE_PLUGIN_PATH="$<TARGET_FILE:${plugin}>"
    FABSCOPE_VERBS_DOUBLE="$<TARGET_FILE:${kind}-verbs-double>")
  target_link_libraries(${kind}-support PUBLIC
    fabscope_launch fabscope_analysis GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})

  set(programs ${kind}-conformance ${kind}-concurrency ${kind}-recorder ${kind}-verbs)
  foreach(program IN LISTS programs)
    add_executable(${program})
    target_link_libraries(${program} PRIVATE ${kind}-support)
  endforeach()
  copy_sources(${kind}-conformance fabscope-conformance-tests)
  copy_sources(${kind}-concurrency fabscope-concurrency-tests)
  copy_sources(${kind}-verbs fabscope-verbs-tests)
  target_sources(${kind}-recorder PRIVATE unit/recorder_test.cpp)
  target_link_libraries(${kind}-recorder PRIVATE ${plugin}-objects)
  target_link_libraries(${kind}-verbs PRIVATE ${plugin}-objects ${kind}-verbs-double)

  join_sources(${kind}-verbs-double)
  join_sources(${kind}-support)

  set(libraries ${plugin}-objects ${plugin} ${kind}-verbs-double ${kind}-support)
  set_target_properties(${libraries} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  foreach(target IN LISTS libraries programs)
    target_compile_options(${target} PRIVATE
      -fsanitize=${sanitizers} -fno-sanitize-recover=all -O0 -g1 -UNDEBUG)
    target_compile_definitions(${target} PRIVATE FMT_CONSTEVAL=)  # The ordinary build checks formats.
    target_link_options(${target} PRIVATE -fsanitize=${sanitizers})
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF
      RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${kind}"
      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${kind}")
  endforeach()
  add_custom_target(${kind}-tests)
  add_dependencies(${kind}-tests ${plugin} ${programs})
endfunction()

add_sanitized(asan address,undefined)
add_sanitized(tsan thread)
