#include "host/inference/inference_service.h"

#include <fmt/format.h>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/values.h"
#include "host/inference/request_samples.h"

namespace hotrow::inference {
namespace {

using nlohmann::json;
using transport::HttpRequest;
using transport::HttpResponse;
using transport::HttpStatus;

// With binary tensors, this header gives the length of the JSON that comes before them.
constexpr const char* kJsonLength = "Inference-Header-Content-Length";

std::string text_of(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

HttpResponse json_response(const json& body, HttpStatus status = HttpStatus::kOk) {
  return {status, "application/json", text_of(body)};
}

HttpResponse error_response(HttpStatus status, const std::string& reason) {
  return json_response({{"error", reason}}, status);
}

// Removes what comes before the first slash of `path`, and returns it.
std::string_view take_segment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find('/'));
  path.remove_prefix(segment.size());
  return segment;
}

// Removes `prefix` from `path`, and returns whether it was there.
bool take_prefix(std::string_view& path, std::string_view prefix) {
  if (!path.starts_with(prefix)) return false;
  path.remove_prefix(prefix.size());
  return true;
}

json describe_tensor(const std::string& name, const char* datatype, const json& shape) {
  return {{"name", name}, {"datatype", datatype}, {"shape", shape}};
}

std::vector<std::string> output_names(const data::Schema& schema) {
  std::vector<std::string> names;
  for (const data::Column& target : schema.targets()) {
    if (target.role == data::Role::kLabel) names.push_back(target.name);
  }
  return names;
}

json describe_model(const std::string& name, const ModelVersion& version) {
  json model{{"name", name}, {"versions", {std::to_string(version.step)}}, {"platform", "hotrow"}};
  for (const data::Column& column : version.schema->columns) {
    if (column.role < data::Role::kNumber) continue;
    model["inputs"].push_back(describe_tensor(
        column.name, column.is_number() ? "FP32" : "BYTES",
        column.role == data::Role::kVector ? json{-1, column.width} : json::array({-1})));
  }
  for (const std::string& output : output_names(*version.schema))
    model["outputs"].push_back(describe_tensor(output, "FP32", json::array({-1})));
  return model;
}

bool has_flag(const json& owner, const char* parameter, bool otherwise) {
  return owner.value("parameters", json::object()).value(parameter, otherwise);
}

struct WantedOutput {
  std::size_t label = 0;
  bool is_binary = false;
};

std::vector<WantedOutput> wanted_outputs(const json& request,
                                         const std::vector<std::string>& names) {
  const bool is_binary = has_flag(request, "binary_data_output", false);
  std::vector<WantedOutput> wanted;
  for (const json& output : request.value("outputs", json::array())) {
    const std::string name = output.at("name");
    auto found = std::ranges::find(names, name);
    if (found == names.end()) found = std::ranges::find(names, data::canonical_name(name));
    require(found != names.end(), "the model has no output {}; its metadata lists them",
            data::shown(name));
    require(wanted.size() < names.size(), "the request asks for more outputs than the model has");
    wanted.push_back({static_cast<std::size_t>(found - names.begin()),
                      has_flag(output, "binary_data", is_binary)});
  }
  if (!wanted.empty()) return wanted;
  while (wanted.size() < names.size()) wanted.push_back({wanted.size(), is_binary});
  return wanted;
}

HttpResponse scores_response(json head, const Scores& scores, const std::vector<std::string>& names,
                             const std::vector<WantedOutput>& wanted) {
  std::string binary;
  for (const auto [label, is_binary] : wanted) {
    std::vector<float> values;
    for (std::size_t i = label; i < scores.values.size(); i += names.size())
      values.push_back(scores.values[i]);
    json output = describe_tensor(names[label], "FP32", json::array({values.size()}));
    if (is_binary) {
      output["parameters"]["binary_data_size"] = values.size() * sizeof(float);
      binary.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    } else {
      output["data"] = values;
    }
    head["outputs"].push_back(std::move(output));
  }
  HttpResponse response = json_response(head);
  if (std::ranges::none_of(wanted, &WantedOutput::is_binary)) return response;
  response.content_type = "application/octet-stream";
  response.headers[kJsonLength] = std::to_string(response.body.size());
  response.body += binary;
  return response;
}

HttpResponse infer(const HttpRequest& http, const std::string& name, const ModelVersion& version,
                   ScoringQueue& queue) {
  const std::string stated = http.header(kJsonLength);
  const std::size_t length =
      stated.empty() ? http.body.size() : parse_number<std::size_t>(stated).value_or(SIZE_MAX);
  require(length <= http.body.size(), "the header {} must be a length within the body",
          kJsonLength);
  const std::string_view text(http.body.data(), length);
  std::string_view binary = std::string_view(http.body).substr(length);
  require_shallow_json(text);
  const json request = json::parse(text);
  require(request.contains("inputs") && request["inputs"].is_array(),
          "the request has no list of 'inputs'");
  std::vector<InputTensor> inputs;
  for (const json& input : request["inputs"]) inputs.push_back(read_tensor(input, binary));
  require(binary.empty(), "the body has {} bytes that belong to no input", binary.size());
  const std::vector<std::string> names = output_names(*version.schema);
  const std::vector<WantedOutput> wanted = wanted_outputs(request, names);

  const Scores scores = queue.score(version.schema, samples_of(*version.schema, inputs));
  json head{{"model_name", name}, {"model_version", std::to_string(scores.step)}};
  if (request.contains("id")) head["id"] = request["id"];
  return scores_response(std::move(head), scores, names, wanted);
}

}  // namespace

InferenceService::InferenceService(const ModelSource& source, const ServiceOptions& options)
    : name_(options.name), server_(options.listen, service(options)) {
  queue_.start(source);
}

transport::HttpService InferenceService::service(const ServiceOptions& options) {
  const auto answer = [this](const HttpRequest& request) {
    try {
      return route(request);
    } catch (const json::exception& error) {
      return error_response(
          HttpStatus::kBadRequest,
          "the request is malformed: " + printable(std::string(error.what()).substr(0, 300)));
    } catch (const InvalidArgument& error) {
      return error_response(HttpStatus::kBadRequest, error.what());
    } catch (const Error& error) {
      return error_response(HttpStatus::kUnavailable, error.what());
    } catch (const std::exception& error) {
      return error_response(HttpStatus::kInternalError, error.what());
    }
  };
  return {.name = "model",
          .answer = answer,
          .refuse = error_response,
          // The probes of an orchestrator have no token.
          .is_private = [](const std::string& path) { return !path.starts_with("/v2/health/"); },
          .token = options.token,
          .max_body_bytes = std::size_t{32} << 20,
          .max_total_bytes = std::size_t{128} << 20,
          .max_connections = 512};
}

HttpResponse InferenceService::route(const HttpRequest& request) {
  std::string_view path = request.path;
  if (take_prefix(path, "/v2/models/")) {
    try {
      return route_model(request, path);
    } catch (const ModelReplaced&) {
      return route_model(request, path);
    }
  }
  if (path == "/v2/health/live") return json_response({{"live", true}});
  if (path == "/v2/health/ready") {
    return queue_.version().schema ? json_response({{"ready", true}})
                                   : json_response({{"ready", false}}, HttpStatus::kUnavailable);
  }
  if (path == "/v2" || path == "/v2/") {
    return json_response(
        {{"name", "hotrow"}, {"version", HOTROW_VERSION}, {"extensions", {"binary_tensor_data"}}});
  }
  return error_response(
      HttpStatus::kNotFound,
      fmt::format("there is no such path; POST rows to /v2/models/{}/infer", name_));
}

HttpResponse InferenceService::route_model(const HttpRequest& request, std::string_view rest) {
  if (take_segment(rest) != name_)
    return error_response(HttpStatus::kNotFound, fmt::format("the only model here is '{}'", name_));
  const ModelVersion version = queue_.version();
  if (!version.schema) return error_response(HttpStatus::kUnavailable, version.problem);
  if (take_prefix(rest, "/versions/") && take_segment(rest) != std::to_string(version.step))
    return error_response(HttpStatus::kNotFound,
                          fmt::format("the model's only version is {}", version.step));
  if (request.is_post && rest == "/infer") return infer(request, name_, version, queue_);
  if (!request.is_post && rest == "/ready")
    return json_response({{"name", name_}, {"ready", true}});
  if (!request.is_post && rest.empty()) return json_response(describe_model(name_, version));
  return error_response(HttpStatus::kNotFound,
                        "a model has only GET of itself and /ready, and POST of /infer");
}

}  // namespace hotrow::inference
