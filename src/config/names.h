/* How the config spells each enum's values, in the enum's order. Each list ends in NULL. */
#ifndef IDM_CONFIG_NAMES_H
#define IDM_CONFIG_NAMES_H

extern const char *const idm_format_names[];
extern const char *const idm_id_mapping_names[];
extern const char *const idm_model_names[];
extern const char *const idm_loss_names[];
extern const char *const idm_init_names[];
extern const char *const idm_products_names[];
extern const char *const idm_transform_names[];
extern const char *const idm_distribution_names[];
extern const char *const idm_dtype_names[];
extern const char *const idm_pooling_names[];
extern const char *const idm_optimizer_names[];

/* These two start at the enum's second value, since its first stands for a key that is absent. */
extern const char *const idm_spelling_names[];
extern const char *const idm_comparison_names[];

#endif
