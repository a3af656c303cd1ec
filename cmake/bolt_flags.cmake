# ENGINE_BOLT_COMPATIBLE: code that BOLT can take apart, in a library that keeps its relocations.
include(CheckCompilerFlag)
include(CheckLinkerFlag)

set(arm64 OFF)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(arm64 ON)
endif()
option(ENGINE_BOLT_COMPATIBLE "Build a library that BOLT can optimise" ${arm64})
set(bolt_link_options "")
if(NOT ENGINE_BOLT_COMPATIBLE)
  return()
endif()

set(compile_flags -fno-reorder-blocks-and-partition -fno-jump-tables)
set(link_flags LINKER:--emit-relocs LINKER:-z,now)
if(arm64)
  # BOLT refuses the veneers of these workarounds. GCC asks the linker for them unless it is given
  # the same flags when it links; only some linkers have a flag of their own.
  set(no_workarounds -mno-fix-cortex-a53-835769 -mno-fix-cortex-a53-843419)
  list(APPEND compile_flags ${no_workarounds})
  list(APPEND link_flags ${no_workarounds} LINKER:--no-fix-cortex-a53-843419)
endif()

foreach(flag ${compile_flags})
  string(MAKE_C_IDENTIFIER ${flag} name)
  check_compiler_flag(CXX ${flag} ENGINE_CXX_TAKES${name})
  if(ENGINE_CXX_TAKES${name})
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:${flag}>)
  endif()
  # nvcc's host compiler may be another.
  if(ENGINE_CUDA)
    block()
      # Our targets name the CUDA runtime themselves, but the trial program does not.
      set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
      check_compiler_flag(CUDA -Xcompiler=${flag} ENGINE_CUDA_TAKES${name})
    endblock()
    if(ENGINE_CUDA_TAKES${name})
      add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${flag}>)
    endif()
  endif()
endforeach()

foreach(flag ${link_flags})
  string(MAKE_C_IDENTIFIER ${flag} name)
  check_linker_flag(CXX ${flag} ENGINE_LINKER_TAKES_${name})
  if(ENGINE_LINKER_TAKES_${name})
    list(APPEND bolt_link_options ${flag})
  endif()
endforeach()

# BOLT needs the symbols, and GNU strip breaks what BOLT writes. This disarms `install --strip`.
set(CMAKE_STRIP "")
