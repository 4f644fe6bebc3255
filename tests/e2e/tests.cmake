# One CTest test for each file, and one more, labelled "slow", if it has slow tests.
set(runner ${CMAKE_CURRENT_LIST_DIR}/run ${PROJECT_BINARY_DIR})

add_test(NAME e2e.prepare
         COMMAND ${PROJECT_SOURCE_DIR}/tests/isolate ${PROJECT_BINARY_DIR}
                 sh -c "\"$AGENTBOX_TEST_BUILD/agentbox\" doctor --prepare")
set_tests_properties(e2e.prepare PROPERTIES FIXTURES_SETUP machine LABELS e2e TIMEOUT 900)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${CMAKE_CURRENT_LIST_DIR}/*/test_*.py)
foreach(file ${files})
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${file})
  file(STRINGS ${PROJECT_SOURCE_DIR}/${file} slow_marks REGEX "mark\\.slow")
  file(STRINGS ${PROJECT_SOURCE_DIR}/${file} all_slow REGEX "^pytestmark.*mark\\.slow")
  if(NOT all_slow)
    add_test(NAME e2e.${name} COMMAND ${runner} ${file} -m "not slow")
    set_tests_properties(e2e.${name} PROPERTIES FIXTURES_REQUIRED machine LABELS e2e TIMEOUT 1200)
  endif()
  if(slow_marks)
    add_test(NAME slow.${name} COMMAND ${runner} ${file} -m slow)
    set_tests_properties(slow.${name} PROPERTIES FIXTURES_REQUIRED machine LABELS slow TIMEOUT 2400)
  endif()
endforeach()
