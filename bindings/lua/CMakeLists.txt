set(binding core.c values.c)

add_executable(agentbox main.c sys.c sys_terminal.c sys_process.c ${binding})
target_link_libraries(agentbox PRIVATE agentbox_static agentbox_host_flags PkgConfig::LUA)
agentbox_lua_files(cli_modules ${PROJECT_SOURCE_DIR}/lua/agentbox/cli agentbox/cli/)
file(GLOB api_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lua/agentbox/*.lua)
set(api_modules "")
foreach(path ${api_files})
  get_filename_component(name ${path} NAME)
  list(APPEND api_modules agentbox/${name} ${path})
endforeach()
agentbox_embed(agentbox abx__lua_modules ${api_modules} ${cli_modules})

# The same binding for a stock interpreter, which supplies Lua's symbols: lua/agentbox/core.so.
add_library(agentbox_lua MODULE ${binding})
target_include_directories(agentbox_lua SYSTEM PRIVATE ${LUA_INCLUDE_DIRS})
target_link_libraries(agentbox_lua PRIVATE agentbox_shared agentbox_host_flags)
set_target_properties(agentbox_lua PROPERTIES
  BUILD_RPATH_USE_ORIGIN ON PREFIX "" OUTPUT_NAME core
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lua/agentbox)

# The executable writes its own manual page, from the declarations of its verbs.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/agentbox.1
    COMMAND agentbox --man > agentbox.1.new
    COMMAND ${CMAKE_COMMAND} -E rename agentbox.1.new ${PROJECT_BINARY_DIR}/agentbox.1
    DEPENDS agentbox)
  add_custom_target(manual ALL DEPENDS ${PROJECT_BINARY_DIR}/agentbox.1)
endif()
