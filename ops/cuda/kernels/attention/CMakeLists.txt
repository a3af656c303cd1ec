moe_kernels(attention_kernels paged_flash.cu portable.cu portable_grad.cu)
