include(embed.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
# These names are global, so a project that includes this one must not meet them by chance.
pkg_search_module(AGENTBOX_LUA REQUIRED IMPORTED_TARGET GLOBAL lua5.4 lua-5.4 lua54 lua>=5.4)
pkg_check_modules(UV REQUIRED IMPORTED_TARGET GLOBAL libuv)
pkg_check_modules(AGENTBOX_DEPS REQUIRED IMPORTED_TARGET
  slirp jansson libzstd libnghttp2 libgit2 libcurl ext2fs com_err libarchive zlib liblzma liblz4 libseccomp
  libssl>=3 libcrypto>=3)

# Debian 12's mbedtls has no pkg-config file. Set MBEDTLS_ROOT to use one outside the system.
add_library(agentbox_mbedtls INTERFACE)
find_path(MBEDTLS_INCLUDE mbedtls/ssl.h HINTS ${MBEDTLS_ROOT}/include REQUIRED)
target_include_directories(agentbox_mbedtls SYSTEM INTERFACE ${MBEDTLS_INCLUDE})
foreach(name mbedtls mbedx509 mbedcrypto)
  if(MBEDTLS_ROOT)
    # The system's libgit2 may use the system's mbedtls, whose symbols have the same names and whose
    # structures have other sizes. So this one is linked statically and hidden.
    find_library(${name}_ARCHIVE lib${name}.a PATHS ${MBEDTLS_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
    target_link_libraries(agentbox_mbedtls INTERFACE ${${name}_ARCHIVE})
    # An older linker miscompiles the pushes in a newer assembler's archive when it relaxes them.
    target_link_options(agentbox_mbedtls INTERFACE
                        LINKER:--exclude-libs,lib${name}.a LINKER:--no-relax)
  else()
    find_library(${name}_LIBRARY ${name} REQUIRED)
    target_link_libraries(agentbox_mbedtls INTERFACE ${${name}_LIBRARY})
  endif()
endforeach()

add_library(agentbox_dependencies INTERFACE)
target_link_libraries(agentbox_dependencies INTERFACE
  agentbox_host_flags agentbox_mbedtls PkgConfig::AGENTBOX_LUA PkgConfig::UV PkgConfig::AGENTBOX_DEPS
  Threads::Threads m ${CMAKE_DL_LIBS})

file(GLOB_RECURSE guest_sources CONFIGURE_DEPENDS guest/*.c)
add_executable(agentbox-guest ${guest_sources}
  core/buf.c core/error.c core/fs.c core/glob.c core/text.c wire/mux.c
  workspace/path/ignore.c workspace/path/index_paths.c workspace/path/paths.c wire/transfer.c
  workspace/path/unpack.c wire/pax.c)
target_include_directories(agentbox-guest PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_compile_options(agentbox-guest PRIVATE -O2 -ffunction-sections)
target_link_libraries(agentbox-guest PRIVATE z)
target_link_options(agentbox-guest PRIVATE -static -s -Wl,--gc-sections)
set_target_properties(agentbox-guest PROPERTIES POSITION_INDEPENDENT_CODE OFF)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB helper_sources CONFIGURE_DEPENDS helper/*.c)
list(REMOVE_ITEM sources ${guest_sources} ${helper_sources})
add_library(agentbox_objects OBJECT ${sources})
target_include_directories(agentbox_objects PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(agentbox_objects PRIVATE
  "ABX_API=__attribute__((visibility(\"default\")))" ABX_VERSION="${PROJECT_VERSION}")
target_link_libraries(agentbox_objects PRIVATE agentbox_dependencies)
string(REGEX MATCH "^[0-9]+[.][0-9]+" libgit2_series ${AGENTBOX_DEPS_libgit2_VERSION})
set_source_files_properties(workspace/git/libgit.c PROPERTIES
  COMPILE_DEFINITIONS ABX_LIBGIT2_NAME="libgit2.so.${libgit2_series}")

# The helpers and the shared library take from this archive only the files that they use. So each
# loads only the libraries that those files need.
add_library(agentbox_archive STATIC $<TARGET_OBJECTS:agentbox_objects>)
set_target_properties(agentbox_archive PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(agentbox_archive INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(agentbox_archive INTERFACE agentbox_dependencies)

# Each helper/NAME.c is a program, which is built into the library as the guest's agent is.
add_library(agentbox_embedded OBJECT)
set(helpers "")
foreach(source ${helper_sources})
  get_filename_component(role ${source} NAME_WE)
  add_executable(agentbox-${role} ${source})
  target_link_libraries(agentbox-${role} PRIVATE agentbox_archive)
  if(NOT sanitizers)
    target_link_options(agentbox-${role} PRIVATE -s)
  endif()
  set_target_properties(agentbox-${role} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/helpers)
  add_dependencies(agentbox_embedded agentbox-${role})
  list(APPEND helpers helpers/${role} ${PROJECT_BINARY_DIR}/helpers/agentbox-${role})
endforeach()
agentbox_lua_files(profiles ${PROJECT_SOURCE_DIR}/lua/agentbox/profiles profiles/)
agentbox_embed(agentbox_embedded abx__embedded_files
  guest ${PROJECT_BINARY_DIR}/agentbox-guest ${helpers} ${profiles})
add_dependencies(agentbox_embedded agentbox-guest)

add_library(agentbox_static STATIC
  $<TARGET_OBJECTS:agentbox_objects> $<TARGET_OBJECTS:agentbox_embedded>)
add_library(agentbox_shared SHARED $<TARGET_OBJECTS:agentbox_embedded>)
target_link_libraries(agentbox_shared PRIVATE agentbox_archive)
set(header ${PROJECT_SOURCE_DIR}/include/agentbox.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} declarations)
string(REGEX MATCHALL "ABX_API [^;(]*abx_[a-z0-9_]+\\(" functions "${declarations}")
list(TRANSFORM functions REPLACE ".*[ *\n](abx_[a-z0-9_]+)\\($" "LINKER:--undefined=\\1")
target_link_options(agentbox_shared PRIVATE ${functions})
foreach(library agentbox_shared agentbox_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME agentbox)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE agentbox_dependencies)
endforeach()
set_target_properties(agentbox_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} EXPORT_NAME agentbox
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/package/exports.map)
# It is never unloaded, since a job's thread may outlive the interpreter that opened it. Clang leaves
# a sanitizer's symbols to the executable.
target_link_options(agentbox_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/package/exports.map LINKER:-z,nodelete
  $<$<NOT:$<OR:$<BOOL:${AGENTBOX_SANITIZE}>,$<BOOL:${AGENTBOX_FUZZ}>>>:LINKER:--no-undefined>)
add_library(agentbox::agentbox ALIAS agentbox_shared)
add_library(agentbox::static ALIAS agentbox_static)
