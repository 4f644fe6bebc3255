# Each fuzz_NAME.c is a libFuzzer target. In an ordinary build it replays corpus/NAME as a test.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)

file(GLOB fuzzers CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzzers})
  get_filename_component(program ${source} NAME_WE)
  string(REPLACE fuzz_ "" name ${program})
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE agentbox_test_support)
  if(AGENTBOX_FUZZ)
    target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${program} PRIVATE replay.c)
    add_test(NAME corpus.${name}
             COMMAND env -i $<TARGET_FILE:${program}> ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
    set_tests_properties(corpus.${name} PROPERTIES LABELS corpus TIMEOUT 300)
  endif()
endforeach()

file(GLOB binding CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bindings/lua/*.c)
list(FILTER binding EXCLUDE REGEX "/(main|precompile)[.]c$")
target_sources(fuzz_cli PRIVATE ${binding})
target_compile_definitions(fuzz_cli PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
