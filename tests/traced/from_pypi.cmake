# The long tests of NCCL and PyTorch from PyPI. They install 12 GB into the build folder.
set(pypi "${PROJECT_BINARY_DIR}/pypi")

function(add_pypi_folder name)
  add_test(NAME pypi.install_${name}
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install-packages" "${pypi}/${name}" ${ARGN})
  set_tests_properties(pypi.install_${name} PROPERTIES LABELS long FIXTURES_SETUP ${name})
endfunction()

# A PyTorch cannot load an NCCL that is older than the one it was built with.
set(nccl_releases 2.28.9 2.30.7 2.32.7)
set(torch_releases 2.11.0 2.11.0 2.16.0)
add_pypi_folder(torch-2.11.0 torch==2.11.0 numpy)
add_pypi_folder(torch-2.16.0 torch==2.16.0 numpy)

foreach(nccl torch IN ZIP_LISTS nccl_releases torch_releases)
  add_pypi_folder(nccl-${nccl} nvidia-nccl-cu13==${nccl})

  add_test(NAME pypi.pytorch_on_nccl_${nccl}
    COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/test_pytorch.py" "${PROJECT_BINARY_DIR}"
      "${pypi}/torch-${torch}" "${pypi}/nccl-${nccl}")
  set_tests_properties(pypi.pytorch_on_nccl_${nccl} PROPERTIES
    LABELS long TIMEOUT 900 FIXTURES_REQUIRED "torch-${torch};nccl-${nccl}")

  add_test(NAME pypi.traces_on_nccl_${nccl}
    COMMAND sh -c [[FABSCOPE_TEST_NCCL=$(echo "$1"/lib/python*/site-packages/nvidia/nccl/lib/libnccl.so.2) exec "$0" "$2"]]
      $<TARGET_FILE:fabscope-system-tests> "${pypi}/nccl-${nccl}" --gtest_filter=*TracedNccl*)
  set_tests_properties(pypi.traces_on_nccl_${nccl} PROPERTIES
    LABELS long TIMEOUT 900 FIXTURES_REQUIRED nccl-${nccl} ENVIRONMENT FABSCOPE_TESTS_NEED=nccl)
endforeach()
