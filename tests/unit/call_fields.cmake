# Links the shim's writer of dumps with the command's reader.
add_executable(test_call_fields unit/test_call_fields.c)
target_link_libraries(test_call_fields PRIVATE shim_core command_core cmocka)
add_test(NAME unit.call_fields COMMAND test_call_fields)
set_tests_properties(unit.call_fields PROPERTIES LABELS quick)
