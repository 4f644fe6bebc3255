# What pip runs to put the library into the wheel. It is no part of the main build.
cmake_minimum_required(VERSION 3.22)
project(agentbox_python LANGUAGES C)

set(AGENTBOX_LIBRARY "" CACHE STRING "The path of a libagentbox.so to carry, in place of a new build")
if(AGENTBOX_LIBRARY)
  file(REAL_PATH ${AGENTBOX_LIBRARY} library)
  add_custom_target(agentbox_shared)
else()
  add_subdirectory(../.. agentbox EXCLUDE_FROM_ALL)
  set(library $<TARGET_FILE:agentbox_shared>)
endif()
install(PROGRAMS ${library} DESTINATION agentbox RENAME libagentbox.so.0 COMPONENT python)
install(FILES ../../LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT python)
