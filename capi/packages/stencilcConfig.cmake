# Gives the target stencilc::stencilc, and stencilc::fortran to a project that has enabled Fortran.
get_filename_component(_stencilc_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET stencilc::stencilc)
  add_library(stencilc::stencilc SHARED IMPORTED)
  set_target_properties(stencilc::stencilc PROPERTIES
    IMPORTED_LOCATION "${_stencilc_prefix}/lib/libstencilc.so.0"
    IMPORTED_SONAME libstencilc.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_stencilc_prefix}/include")
endif()

# A compiled module suits one compiler only, so the project builds it.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET stencilc_fortran)
  add_library(stencilc_fortran STATIC EXCLUDE_FROM_ALL "${_stencilc_prefix}/share/stencilc/stencilc.f90")
  set_target_properties(stencilc_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${CMAKE_BINARY_DIR}/stencilc_module"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(stencilc_fortran PUBLIC "${CMAKE_BINARY_DIR}/stencilc_module")
  target_link_libraries(stencilc_fortran PUBLIC stencilc::stencilc)
  add_library(stencilc::fortran ALIAS stencilc_fortran)
endif()

unset(_stencilc_prefix)
