# Builds libadd.so for Ascend910B3 with the CANN toolkit that ASCEND_HOME_PATH names.
cmake_minimum_required(VERSION 3.18)
project(add NONE)
find_program(BISHENG bisheng HINTS "$ENV{ASCEND_HOME_PATH}/bin" REQUIRED)

add_custom_command(
    OUTPUT libadd.so
    COMMAND "${BISHENG}" "${CMAKE_CURRENT_SOURCE_DIR}/add.asc" -o libadd.so "--npu-arch=dav-2201" "-O2" "-std=c++17" "-fPIC" "-shared" "-I$ENV{ASCEND_HOME_PATH}/include" "-L$ENV{ASCEND_HOME_PATH}/lib64" "-lascendcl" "-lruntime"
    DEPENDS add.asc
    VERBATIM)
add_custom_target(add ALL DEPENDS libadd.so)
