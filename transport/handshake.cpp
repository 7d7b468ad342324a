#include "transport/handshake.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>
#include <fstream>
#include <utility>

#include "host/base/environment.h"
#include "host/base/errors.h"
#include "host/base/require.h"
#include "hotrow/error.h"

namespace hotrow::transport {
namespace {

constexpr std::size_t kNonceLength = 32;

std::string new_nonce() {
  std::array<unsigned char, kNonceLength / 2> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) throw InternalError("no source of randomness");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

// `role` keeps one end's proof from being played back as the other's.
std::string prove(const std::string& token, const std::string& role, const std::string& nonces) {
  const std::string text = role + nonces;
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  if (HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(),
           &length) == nullptr) {
    throw InternalError("OpenSSL could not compute an HMAC");
  }
  return {digest.begin(), digest.begin() + length};
}

std::string read_token(const std::string& path) {
  constexpr std::size_t kMaxTokenBytes = 4096;
  std::ifstream file(path, std::ios::binary);
  std::string token(kMaxTokenBytes, '\0');
  if (file) file.read(token.data(), kMaxTokenBytes);
  require(file.is_open() && !file.bad(), "cannot read HOTROW_TOKEN_FILE, {}: {}", path,
          system_error_text());
  token.resize(static_cast<std::size_t>(file.gcount()));
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  require(file.eof() && !token.empty(), "HOTROW_TOKEN_FILE, {}, must hold from 1 to {} bytes", path,
          kMaxTokenBytes - 1);
  return token;
}

void check_proof(const std::string& given, const std::string& expected) {
  require(given.size() == expected.size() &&
              CRYPTO_memcmp(given.data(), expected.data(), given.size()) == 0,
          "the two ends hold different tokens; give both the same HOTROW_TOKEN");
}

}  // namespace

std::string token_or_default(const std::string& token) {
  const std::string given = token.empty() ? environment("HOTROW_TOKEN") : token;
  const std::string path = environment("HOTROW_TOKEN_FILE");
  return given.empty() && !path.empty() ? read_token(path) : given;
}

std::string new_token() { return new_nonce(); }

ConnectorHandshake::ConnectorHandshake(Credentials credentials)
    : credentials_(std::move(credentials)), nonces_(new_nonce()) {}

std::string ConnectorHandshake::greeting() const { return nonces_ + credentials_.service; }

std::string ConnectorHandshake::answer(const std::string& challenge) {
  nonces_ += challenge;
  return prove(credentials_.token, "connector", nonces_);
}

void ConnectorHandshake::verify(const std::string& proof) const {
  check_proof(proof, prove(credentials_.token, "listener", nonces_));
}

std::string ListenerHandshake::reply_to(const std::string& message) {
  const Stage stage = std::exchange(stage_, Stage::kRefused);
  if (stage == Stage::kGreeting) {
    const std::string wanted = message.substr(std::min(message.size(), kNonceLength));
    // A service's name ends in its version.
    const std::string kind = credentials_.service.substr(0, credentials_.service.rfind(' '));
    require(wanted == credentials_.service, "it speaks only '{}'{}", credentials_.service,
            wanted.starts_with(kind) ? "; run one version of hotrow throughout a job"
                                     : ", and was asked for another service");
    std::string challenge = new_nonce();
    nonces_ = message.substr(0, kNonceLength) + challenge;
    stage_ = Stage::kProof;
    return challenge;
  }
  if (stage != Stage::kProof) throw InvalidArgument("this connection has been refused");
  check_proof(message, prove(credentials_.token, "connector", nonces_));
  stage_ = Stage::kDone;
  return prove(credentials_.token, "listener", nonces_);
}

}  // namespace hotrow::transport
