find_package(PkgConfig REQUIRED)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)

# The arguments after the name are the libraries that it needs besides agentbox.
function(agentbox_example name)
  add_executable(example-${name} ${name}.c)
  target_link_libraries(example-${name} PRIVATE agentbox::agentbox agentbox_host_flags ${ARGN})
  set_target_properties(example-${name} PROPERTIES
    BUILD_RPATH_USE_ORIGIN ON OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endfunction()

agentbox_example(embed PkgConfig::UV)
agentbox_example(harness PkgConfig::CURL)
agentbox_example(poll)
