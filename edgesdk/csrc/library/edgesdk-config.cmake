# find_package(edgesdk REQUIRED), and then target_link_libraries(YOUR_PROGRAM edgesdk::edgesdk)
if(NOT TARGET edgesdk::edgesdk)
  add_library(edgesdk::edgesdk SHARED IMPORTED)
  if(WIN32)
    set(_edgesdk_file windows-x86_64/edgesdk.dll)
  else()
    set(_edgesdk_file linux-${CMAKE_SYSTEM_PROCESSOR}/libedgesdk.so)
  endif()
  set_target_properties(edgesdk::edgesdk PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/${_edgesdk_file}"
    IMPORTED_IMPLIB "${CMAKE_CURRENT_LIST_DIR}/windows-x86_64/edgesdk.lib"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}/include")
endif()
