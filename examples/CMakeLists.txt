add_executable(example-embed embed.c)
target_link_libraries(example-embed PRIVATE agentbox_shared agentbox_host_flags PkgConfig::UV)
set_target_properties(example-embed PROPERTIES
  BUILD_RPATH_USE_ORIGIN ON OUTPUT_NAME embed
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
