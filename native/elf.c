/* A flat face on libelf and libdw for gpufs/symbols/elf.py, with the loops over symbol tables
 * that are too slow in Python.
 *
 * Files are read, never mapped: their owners can truncate them, and that must not raise SIGBUS
 * in the daemon. A handle is not safe to share between threads without a lock. */
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <gelf.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REGISTERS 17
#define MAX_OPS 12
#define SYMBOL_BATCH 2048

struct function {
	uint64_t address;
	uint32_t size;
	uint32_t name;
};

struct file {
	int fd;
	Elf *elf;
	Dwarf *dwarf;
	Dwarf_CFI *eh_frame;
	struct function *functions;
	size_t function_count;
	uint64_t names; /* file offset of the functions' string table */
	bool indexed, dwarf_tried, eh_frame_tried;
};

struct expression {
	int32_t count; /* -1: the register is lost; 0: it keeps its value */
	struct {
		uint64_t atom;
		int64_t first, second;
	} ops[MAX_OPS];
};

struct frame {
	int32_t signal;
	struct expression cfa;
	struct expression registers[REGISTERS];
};

__attribute__((constructor)) static void initialise(void)
{
	elf_version(EV_CURRENT);
}

struct file *gpufs_open(int fd)
{
	Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	struct file *file = NULL;

	if (elf && gelf_getclass(elf) == ELFCLASS64 && (file = calloc(1, sizeof(*file))))
		*file = (struct file){.fd = fd, .elf = elf};
	else
		elf_end(elf);
	return file;
}

void gpufs_close(struct file *file)
{
	if (file->eh_frame)
		dwarf_cfi_end(file->eh_frame);
	dwarf_end(file->dwarf);
	elf_end(file->elf);
	free(file->functions);
	free(file);
}

bool gpufs_header(struct file *file, GElf_Ehdr *header)
{
	return gelf_getehdr(file->elf, header);
}

bool gpufs_segment(struct file *file, int index, GElf_Phdr *segment)
{
	return gelf_getphdr(file->elf, index, segment);
}

bool gpufs_section(struct file *file, const char *name, GElf_Shdr *header)
{
	size_t names;

	if (elf_getshdrstrndx(file->elf, &names))
		return false;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		const char *found = gelf_getshdr(section, header) ? elf_strptr(file->elf, names, header->sh_name) : NULL;

		if (found && !strcmp(found, name) && header->sh_type != SHT_NOBITS)
			return true;
	}
	return false;
}

static Elf_Scn *section_of_type(struct file *file, GElf_Word type, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, header) && header->sh_type == type)
			return section;
	return NULL;
}

typedef void export_callback(const char *name, uint64_t address, uint64_t size);

/* Reports each defined dynamic symbol that starts with one of the prefixes, which end at NULL. */
void gpufs_exports(struct file *file, const char *const *prefixes, export_callback *report)
{
	GElf_Shdr header;
	Elf_Scn *section = section_of_type(file, SHT_DYNSYM, &header);
	Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
	GElf_Sym symbol;

	for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
		const char *name = symbol.st_shndx == SHN_UNDEF ? NULL : elf_strptr(file->elf, header.sh_link, symbol.st_name);

		for (const char *const *prefix = prefixes; name && *prefix; prefix++) {
			if (**prefix == *name && !strncmp(name, *prefix, strlen(*prefix))) {
				report(name, symbol.st_value, symbol.st_size);
				break;
			}
		}
	}
}

static int by_address(const void *left, const void *right)
{
	const struct function *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return (a->name > b->name) - (a->name < b->name);
}

/* Keeps 16 bytes a function. The names stay on disk: PyTorch's take a hundred megabytes. */
static void index_functions(struct file *file)
{
	GElf_Shdr table, strings;
	Elf64_Sym batch[SYMBOL_BATCH];
	size_t capacity = 0;

	file->indexed = true;
	if (!section_of_type(file, SHT_SYMTAB, &table) && !section_of_type(file, SHT_DYNSYM, &table))
		return;
	if (!gelf_getshdr(elf_getscn(file->elf, table.sh_link), &strings))
		return;
	file->names = strings.sh_offset;

	for (uint64_t done = 0; done < table.sh_size; done += sizeof(batch)) {
		size_t wanted = table.sh_size - done < sizeof(batch) ? table.sh_size - done : sizeof(batch);
		ssize_t got = pread(file->fd, batch, wanted, table.sh_offset + done);

		if (got <= 0)
			break;
		if (file->function_count + SYMBOL_BATCH > capacity) {
			capacity = capacity * 2 + SYMBOL_BATCH;
			struct function *grown = reallocarray(file->functions, capacity, sizeof(*grown));

			if (!grown)
				break;
			file->functions = grown;
		}
		for (Elf64_Sym *symbol = batch; symbol < batch + got / sizeof(*symbol); symbol++) {
			int type = ELF64_ST_TYPE(symbol->st_info);

			if ((type == STT_FUNC || type == STT_GNU_IFUNC) && symbol->st_shndx != SHN_UNDEF && symbol->st_size)
				file->functions[file->function_count++] =
					(struct function){symbol->st_value, symbol->st_size, symbol->st_name};
		}
	}
	if (file->function_count)
		qsort(file->functions, file->function_count, sizeof(*file->functions), by_address);
}

/* Gives the file offsets of the names of the function that holds an address, aliases and all,
 * and returns how many there are. */
int gpufs_function_names(struct file *file, uint64_t address, int most, uint64_t *names)
{
	if (!file->indexed)
		index_functions(file);
	size_t low = 0, high = file->function_count;
	int count = 0;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (file->functions[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	for (size_t i = low; i > 0 && count < most; i--) {
		struct function *function = &file->functions[i - 1];

		if (function->address != file->functions[low - 1].address)
			break;
		if (address - function->address < function->size)
			names[count++] = file->names + function->name;
	}
	return count;
}

static Dwarf *get_dwarf(struct file *file)
{
	if (!file->dwarf_tried)
		file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
	file->dwarf_tried = true;
	return file->dwarf;
}

static void copy_expression(const Dwarf_Op *ops, size_t count, struct expression *out)
{
	out->count = count > MAX_OPS || (!count && ops) ? -1 : (int32_t)count;
	for (int i = 0; i < out->count; i++) {
		out->ops[i].atom = ops[i].atom;
		out->ops[i].first = ops[i].number;
		out->ops[i].second = ops[i].number2;
	}
}

/* How to unwind from an address, by .eh_frame or else .debug_frame. */
bool gpufs_frame(struct file *file, uint64_t address, struct frame *out)
{
	Dwarf_Frame *frame;
	Dwarf_Op *ops, space[3];
	GElf_Shdr header;
	size_t count;
	bool signal;

	if (!file->eh_frame_tried)
		file->eh_frame = dwarf_getcfi_elf(file->elf);
	file->eh_frame_tried = true;
	if (dwarf_cfi_addrframe(file->eh_frame, address, &frame) &&
	    (!gpufs_section(file, ".debug_frame", &header) ||
	     dwarf_cfi_addrframe(dwarf_getcfi(get_dwarf(file)), address, &frame)))
		return false;

	bool found = dwarf_frame_info(frame, NULL, NULL, &signal) == REGISTERS - 1 &&
		     !dwarf_frame_cfa(frame, &ops, &count);
	if (found) {
		out->signal = signal;
		copy_expression(ops, count, &out->cfa);
		for (int i = 0; i < REGISTERS; i++) {
			out->registers[i].count = -1;
			if (!dwarf_frame_register(frame, i, space, &ops, &count))
				copy_expression(ops, count, &out->registers[i]);
		}
	}
	free(frame);
	return found;
}

/* The source file and line of an address. Units are searched one by one, because compilers
 * of device code seldom write .debug_aranges. */
const char *gpufs_line(struct file *file, uint64_t address, int *number)
{
	Dwarf *dwarf = get_dwarf(file);
	Dwarf_CU *unit = NULL;
	Dwarf_Die root;

	while (dwarf && !dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &root, NULL)) {
		Dwarf_Line *line = dwarf_getsrc_die(&root, address);

		if (line && !dwarf_lineno(line, number))
			return dwarf_linesrc(line, NULL, NULL);
	}
	return NULL;
}
