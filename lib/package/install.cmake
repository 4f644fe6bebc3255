# What `cmake --install` and CPack lay down (docs/guides/embedding.md). Each file finds the others
# by a relative path, so an installed tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(libdir ${CMAKE_INSTALL_LIBDIR})
set(datadir ${CMAKE_INSTALL_DATADIR})
set(made ${PROJECT_BINARY_DIR}/package)

install(TARGETS agentbox_shared EXPORT agentbox-targets
        LIBRARY COMPONENT library NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright COMPONENT library)

# ---- development ----

install(TARGETS agentbox_static ARCHIVE COMPONENT development)
install(FILES include/agentbox.h TYPE INCLUDE COMPONENT development)

get_target_property(mbedtls agentbox_mbedtls INTERFACE_LINK_LIBRARIES)
if(NOT MBEDTLS_ROOT)
  set(mbedtls -lmbedtls -lmbedx509 -lmbedcrypto)
endif()
set(static_libraries
    ${mbedtls} ${AGENTBOX_LUA_LDFLAGS} ${UV_LDFLAGS} ${AGENTBOX_DEPS_LDFLAGS} -pthread -lm)
list(REMOVE_DUPLICATES static_libraries)
# Only the helpers link these, and libgit2 is loaded on first use.
list(FILTER static_libraries EXCLUDE REGEX "^-l(curl|archive|git2|slirp|glib-2.0)$")
list(JOIN static_libraries " " static_flags)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
           OUTPUT_VARIABLE prefix_from_pkgconfig)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE include_from_prefix)
foreach(name agentbox.pc agentbox-config.cmake)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/${name}.in ${made}/${name} @ONLY)
endforeach()
# With PKG_CONFIG_PATH=build/package, pkg-config prefers this one, which finds the build tree.
configure_file(${CMAKE_CURRENT_LIST_DIR}/agentbox-uninstalled.pc.in ${made}/agentbox-uninstalled.pc
               @ONLY)
write_basic_package_version_file(${made}/agentbox-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${made}/agentbox.pc DESTINATION ${libdir}/pkgconfig COMPONENT development)
install(FILES ${made}/agentbox-config.cmake ${made}/agentbox-config-version.cmake
        DESTINATION ${libdir}/cmake/agentbox COMPONENT development)
install(EXPORT agentbox-targets NAMESPACE agentbox:: DESTINATION ${libdir}/cmake/agentbox
        COMPONENT development)

# ---- cli ----

install(TARGETS agentbox RUNTIME COMPONENT cli)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT cli)
if(TARGET manual)
  install(FILES ${PROJECT_BINARY_DIR}/agentbox.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1
          COMPONENT cli)
  install(FILES ${PROJECT_BINARY_DIR}/completion.bash RENAME agentbox
          DESTINATION ${datadir}/bash-completion/completions COMPONENT cli)
  install(FILES ${PROJECT_BINARY_DIR}/completion.fish RENAME agentbox.fish
          DESTINATION ${datadir}/fish/vendor_completions.d COMPONENT cli)
  # Debian's zsh reads the first under /usr; every zsh reads the second under /usr/local.
  foreach(folder vendor-completions site-functions)
    install(FILES ${PROJECT_BINARY_DIR}/completion.zsh RENAME _agentbox
            DESTINATION ${datadir}/zsh/${folder} COMPONENT cli)
  endforeach()
endif()

# ---- lua ----

set_target_properties(agentbox_lua PROPERTIES INSTALL_RPATH $ORIGIN/../../..)
install(TARGETS agentbox_lua LIBRARY DESTINATION ${libdir}/lua/5.4/agentbox COMPONENT lua)
file(GLOB modules CONFIGURE_DEPENDS lua/agentbox/*.lua)
install(FILES ${modules} DESTINATION ${datadir}/lua/5.4/agentbox COMPONENT lua)

# ---- cpack ----

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  if(EXISTS /etc/debian_version)
    list(APPEND CPACK_GENERATOR DEB)
  endif()
  set(CPACK_PACKAGE_FILE_NAME agentbox-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_CONTACT "The agentbox project")
  set(CPACK_PACKAGE_DESCRIPTION
      "The command line, the C library with its header, and the module for Lua 5.4.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "${AGENTBOX_QEMU_PACKAGE} (>= 1:7.2), ca-certificates")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "busybox-static, curl, git")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
  set(CPACK_PROJECT_CONFIG_FILE ${made}/cpack.cmake)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/cpack.cmake.in ${CPACK_PROJECT_CONFIG_FILE} @ONLY)
  include(CPack)
endif()
