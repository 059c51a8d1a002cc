cmake_minimum_required(VERSION 3.18)
project(gpufs LANGUAGES C)

set(NEEDED "On Debian or Ubuntu: apt-get install clang libbpf-dev libdw-dev libfuse3-dev pkg-config")
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  message(FATAL_ERROR "gpufs runs on x86-64 Linux only.")
endif()
find_program(CLANG clang)
find_path(BPF_HEADERS bpf/bpf_helpers.h)
find_library(DW dw)
find_library(ELF elf)
foreach(part CLANG BPF_HEADERS DW ELF)
  if(NOT ${part})
    message(FATAL_ERROR "Building gpufs needs ${part}, which was not found. ${NEEDED}")
  endif()
endforeach()

add_library(elf_face MODULE native/elf.c)
set_target_properties(elf_face PROPERTIES OUTPUT_NAME gpufs-elf)
target_compile_options(elf_face PRIVATE -Wall -Wextra)
target_link_libraries(elf_face PRIVATE ${DW} ${ELF})

file(GLOB BPF_SOURCES bpf/*)
# -g gives the BTF that libbpf needs; v3 has the atomic instructions.
add_custom_command(
  OUTPUT capture.bpf.o
  COMMAND ${CLANG} -O2 -g -Wall -target bpf -mcpu=v3
          -fdebug-prefix-map=${CMAKE_SOURCE_DIR}=. -fdebug-compilation-dir=.
          -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} -idirafter ${BPF_HEADERS}
          -c ${CMAKE_SOURCE_DIR}/bpf/capture.bpf.c -o capture.bpf.o
  DEPENDS ${BPF_SOURCES})
add_custom_target(bpf ALL DEPENDS capture.bpf.o)

install(TARGETS elf_face DESTINATION gpufs/compiled)
install(FILES ${CMAKE_BINARY_DIR}/capture.bpf.o DESTINATION gpufs/compiled)
foreach(section 1 5)
  file(GLOB pages man/*.${section})
  install(FILES ${pages} DESTINATION ${SKBUILD_DATA_DIR}/share/man/man${section})
endforeach()
