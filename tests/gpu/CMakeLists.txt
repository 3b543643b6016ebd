add_test_program(fabscope-gpu-tests jobs_test.cpp machine.cpp main.cpp speed_test.cpp)
add_test_program(fabscope-gpu-kernel-tests kernels_test.cpp)
target_link_libraries(fabscope-gpu-kernel-tests PRIVATE fabscope_emulator CUDA::cudart_static)
add_dependencies(fabscope-gpu-tests fabscope-gpu-kernel-tests fabscope-test-nccl-job)
if(TARGET cuda_double_launch)
  target_link_libraries(fabscope-gpu-tests PRIVATE cuda_double_launch)
  set_source_files_properties(machine.cpp PROPERTIES COMPILE_DEFINITIONS FABSCOPE_HAS_CUDA_DOUBLE)
endif()

# `tests/run --gpu` is for the whole of it: CTest judges no speed.
add_test(NAME gpu.on_a_gpu COMMAND fabscope-gpu-tests --gtest_filter=-Speed.*)
set_tests_properties(gpu.on_a_gpu PROPERTIES
  SKIP_REGULAR_EXPRESSION "The GPU tests are skipped" RUN_SERIAL ON TIMEOUT 3600)

add_test(NAME gpu.on_the_double COMMAND fabscope-gpu-tests --on-double)
set_tests_properties(gpu.on_the_double PROPERTIES
  SKIP_REGULAR_EXPRESSION "The GPU tests are skipped" PROCESSORS 2)

add_test(NAME gpu.bundle_runs_elsewhere
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check-bundle" "${PROJECT_BINARY_DIR}")
set_tests_properties(gpu.bundle_runs_elsewhere PROPERTIES SKIP_RETURN_CODE 77)

if(TARGET cuda_double)
  add_test(NAME gpu.bundle_passes_on_the_double_with_pips_nccl
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check-bundle" "${PROJECT_BINARY_DIR}" "${NCCL_LIBRARY}")
  set_tests_properties(gpu.bundle_passes_on_the_double_with_pips_nccl PROPERTIES
    LABELS long SKIP_RETURN_CODE 77 TIMEOUT 1800)
endif()

add_test(NAME gpu.kernels_convert_in_hardware COMMAND
  "${CMAKE_CURRENT_SOURCE_DIR}/check-instructions" "${CMAKE_CUDA_COMPILER}" "${PROJECT_SOURCE_DIR}")
