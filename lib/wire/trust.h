/* Where the guest finds the box's CA. */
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
