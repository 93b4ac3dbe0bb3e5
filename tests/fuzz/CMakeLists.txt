option(IDM_FUZZ "Build the libFuzzer targets; scripts/fuzz sets it, with the flags they need" OFF)

# An archive, so that a program takes only the objects it calls.
add_library(fuzz_targets STATIC cgroup.c checkpoint.c config.c frame.c parquet.c prepared.c samples.c
  metrics.c scorer.c support.c text.c torchrec.c rates.c ${PROJECT_SOURCE_DIR}/src/cli/rates_text.c)
target_link_libraries(fuzz_targets PUBLIC idembed idm_headers PkgConfig::JANSSON)

set(seeds ${CMAKE_CURRENT_BINARY_DIR}/seeds)
file(REMOVE_RECURSE ${seeds})

# fuzz_target(NAME [GLOB...]): its seeds are seeds/NAME/* and these files of the repository.
function(fuzz_target name)
  set(patterns tests/fuzz/seeds/${name}/* ${ARGN})
  list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
  foreach(file ${files})
    string(REPLACE / - flat ${file})
    configure_file(${PROJECT_SOURCE_DIR}/${file} ${seeds}/${name}/${flat} COPYONLY)
  endforeach()
  if(IDM_FUZZ)
    add_executable(fuzz_${name} heap_mapping.c libfuzzer.c)
    target_compile_definitions(fuzz_${name} PRIVATE FUZZ_TARGET=fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_targets)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer
      LINKER:--wrap=idm_map_file,--wrap=idm_unmap_file)
  endif()
endfunction()

fuzz_target(csv)
fuzz_target(criteo)
fuzz_target(npy)
fuzz_target(npz)
fuzz_target(prepared)
fuzz_target(parquet)
fuzz_target(cgroup)
fuzz_target(frame)
fuzz_target(rates)
fuzz_target(metrics)
fuzz_target(scorer tests/fixtures/*/*.safetensors)
fuzz_target(config examples/*.yaml tests/*/*.yaml tests/fixtures/*/*.yaml)
fuzz_target(checkpoint tests/fixtures/*.safetensors tests/fixtures/*/*.safetensors)

idm_test(test_fuzz_seeds SOURCES test_seeds.c USES fuzz_targets)
target_compile_definitions(test_fuzz_seeds PRIVATE SEEDS="${seeds}")
if(IDM_HAVE_PARQUET)
  add_dependencies(fuzz_targets idembed_parquet)
  target_compile_definitions(test_fuzz_seeds PRIVATE IDM_HAVE_PARQUET)
endif()
