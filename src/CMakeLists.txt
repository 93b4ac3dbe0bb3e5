idm_module(idm_base
  SOURCES base/control.c base/error.c base/files.c base/float_mode.c base/host.c base/text.c
  base/threads.c base/version.c
  USES Threads::Threads m)

add_subdirectory(config)
add_subdirectory(data)
add_subdirectory(segment)

idm_module(idm_device SOURCES device/device.c device/memory.c)
idm_module(idm_embedding SOURCES embedding/control_mode.c embedding/embedding.c
  embedding/local_route.c embedding/plan.c embedding/routes.c embedding/row_route.c
  embedding/table_route.c)
idm_module(idm_model SOURCES model/dlrm.c model/replicated.c USES PkgConfig::JANSSON)
idm_module(idm_checkpoint SOURCES checkpoint/checkpoint.c checkpoint/header.c checkpoint/mover.c
  checkpoint/tensors.c USES PkgConfig::JANSSON)
idm_module(idm_tables SOURCES tables/agreement.c tables/description.c tables/file.c tables/input.c
  tables/rows.c tables/step.c tables/sum.c tables/tables.c USES PkgConfig::JANSSON)
idm_module(idm_train SOURCES train/auc.c train/evaluate.c train/metrics.c train/run.c train/state.c
  train/step.c train/summary.c train/trainer.c USES PkgConfig::JANSSON)
idm_module(idm_cli SOURCES cli/bench.c cli/main.c cli/op_timer.c cli/options.c cli/progress.c
  cli/train.c)
