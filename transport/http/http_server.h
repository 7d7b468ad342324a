// An HttpServer answers HTTP requests from construction to destruction, with a thread for each
// connection. Only its source includes the HTTP library.

#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "transport/socket/address.h"

namespace hotrow::transport {

// These are the statuses that hotrow gives.
enum class HttpStatus : std::uint16_t {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kNotFound = 404,
  kTimeout = 408,
  kTooLarge = 413,
  kInternalError = 500,
  kUnavailable = 503,
};

struct HttpRequest {
  bool is_post = false;
  std::string path;
  // Returns the header of that name, or "" if there is none.
  std::function<std::string(const std::string&)> header;
  // It has been decompressed.
  std::string body{};
};

struct HttpResponse {
  HttpStatus status = HttpStatus::kOk;
  std::string content_type;
  std::string body;
  std::map<std::string, std::string> headers{};
};

struct HttpService {
  // This says what is served, for errors: "metrics", say.
  std::string name;
  // It is called from several threads, and must not throw.
  std::function<HttpResponse(const HttpRequest&)> answer;
  // Returns the response that says why a request is refused.
  std::function<HttpResponse(HttpStatus, const std::string& reason)> refuse;

  // If this is set, a path for which it returns true needs "Authorization: Bearer TOKEN". With no
  // token it is instead for this process's user alone, and the address must be on loopback.
  std::function<bool(const std::string& path)> is_private{};
  std::string token{};

  std::size_t max_body_bytes = 0;
  // This limits the bodies of all requests that are being answered.
  std::size_t max_total_bytes = 0;
  std::size_t max_connections = 64;
};

class HttpServer {
 public:
  // `listen` is "host:port"; port 0 picks a free one. Throws InvalidArgument if it cannot listen.
  HttpServer(const std::string& listen, HttpService service);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  // Waits for the requests that are being answered.
  ~HttpServer();

  std::string address() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace hotrow::transport
