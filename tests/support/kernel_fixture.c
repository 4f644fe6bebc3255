/* Writes made-up kernels, modules and packages for tests. */
#include "support/kernel_fixture.h"

#include <elf.h>
#include <lz4.h>
#include <lzma.h>
#include <stdio.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "core/fs.h"
#include "core/text.h"
#include "support/unit.h"

enum { LZ4_BLOCK = 8 << 20 };

static size_t pack_gzip(abx__cur data, uint8_t *room, size_t size) {
  z_stream stream = {.next_in = data.at, .avail_in = (uInt)data.left, .avail_out = (uInt)size};
  stream.next_out = room;
  assert_int_equal(deflateInit2(&stream, 1, Z_DEFLATED, 31, 8, Z_DEFAULT_STRATEGY), Z_OK);
  assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
  deflateEnd(&stream);
  return stream.total_out;
}

static size_t pack_lz4(abx__cur data, uint8_t *room, size_t size) {
  const uint32_t magic = 0x184c2102;
  size_t len = sizeof magic;
  memcpy(room, &magic, len);
  while (data.left > 0) {
    abx__cur block = abx__cur_sub(&data, ABX__MIN(data.left, (size_t)LZ4_BLOCK));
    int packed = LZ4_compress_default((const char *)block.at, (char *)room + len + sizeof packed,
                                      (int)block.left, (int)(size - len - sizeof packed));
    memcpy(room + len, &packed, sizeof packed);
    len += sizeof packed + (size_t)packed;
  }
  return len;
}

abx__buf fixture_pack(abx__cur data, packing how) {
  abx__buf out = {0};
  size_t size = data.left * 2 + 1024, len = 0;
  uint8_t *room = abx__buf_reserve(&out, size);
  if (how == PACK_NONE) memcpy(room, data.at, len = data.left);
  if (how == PACK_GZIP) len = pack_gzip(data, room, size);
  if (how == PACK_ZSTD) len = ZSTD_compress(room, size, data.at, data.left, 1);
  if (how == PACK_LZ4) len = pack_lz4(data, room, size);
  if (how == PACK_XZ)
    assert_int_equal(
        lzma_easy_buffer_encode(0, LZMA_CHECK_CRC32, NULL, data.at, data.left, room, &len, size),
        LZMA_OK);
  abx__buf_commit(&out, len);
  return out;
}

static Elf64_Ehdr elf_header(void) {
  return (Elf64_Ehdr){.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB},
                      .e_machine = EM_X86_64};
}

abx__buf fixture_vmlinux(const char *release, bool pvh) {
  struct {
    Elf64_Nhdr header;
    char name[4], value[8];
  } notes[] = {{{4, 5, 18}, "GNU"}, {{4, 8, pvh ? 18 : 1}, "Xen"}};
  Elf64_Ehdr header = elf_header();
  header.e_phoff = sizeof header;
  header.e_phnum = 1;
  Elf64_Phdr segment = {
      .p_type = PT_NOTE, .p_offset = sizeof header + sizeof segment, .p_filesz = sizeof notes};
  abx__buf out = {0};
  abx__buf_add(&out, &header, sizeof header);
  abx__buf_add(&out, &segment, sizeof segment);
  abx__buf_add(&out, notes, sizeof notes);
  abx__buf_printf(&out, "Linux version %%s (a format) Linux version %s (builder@example)", release);
  return out;
}

/* As the kernel's build does, this puts a size after the compressed stream. */
abx__buf fixture_bzimage(const char *release, abx__cur payload) {
  uint8_t setup[2 * 512 + 16] = {[0x1f1] = 1, [0x202] = 'H', 'd', 'r', 'S', [0x20f] = 1};
  const uint32_t where[] = {16, (uint32_t)payload.left + 4};
  memcpy(setup + 0x248, where, sizeof where);
  snprintf((char *)setup + 0x300, 0x100, "%s (builder@example)", release);
  abx__buf out = {0};
  abx__buf_add(&out, setup, sizeof setup);
  abx__buf_add(&out, payload.at, payload.left);
  abx__buf_text(&out, "SIZE and the decompressor");
  return out;
}

abx__buf fixture_module(const char *depends) {
  static const char names[] = "\0.modinfo";
  abx__buf info = {0}, out = {0};
  abx__buf_printf(&info, "parm=depends=decoy%cdepends_not=decoy%cdepends=%s%c", 0, 0, depends, 0);
  Elf64_Ehdr header = elf_header();
  header.e_shoff = sizeof header + sizeof names + info.len;
  header.e_shnum = 2;
  const Elf64_Shdr sections[] = {
      {.sh_offset = sizeof header, .sh_size = sizeof names},
      {.sh_name = 1, .sh_offset = sizeof header + sizeof names, .sh_size = info.len}};
  abx__buf_add(&out, &header, sizeof header);
  abx__buf_add(&out, names, sizeof names);
  abx__buf_add(&out, info.data, info.len);
  abx__buf_add(&out, sections, sizeof sections);
  abx__buf_free(&info);
  return out;
}

void fixture_file(const char *folder, const char *name, abx__cur content) {
  char path[PATH_MAX];
  assert_int_equal(abx__path(path, NULL, "%s/%s", folder, name), 0);
  char *slash = strrchr(path, '/');
  *slash = '\0';
  assert_int_equal(abx__make_folders(path, 0700, NULL), 0);
  *slash = '/';
  assert_int_equal(abx__write_file(path, content.at, content.left, false, NULL), 0);
}

void fixture_module_file(const char *tree, const char *name, const char *depends) {
  packing how = abx__ends_with(name, ".xz")    ? PACK_XZ
                : abx__ends_with(name, ".zst") ? PACK_ZSTD
                : abx__ends_with(name, ".gz")  ? PACK_GZIP
                                               : PACK_NONE;
  abx__buf module = fixture_module(depends), packed = fixture_pack(view(&module), how);
  fixture_file(tree, name, view(&packed));
  abx__buf_free(&module);
  abx__buf_free(&packed);
}

void fixture_kernel_file(const char *folder, const char *name, const char *release) {
  abx__buf vmlinux = fixture_vmlinux(release, true);
  abx__buf packed = fixture_pack(view(&vmlinux), PACK_ZSTD);
  abx__buf image = fixture_bzimage(release, view(&packed));
  fixture_file(folder, name, view(&image));
  abx__buf_free(&vmlinux);
  abx__buf_free(&packed);
  abx__buf_free(&image);
}
