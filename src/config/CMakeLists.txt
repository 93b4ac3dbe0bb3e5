# Declares idm_config.
