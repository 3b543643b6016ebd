add_library(fabscope_synthetic STATIC synthetic_run.cpp)
target_link_libraries(fabscope_synthetic PUBLIC fabscope_analysis)
target_compile_options(fabscope_synthetic PRIVATE -O1)

add_test_program(fabscope-diagnosis-tests causes_test.cpp drain_test.cpp lab_test.cpp
  rails_test.cpp simulated_test.cpp)
target_link_libraries(fabscope-diagnosis-tests PRIVATE fabscope_synthetic fabscope_system_fixture)
discover_tests(fabscope-diagnosis-tests)

if(TARGET cuda_double_launch)
  add_executable(fabscope-traced-lab traced_lab.cpp)
  target_link_libraries(fabscope-traced-lab
    PRIVATE fabscope_launch fabscope_system_fixture cuda_double_launch)
  target_compile_options(fabscope-traced-lab PRIVATE -O0)
endif()
