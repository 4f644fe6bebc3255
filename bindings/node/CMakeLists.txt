# Assembles the npm package in node/ of the build folder, where Node's headers are installed. The
# module uses only Node-API, so it loads into any Node from 20 on.
find_program(AGENTBOX_NODE node)
if(AGENTBOX_NODE)
  file(REAL_PATH ${AGENTBOX_NODE} node_program)
  get_filename_component(node_bin ${node_program} DIRECTORY)
endif()
find_path(AGENTBOX_NODE_INCLUDE node_api.h HINTS ${node_bin}/../include PATH_SUFFIXES node)
# The sanitizers' runtime refuses RTLD_DEEPBIND.
if(NOT AGENTBOX_NODE_INCLUDE OR AGENTBOX_SANITIZE OR AGENTBOX_FUZZ)
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/node)
add_library(agentbox_node MODULE src/addon.c src/allocator.c src/calls.c src/engine.c)
target_include_directories(agentbox_node SYSTEM PRIVATE ${AGENTBOX_NODE_INCLUDE})
target_link_libraries(agentbox_node PRIVATE agentbox_static agentbox_host_flags)
# libgit2 must come with the module, not on first use, or it would get Node's zlib and OpenSSL.
target_link_libraries(agentbox_node PRIVATE -Wl,--push-state,--no-as-needed,-lgit2,--pop-state)
# Its libraries have threads and exit handlers, so it must outlive the worker that loaded it.
target_link_options(agentbox_node PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
set_target_properties(agentbox_node PROPERTIES
  PREFIX "" OUTPUT_NAME agentbox SUFFIX .node LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} index.* lib/*.js)
foreach(file ${files})
  configure_file(${file} ${package}/${file} COPYONLY)
endforeach()
configure_file(${PROJECT_SOURCE_DIR}/LICENSE ${package}/LICENSE COPYONLY)
file(READ package.json manifest)
string(JSON manifest SET "${manifest}" version "\"${PROJECT_VERSION}\"")
file(CONFIGURE OUTPUT ${package}/package.json CONTENT "${manifest}\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS package.json)
