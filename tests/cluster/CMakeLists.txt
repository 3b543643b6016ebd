add_test_program(fabscope-cluster-tests hosts_test.cpp limits_test.cpp nccl_tests_test.cpp screening_test.cpp
  stopping_test.cpp)
target_link_libraries(fabscope-cluster-tests
  PRIVATE fabscope_system_fixture fabscope_commands fabscope_emulator)
foreach(preload fast_clock slow_removal)
  add_library(${preload} MODULE ${preload}.cpp)
  set_target_properties(${preload} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(${preload} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(fabscope-cluster-tests ${preload})
endforeach()
target_compile_definitions(fabscope-cluster-tests PRIVATE
  FABSCOPE_FAST_CLOCK="$<TARGET_FILE:fast_clock>"
  FABSCOPE_SLOW_REMOVAL="$<TARGET_FILE:slow_removal>")
if(TARGET cuda_double)
  add_dependencies(fabscope-cluster-tests cuda_double)
endif()
gtest_discover_tests(fabscope-cluster-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

add_test(NAME slurm.srun_sbatch_and_scancel
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/slurm" "${PROJECT_BINARY_DIR}")
set_tests_properties(slurm.srun_sbatch_and_scancel PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
