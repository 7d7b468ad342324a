// An InferenceService scores a model over HTTP from construction to destruction. It speaks the Open
// Inference Protocol of KServe, with Triton's extension for binary tensors.

#pragma once

#include "host/inference/scoring_queue.h"
#include "transport/http/http_server.h"

namespace hotrow::inference {

struct ServiceOptions {
  // "host:port"; port 0 picks a free one. An address off loopback needs a token.
  std::string listen;
  // The model's name in paths.
  std::string name;
  std::string token{};
};

class InferenceService {
 public:
  // Returns once the model is loaded. One that is followed need not have a checkpoint yet.
  InferenceService(const ModelSource& source, const ServiceOptions& options);

  std::string address() const { return server_.address(); }

 private:
  transport::HttpService service(const ServiceOptions& options);
  transport::HttpResponse route(const transport::HttpRequest& request);
  transport::HttpResponse route_model(const transport::HttpRequest& request, std::string_view rest);

  std::string name_;
  ScoringQueue queue_;
  transport::HttpServer server_;
};

}  // namespace hotrow::inference
