moe_kernels(fp8_kernels
  portable_products.cu quantise_rows.cu quantise_squares.cu scaled_moves.cu scaled_streaming.cu)
