// A handshake opens every connection, in two requests:
//
//   connector: a nonce, then the service's name      listener: a nonce
//   connector: its proof                             listener: its proof
//
// A proof is an HMAC of both nonces under the job's token, so the token never crosses the wire.
// Anybody can prove an empty token, so an end that has none first checks who its peer is: see
// peer_user.h.

#pragma once

#include <string>

namespace hotrow::transport {

struct Credentials {
  // The protocol and its version, which both ends must share.
  std::string service;
  std::string token{};
};

// Returns `token` unless it is empty, or else $HOTROW_TOKEN, or else what $HOTROW_TOKEN_FILE holds.
std::string token_or_default(const std::string& token);
std::string new_token();

class ConnectorHandshake {
 public:
  explicit ConnectorHandshake(Credentials credentials);

  std::string greeting() const;
  std::string answer(const std::string& challenge);
  // Throws InvalidArgument unless the listener holds the token too.
  void verify(const std::string& proof) const;

 private:
  Credentials credentials_;
  std::string nonces_;
};

class ListenerHandshake {
 public:
  explicit ListenerHandshake(Credentials credentials) : credentials_(std::move(credentials)) {}

  bool succeeded() const { return stage_ == Stage::kDone; }
  bool awaits_greeting() const { return stage_ == Stage::kGreeting; }
  // Returns the reply to the connector. Once it has thrown InvalidArgument, it always will.
  std::string reply_to(const std::string& message);

 private:
  enum class Stage : char { kGreeting, kProof, kDone, kRefused };

  Credentials credentials_;
  std::string nonces_;
  Stage stage_ = Stage::kGreeting;
};

}  // namespace hotrow::transport
