# Joins the processes of a launcher. It sees the public headers only, and leaves linking the engine
# to its user, so that tests can give it the static one.
add_library(engine_launch STATIC
  environment.cc launch.cc mesh.cc mpi_link.cc shared_gpus.cc socket.cc tcp_link.cc)
set(includes .. $<TARGET_PROPERTY:engine,INTERFACE_INCLUDE_DIRECTORIES>)
set(warnings $<TARGET_PROPERTY:moe_options,INTERFACE_COMPILE_OPTIONS>)
target_include_directories(engine_launch PUBLIC ${includes})
target_compile_options(engine_launch PRIVATE ${warnings})
target_link_libraries(engine_launch PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Opened only under mpirun, so that nothing else needs MPI to run.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  add_library(engine_mpi MODULE mpi_module.cc)
  target_include_directories(engine_mpi PRIVATE ${includes})
  target_compile_options(engine_mpi PRIVATE ${warnings})
  target_link_libraries(engine_mpi PRIVATE MPI::MPI_CXX)
  add_dependencies(engine_launch engine_mpi)
endif()
