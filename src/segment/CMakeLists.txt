idm_module(idm_segment SOURCES call.c engine.c gradient.c reduce.c spec.c verdict.c)
