/* Parses the x86 bzImage (the kernel's Documentation/arch/x86/boot.rst) and little-endian ELF64. */
#include <ctype.h>
#include <elf.h>

#include "kernel/format.h"

enum {
  SECTOR = 512,
  SETUP_SECTORS_AT = 0x1f1,
  HEADER_MAGIC_AT = 0x202,
  VERSION_POINTER_AT = 0x20e,
  PAYLOAD_AT = 0x248,
  XEN_NOTE_PVH_ENTRY = 18,
};

static abx__cur slice(abx__cur whole, uint64_t offset, uint64_t len) {
  abx__cur_take(&whole, offset);
  return abx__cur_sub(&whole, len);
}

/* Copies, since nothing in a file is sure to be aligned. */
static bool read_at(abx__cur whole, uint64_t offset, void *out, size_t len) {
  abx__cur part = slice(whole, offset, len);
  if (!part.bad) memcpy(out, part.at, len);
  return !part.bad;
}

static bool read_elf_header(abx__cur file, Elf64_Ehdr *header) {
  return read_at(file, 0, header, sizeof *header) &&
         memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_machine == EM_X86_64 &&
         header->e_ident[EI_CLASS] == ELFCLASS64;
}

static uint64_t padded(uint32_t size) { return ((uint64_t)size + 3) / 4 * 4; }

static bool notes_have_pvh_entry(abx__cur notes) {
  Elf64_Nhdr note;
  while (read_at(notes, 0, &note, sizeof note)) {
    abx__cur_take(&notes, sizeof note);
    const uint8_t *name = abx__cur_take(&notes, padded(note.n_namesz));
    if (name && note.n_type == XEN_NOTE_PVH_ENTRY && note.n_namesz == sizeof "Xen" &&
        memcmp(name, "Xen", sizeof "Xen") == 0)
      return true;
    abx__cur_take(&notes, padded(note.n_descsz));
  }
  return false;
}

static bool has_pvh_entry(abx__cur file) {
  Elf64_Ehdr header;
  Elf64_Phdr segment;
  if (!read_elf_header(file, &header)) return false;
  for (size_t i = 0; i < header.e_phnum; i++)
    if (read_at(file, header.e_phoff + i * sizeof segment, &segment, sizeof segment) &&
        segment.p_type == PT_NOTE &&
        notes_have_pvh_entry(slice(file, segment.p_offset, segment.p_filesz)))
      return true;
  return false;
}

/* A release names a folder, so it is held to the letters that real ones use. */
static bool read_release(abx__cur text, char release[ABX__RELEASE_SIZE]) {
  size_t len = 0;
  for (uint8_t letter; (letter = abx__cur_u8(&text)) != ' '; len++) {
    bool fits = len == 0 ? isdigit(letter) : letter && (isalnum(letter) || strchr("._+-~", letter));
    if (!fits || letter > 127 || len + 1 == ABX__RELEASE_SIZE) return false;
    release[len] = (char)letter;
  }
  release[len] = '\0';
  return len > 0;
}

static bool find_banner(abx__cur file, char release[ABX__RELEASE_SIZE]) {
  static const char banner[] = "Linux version ";
  for (const uint8_t *found; (found = memmem(file.at, file.left, banner, strlen(banner)));) {
    abx__cur_take(&file, (size_t)(found - file.at) + strlen(banner));
    if (read_release(file, release)) return true;
  }
  return false;
}

static int unpack_bzimage(abx__cur image, abx__buf *out, char release[ABX__RELEASE_SIZE],
                          abx__error *error) {
  uint8_t sectors = 0;
  uint16_t version_at = 0;
  struct {
    uint32_t offset, len;
  } where = {0};
  read_at(image, SETUP_SECTORS_AT, &sectors, sizeof sectors);
  read_at(image, VERSION_POINTER_AT, &version_at, sizeof version_at);
  read_at(image, PAYLOAD_AT, &where, sizeof where);
  uint64_t setup_size = (uint64_t)((sectors ? sectors : 4) + 1) * SECTOR;
  abx__cur payload = slice(image, setup_size + where.offset, where.len);
  if (payload.bad) return abx__fail(error, ABX_EPROTO, "it is cut short");
  abx__cur version = image;
  abx__cur_take(&version, SECTOR + (size_t)version_at);
  if (!read_release(version, release)) return abx__fail(error, ABX_EPROTO, "it names no release");

  int rc = abx__kernel_decompress(payload, out, error);
  if (rc < 0 && rc != ABX_ENOTSUP) return rc;
  if (rc == 0 && has_pvh_entry(abx__cur_of(out->data, out->len))) return 0;
  abx__buf_clear(out);
  abx__buf_add(out, image.at, image.left);
  return out->bad ? abx__fail_memory(error) : 0;
}

int abx__kernel_unpack(abx__cur image, abx__buf *out, char release[ABX__RELEASE_SIZE],
                       abx__error *error) {
  char magic[4];
  Elf64_Ehdr header;
  if (!read_elf_header(image, &header)) {
    if (read_at(image, HEADER_MAGIC_AT, magic, sizeof magic) &&
        !memcmp(magic, "HdrS", sizeof magic))
      return unpack_bzimage(image, out, release, error);
  } else if (find_banner(image, release)) {
    if (!has_pvh_entry(image))
      return abx__fail(error, ABX_ENOTSUP, "it was built without CONFIG_PVH; give its bzImage");
    abx__buf_add(out, image.at, image.left);
    return out->bad ? abx__fail_memory(error) : 0;
  }
  return abx__fail(error, ABX_EPROTO, "it is not an x86-64 Linux kernel (vmlinuz or vmlinux)");
}

static bool read_section(abx__cur file, const Elf64_Ehdr *header, size_t index, Elf64_Shdr *out) {
  return read_at(file, header->e_shoff + index * sizeof *out, out, sizeof *out);
}

static abx__cur find_modinfo(abx__cur file) {
  Elf64_Ehdr header;
  Elf64_Shdr names, section;
  char name[sizeof ".modinfo"];
  if (read_elf_header(file, &header) && read_section(file, &header, header.e_shstrndx, &names))
    for (size_t i = 0; i < header.e_shnum && read_section(file, &header, i, &section); i++)
      if (read_at(file, names.sh_offset + section.sh_name, name, sizeof name) &&
          memcmp(name, ".modinfo", sizeof name) == 0)
        return slice(file, section.sh_offset, section.sh_size);
  return abx__cur_of(NULL, 0);
}

const char *abx__module_info(abx__cur module, const char *key) {
  abx__cur info = find_modinfo(module);
  size_t key_len = strlen(key);
  for (const uint8_t *end; (end = memchr(info.at, '\0', info.left));) {
    const char *entry = (const char *)abx__cur_take(&info, (size_t)(end - info.at) + 1);
    if (entry && strncmp(entry, key, key_len) == 0 && entry[key_len] == '=')
      return entry + key_len + 1;
  }
  return NULL;
}
