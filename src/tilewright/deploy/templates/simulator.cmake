# Builds lib@name@.so: the kernel and the CPU simulator that runs it. simulator/entry.cpp holds @name@.asc as plain C++.
cmake_minimum_required(VERSION 3.16)
project(@name@ CXX)
find_package(Threads REQUIRED)

file(GLOB core simulator/native/*.cpp)
add_library(@name@ SHARED simulator/entry.cpp ${core})
target_include_directories(@name@ PRIVATE simulator/include INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(@name@ PRIVATE @common_flags@)
set_source_files_properties(${core} PROPERTIES COMPILE_OPTIONS "-O2;-fno-trapping-math")
set_source_files_properties(simulator/entry.cpp PROPERTIES COMPILE_OPTIONS "@kernel_flags@")
target_link_options(@name@ PRIVATE "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/@name@.map")
target_link_libraries(@name@ PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
