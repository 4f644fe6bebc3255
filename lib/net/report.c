/* Writes the network's audit records and notices, and limits their rate. */
#include "net/report.h"

#include <stdio.h>
#include <stdlib.h>

enum { OVERFLOW_NOTE_MS = 5000, MAX_TROUBLES = 8 };

/* A token bucket. Each class of record has its own, so that a flood of refusals cannot hide a
 * connection that was made. */
typedef struct allowance {
  const char *kind, *verdict;
  uint64_t burst, per_second;
  uint64_t milli_tokens, refilled_ms, dropped;
} allowance;

enum { LOOKUPS_REFUSED, LOOKUPS_ALLOWED, CONNECTS_REFUSED, CONNECTS_ALLOWED, CLASS_COUNT };
static const allowance initial_allowances[CLASS_COUNT] = {
    [LOOKUPS_REFUSED] = {"dns", "deny", 1000, 5},
    [LOOKUPS_ALLOWED] = {"dns", "allow", 10000, 20},
    [CONNECTS_REFUSED] = {"connect", "deny", 1000, 5},
    [CONNECTS_ALLOWED] = {"connect", "allow", 20000, 100},
};

struct abx__report {
  abx_ctx *ctx;
  abx__audit *audit;
  char box_name[64];
  void (*notice)(void *user, const char *topic, const char *text);
  void *user;
  allowance allowances[CLASS_COUNT];
  abx__timer *overflow_timer;
  bool overflowing;
  uint64_t last_id;
  json_t *told; /* {host: {advice: true}} */
  json_t *troubles;
  size_t hint_count;
};

static void note_overflow(void *user) {
  abx__report *report = user;
  report->overflowing = false;
  for (allowance *each = report->allowances; each < report->allowances + CLASS_COUNT; each++) {
    if (!each->dropped) continue;
    abx__audit_write(report->audit, each->kind,
                     json_pack("{ss ss sI}", "event", "overflow", "of", each->verdict, "dropped",
                               (json_int_t)each->dropped));
    each->dropped = 0;
  }
}

static bool may_record(abx__report *report, int class) {
  allowance *bucket = &report->allowances[class];
  uint64_t now = uv_now(report->ctx->loop);
  uint64_t tokens = bucket->milli_tokens + (now - bucket->refilled_ms) * bucket->per_second;
  bucket->milli_tokens = ABX__MIN(tokens, bucket->burst * 1000);
  bucket->refilled_ms = now;
  if (bucket->milli_tokens >= 1000) {
    bucket->milli_tokens -= 1000;
    return true;
  }
  bucket->dropped++;
  if (!report->overflowing) abx__timer_start(report->overflow_timer, OVERFLOW_NOTE_MS);
  report->overflowing = true;
  return false;
}

abx__report *abx__report_new(abx_ctx *ctx, abx__audit *audit, const char *box_name,
                             void (*notice)(void *user, const char *topic, const char *text),
                             void *user) {
  abx__report *report = malloc(sizeof *report);
  if (!report) return NULL;
  *report = (abx__report){.ctx = ctx, .audit = audit, .notice = notice, .user = user};
  snprintf(report->box_name, sizeof report->box_name, "%s", box_name);
  for (int i = 0; i < CLASS_COUNT; i++) {
    report->allowances[i] = initial_allowances[i];
    report->allowances[i].milli_tokens = initial_allowances[i].burst * 1000;
  }
  report->overflow_timer = abx__timer_new(ctx, note_overflow, report);
  report->told = json_object();
  report->troubles = json_object();
  if (report->overflow_timer && report->told && report->troubles) return report;
  abx__report_free(report);
  return NULL;
}

void abx__report_free(abx__report *report) {
  if (!report) return;
  note_overflow(report);
  abx__timer_free(report->overflow_timer);
  json_decref(report->told);
  json_decref(report->troubles);
  free(report);
}

static void set_subject(json_t *record, const abx__question *question) {
  abx__json_set_text(record, question->host ? "host" : "address", ABX__HOST_OF(question));
  if (question->hook == ABX__ON_DNS)
    abx__json_set_text(record, "type", question->type);
  else
    abx__json_set_text(record, "protocol", abx__protocol_name(question->protocol));
  if (question->port) abx__json_set_number(record, "port", question->port);
}

static json_t *verdict_record(const abx__question *question, const abx__verdict *verdict) {
  json_t *record = json_object();
  abx__json_set_text(record, "verdict", verdict->allowed ? "allow" : "deny");
  if (question) set_subject(record, question);
  abx__json_set_text(record, "rule", verdict->rule);
  abx__json_set_text(record, "reason", verdict->reason);
  return record;
}

abx__verdict abx__gate_refusal(const char *reason) {
  abx__verdict refusal = {.rule = "gate"};
  snprintf(refusal.reason, sizeof refusal.reason, "%s", reason);
  return refusal;
}

void abx__report_verdict(abx__report *report, const abx__question *question,
                         const abx__verdict *verdict) {
  int class = question->hook != ABX__ON_DNS ? CONNECTS_REFUSED
              : verdict->allowed            ? LOOKUPS_ALLOWED
                                            : LOOKUPS_REFUSED;
  if (may_record(report, class))
    abx__audit_write(report->audit, initial_allowances[class].kind,
                     verdict_record(question, verdict));
}

void abx__report_dropped(abx__report *report, const char *kind, const char *reason) {
  abx__verdict refusal = abx__gate_refusal(reason);
  if (may_record(report, strcmp(kind, "dns") == 0 ? LOOKUPS_REFUSED : CONNECTS_REFUSED))
    abx__audit_write(report->audit, kind, verdict_record(NULL, &refusal));
}

void abx__report_inbound(abx__report *report, uint16_t host_port, uint16_t port) {
  if (may_record(report, CONNECTS_ALLOWED))
    abx__audit_write(
        report->audit, "connect",
        json_pack("{ss si si}", "event", "inbound", "host_port", host_port, "port", port));
}

void abx__report_open(abx__report *report, abx__traffic_record *entry,
                      const abx__judgement *judgement, const abx__dialled *result) {
  if (!may_record(report, CONNECTS_ALLOWED)) return;
  json_t *record = verdict_record(&judgement->question, &judgement->verdict);
  if (result && result->fd < 0) {
    abx__json_set_text(record, "error", result->error);
  } else {
    *entry = (abx__traffic_record){++report->last_id, uv_now(report->ctx->loop)};
    abx__json_set_number(record, "id", entry->id);
  }
  if (result && result->address)
    abx__json_set_text(record, "resolved",
                       abx__address_text(result->address, (char[ABX__ADDRESS_TEXT_SIZE]){0}));
  abx__audit_write(report->audit, "connect", record);
}

void abx__report_close(abx__report *report, abx__traffic_record *entry,
                       const abx__question *question, uint64_t sent, uint64_t received,
                       const char *reason) {
  if (!entry->id) return;
  json_t *record = json_object();
  abx__json_set_text(record, "event", "close");
  set_subject(record, question);
  abx__json_set_number(record, "id", entry->id);
  abx__json_set_number(record, "sent", sent);
  abx__json_set_number(record, "received", received);
  abx__json_set_number(record, "duration_ms", uv_now(report->ctx->loop) - entry->opened_ms);
  abx__json_set_text(record, "reason", reason);
  abx__audit_write(report->audit, "connect", record);
  entry->id = 0;
}

/* A rule that allows what was asked, and as little else as a short one can. */
static void suggest_rule(char *out, size_t size, const abx__question *question) {
  const char *host = ABX__HOST_OF(question);
  bool is_web = question->protocol == ABX__TCP && (question->port == 80 || question->port == 443);
  if (question->hook == ABX__ON_DNS || is_web)
    snprintf(out, size, "%s", host);
  else if (question->protocol == ABX__ICMP)
    snprintf(out, size, "icmp://%s", host);
  else
    snprintf(out, size, "%s://%s:%u", abx__protocol_name(question->protocol), host, question->port);
}

/* One host may need a second hint: the first can come from its lookup, which has no port. */
static bool is_news(abx__report *report, const char *host, const char *advice) {
  json_t *told = json_object_get(report->told, host);
  if (json_object_get(told, advice) || json_object_size(told) >= ABX__MAX_HINTS_PER_HOST)
    return false;
  if (!told && json_object_set_new(report->told, host, told = json_object()) < 0) return false;
  return json_object_set_new(told, advice, json_true()) == 0;
}

void abx__report_blocked(abx__report *report, const abx__question *question,
                         const abx__verdict *verdict) {
  const char *host = ABX__HOST_OF(question);
  char rule[ABX__HOST_SIZE + 16] = "", port[8] = "", text[768];
  /* The guest chooses the name, and in a command this one would read as an option. */
  if (verdict->unnamed && *host != '-') suggest_rule(rule, sizeof rule, question);
  if (report->hint_count > ABX__MAX_HINTS || !is_news(report, host, rule)) return;
  if (question->port) snprintf(port, sizeof port, ":%u", question->port);
  if (report->hint_count++ == ABX__MAX_HINTS)
    snprintf(text, sizeof text, "blocked more hosts   list them with: agentbox audit %s",
             report->box_name);
  else if (*rule)
    snprintf(text, sizeof text, "blocked %s%s   allow with: agentbox allow %s %s", host, port,
             report->box_name, rule);
  else
    snprintf(text, sizeof text, "blocked %s%s   %s", host, port, verdict->reason);
  report->notice(report->user, "blocked", text);
}

void abx__report_refusal(abx__report *report, const abx__question *question,
                         const abx__verdict *verdict) {
  abx__report_verdict(report, question, verdict);
  abx__report_blocked(report, question, verdict);
}

void abx__report_trouble(abx__report *report, const char *text) {
  if (json_object_size(report->troubles) < MAX_TROUBLES &&
      !json_object_get(report->troubles, text) &&
      json_object_set_new_nocheck(report->troubles, text, json_true()) == 0)
    report->notice(report->user, "network", text);
}

void abx__report_failed_dial(abx__report *report, const abx__question *question,
                             const abx__dialled *result) {
  if (result->outcome == ABX__DIAL_DENIED) abx__report_refusal(report, question, result->refusal);
  if (result->outcome == ABX__DIAL_MISCONFIGURED) abx__report_trouble(report, result->error);
}
