moe_test(text SOURCES chat_test.cc tokenizer_file_test.cc tokenizer_test.cc DEPS moe_text)
