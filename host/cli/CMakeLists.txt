# The four that include CLI11 come first, so that a unity build joins them.
add_executable(hotrow_program
  arguments.cpp completion.cpp config_file.cpp option_groups.cpp
  bench_command.cpp checkpoint_command.cpp doctor_command.cpp job_data.cpp launch_command.cpp
  main.cpp output_files.cpp page/charts.cpp page/report_page.cpp predict_command.cpp report.cpp
  serve_command.cpp status_command.cpp train_command.cpp)
set_target_properties(hotrow_program PROPERTIES OUTPUT_NAME hotrow)
# It has no hot loop, and more would take a minute on the libraries' templates.
target_compile_options(hotrow_program PRIVATE $<IF:$<CONFIG:Release>,-O1,-O0>)
target_compile_definitions(hotrow_program PRIVATE HOTROW_VERSION="${PROJECT_VERSION}")
target_link_libraries(hotrow_program PRIVATE hotrow_bench hotrow_inference hotrow_monitor
                                             CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
                                             PkgConfig::toml)
if(HOTROW_WITH_ARROW)
  add_dependencies(hotrow_program hotrow_arrow)
endif()
