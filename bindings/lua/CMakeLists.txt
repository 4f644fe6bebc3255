set(binding core.c values.c)

add_executable(agentbox main.c spare_owner.c sys.c sys_terminal.c sys_process.c ${binding})
target_link_libraries(agentbox PRIVATE agentbox_static agentbox_host_flags PkgConfig::AGENTBOX_LUA)
agentbox_lua_files(cli_modules ${PROJECT_SOURCE_DIR}/lua/agentbox/cli agentbox/cli/)
file(GLOB api_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lua/agentbox/*.lua)
set(api_modules "")
foreach(path ${api_files})
  get_filename_component(name ${path} NAME)
  list(APPEND api_modules agentbox/${name} ${path})
endforeach()
set(modules ${api_modules} ${cli_modules})
if(NOT CMAKE_CROSSCOMPILING)
  add_executable(agentbox-precompile precompile.c)
  target_link_libraries(agentbox-precompile PRIVATE PkgConfig::AGENTBOX_LUA)
  set_target_properties(agentbox-precompile PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  set(sources ${modules})
  set(modules "")
  while(sources)
    list(POP_FRONT sources name path)
    string(REPLACE / . file ${name}c)
    add_custom_command(OUTPUT ${file} COMMAND agentbox-precompile ${name} < ${path} > ${file}
                       DEPENDS agentbox-precompile ${path} VERBATIM)
    list(APPEND modules ${name} ${CMAKE_CURRENT_BINARY_DIR}/${file})
  endwhile()
endif()
agentbox_embed(agentbox abx__lua_modules ${modules})

# The same binding for a stock interpreter, which supplies Lua's symbols: lua/agentbox/core.so.
add_library(agentbox_lua MODULE ${binding})
target_include_directories(agentbox_lua SYSTEM PRIVATE ${AGENTBOX_LUA_INCLUDE_DIRS})
target_link_libraries(agentbox_lua PRIVATE agentbox_shared agentbox_host_flags)
set_target_properties(agentbox_lua PROPERTIES
  BUILD_RPATH_USE_ORIGIN ON PREFIX "" OUTPUT_NAME core
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lua/agentbox)

# The executable writes its own manual page and completion scripts.
function(agentbox_written_by_itself file)
  add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/${file}
    COMMAND agentbox ${ARGN} > ${file}.new
    COMMAND ${CMAKE_COMMAND} -E rename ${file}.new ${PROJECT_BINARY_DIR}/${file}
    DEPENDS agentbox)
  target_sources(manual PRIVATE ${PROJECT_BINARY_DIR}/${file})
endfunction()

if(AGENTBOX_INSTALL AND NOT CMAKE_CROSSCOMPILING)
  add_custom_target(manual ALL)
  agentbox_written_by_itself(agentbox.1 --man)
  foreach(shell bash zsh fish)
    agentbox_written_by_itself(completion.${shell} completion ${shell})
  endforeach()
endif()
