cmake_minimum_required(VERSION 3.22)
file(STRINGS include/agentbox.h version REGEX "^#define ABX_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(agentbox VERSION ${version} LANGUAGES C
        DESCRIPTION "Runs AI coding agents and other untrusted programs in microVMs")

option(AGENTBOX_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(AGENTBOX_INSTALL "Add the rules to install and package" ${PROJECT_IS_TOP_LEVEL})
option(AGENTBOX_WERROR "Treat warnings as errors" OFF)
option(AGENTBOX_SANITIZE "Build the host's code with ASan and UBSan" OFF)
option(AGENTBOX_FUZZ "Link the fuzzers with libFuzzer (needs clang)" OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "agentbox runs on x86-64 Linux only")
endif()
set(AGENTBOX_QEMU_PACKAGE qemu-system-x86)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include(CheckPIESupported)
check_pie_supported()

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wno-format-nonliteral -Wvla -Wstrict-prototypes
  -Wno-missing-field-initializers $<$<BOOL:${AGENTBOX_WERROR}>:-Werror>
  -fstack-protector-strong -fstack-clash-protection -fcf-protection)
add_link_options(-Wl,-z,relro,-z,now,-z,noexecstack,--as-needed)

# Flags for the host's code. The static guest agent cannot carry a sanitizer.
add_library(agentbox_host_flags INTERFACE)
if(AGENTBOX_SANITIZE OR AGENTBOX_FUZZ)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(agentbox_host_flags INTERFACE ${sanitizers}
                         $<$<BOOL:${AGENTBOX_FUZZ}>:-fsanitize=fuzzer-no-link>)
  target_link_options(agentbox_host_flags INTERFACE ${sanitizers})
else()
  target_compile_options(agentbox_host_flags INTERFACE
                         "$<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=2>")
endif()

add_subdirectory(lib)
add_subdirectory(bindings/lua)
if(AGENTBOX_INSTALL)
  include(lib/package/install.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(bindings/node)
endif()
if(AGENTBOX_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(fuzz)
endif()
