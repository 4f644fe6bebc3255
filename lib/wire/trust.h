/* Defines where the guest finds the box's CA. */
#pragma once

#define ABX__TRUST_CA_FILE "/etc/agentbox/ca.crt"
#define ABX__TRUST_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define ABX__TRUST_JAVA_STORE "/etc/ssl/certs/java/cacerts"
/* Where Debian, Fedora, Arch, openSUSE and Alpine keep theirs. */
#define ABX__TRUST_BUNDLES                                                          \
  ABX__TRUST_BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt",                            \
      "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",                          \
      "/etc/ca-certificates/extracted/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", \
      "/etc/ssl/cert.pem", "/etc/pki/tls/cert.pem"

/* For tools with roots of their own: those that take a whole bundle, and those that add to it. */
#define ABX__TRUST_BUNDLE_VARIABLES                                                      \
  "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", \
      "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE", "AWS_CA_BUNDLE",                         \
      "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",          \
      "CODEX_CA_CERTIFICATE", "HEX_CACERTS_PATH"
#define ABX__TRUST_CA_VARIABLES "NODE_EXTRA_CA_CERTS", "DENO_CERT"
