# Declares idembed_parquet, the module that reads and writes Parquet, if Apache Arrow is at hand.
# Few systems package Arrow, but PyPI's pyarrow carries its libraries and headers.

set(IDM_PYARROW "" CACHE PATH "The folder of PyPI's pyarrow; by default, that of python3")
set(IDM_HAVE_PARQUET OFF)
# Whatever is built here finds the module by dlopen.
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR})
if(NOT IDM_PARQUET OR IDM_CORE_ONLY)
  return()
endif()

set(pyarrow ${IDM_PYARROW})
if(NOT pyarrow AND NOT CMAKE_CROSSCOMPILING)
  # pip names the Python that it builds with.
  set(python ${Python_EXECUTABLE} python3)
  list(GET python 0 python)
  execute_process(
    COMMAND ${python} -c "import importlib.util as u; print(u.find_spec('pyarrow').origin)"
    OUTPUT_VARIABLE pyarrow OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  cmake_path(GET pyarrow PARENT_PATH pyarrow)
endif()
file(GLOB IDM_ARROW_LIBRARIES "${pyarrow}/libparquet.so.*00" "${pyarrow}/libarrow.so.*00")
string(REGEX MATCH "[0-9]+$" arrow_version "${IDM_ARROW_LIBRARIES}")
if(NOT pyarrow OR NOT arrow_version GREATER_EQUAL 2100)
  if(IDM_PYARROW OR NOT IDM_PARQUET STREQUAL "AUTO")
    message(FATAL_ERROR "Parquet needs PyPI's pyarrow, 21 or later, and '${pyarrow}' is not that. "
      "Run `pip install pyarrow`, name its folder with -DIDM_PYARROW=DIR, or pass -DIDM_PARQUET=OFF.")
  endif()
  message(STATUS "No pyarrow 21 or later from PyPI: building without Parquet")
  return()
endif()

set(IDM_HAVE_PARQUET ON)
file(GLOB IDM_ARROW_LICENSES "${pyarrow}-*.dist-info/licenses/*" "${pyarrow}-*.dist-info/*.txt")
list(FILTER IDM_ARROW_LICENSES INCLUDE REGEX "(LICENSE|NOTICE)[^/]*$")
set(IDM_ARROW_HEADERS ${pyarrow}/include)
enable_language(CXX)
# ASan follows Arrow's exceptions only if the C++ library is there when the program starts.
if(IDM_SANITIZE)
  add_link_options(LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
endif()

# idm_parquet_module(): call it once the compiler's options are set.
function(idm_parquet_module)
  add_library(idembed_parquet MODULE src/data/parquet/arrow_module.cpp)
  target_include_directories(idembed_parquet SYSTEM PRIVATE ${IDM_ARROW_HEADERS})
  target_link_libraries(idembed_parquet PRIVATE idm_headers ${IDM_ARROW_LIBRARIES})
  target_compile_options(idembed_parquet PRIVATE -Wconversion)
  if(IDM_SANITIZE)
    # A program in C lacks the runtime of this check.
    target_compile_options(idembed_parquet PRIVATE -fno-sanitize=vptr)
  endif()
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(idembed_parquet PRIVATE LINKER:--version-script=${exports})
  set_target_properties(idembed_parquet PROPERTIES CXX_STANDARD 20 CXX_SCAN_FOR_MODULES OFF
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)
endfunction()

# idm_install_parquet(DIR): Arrow's libraries go along, so that the copy needs no Python.
function(idm_install_parquet folder)
  install(TARGETS idembed_parquet DESTINATION ${folder})
  install(FILES ${IDM_ARROW_LIBRARIES} DESTINATION ${folder})
  install(FILES ${IDM_ARROW_LICENSES} DESTINATION ${folder}/arrow-licenses)
endfunction()
