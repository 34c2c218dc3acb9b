# Builds the @mode@ operator @op@ for @chip@, and installs it in the layout that ASCEND_CUSTOM_OPP_PATH names.
# Without ASCEND_HOME_PATH it is built against a stand-in for Graph Engine, and its kernel runs on the CPU simulator.
cmake_minimum_required(VERSION 3.18)
project(@op@ CXX)
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CANN "$ENV{ASCEND_HOME_PATH}")
set(MODE @mode@)
set(LIBRARIES op_graph/lib/linux/${CMAKE_SYSTEM_PROCESSOR})

if(CANN)
    add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=0 TILEWRIGHT_TARGET="cann")
    include_directories("${CANN}/include" "${CANN}/include/external")
    link_directories("${CANN}/lib64")
else()
    add_compile_definitions(TILEWRIGHT_TARGET="simulator")
    include_directories(stand_in)
endif()

add_library(cust_opapi SHARED op/operator.cpp)
set_target_properties(cust_opapi PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(cust_opapi PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_executable(session session.cpp)
if(CANN)
    target_link_libraries(cust_opapi PRIVATE -Wl,--no-as-needed ascendcl graph graph_base lowering register gert)
    target_link_libraries(session PRIVATE ge_runner ge_compiler graph graph_base ascendcl)
else()
    set_target_properties(session PROPERTIES ENABLE_EXPORTS ON)
    target_link_libraries(session PRIVATE ${CMAKE_DL_LIBS})
endif()

install(TARGETS cust_opapi DESTINATION ${LIBRARIES})
install(FILES op/prototype.h DESTINATION op_graph/include RENAME @op@.h)
if(MODE STREQUAL online)
    install(DIRECTORY kernel/ DESTINATION ${LIBRARIES}/@op@)
    return()
endif()

foreach(name @names@)
    if(CANN)
        find_program(BISHENG bisheng HINTS "${CANN}/bin" REQUIRED)
        add_custom_command(
            OUTPUT ${name}.so
            COMMAND "${BISHENG}" "${CMAKE_CURRENT_SOURCE_DIR}/kernel/${name}.asc" -o ${name}.so @cann_flags@
            DEPENDS kernel/${name}.asc
            VERBATIM)
        add_custom_target(kernel_${name} ALL DEPENDS ${name}.so)
        install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${name}.so" DESTINATION ${LIBRARIES}/@op@)
    else()
        install(FILES kernel/${name}.simulator.so DESTINATION ${LIBRARIES}/@op@ RENAME ${name}.so)
    endif()
endforeach()
