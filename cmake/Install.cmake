# What `cmake --install` installs, and CPack packs: the program, and find_package(hotrow).

include(CMakePackageConfigHelpers)

hotrow_install_program("")
if(HOTROW_WITH_ARROW)
  install(FILES ${ARROW_LIBRARIES} ${ARROW_NOTICES} DESTINATION lib/hotrow/arrow COMPONENT arrow)
endif()
install(TARGETS hotrow EXPORT hotrow)
install(DIRECTORY include/hotrow TYPE INCLUDE)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hotrow)
install(EXPORT hotrow NAMESPACE hotrow:: FILE hotrow-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(hotrow-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/hotrow-config-version.cmake DESTINATION ${package_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The hotrow developers")
set(CPACK_PACKAGE_DESCRIPTION "The hotrow program, and its C++ library with headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} hotrow ALL /)
include(CPack)
