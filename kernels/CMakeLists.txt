cmake_minimum_required(VERSION 3.25)
project(kiln_ops LANGUAGES NONE)

foreach(language CXX CUDA HIP)
  set(CMAKE_${language}_STANDARD 17)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_CXX_STANDARD 20)  # the binding uses designated initialisers
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_SKIP_RPATH ON)

include(cmake/Platform.cmake)
if(KILN_PLATFORM STREQUAL "xpu")
  kiln_use_sycl_compiler()
endif()
enable_language(CXX)
if(KILN_PLATFORM STREQUAL "cuda")
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
elseif(KILN_PLATFORM STREQUAL "hip")
  set(CMAKE_HIP_ARCHITECTURES ${KILN_ARCHITECTURES})
  enable_language(HIP)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
include_directories(csrc)

pybind11_add_module(_native csrc/module.cpp)
list(JOIN KILN_ARCHITECTURES " " architectures)
target_compile_definitions(_native PRIVATE
  KILN_PLATFORM="${KILN_PLATFORM}"
  KILN_ARCHITECTURES="${architectures}"
  KILN_HAS_GPU=$<NOT:$<STREQUAL:${KILN_PLATFORM},cpu>>
  KILN_HAS_SYCL=$<STREQUAL:${KILN_PLATFORM},xpu>
  KILN_HAS_SM90=$<BOOL:${KILN_SM90}>)
install(TARGETS _native DESTINATION kiln_ops)

set(native_sources csrc/native/row_stats.cu csrc/native/logits_grad.cu csrc/native/ratio_kl.cu
  csrc/native/several_ids.cu csrc/native/rescale.cu csrc/native/scale_rows.cu)
set(sm90_sources csrc/sm90/row_stats.cu csrc/sm90/linear_stats.cu csrc/sm90/linear_grad.cu
  csrc/sm90/live_rows.cu csrc/sm90/sum_tokens.cu)

if(KILN_PLATFORM STREQUAL "cuda")
  kiln_add_cuda_kernels(native_kernels ARCHITECTURES ${KILN_ARCHITECTURES} SOURCES ${native_sources})
  if(KILN_SM90)
    kiln_add_cuda_kernels(sm90_kernels ARCHITECTURES 9.0a SOURCES ${sm90_sources})
  endif()
elseif(KILN_PLATFORM STREQUAL "hip")
  set_source_files_properties(${native_sources} PROPERTIES LANGUAGE HIP)
  target_sources(_native PRIVATE ${native_sources})
elseif(KILN_PLATFORM STREQUAL "xpu")
  kiln_add_sycl_kernels(native_kernels ARCHITECTURES ${KILN_ARCHITECTURES} SOURCES csrc/xpu/kernels.cpp)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # The wheel must load beside any libstdc++, and must not lend its own to torch. SYCL's runtime exchanges C++ objects
  # and exceptions with the module, so those two must share one.
  if(NOT KILN_PLATFORM STREQUAL "xpu")
    target_link_options(_native PRIVATE -static-libstdc++ -static-libgcc)
  endif()
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
  # conda's compilers add an RPATH of their own, whatever CMAKE_SKIP_RPATH says.
  install(CODE [[file(RPATH_REMOVE FILE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/kiln_ops/$<TARGET_FILE_NAME:_native>")]])
endif()
