moe_test(text
  SOURCES chat_test.cc out_of_memory_test.cc tokenizer_file_test.cc tokenizer_test.cc
  DEPS moe_text)
