add_library(fabscope_synthetic STATIC synthetic_run.cpp)
target_link_libraries(fabscope_synthetic PUBLIC fabscope_analysis)
target_compile_options(fabscope_synthetic PRIVATE -O1)

add_test_program(fabscope-diagnosis-tests causes_test.cpp lab_test.cpp rails_test.cpp)
target_link_libraries(fabscope-diagnosis-tests PRIVATE fabscope_synthetic fabscope_system_fixture)
discover_tests(fabscope-diagnosis-tests)
