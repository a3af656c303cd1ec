# CPack runs this between installing and archiving. It adds the licences of others' code, and then
# gives the .deb its Depends, and the tarball the libraries themselves.
cmake_policy(VERSION 3.25)

# Debian packages whose code is compiled in.
set(compiled_in libabsl-dev libcli11-dev libcpp-httplib-dev libdlpack-dev libflatbuffers-dev
  libgoogle-glog-dev libhwy-dev nlohmann-json3-dev)
# glibc and GCC's libraries are on every machine, and must be its own.
set(everywhere "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so)")

set(stage ${CPACK_TEMPORARY_DIRECTORY})
cmake_path(SET prefix NORMALIZE ${stage}/${CPACK_PACKAGING_INSTALL_PREFIX})
set(program ${prefix}/${CPACK_ENGINE_BINDIR}/engine)
set(libraries ${prefix}/${CPACK_ENGINE_LIBDIR})
set(documents ${prefix}/share/doc/${CPACK_PACKAGE_NAME})
set(licences ${documents}/third_party)

# Sets `output` to what the command printed.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${stage} OUTPUT_VARIABLE output
    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

# Debian's notices refer to the common licences by path, so those come along.
function(add_licence_of package)
  file(COPY_FILE /usr/share/doc/${package}/copyright ${licences}/${package}.txt)
  file(READ ${licences}/${package}.txt notice)
  string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" texts "${notice}")
  foreach(text ${texts})
    if(EXISTS ${text})
      file(COPY ${text} DESTINATION ${licences}/common-licenses FOLLOW_SYMLINK_CHAIN)
    endif()
  endforeach()
endfunction()

function(add_licences)
  file(MAKE_DIRECTORY ${licences})
  file(COPY_FILE ${CPACK_ENGINE_LICENCE} ${documents}/copyright)
  foreach(package ${compiled_in})
    add_licence_of(${package})
  endforeach()
  if(CPACK_ENGINE_CUTLASS_HEADER)
    # Its licence is the comment with which each header opens.
    file(READ ${CPACK_ENGINE_CUTLASS_HEADER} header)
    string(FIND "${header}" "#pragma" end)
    string(SUBSTRING "${header}" 0 ${end} notice)
    file(WRITE ${licences}/cutlass.txt "${notice}")
    file(WRITE ${licences}/cuda-runtime.txt "libengine holds NVIDIA's CUDA runtime, under the CUDA "
      "Toolkit's licence: https://docs.nvidia.com/cuda/eula/\n")
  endif()
endfunction()

# The MPI module is left out here and below: only mpirun makes it load, and that brings its MPI.
function(find_depends result)
  # dpkg-shlibdeps expects the folders of a Debian build.
  file(WRITE ${stage}/debian/control "")
  file(MAKE_DIRECTORY ${stage}/DEBIAN)
  run(dpkg-shlibdeps -O --warnings=0 --ignore-missing-info ${program} ${libraries}/libengine.so.1)
  file(REMOVE_RECURSE ${stage}/debian ${stage}/DEBIAN)
  string(REPLACE "shlibs:Depends=" "" depends "${output}")
  set(${result} "${depends}" PARENT_SCOPE)
endfunction()

# They get a folder of their own, so that a host which links with -L or -rpath does not see them.
function(bundle_libraries)
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${program} RESOLVED_DEPENDENCIES_VAR needed
    PRE_EXCLUDE_REGEXES ${everywhere})
  list(FILTER needed EXCLUDE REGEX "/libengine\\.so[^/]*$")
  file(MAKE_DIRECTORY ${libraries}/engine)
  foreach(library ${needed})
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${libraries}/engine/${name})
    run(patchelf --set-rpath $ORIGIN ${libraries}/engine/${name})
    # dpkg knows it under /lib or under /usr/lib.
    string(REGEX REPLACE "^(/usr)?/" "*/" pattern ${library})
    run(dpkg-query --search ${pattern})
    string(REGEX MATCH "^[^:]+" package "${output}")
    add_licence_of(${package})
  endforeach()
  run(patchelf --set-rpath $ORIGIN/engine ${libraries}/libengine.so.1)
  run(patchelf --print-rpath ${program})
  run(patchelf --set-rpath ${output}:${output}/engine ${program})
endfunction()

unset(ENV{LD_LIBRARY_PATH})
add_licences()
if(CPACK_GENERATOR STREQUAL "DEB")
  find_depends(CPACK_DEBIAN_PACKAGE_DEPENDS)
else()
  bundle_libraries()
endif()
