hotrow_layer(inference
  SOURCES inference_service.cpp request_samples.cpp scoring_queue.cpp served_model.cpp tensors.cpp
  USES http train
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(hotrow_inference PRIVATE HOTROW_VERSION="${PROJECT_VERSION}")
