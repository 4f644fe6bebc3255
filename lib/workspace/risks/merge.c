/* Finds risks that arise only where a change meets the user's own edits to the same file. */
#include <strings.h>

#include "workspace/credentials/credentials.h"
#include "workspace/diff/merge.h"
#include "workspace/file/beneath.h"
#include "workspace/risks/risks.h"

/* Whether the next refresh might then send the box what has been kept from it: under another name,
 * or with the key pushed past the part of the file that is searched. */
static bool may_uncover(const abx__risk_rules *rules, int root, const abx__file *file) {
  const char *old = file->old_path;
  if (abx__file_holds_credential(root, old ? old : file->path)) return true;
  if (!old)
    return abx__credential_by_name(file->path) == ABX__CREDENTIAL_IF_KEY &&
           abx__is_credential_file(root, file->path, file->path);
  return rules->unreviewed || abx__is_credential_file(root, old, old) ||
         (rules->ignores && abx__is_left_out(abx__ignores_judge(rules->ignores, old, false)));
}

/* One side may change a script that only the other runs on install. */
static int package_risks(const abx__risk_rules *rules, const abx__content *host, abx__file *file,
                         abx__error *error) {
  abx__buf text = {0};
  int rc = abx__merge(&file->before, host, &file->after, &text, error);
  if (rc == 1 || (rc == 0 && file->overwrite)) {
    abx__file merged = *file;
    merged.before = *host;
    if (rc == 1) merged.after = abx__content_of_bytes(ABX__MODE_FILE, text.data, text.len);
    rc = abx__content_risks(rules, &merged, error);
    file->risks = merged.risks;
  }
  abx__buf_free(&text);
  return rc;
}

int abx__merge_risks(const abx__risk_rules *rules, int root, abx__file *file, abx__error *error) {
  if (rules->only_history || !file->before.mode || !file->after.mode) return 0;
  bool uncovers = may_uncover(rules, root, file);
  bool is_package = strcasecmp(abx__last_name(file->path), "package.json") == 0;
  if (!uncovers && !is_package) return 0;
  abx__opened host = {0};
  int rc = abx__open_content(root, file->old_path ? file->old_path : file->path, &host, NULL);
  rc = rc < 0 || !host.content.mode ? 1 : abx__content_equal(&host.content, &file->before, error);
  if (rc == 0) rc = abx__content_equal(&host.content, &file->after, error);
  if (rc == 0 && uncovers)
    rc = abx__file_add_risk(file, "may show the box edits of yours that it has not seen", error);
  if (rc == 0 && is_package) rc = package_risks(rules, &host.content, file, error);
  abx__opened_close(&host);
  return ABX__MIN(rc, 0);
}
