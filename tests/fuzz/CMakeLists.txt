add_executable(hotrow_fuzz checkpoint_targets.cpp main.cpp message_target.cpp text_targets.cpp)
target_include_directories(hotrow_fuzz SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(hotrow_fuzz PRIVATE hotrow_data hotrow_cluster hotrow_tasks fmt::fmt
                                          PkgConfig::xxHash)
if(NOT HOTROW_FUZZERS)
  # It stays a target, so that the linter knows how its sources compile.
  set_target_properties(hotrow_fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()
target_link_options(hotrow_fuzz PRIVATE -fsanitize=fuzzer)
# Coverage guides it only through the layers that parse, since it slows what it counts.
foreach(layer base checkpoint cluster data fuzz rows server shard)
  target_compile_options(hotrow_${layer} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
