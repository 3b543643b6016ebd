# The packages: CPack's archive and DEB, and what the wheel of pyproject.toml has beside Python.
if(SKBUILD)
  foreach(program fabscope fabscope-emulator)
    install(PROGRAMS "${CMAKE_CURRENT_LIST_DIR}/wheel_command.py"
      DESTINATION "${SKBUILD_SCRIPTS_DIR}" RENAME ${program})
  endforeach()
  return()
endif()

# Where Debian's Python looks, if the prefix is /usr.
install(DIRECTORY "${PROJECT_SOURCE_DIR}/analysis/python/fabscope"
  DESTINATION lib/python3/dist-packages PATTERN __pycache__ EXCLUDE)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/docs" DESTINATION share/doc/fabscope)
install(FILES "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/LICENSE"
  DESTINATION share/doc/fabscope)

set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_CONTACT "The fabscope authors")
set(CPACK_PACKAGE_VENDOR "${CPACK_PACKAGE_CONTACT}")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Shows how close a GPU cluster's network runs to its limit")
set(CPACK_PACKAGE_DESCRIPTION
  "An emulator of AI traffic under MPI, an NCCL net plugin that timestamps\neach transfer, and their analysis.")
set(CPACK_PACKAGE_FILE_NAME "fabscope-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_RESOURCE_FILE_LICENSE "${PROJECT_SOURCE_DIR}/LICENSE")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Beyond what is linked: the launcher, and the verbs library, which is loaded at run time. So is
# NCCL, but that comes from NVIDIA or with PyTorch.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, libibverbs1")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
  "ibverbs-providers, iproute2, python3-h5py, python3-matplotlib, python3-pandas")
include(CPack)
