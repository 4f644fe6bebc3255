/* Parses the string form of a rule: [SCHEME://]HOST[:PORTS][=ADDRESS[:PORT]]. */
#include <stdio.h>

#include "core/ascii.h"
#include "policy/rules/rule.h"

enum { MAX_RULE = 640, V4_OFFSET = 96 };

static const struct {
  const char *name;
  abx__scheme scheme;
  uint16_t port;
} schemes[] = {
    {"tcp", ABX__SCHEME_TCP, 0},    {"udp", ABX__SCHEME_UDP, 0},      {"icmp", ABX__SCHEME_ICMP, 0},
    {"http", ABX__SCHEME_NONE, 80}, {"https", ABX__SCHEME_NONE, 443},
};

static char *trimmed(char *text) {
  text += strspn(text, " \t\r\n");
  size_t len = strlen(text);
  while (len && strchr(" \t\r\n", text[len - 1])) text[--len] = '\0';
  return text;
}

/* Ends `text` at the first `separator`, and returns what followed it, or NULL. */
static char *split(char *text, char separator) {
  char *at = strchr(text, separator);
  if (at) *at++ = '\0';
  return at;
}

static bool parse_number(const char *text, unsigned max, unsigned *out) {
  *out = 0;
  for (const char *c = text; *c; c++) {
    if (!abx__ascii_digit(*c)) return false;
    *out = *out * 10 + (unsigned)(*c - '0');
    if (*out > max) return false;
  }
  return *text != '\0';
}

static int parse_port(const char *text, uint16_t *out, abx__error *error) {
  unsigned port;
  if (!parse_number(text, UINT16_MAX, &port) || port == 0)
    return abx__fail(error, ABX_EINVAL, "a port is a number from 1 to 65535");
  *out = (uint16_t)port;
  return 0;
}

static int parse_ports(char *text, abx__target *out, abx__error *error) {
  if (strcmp(text, "*") == 0) {
    out->first_port = 1;
    out->last_port = UINT16_MAX;
    return 0;
  }
  char *last = split(text, '-');
  ABX__TRY(parse_port(text, &out->first_port, error));
  ABX__TRY(parse_port(last ? last : text, &out->last_port, error));
  if (out->first_port > out->last_port)
    return abx__fail(error, ABX_EINVAL, "a range of ports starts with the lower one");
  return 0;
}

/* Cuts `text` down to the host and its prefix length, without brackets, and returns the port. */
static char *split_port(char *text) {
  char *close = *text == '[' ? strchr(text, ']') : NULL;
  if (close && (!close[1] || close[1] == ':' || close[1] == '/')) {
    char *port = split(close, ':');
    memmove(close, close + 1, strlen(close));
    memmove(text, text + 1, strlen(text));
    return port;
  }
  char *slash = strchr(text, '/');
  if (strchr(text, ':') == strrchr(text, ':')) return split(text, ':');
  return slash ? split(slash, ':') : NULL;
}

static int parse_network(const char *host, const char *prefix, abx__target *out,
                         abx__error *error) {
  unsigned offset = strchr(host, ':') ? 0 : V4_OFFSET, length = 128 - offset;
  if (prefix && !parse_number(prefix, 128 - offset, &length))
    return abx__fail(error, ABX_EINVAL, "a prefix length is a number from 0 to %u", 128 - offset);
  out->kind = ABX__HOST_NETWORK;
  out->bits = offset + length;
  abx__address start = abx__address_masked(&out->network, out->bits);
  if (memcmp(&start, &out->network, sizeof start) == 0) return 0;
  char text[ABX__ADDRESS_TEXT_SIZE];
  return abx__fail(error, ABX_EINVAL,
                   "the address has bits beyond its prefix; the network is %s/%u",
                   abx__address_text(&start, text), length);
}

static int refuse_name(const char *name, abx__error *error) {
  if (!*name) return abx__fail(error, ABX_EINVAL, "it names no host");
  if (strchr(name, '*'))
    return abx__fail(error, ABX_EINVAL,
                     "a wildcard is \"*\" or a whole first label: *.example.com");
  if (strpbrk(name, " ,;"))
    return abx__fail(error, ABX_EINVAL, "a rule names one host; give each a rule of its own");
  if (*name == '.')
    return abx__fail(error, ABX_EINVAL, "for subdomains, start with a star: *.example.com");
  for (const char *c = name; *c; c++)
    if ((uint8_t)*c >= 0x80)
      return abx__fail(error, ABX_EINVAL, "write an international name in its xn-- form");
  return abx__fail(error, ABX_EINVAL, "that is neither a host name nor an address");
}

static int parse_host(char *host, abx__target *out, abx__error *error) {
  char *prefix = split(host, '/');
  if (abx__address_parse(host, &out->network)) return parse_network(host, prefix, out, error);
  if (prefix)
    return abx__fail(error, ABX_EINVAL,
                     "a path goes in the table form: { \"HOST\", paths = { \"/PATH/**\" } }");
  if (strcmp(host, "*") == 0) {
    out->kind = ABX__HOST_ANY;
    return 0;
  }
  bool wildcard = host[0] == '*' && host[1] == '.';
  const char *name = wildcard ? host + 2 : host;
  if (!abx__host_normalize(name, strlen(name), out->name)) return refuse_name(name, error);
  if (!wildcard) return 0;
  size_t size = strlen(out->name) + 1;
  if (size + 2 > sizeof out->name) return abx__fail(error, ABX_EINVAL, "the name is too long");
  memmove(out->name + 1, out->name, size);
  out->name[0] = '.';
  out->kind = ABX__HOST_WILDCARD;
  return 0;
}

static int parse_scheme(char **text, abx__target *out, abx__error *error) {
  char *end = strstr(*text, "://");
  if (!end) return 0;
  *end = '\0';
  for (size_t i = 0; i < ABX__COUNT(schemes); i++) {
    if (!abx__ascii_same(*text, schemes[i].name)) continue;
    out->scheme = schemes[i].scheme;
    out->first_port = out->last_port = schemes[i].port;
    *text = end + 3;
    return 0;
  }
  return abx__fail(error, ABX_EINVAL, "the scheme must be tcp, udp, icmp, http or https");
}

int abx__target_parse_to(const char *text, abx__target *target, abx__error *error) {
  abx__target to;
  if (strpbrk(text, "=/*") || abx__target_parse(text, &to, NULL) < 0 ||
      to.first_port != to.last_port)
    return abx__fail(error, ABX_EINVAL, "what is dialled instead must be like 127.0.0.1:8000");
  if (to.kind == ABX__HOST_NETWORK) abx__address_text(&to.network, to.name);
  memcpy(target->to_host, to.name, sizeof to.name);
  target->to_port = to.first_port;
  return 0;
}

int abx__target_parse(const char *text, abx__target *out, abx__error *error) {
  char copy[MAX_RULE];
  *out = (abx__target){0};
  if (strlen(text) >= sizeof copy) return abx__fail(error, ABX_EINVAL, "it is too long");
  memcpy(copy, text, strlen(text) + 1);
  char *to = split(copy, '='), *host = trimmed(copy);
  ABX__TRY(parse_scheme(&host, out, error));
  if (*host && host[strlen(host) - 1] == '/') host[strlen(host) - 1] = '\0';
  char *ports = split_port(host);
  ABX__TRY(parse_host(host, out, error));
  if (ports && out->scheme == ABX__SCHEME_ICMP)
    return abx__fail(error, ABX_EINVAL, "ICMP has no ports");
  if (ports) ABX__TRY(parse_ports(ports, out, error));
  return to ? abx__target_parse_to(to, out, error) : 0;
}

const char *abx__target_text(const abx__target *target, char out[ABX__TARGET_TEXT_SIZE]) {
  static const char *const prefixes[] = {"", "tcp://", "udp://", "icmp://"};
  char host[ABX__HOST_SIZE + 1], length[16] = "", ports[16] = "";
  if (target->kind == ABX__HOST_NETWORK) {
    char address[ABX__ADDRESS_TEXT_SIZE];
    bool v4 = abx__address_is_v4(&target->network);
    snprintf(host, sizeof host, v4 ? "%s" : "[%s]", abx__address_text(&target->network, address));
    if (target->bits < 128)
      snprintf(length, sizeof length, "/%u", target->bits - (v4 ? V4_OFFSET : 0));
  } else {
    snprintf(host, sizeof host, "%s%s", target->kind == ABX__HOST_NAME ? "" : "*", target->name);
  }
  if (target->first_port == 1 && target->last_port == UINT16_MAX)
    memcpy(ports, ":*", 3);
  else if (target->first_port != target->last_port)
    snprintf(ports, sizeof ports, ":%u-%u", target->first_port, target->last_port);
  else if (target->first_port)
    snprintf(ports, sizeof ports, ":%u", target->first_port);
  snprintf(out, ABX__TARGET_TEXT_SIZE, "%.7s%s%.4s%.12s", prefixes[target->scheme], host, length,
           ports);
  return out;
}
