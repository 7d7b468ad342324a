#include "transport/http/http_server.h"

#include <httplib.h>
#include <openssl/crypto.h>

#include <atomic>
#include <future>
#include <list>

#include "host/base/deadline.h"
#include "host/base/errors.h"
#include "host/base/require.h"
#include "host/base/start_thread.h"
#include "host/base/text.h"
#include "transport/socket/peer_user.h"

namespace hotrow::transport {
namespace {

// A connection is closed once it has been silent this long.
constexpr std::chrono::seconds kSilence{5};
constexpr std::chrono::seconds kTimeForBody{60};

struct Refusal {
  HttpStatus status;
  std::string reason;
};

// A connection has a thread to itself, so this describes the one whose request is being answered.
struct HttpConnection {
  bool is_past_limit = false;
  bool is_own_user = false;
};
thread_local HttpConnection this_connection;

// Starts a thread for each connection. Those past the limit get one too, in order to be refused,
// and past half as many again they wait to be accepted.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  explicit ConnectionThreads(std::size_t limit) : limit_(limit) {}

  // Later versions of the library want to hear that the task was taken.
  using Taken = decltype(std::declval<httplib::TaskQueue&>().enqueue({}));
  Taken enqueue(std::function<void()> serve) override {
    while (count_running() >= limit_ + limit_ / 2) threads_.front().ended.wait_for(Duration(1));
    std::packaged_task<void()> task([serve, is_past_limit = threads_.size() >= limit_] {
      this_connection.is_past_limit = is_past_limit;
      serve();
    });
    std::future<void> ended = task.get_future();
    try {
      threads_.push_back({std::move(ended), start_thread(std::move(task))});
    } catch (const OutOfMemory&) {
      this_connection.is_past_limit = true;
      serve();
    }
    return static_cast<Taken>(true);
  }
  void shutdown() override { threads_.clear(); }

 private:
  struct Thread {
    std::future<void> ended;
    std::jthread thread;
  };

  std::size_t count_running() {
    threads_.remove_if([](const Thread& each) {
      return each.ended.wait_for(Duration(0)) == std::future_status::ready;
    });
    return threads_.size();
  }

  std::size_t limit_;
  std::list<Thread> threads_;
};

// Adds to a total for as long as it lives.
class CountedBytes {
 public:
  explicit CountedBytes(std::atomic<std::size_t>& total) : total_(total) {}
  CountedBytes(const CountedBytes&) = delete;
  CountedBytes& operator=(const CountedBytes&) = delete;
  ~CountedBytes() { total_ -= own_; }

  // Returns the new total.
  std::size_t add(std::size_t bytes) {
    own_ += bytes;
    return total_ += bytes;
  }

 private:
  std::atomic<std::size_t>& total_;
  std::size_t own_ = 0;
};

bool has_token(const httplib::Request& request, const std::string& token) {
  const std::string header = request.get_header_value("Authorization");
  const std::string_view scheme = "bearer ";
  return header.size() == scheme.size() + token.size() &&
         equal_but_for_case(std::string_view(header).substr(0, scheme.size()), scheme) &&
         CRYPTO_memcmp(&header[scheme.size()], token.data(), token.size()) == 0;
}

// The user's browser is a process of that user too, and any site can have it send requests.
bool may_be_from_a_web_page(const httplib::Request& request, const Address& own) {
  const std::string given = request.get_header_value("Host");
  const std::string host = given.ends_with(']') ? given : host_in(given);
  return request.has_header("Origin") ||
         !(host.empty() || host == "localhost" || host == own.host() || host.starts_with('[') ||
           is_numeric(host));
}

}  // namespace

class HttpServer::State {
 public:
  State(const std::string& listen, HttpService service)
      : service_(std::move(service)), address_(listen) {
    require(!service_.is_private || address_.is_loopback() || !service_.token.empty(),
            "listening on {} opens the {} to other hosts, which needs a token: set HOTROW_TOKEN, "
            "and have clients send it in the header 'Authorization: Bearer TOKEN'",
            listen, service_.name);
    configure();
    bind();
    // The constructor waits for the server to run, since until then stop() does nothing.
    std::packaged_task<bool()> serve([this] { return server_.listen_after_bind(); });
    const std::future<bool> ended = serve.get_future();
    thread_ = start_thread(std::move(serve));
    while (!server_.is_running() && ended.wait_for(Duration(1)) != std::future_status::ready) {
    }
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { server_.stop(); }

  const Address& address() const { return address_; }

 private:
  void configure() {
    server_.new_task_queue = [this] { return new ConnectionThreads(service_.max_connections); };
    // The library's default would let two servers share a port, each getting half of the requests.
    server_.set_socket_options([this](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      listening_socket_ = socket;
    });
    server_.set_tcp_nodelay(true);
    server_.set_read_timeout(kSilence);
    server_.set_keep_alive_timeout(kSilence.count());
    // Only clients that send bodies make enough requests to gain from keeping a connection.
    server_.set_keep_alive_max_count(service_.max_body_bytes == 0 ? 1 : 100'000);
    // The library would hold the whole body of a request that has no handler.
    server_.set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          using enum httplib::Server::HandlerResponse;
          if (request.method == "POST") return Unhandled;
          respond(request, nullptr, response);
          return Handled;
        });
    server_.Post(".*",
                 [this](const httplib::Request& request, httplib::Response& response,
                        const httplib::ContentReader& body) { respond(request, &body, response); });
  }

  void bind() {
    int port = address_.port();
    if (port == 0) {
      port = server_.bind_to_any_port(address_.numeric_host());
    } else if (!server_.bind_to_port(address_.numeric_host(), port)) {
      port = -1;
    }
    // The library lets only five connections wait, and the kernel delays any more by a second.
    require(port > 0 && ::listen(listening_socket_, SOMAXCONN) == 0, "cannot serve {} on {}: {}",
            service_.name, address_.text(), system_error_text());
    address_ = address_.with_port(static_cast<std::uint16_t>(port));
  }

  void respond(const httplib::Request& given, const httplib::ContentReader* body,
               httplib::Response& response) {
    HttpRequest request{body != nullptr, given.path,
                        [&](const std::string& name) { return given.get_header_value(name); }};
    CountedBytes counted(total_bytes_);
    std::optional<Refusal> refusal = check(given);
    if (body != nullptr && !given.is_multipart_form_data())
      read_body(*body, request.body, counted, refusal);
    HttpResponse answer =
        refusal ? service_.refuse(refusal->status, refusal->reason) : service_.answer(request);
    if (refusal) answer.headers["Connection"] = "close";
    if (answer.status == HttpStatus::kUnauthorized) answer.headers["WWW-Authenticate"] = "Bearer";
    answer.headers["Content-Type"] = answer.content_type;
    response.status = static_cast<int>(answer.status);
    response.body = std::move(answer.body);
    response.headers.insert(answer.headers.begin(), answer.headers.end());
  }

  std::optional<Refusal> check(const httplib::Request& request) const {
    if (this_connection.is_past_limit) {
      return Refusal{HttpStatus::kUnavailable,
                     fmt::format("the server has no room for another connection; its limit is {}",
                                 service_.max_connections)};
    }
    if (request.method != "GET" && request.method != "HEAD" && request.method != "POST")
      return Refusal{HttpStatus::kBadRequest, "the method must be GET or POST"};
    if (request.is_multipart_form_data())
      return Refusal{HttpStatus::kBadRequest, "the body must not be a multipart form"};
    try {
      if (service_.is_private && service_.is_private(request.path)) require_access(request);
    } catch (const Error& error) {
      return Refusal{HttpStatus::kUnauthorized, error.what()};
    }
    return std::nullopt;
  }

  void require_access(const httplib::Request& request) const {
    if (!service_.token.empty()) {
      return require(has_token(request, service_.token),
                     "the request lacks the server's token: send its HOTROW_TOKEN in the header "
                     "'Authorization: Bearer TOKEN'");
    }
    require(!may_be_from_a_web_page(request, address_),
            "the server has no token, so it refuses requests from web pages and for other hosts' "
            "names; give it a HOTROW_TOKEN");
    if (this_connection.is_own_user) return;
    require_own_user(address_, Address(address_of(request.remote_addr, request.remote_port)),
                     "the server", "the client");
    this_connection.is_own_user = true;
  }

  // The body of a refused request is read and dropped, since many clients do not look for an answer
  // until they have sent it all.
  void read_body(const httplib::ContentReader& read, std::string& body, CountedBytes& counted,
                 std::optional<Refusal>& refusal) const {
    const Deadline deadline(kTimeForBody);
    const bool is_whole = read([&](const char* bytes, std::size_t count) {
      if (!refusal && body.size() + count > service_.max_body_bytes) {
        refusal = {HttpStatus::kTooLarge, "the request is larger than the limit of " +
                                              describe_bytes(service_.max_body_bytes)};
      } else if (!refusal && counted.add(count) > service_.max_total_bytes) {
        refusal = {HttpStatus::kUnavailable, "the server is busy with its limit of " +
                                                 describe_bytes(service_.max_total_bytes) +
                                                 " of requests"};
      }
      if (!refusal) body.append(bytes, count);
      return !deadline.passed();
    });
    if (is_whole || refusal) return;
    refusal =
        deadline.passed()
            ? Refusal{HttpStatus::kTimeout,
                      "the body took longer than " + describe(deadline.timeout())}
            : Refusal{HttpStatus::kBadRequest,
                      "the body is cut short, or is not in the encoding that its headers state"};
  }

  HttpService service_;
  Address address_;
  int listening_socket_ = -1;
  std::atomic<std::size_t> total_bytes_ = 0;
  httplib::Server server_;
  std::jthread thread_;
};

HttpServer::HttpServer(const std::string& listen, HttpService service)
    : state_(std::make_unique<State>(listen, std::move(service))) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::address() const {
  return address_of(state_->address().numeric_host(), state_->address().port());
}

}  // namespace hotrow::transport
