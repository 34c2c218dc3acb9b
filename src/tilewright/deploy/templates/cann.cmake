# Builds lib@name@.so for @chip@ with the CANN toolkit that ASCEND_HOME_PATH names.
cmake_minimum_required(VERSION 3.18)
project(@name@ NONE)
find_program(BISHENG bisheng HINTS "$ENV{ASCEND_HOME_PATH}/bin" REQUIRED)

add_custom_command(
    OUTPUT lib@name@.so
    COMMAND "${BISHENG}" "${CMAKE_CURRENT_SOURCE_DIR}/@name@.asc" -o lib@name@.so @cann_flags@
    DEPENDS @name@.asc @name@.map
    VERBATIM)
add_custom_target(@name@ ALL DEPENDS lib@name@.so)
