cmake_minimum_required(VERSION 3.16)
project(examples C Fortran)
find_package(stencilc REQUIRED)
find_package(MPI REQUIRED COMPONENTS Fortran)

add_executable(heat heat.c)
target_link_libraries(heat stencilc::stencilc)

add_executable(model model.f90)
target_link_libraries(model stencilc::fortran MPI::MPI_Fortran)
# Rounds as strict_fp does.
target_compile_options(model PRIVATE -ffp-contract=off)
