# Makes ctest run each test that has "cuda" or "Cuda" in its name under the simulator, and adds the
# simulator's own tests. scripts/test has ctest read this before the build's list of tests. The other
# tests see no simulator, so for them the device `auto` stays the CPU.

set(gpusim_folder ${CMAKE_CURRENT_LIST_DIR})

execute_process(COMMAND ${gpusim_folder}/tests/run --list OUTPUT_VARIABLE groups
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" groups "${groups}")
foreach(group IN LISTS groups)
  add_test(Simulator.${group} ${gpusim_folder}/tests/run ${group})
  # A group compiles its programs first.
  set_tests_properties(Simulator.${group} PROPERTIES ENVIRONMENT GPUSIM_JOBS=1 PROCESSORS 2
                       SKIP_REGULAR_EXPRESSION "^skipped" TIMEOUT 1200)
endforeach()

# This replaces ctest's own command, which becomes _add_test.
function(add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "")
  if(name MATCHES "[Cc]uda")
    _add_test("${name}" env -u CUDA_VISIBLE_DEVICES HOTROW_REQUIRE_GPU=1
              ${gpusim_folder}/gpusim --devices 4 ${test_UNPARSED_ARGUMENTS})
    # Simulating keeps a core busy, and scripts/test counts two tests to a core.
    set_tests_properties("${name}" PROPERTIES PROCESSORS 2)
  else()
    _add_test("${name}" ${test_UNPARSED_ARGUMENTS})
  endif()
endfunction()
