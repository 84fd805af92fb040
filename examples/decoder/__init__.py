"""A paged-KV decoder loop made of real serving kernels. It knows nothing of quantsan."""
