/* Writes patches in git's format. */
#include "workspace/diff/patch.h"

#include <mbedtls/md.h>
#include <stdio.h>
#define ZLIB_CONST
#include <zlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/diff/hunks.h"
#include "workspace/diff/merge.h"
#include "workspace/diff/patch_delta.h"

enum { FLUSH_SIZE = 64 << 10, MAX_ID_SIZE = 32, BASE85_LINE = 52 };

typedef struct texts {
  abx__buf old, new;
} texts;

/* A copy is compared with its original, as a renamed file is. */
static abx__file as_shown(const abx__file *file) {
  abx__file shown = *file;
  if (file->original) {
    shown.old_path = file->original->path;
    shown.before = file->original->content;
  }
  return shown;
}

/* 1 if both sides are text. */
static int load_texts(const abx__file *file, texts *out, abx__error *error) {
  if (file->after.size > ABX__TEXT_MAX) return 0;
  abx__content before = as_shown(file).before;
  int rc = abx__load_text(&before, &out->old, error);
  return rc == 1 ? abx__load_text(&file->after, &out->new, error) : rc;
}

static void free_texts(texts *both) {
  abx__buf_free(&both->old);
  abx__buf_free(&both->new);
}

static bool changes_type(const abx__file *file) {
  return file->before.mode && file->after.mode &&
         (file->before.mode == ABX__MODE_LINK) != (file->after.mode == ABX__MODE_LINK);
}

/* ---- Counting and picking -------------------------------------------------------------------- */

int abx__diff_count(const abx__file *file, abx__diff_counts *out, abx__error *error) {
  texts both = {0};
  abx__text_diff diff = {0};
  int rc = load_texts(file, &both, error);
  *out = (abx__diff_counts){.binary = rc == 0};
  if (rc == 1) rc = abx__text_diff_make(&both.old, &both.new, true, &diff, error);
  for (size_t i = 0; i < diff.count; i++) {
    out->removed += diff.edits[i].old_end - diff.edits[i].old_start;
    out->added += diff.edits[i].new_end - diff.edits[i].new_start;
  }
  for (size_t i = 0; i < diff.count && !changes_type(file); i = abx__hunk_end(&diff, i))
    out->hunks++;
  abx__text_diff_free(&diff);
  free_texts(&both);
  return rc;
}

static void add_span(abx__buf *out, const abx__lines *lines, uint32_t first, uint32_t end) {
  abx__cur span = abx__lines_span(lines, first, end);
  abx__buf_add(out, span.at, span.left);
}

/* Gives the number of hunks, and counts in `taken` those that `take` names. */
static size_t pick_hunks(const abx__text_diff *diff, const json_t *take, size_t *taken,
                         abx__buf *out) {
  size_t hunks = 0;
  uint32_t at = 0;
  for (size_t first = 0, end; first < diff->count; first = end) {
    end = abx__hunk_end(diff, first);
    hunks++;
    bool wanted = false;
    for (size_t i = 0; !wanted && i < json_array_size(take); i++)
      wanted = json_integer_value(json_array_get(take, i)) == (json_int_t)hunks;
    if (!wanted) continue;
    add_span(out, &diff->old, at, diff->edits[first].old_start);
    add_span(out, &diff->new, diff->edits[first].new_start, diff->edits[end - 1].new_end);
    at = diff->edits[end - 1].old_end;
    ++*taken;
  }
  if (hunks) add_span(out, &diff->old, at, diff->old.count);
  return hunks;
}

static int check_numbers(const abx__file *file, const json_t *take, size_t hunks,
                         abx__error *error) {
  bool sound = json_array_size(take) > 0;
  for (size_t i = 0; sound && i < json_array_size(take); i++) {
    json_int_t number = json_integer_value(json_array_get(take, i));
    sound = number >= 1 && (size_t)number <= hunks;
  }
  if (sound) return 0;
  if (hunks == 0)
    return abx__fail(error, ABX_EINVAL, "%s has no hunks; take it whole", ABX__SHOWN(file->path));
  return abx__fail(error, ABX_EINVAL, "the hunks of %s are numbered 1 to %zu",
                   ABX__SHOWN(file->path), hunks);
}

int abx__diff_pick(const abx__file *file, const json_t *take, abx__buf *out, abx__error *error) {
  texts both = {0};
  abx__text_diff diff = {0};
  int rc = changes_type(file) ? 0 : load_texts(file, &both, error);
  if (rc == 1) rc = abx__text_diff_make(&both.old, &both.new, true, &diff, error);
  size_t taken = 0, hunks = pick_hunks(&diff, take, &taken, out);
  if (rc == 0) rc = check_numbers(file, take, hunks, error);
  abx__text_diff_free(&diff);
  free_texts(&both);
  ABX__TRY(rc);
  if (out->bad) return abx__fail_memory(error);
  if (taken == hunks) abx__buf_clear(out);
  return taken < hunks;
}

/* ---- Writing --------------------------------------------------------------------------------- */

static int flush(abx__patch_writer *writer, size_t threshold, abx__error *error) {
  if (writer->pending.bad) return abx__fail_memory(error);
  if (writer->pending.len <= threshold) return 0;
  if (abx__write_all(writer->fd, writer->pending.data, writer->pending.len) < 0)
    return abx__fail_errno(error, "cannot write the patch");
  abx__buf_clear(&writer->pending);
  return 0;
}

static bool needs_escape(unsigned char c) { return c < ' ' || c >= 0x7f || c == '"' || c == '\\'; }

static void add_name(abx__buf *out, const char *prefix, const char *path) {
  bool quoted = path[0] == ' ' || abx__ends_with(path, " ");
  for (const char *at = path; *at; at++) quoted |= needs_escape((unsigned char)*at);
  abx__buf_printf(out, "%s%s", quoted ? "\"" : "", prefix);
  for (const unsigned char *at = (const unsigned char *)path; *at; at++) {
    static const char special[] = "\t\n\r\"\\", letters[] = "tnr\"\\";
    const char *found = strchr(special, *at);
    if (found)
      abx__buf_printf(out, "\\%c", letters[found - special]);
    else if (needs_escape(*at))
      abx__buf_printf(out, "\\%03o", *at);
    else
      abx__buf_u8(out, *at);
  }
  if (quoted) abx__buf_u8(out, '"');
}

static void add_name_line(abx__buf *out, const char *opening, const char *prefix,
                          const char *path) {
  abx__buf_text(out, opening);
  add_name(out, path ? prefix : "", path ? path : "/dev/null");
  abx__buf_text(out, path && *prefix && strchr(path, ' ') ? "\t\n" : "\n");
}

static void add_header(abx__buf *out, const abx__file *file) {
  uint32_t old = file->before.mode, new = file->after.mode;
  abx__buf_text(out, "diff --git ");
  add_name(out, "a/", file->old_path ? file->old_path : file->path);
  abx__buf_u8(out, ' ');
  add_name(out, "b/", file->path);
  abx__buf_u8(out, '\n');
  if (!old || !new)
    abx__buf_printf(out, "%s file mode %o\n", old ? "deleted" : "new", old | new);
  else if (old != new)
    abx__buf_printf(out, "old mode %o\nnew mode %o\n", old, new);
  if (!file->old_path) return;
  add_name_line(out, file->original ? "copy from " : "rename from ", "", file->old_path);
  add_name_line(out, file->original ? "copy to " : "rename to ", "", file->path);
}

typedef struct relay {
  abx__job *job;
  abx__content_sink sink;
  void *user;
} relay;

static int relay_piece(void *user, const void *data, size_t len, abx__error *error) {
  const relay *to = user;
  if (abx__job_cancelled(to->job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
  return to->sink(to->user, data, len, error);
}

/* A sparse file can take very long, since its holes are read as zeros. */
static int pass_on(const abx__patch_writer *writer, const abx__content *content,
                   abx__content_sink sink, void *user, abx__error *error) {
  return abx__content_stream(content, relay_piece, &(relay){writer->job, sink, user}, error);
}

static int digest_piece(void *user, const void *data, size_t len, abx__error *error) {
  return mbedtls_md_update(user, data, len) == 0 ? 0 : abx__fail_memory(error);
}

/* The id that git gives this content; it checks a binary patch against them. */
static int blob_id(const abx__patch_writer *writer, const abx__content *content,
                   char out[2 * MAX_ID_SIZE + 1], abx__error *error) {
  uint8_t id[MAX_ID_SIZE] = {0};
  const mbedtls_md_info_t *hash =
      mbedtls_md_info_from_type(writer->sha256 ? MBEDTLS_MD_SHA256 : MBEDTLS_MD_SHA1);
  char header[32];
  int len = snprintf(header, sizeof header, "blob %llu", (unsigned long long)content->size);
  mbedtls_md_context_t digest;
  mbedtls_md_init(&digest);
  int rc = mbedtls_md_setup(&digest, hash, 0) == 0 && mbedtls_md_starts(&digest) == 0
               ? digest_piece(&digest, header, (size_t)len + 1, error)
               : abx__fail_memory(error);
  if (rc == 0) rc = pass_on(writer, content, digest_piece, &digest, error);
  if (rc == 0 && content->mode && mbedtls_md_finish(&digest, id) != 0) rc = abx__fail_memory(error);
  mbedtls_md_free(&digest);
  abx__hex(out, id, mbedtls_md_get_size(hash));
  return rc;
}

static int add_index(abx__patch_writer *writer, const abx__file *file, int digits,
                     abx__error *error) {
  abx__buf *out = &writer->pending;
  char old[2 * MAX_ID_SIZE + 1], new[2 * MAX_ID_SIZE + 1];
  ABX__TRY(blob_id(writer, &file->before, old, error));
  ABX__TRY(blob_id(writer, &file->after, new, error));
  abx__buf_printf(out, "index %.*s..%.*s", digits, old, digits, new);
  if (file->before.mode == file->after.mode) abx__buf_printf(out, " %o", file->after.mode);
  abx__buf_u8(out, '\n');
  return 0;
}

static int add_text(abx__patch_writer *writer, const abx__file *file, const texts *both,
                    abx__error *error) {
  abx__buf *out = &writer->pending;
  if (!writer->brief) ABX__TRY(add_index(writer, file, 12, error));
  if (both->old.len == 0 && both->new.len == 0) return 0;
  const char *old_path = file->old_path ? file->old_path : file->path;
  add_name_line(out, "--- ", "a/", file->before.mode ? old_path : NULL);
  add_name_line(out, "+++ ", "b/", file->after.mode ? file->path : NULL);
  abx__text_diff diff;
  int rc = abx__text_diff_make(&both->old, &both->new, true, &diff, error);
  if (rc == 0) abx__hunks_write(&diff, out);
  abx__text_diff_free(&diff);
  return rc;
}

static void add_base85_line(abx__buf *out, const uint8_t *data, size_t len) {
  static const char digits[] =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
  char line[BASE85_LINE / 4 * 5 + 2];
  size_t used = 0;
  line[used++] = (char)(len <= 26 ? 'A' + len - 1 : 'a' + len - 27);
  for (size_t at = 0; at < len; at += 4, used += 5) {
    uint32_t group = 0;
    for (size_t i = 0; i < 4; i++) group = group << 8 | (at + i < len ? data[at + i] : 0U);
    for (size_t i = 5; i-- > 0; group /= 85) line[used + i] = digits[group % 85];
  }
  line[used++] = '\n';
  abx__buf_add(out, line, used);
}

typedef struct literal {
  abx__patch_writer *writer;
  z_stream stream;
  uint8_t packed[BASE85_LINE * 256];
} literal;

/* With NULL data it ends the stream. */
static int pack_piece(void *user, const void *data, size_t len, abx__error *error) {
  literal *state = user;
  z_stream *stream = &state->stream;
  stream->next_in = data;
  stream->avail_in = (uInt)len;
  for (int status = Z_OK; status != Z_STREAM_END && (!data || stream->avail_in);) {
    status = deflate(stream, data ? Z_NO_FLUSH : Z_FINISH);
    if (status < 0) return abx__fail(error, ABX_ESYS, "cannot compress a file for the patch");
    if (stream->avail_out > 0 && status != Z_STREAM_END) continue;
    size_t full = sizeof state->packed - stream->avail_out;
    for (size_t at = 0; at < full; at += BASE85_LINE)
      add_base85_line(&state->writer->pending, state->packed + at,
                      ABX__MIN(full - at, (size_t)BASE85_LINE));
    stream->next_out = state->packed;
    stream->avail_out = sizeof state->packed;
    ABX__TRY(flush(state->writer, FLUSH_SIZE, error));
  }
  return 0;
}

/* Writes the hunk that turns `from` into `to`. */
static int add_binary_hunk(abx__patch_writer *writer, const abx__content *from,
                           const abx__content *to, abx__error *error) {
  uint64_t delta_size;
  ABX__TRY(abx__delta_size(from, to, &delta_size, error));
  literal state = {.writer = writer};
  if (deflateInit(&state.stream, Z_BEST_SPEED) != Z_OK) return abx__fail_memory(error);
  state.stream.next_out = state.packed;
  state.stream.avail_out = sizeof state.packed;
  abx__buf_printf(&writer->pending, "%s %llu\n", delta_size ? "delta" : "literal",
                  (unsigned long long)(delta_size ? delta_size : to->size));
  int rc = delta_size ? abx__delta_stream(from, to, pack_piece, &state, error)
                      : pass_on(writer, to, pack_piece, &state, error);
  if (rc == 0) rc = pack_piece(&state, NULL, 0, error);
  deflateEnd(&state.stream);
  abx__buf_u8(&writer->pending, '\n');
  return rc;
}

static int add_binary(abx__patch_writer *writer, const abx__file *file, abx__error *error) {
  if (writer->brief) {
    abx__buf_printf(&writer->pending, "Binary files differ (%s before, %s now)\n",
                    ABX__SIZE_TEXT(file->before.size), ABX__SIZE_TEXT(file->after.size));
    return 0;
  }
  ABX__TRY(add_index(writer, file, 2 * MAX_ID_SIZE, error));
  abx__buf_text(&writer->pending, "GIT binary patch\n");
  ABX__TRY(add_binary_hunk(writer, &file->before, &file->after, error));
  return add_binary_hunk(writer, &file->after, &file->before, error);
}

static bool is_too_large(const abx__patch_writer *writer, const abx__content *content) {
  return (writer->max_binary && content->size > writer->max_binary) ||
         (writer->max_holes && content->holes > writer->max_holes);
}

static int add_difference(abx__patch_writer *writer, const abx__file *file, abx__error *error) {
  texts both = {0};
  int rc = load_texts(file, &both, error);
  if (rc == 0 && (is_too_large(writer, &file->before) || is_too_large(writer, &file->after))) {
    add_name_line(&writer->pending, "# Left out for its size: ", "", file->path);
  } else if (rc >= 0) {
    add_header(&writer->pending, file);
    rc = rc ? add_text(writer, file, &both, error) : add_binary(writer, file, error);
  }
  free_texts(&both);
  return rc;
}

static int add_one(abx__patch_writer *writer, const abx__file *file, abx__error *error) {
  bool exists_on_both = file->before.mode && file->after.mode;
  int rc = exists_on_both ? abx__content_equal(&file->before, &file->after, error) : 0;
  if (rc > 0) add_header(&writer->pending, file);
  if (rc == 0) rc = add_difference(writer, file, error);
  return rc < 0 ? rc : flush(writer, FLUSH_SIZE, error);
}

int abx__patch_add(abx__patch_writer *writer, const abx__file *file, abx__error *error) {
  abx__file shown = as_shown(file);
  if (!changes_type(file)) return add_one(writer, &shown, error);
  ABX__TRY(add_one(writer, &(abx__file){.path = file->path, .before = file->before}, error));
  return add_one(writer, &(abx__file){.path = file->path, .after = file->after}, error);
}

int abx__patch_end(abx__patch_writer *writer, abx__error *error) {
  int rc = flush(writer, 0, error);
  abx__buf_free(&writer->pending);
  return rc;
}
