# Installs the library, its header and the package that find_package(csgan) reads. All are found
# relative to one another, so the prefix can be moved, as a wheel's is.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(SKBUILD)
  set(library_folder pycsgan/lib)
  set(header_folder pycsgan/include)
  # A wheel cannot hold links, and would get a whole copy for each.
  set(links NAMELINK_SKIP)
else()
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(header_folder ${CMAKE_INSTALL_INCLUDEDIR})
  set_target_properties(csgan PROPERTIES VERSION ${PROJECT_VERSION})
endif()

install(TARGETS csgan EXPORT csgan
  LIBRARY DESTINATION ${library_folder} ${links}
  INCLUDES DESTINATION ${header_folder})
install(FILES csrc/include/csgan.h DESTINATION ${header_folder})
install(EXPORT csgan NAMESPACE csgan:: FILE csganConfig.cmake
  DESTINATION ${library_folder}/cmake/csgan)
write_basic_package_version_file(csganConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/csganConfigVersion.cmake"
  DESTINATION ${library_folder}/cmake/csgan)
