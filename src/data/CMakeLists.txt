# Declares idm_data.
