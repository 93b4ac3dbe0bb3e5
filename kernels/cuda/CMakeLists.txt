# Declares idm_cuda.
