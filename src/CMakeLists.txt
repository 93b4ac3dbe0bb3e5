idm_module(idm_base
  SOURCES base/control.c base/error.c base/files.c base/float_mode.c base/host.c base/text.c
  base/threads.c base/version.c
  USES Threads::Threads m)

add_subdirectory(config)
add_subdirectory(data)
add_subdirectory(segment)

idm_module(idm_device SOURCES device/device.c device/memory.c)
idm_module(idm_embedding SOURCES embedding/control_mode.c embedding/crossing.c embedding/embedding.c
  embedding/local_route.c embedding/replicas.c embedding/routes.c embedding/row_route.c
  embedding/storage.c embedding/table_route.c USES PkgConfig::JANSSON)
idm_module(idm_plan SOURCES plan/cost.c plan/file_reader.c plan/file_writer.c plan/packing.c
  plan/plan.c plan/room.c plan/survey.c plan/workload.c USES PkgConfig::JANSSON PkgConfig::XXHASH)
idm_module(idm_model SOURCES model/cross.c model/dlrm.c model/layers.c model/passes.c
  model/replicated.c USES PkgConfig::JANSSON)
idm_module(idm_checkpoint SOURCES checkpoint/checkpoint.c checkpoint/header.c checkpoint/mover.c
  checkpoint/reader.c checkpoint/stored_types.c checkpoint/tensors.c checkpoint/weights.c USES
  PkgConfig::JANSSON)
idm_module(idm_tables SOURCES tables/agreement.c tables/description.c tables/file.c tables/input.c
  tables/rows.c tables/step.c tables/sum.c tables/tables.c USES PkgConfig::JANSSON)
idm_module(idm_train SOURCES train/auc.c train/consistency.c train/differences.c train/directory.c
  train/evaluate.c train/lock.c train/logs.c train/metadata.c train/placing.c train/predict.c
  train/record.c train/run.c train/same_model.c train/state.c train/step.c train/summary.c
  train/sweep.c train/tracer.c train/trainer.c USES PkgConfig::JANSSON PkgConfig::XXHASH)
add_subdirectory(cli)
