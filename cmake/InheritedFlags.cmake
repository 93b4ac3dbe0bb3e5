# Tames what a parent project or CFLAGS hand down. All of it is confined to idembed's directories.
# Include it after the languages are enabled, and before idembed adds options of its own.

# Static names clash between sources, and a caller's flags must not reach inlined kernels.
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# without_fast_math(VARIABLE). A later -fno-fast-math is not enough: -Ofast also allows data races,
# and on a link line any of these turns flush-to-zero on for the whole process.
function(without_fast_math variable)
  string(REPLACE -Ofast -O3 flags "${${variable}}")
  string(REGEX REPLACE "-ffast-math|-funsafe-math-optimizations" -fno-fast-math flags "${flags}")
  string(REGEX REPLACE "-ffp-contract=[-a-z]+" -ffp-contract=off flags "${flags}")
  string(REGEX REPLACE "--?use_fast_math" "" flags "${flags}")
  set(${variable} "${flags}" PARENT_SCOPE)
endfunction()

foreach(tool C CXX CUDA EXE_LINKER SHARED_LINKER MODULE_LINKER)
  # A parent without a build type still gets fast kernels. Its own -O follows, and so wins.
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    string(PREPEND CMAKE_${tool}_FLAGS "${CMAKE_${tool}_FLAGS_RELEASE} ")
  endif()
  without_fast_math(CMAKE_${tool}_FLAGS)
  foreach(type ${CMAKE_BUILD_TYPE} ${CMAKE_CONFIGURATION_TYPES})
    string(TOUPPER ${type} type)
    without_fast_math(CMAKE_${tool}_FLAGS_${type})
  endforeach()
endforeach()

foreach(property COMPILE_OPTIONS LINK_OPTIONS)
  get_directory_property(options ${property})
  without_fast_math(options)
  # CMake keeps only the first of two equal options, and idembed's must come last.
  list(REMOVE_ITEM options -fno-fast-math -ffp-contract=off)
  set_directory_properties(PROPERTIES ${property} "${options}")
endforeach()
