# Compiler settings for every target, and the helper that declares a module.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

# The bits depend on these. They follow the user's CMAKE_C_FLAGS, and so win over them.
set(IDM_EXACT_FLAGS -fno-fast-math -ffp-contract=off -fno-math-errno)
set(IDM_WARNINGS -Wall -Wextra -Wshadow)
if(IDM_WERROR)
  list(APPEND IDM_WARNINGS -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${IDM_EXACT_FLAGS};${IDM_WARNINGS}>")
add_compile_definitions("$<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>")

if(IDM_SANITIZE)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitize}>")
  add_compile_definitions(IDM_SANITIZE)
  add_link_options(${sanitize})
endif()

add_library(idm_headers INTERFACE)
target_include_directories(idm_headers INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)

# idm_module(NAME [SOURCES ...] [FOLDER DIR] [USES ...]): product code, held to the stricter
# warnings. FOLDER adds every C file in or below DIR.
function(idm_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER" "SOURCES;USES")
  if(arg_FOLDER)
    file(GLOB_RECURSE found CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${arg_FOLDER}/*.c)
    list(APPEND arg_SOURCES ${found})
  endif()
  add_library(${name} OBJECT ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC idm_headers ${arg_USES})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:C>:-Wconversion>")
endfunction()
