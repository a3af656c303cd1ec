# What `cmake --install` installs. Every path in it is relative, so the prefix may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# DLPack's header has a folder of its own, so that it replaces no other package's.
set(dlpack ${CMAKE_INSTALL_INCLUDEDIR}/engine/third_party)
install(DIRECTORY engine/include/engine TYPE INCLUDE)
install(FILES ops/cuda/tiles.cuh DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/engine/experimental)
install(DIRECTORY ops/cuda/tiles DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/engine/experimental)
file(REAL_PATH ${ENGINE_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h dlpack_header)
install(FILES ${dlpack_header} DESTINATION ${dlpack}/dlpack)
install(FILES serialization/moe.fbs DESTINATION ${CMAKE_INSTALL_DATADIR}/engine)

install(TARGETS engine EXPORT engine INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${dlpack})
install(TARGETS engine_cli)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET engine_cli APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(engine PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
if(TARGET engine_mpi)
  install(TARGETS engine_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
  set_target_properties(engine_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

# The library links all that it needs privately, so its one target is the whole package.
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/engine)
install(EXPORT engine NAMESPACE engine:: FILE engineConfig.cmake DESTINATION ${package})
set(version_file ${PROJECT_BINARY_DIR}/generated/engineConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
install(FILES ${version_file} DESTINATION ${package})

file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/engine.pc.in generated/engine.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/generated/engine.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
