# hotrow_layer(NAME SOURCES ... [USES ...] [PRIVATE ...]) makes the static library hotrow_NAME.
# USES lists the layers that it builds on, and PRIVATE the outside libraries that it hides.
function(hotrow_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES;PRIVATE")
  list(TRANSFORM layer_USES PREPEND hotrow_)
  add_library(hotrow_${name} STATIC ${layer_SOURCES})
  target_include_directories(hotrow_${name}
                             PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(hotrow_${name} PUBLIC ${layer_USES} PRIVATE fmt::fmt ${layer_PRIVATE})
endfunction()
