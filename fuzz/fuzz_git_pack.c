/* Fuzzes the readers of git's packs and loose objects. The input is a guest's loose object, a
 * delta, or a pack's index, "PACK" and the rest of that pack. No result may pass its cap, and
 * whatever is read must be written and read back unchanged. */
#include "fuzz.h"
#include "workspace/git/odb.h"

enum { MAX_OBJECT = 1 << 16, MAX_READS = 32 };

static abx__odb *open_folder(const char *folder, size_t id_size) {
  abx__odb *odb = abx__odb_new(id_size);
  require(odb && abx__make_folders(folder, 0700, NULL) == 0 &&
          abx__odb_add_folder(odb, folder, NULL) == 0);
  return odb;
}

static void check_copy(int type, const abx__buf *object, size_t id_size) {
  abx__odb *odb = open_folder(scratch_path("copies"), id_size);
  abx__content content = abx__content_of_bytes(0, object->data, object->len);
  abx__buf again = {0};
  abx__oid id;
  require(object->len <= MAX_OBJECT && abx__odb_write(odb, type, &content, &id, NULL) == 0);
  require(abx__odb_read(odb, &id, &again, NULL) == type &&
          holds(&again, object->data, object->len));
  abx__buf_free(&again);
  abx__odb_free(odb);
  abx__remove_tree(scratch_path("copies"), NULL);
}

static void put_file(const char *ending, abx__cur bytes, size_t id_size) {
  char path[PATH_MAX];
  require(abx__path(path, NULL, "%s/objects/pack/pack-%s.%s", scratch_folder(),
                    ABX__OID_TEXT(&(abx__oid){0}, id_size), ending) == 0 &&
          abx__write_file(path, bytes.at, bytes.left, false, NULL) == 0);
}

static void check_pack(abx__cur input, size_t id_size) {
  abx__cur index_bytes = take_until(&input, "PACK");
  abx__pack_index index;
  if (!input.left || !abx__pack_index_parse(index_bytes, id_size, &index)) return;
  require(abx__make_folders(scratch_path("objects/pack"), 0700, NULL) == 0);
  put_file("idx", index_bytes, id_size);
  put_file("pack", abx__cur_of(input.at - strlen("PACK"), input.left + strlen("PACK")), id_size);
  abx__odb *odb = open_folder(scratch_path("objects"), id_size);
  for (size_t i = 0; i < ABX__MIN(index.count, (size_t)MAX_READS); i++) {
    abx__oid id = abx__oid_of(index.ids.at + i * id_size, id_size);
    abx__buf object = {.max = MAX_OBJECT};
    abx__error error;
    int type = abx__odb_read(odb, &id, &object, &error);
    if (worked(type, &error)) {
      require(abx__odb_type(odb, &id, NULL) == type);
      check_copy(type, &object, id_size);
    }
    abx__buf_free(&object);
  }
  abx__odb_free(odb);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__cur input = abx__cur_of(data, len);
  abx__buf object = {.max = MAX_OBJECT};
  abx__error error;
  int type;
  if (worked(abx__unpack_loose(input, &type, &object, &error), &error))
    check_copy(type, &object, ABX__OID_SIZE);
  if (worked(abx__unpack_delta(abx__cur_of("base", strlen("base")), input, &object, &error),
             &error))
    require(object.len <= MAX_OBJECT);
  abx__buf_free(&object);
  check_pack(input, ABX__OID_SIZE);
  check_pack(input, ABX__MAX_OID_SIZE);
  return 0;
}
