find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# What a test, fuzzer or benchmark of the library's insides links.
add_library(agentbox_internals INTERFACE)
target_include_directories(agentbox_internals INTERFACE
  ${PROJECT_SOURCE_DIR}/lib ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(agentbox_internals INTERFACE agentbox_static agentbox_dependencies)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(agentbox_test_support STATIC ${support_sources})
target_link_libraries(agentbox_test_support PUBLIC agentbox_internals PkgConfig::CMOCKA)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(program ${source} NAME_WE)
  string(REPLACE test_ unit. name ${program})
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE agentbox_test_support)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/unit/run $<TARGET_FILE:${program}>)
  set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 300)
endforeach()

# Programs that end-to-end tests and benchmarks run.
file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source ${programs})
  get_filename_component(program ${source} NAME_WE)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE agentbox_test_support)
endforeach()

foreach(name malloc calloc realloc reallocarray strdup strndup vasprintf json_loadb)
  target_link_options(starved PRIVATE LINKER:--wrap=${name})
endforeach()
target_link_options(hostile PRIVATE LINKER:--wrap=abx__vm_start)
foreach(name vm_start vm_kill vm_describe vm_resumed phase_after workspace_reserve
             workspace_release export_hold box_save_issued)
  target_link_options(test_life PRIVATE LINKER:--wrap=abx__${name})
endforeach()

# Programs that take a helper's place. Only what links `agentbox_swap_helpers` will run them.
file(GLOB helpers CONFIGURE_DEPENDS helpers/*.c)
add_library(agentbox_swap_helpers OBJECT programs/swap/swap_helpers.c)
target_link_libraries(agentbox_swap_helpers PUBLIC agentbox_internals)
target_link_options(agentbox_swap_helpers INTERFACE LINKER:--wrap=abx__helper_program)
foreach(source ${helpers})
  get_filename_component(program ${source} NAME_WE)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE agentbox_archive)
  add_dependencies(agentbox_swap_helpers ${program})
endforeach()
file(GLOB helper_tests unit/helper/test_*.c)
foreach(source ${helper_tests})
  get_filename_component(program ${source} NAME_WE)
  target_link_libraries(${program} PRIVATE agentbox_swap_helpers)
endforeach()
foreach(role diff fetch mount mount_git unpack verify)
  add_executable(probed_${role} programs/swap/probe_role.c $<TARGET_OBJECTS:agentbox-${role}>)
  target_link_libraries(probed_${role} PRIVATE agentbox_archive)
  target_link_options(probed_${role} PRIVATE LINKER:--wrap=abx__helper_confine)
  add_dependencies(agentbox_swap_helpers probed_${role})
endforeach()
add_executable(agentbox-swapped $<TARGET_OBJECTS:agentbox>)
target_link_libraries(agentbox-swapped PRIVATE agentbox_swap_helpers)

foreach(name busy_lock hold_copy kill_at_rename skip_time)
  add_library(${name} MODULE preload/${name}.c)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()

include(e2e/tests.cmake)
include(e2e/fixtures.cmake)
